"""Exporting stores as a YOLO or COCO dataset, into a folder in which nothing else is lost."""

import os
import re
import shutil
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import yaml
from xxhash import xxh3_64_intdigest

from yolo_encode.core.annotations import Kind
from yolo_encode.formats.bbox import from_corners
from yolo_encode.inspection.export_images import ImageWriter, safe_stems
from yolo_encode.store.cache import Cache, as_cache
from yolo_encode.store.locations.folder import locked
from yolo_encode.support.arrays import Array
from yolo_encode.support.errors import InputError, UsageError
from yolo_encode.support.files import StrPath
from yolo_encode.support.parallel import Progress, in_processes, no_progress
from yolo_encode.support.text import printable, quote

_IMAGES_PER_TASK = 250
_RECORD = ".export.yolo-encode-files"  # the stamp of each file that an export wrote
_OUR_NAMES = re.compile(r"images|labels|data\.yaml|.*\.json")


def export(
    stores: Mapping[str, Cache | StrPath],
    to: str,
    output: StrPath,
    *,
    link: bool = False,
    images: Sequence[str] | None = None,
    labels_only: bool = False,
    any_scale: bool = False,
    progress: Progress = no_progress,
) -> None:
    """Write stores as the splits of one dataset, with the options of the command `export`.

    `any_scale` leaves rescaled images at their size in a YOLO export, whose labels are fractions.
    """
    caches = {name: as_cache(store) for name, store in stores.items()}
    _check_splits(caches, labels_only)
    category_ids, output = _category_ids(caches.values()), Path(output).resolve()
    folders = _image_folders(caches, images or [])
    names = ["labels", "data.yaml"] if to == "yolo" else [f"{name}.json" for name in caches]
    with _staged(output, names if labels_only else ["images", *names]) as staging:
        for name, cache in caches.items():
            writer = None
            if not labels_only:
                writer = ImageWriter(cache, folders[name], to, output, link, any_scale)
            written = _write_files(cache, writer, to, staging, name, progress)
            if to == "coco":
                _write_coco(staging / f"{name}.json", cache, written, category_ids)
            else:
                deque(written, maxlen=0)  # YOLO lists no names, so only wait for the work
        if to == "yolo":
            (staging / "data.yaml").write_text(_data_yaml(list(caches), cache.classes), "utf-8")


def _check_splits(caches: Mapping[str, Cache], labels_only: bool) -> None:
    first = next(iter(caches.values()))
    for name, cache in caches.items():
        # ultralytics would look for the labels of images/images in images/labels.
        if not re.fullmatch(r"\w[^/\\:\0]{0,59}", name) or name in ("images", "labels"):
            raise UsageError(f"{quote(name)} cannot name a split. Give one as NAME=STORE.")
        if cache.classes != first.classes:
            raise InputError(
                f"{cache.name} has other classes than {first.name}, or another order of them. "
                "Build one with --like the other."
            )
        if labels_only and cache.settings.tile:
            raise UsageError("Tiles exist only in their store. Export them without --labels-only.")


def _image_folders(caches: Mapping[str, Cache], given: Sequence[str]) -> dict[str, Sequence[str]]:
    """Deal the folders out to the stores."""
    if len(given) < 2:
        return dict.fromkeys(caches, given)
    counts, remaining = {name: len(c.source_names) for name, c in caches.items()}, iter(given)
    if len(given) != (total := sum(counts.values())):
        raise UsageError(f"Give --images once, or once for each of the {total} sources.")
    return {name: list(islice(remaining, count)) for name, count in counts.items()}


def _tasks(cache: Cache) -> list[range]:
    indices = range(len(cache))
    return [indices[start : start + _IMAGES_PER_TASK] for start in indices[::_IMAGES_PER_TASK]]


def _write_files(
    cache: Cache, images: ImageWriter | None, to: str, root: Path, split: str, progress: Progress
) -> Iterable[list[str]]:
    """Write a split's images and YOLO labels on all cores, and yield each task's image names."""
    tasks, is_first = _tasks(cache), np.zeros(len(cache), bool)
    hashes = (hash(stem.casefold()) for task in tasks for stem in safe_stems(cache, images, task))
    is_first[np.unique(np.fromiter(hashes, np.int64), return_index=True)[1]] = True
    (image_folder := root / "images" / split).mkdir(parents=True)
    (label_folder := root / "labels" / split).mkdir(parents=True)

    def write(indices: range) -> list[str]:
        rows = zip(indices, safe_stems(cache, images, indices), strict=True)
        stems = {index: stem if is_first[index] else f"{stem}~{index}" for index, stem in rows}
        if to == "yolo":
            for stem, text in zip(stems.values(), _yolo_texts(cache, indices), strict=True):
                with open(f"{label_folder}/{stem}.txt", "wb") as file:
                    file.write(text)
        if not images:
            return list(cache.file_names[indices.start : indices.stop])
        return [stem + images.write(i, f"{image_folder}/{stem}") for i, stem in stems.items()]

    return progress(in_processes(write, tasks), len(tasks), f"Exporting {printable(split)}")


def _yolo_texts(cache: Cache, indices: range) -> list[bytes]:
    """Format each image's label file."""
    boxes = cache.read_boxes(indices)
    kept = boxes.kept(cache.settings.kept_kinds)
    xyxy, image = boxes.xyxy[kept], boxes.image[kept]
    fractions = from_corners(xyxy, "cxcywh") / np.tile(boxes.sizes[image], 2)
    rows = list(zip(boxes.labels[kept].tolist(), *fractions.T.tolist(), strict=True))
    # msgspec prints the shortest digits that read back exactly, several times faster than repr.
    lines = msgspec.json.Encoder().encode_lines(rows)
    by_box = lines.replace(b",", b" ").translate(None, b"[]").splitlines(keepends=True)
    edges = image.searchsorted(np.arange(len(boxes) + 1)).tolist()
    return [b"".join(by_box[start:stop]) for start, stop in pairwise(edges)]


def _data_yaml(splits: list[str], classes: list[str]) -> str:
    """Format data.yaml, with both keys that ultralytics needs. Without `path`, it can move."""
    folders: dict[str, list[str]] = {"train": [], "val": []}
    for split in splits:
        word = re.search(r"(?<![a-z])(val|test)(id|idation|ing)?(?![a-z])", split.lower())
        folders.setdefault(word[1] if word else "train", []).append(f"images/{split}")
    keys = {key: paths[0] if len(paths) == 1 else paths or None for key, paths in folders.items()}
    style: Any = {"allow_unicode": True, "width": 1 << 30, "sort_keys": False}
    # In quotes, `no` and `1e3` are text in every version of YAML.
    names = (yaml.safe_dump(name, default_style='"', **style) for name in classes)
    numbered = "".join(f"  {label}: {name}" for label, name in enumerate(names))
    return f"{yaml.safe_dump(keys, **style)}names:\n{numbered}"


class _Annotation(msgspec.Struct, omit_defaults=True, gc=False):
    id: int
    image_id: int
    category_id: int
    bbox: list[float]
    area: float
    iscrowd: int
    ignore: int = 0


def _write_coco(
    path: Path, cache: Cache, file_names: Iterable[list[str]], category_ids: Array
) -> None:
    """Write a JSON file, of which only one task's entries are in memory at a time."""
    image_ids, tasks = _image_ids(cache), _tasks(cache)

    def images(indices: range, names: list[str]) -> list[Any]:
        ids, sizes = image_ids[indices].tolist(), cache.boxes.sizes[indices].tolist()
        rows = zip(ids, names, sizes, strict=True)
        return [{"id": i, "file_name": name, "width": w, "height": h} for i, name, (w, h) in rows]

    def annotations(indices: range) -> list[Any]:
        boxes = cache.read_boxes(indices)
        low, high = boxes.xyxy[:, :2], boxes.xyxy[:, 2:]
        # Subtraction leaves noise such as 20.099999999999998, which goes if the corner stays exact.
        rounded = (high - low).round(6)
        sides = np.where(low + rounded == high, rounded, high - low)
        flags = [(boxes.kinds == kind).view(np.uint8) for kind in (Kind.CROWD, Kind.DIFFICULT)]
        box_ids = cache.boxes.offsets[indices.start] + 1 + np.arange(len(sides))
        ids = box_ids, image_ids[indices][boxes.image], category_ids[boxes.labels]
        columns = *ids, np.hstack([low, sides]), sides.prod(axis=1).round(6), *flags
        return list(map(_Annotation, *(column.tolist() for column in columns)))

    classes = zip(category_ids.tolist(), cache.classes, strict=True)
    lists: dict[str, Iterable[list[Any]]] = {
        "categories": [[{"id": i, "name": name} for i, name in classes]],
        "images": (images(*task) for task in zip(tasks, file_names, strict=True)),
        "annotations": map(annotations, tasks),
    }
    with path.open("wb") as file:
        file.write(b'{"info":{}')  # pycocotools' loadRes may ask for it
        for key, pieces in lists.items():
            file.write(f',\n"{key}":['.encode())
            for number, piece in enumerate(filter(None, pieces)):
                file.write(b",\n" * bool(number) + msgspec.json.encode(piece)[1:-1])
            file.write(b"]")
        file.write(b"}\n")


def _image_ids(cache: Cache) -> Array:
    """Keep the store's ids if they are distinct integers, and else count from 1."""
    numbers = (int(text) if re.fullmatch(r"0|[1-9]\d{0,17}", text) else -1 for text in cache.ids)
    ids = np.fromiter(numbers, np.int64)
    return ids if len(np.unique(ids[ids >= 0])) == len(ids) else np.arange(1, len(ids) + 1)


def _category_ids(caches: Iterable[Cache]) -> Array:
    """Keep the ids of the sources if they agree and rise with the labels, and else count from 1."""
    first, *others = (ids for cache in caches for ids in cache.category_ids)
    ids = np.array(first)
    if ids.dtype.kind == "i" and (np.diff(ids) > 0).all() and all(x == first for x in others):
        return ids
    return np.arange(1, len(first) + 1)


@contextmanager
def _staged(output: Path, names: list[str]) -> Iterator[Path]:
    """Yield a hidden folder in `output`, and then move `names` out of it, in their order."""
    if output.is_file():
        raise UsageError(f"{output} is a file. Give -o a new or empty folder.")
    staging = output / ".export.yolo-encode-new"
    with locked(output / "export"):
        shutil.rmtree(staging, ignore_errors=True)
        _earlier_export(output, names)  # to refuse before the work, too
        (staging / "old").mkdir(parents=True)
        try:
            yield staging
            old = _earlier_export(output, names)
            stamps = [*old.values(), *(_stamps(staging, name) for name in names)]
            np.concatenate(stamps).tofile(staging / _RECORD)
            (staging / _RECORD).replace(output / _RECORD)
            for name in sorted(old, key=lambda name: "." not in name):  # YAML and JSON go first
                (output / name).rename(staging / "old" / name)
            for name in names:
                (staging / name).rename(output / name)
        finally:
            shutil.rmtree(staging)


def _earlier_export(output: Path, names: list[str]) -> dict[str, Array]:
    """Return the stamps of each entry to remove. Refuse if that would lose anything else."""
    entries = [name for name in os.listdir(output) if not name.startswith(".export.yolo-encode-")]
    if not entries:
        return {}
    if not (output / _RECORD).exists():
        raise UsageError(f"{output} is neither empty nor an earlier export. Give another -o.")
    recorded, old = np.fromfile(output / _RECORD, np.uint64), {}
    for name in filter(_OUR_NAMES.fullmatch, entries):
        is_ours = np.isin(stamps := _stamps(output, name), recorded)
        if is_ours.all():
            old[name] = stamps
        elif is_ours.any() or name in names:
            changed = list(_files(f"{output}/{name}"))[is_ours.argmin()]
            raise UsageError(
                f"{changed} was added or changed since the last export, and would be lost. "
                "Move it away, or give another -o."
            )
    if "images" in old and "images" not in names:  # they may be a store's only images by now
        raise UsageError(f"--labels-only would delete {output / 'images'}. Give another -o.")
    return old


def _stamps(root: Path, name: str) -> Array:
    """Hash the relative path, size and time of each file at or below `name`."""

    def stamp(path: str) -> int:
        stat = os.lstat(path)
        text = f"{path.removeprefix(prefix)} {stat.st_size} {stat.st_mtime_ns}"
        return xxh3_64_intdigest(os.fsencode(text))

    prefix = f"{root}/"
    return np.fromiter(map(stamp, _files(prefix + name)), np.uint64)


def _files(path: str) -> Iterator[str]:
    """List the files and links at or below a path, but not the indexes of macOS and ultralytics."""
    if os.path.islink(path) or not os.path.isdir(path):
        yield path
        return
    with os.scandir(path) as entries:
        for entry in entries:
            is_index = entry.name.endswith(".cache") and os.path.isdir(entry.path[: -len(".cache")])
            if entry.is_dir(follow_symlinks=False):
                yield from _files(entry.path)
            elif not is_index and entry.name != ".DS_Store":
                yield entry.path
