"""Exporting stores as a YOLO or COCO dataset."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise, starmap
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec
import numpy as np
import yaml
from xxhash import xxh3_64_intdigest

from yolo_encode.core.annotations import BoxColumns, Kind
from yolo_encode.inspection.export_images import FileStems, ImageWriter
from yolo_encode.store.cache import Cache, as_cache
from yolo_encode.store.locations.folder import locked
from yolo_encode.support.arrays import Array
from yolo_encode.support.errors import InputError, UsageError
from yolo_encode.support.files import StrPath
from yolo_encode.support.parallel import Progress, in_processes, no_progress
from yolo_encode.support.text import printable, quote

_IMAGES_PER_TASK = 250
_RECORD = ".export.yolo-encode-files"  # the stamp of each file that an export wrote
_STAGING = ".export.yolo-encode-new"
_OUR_NAMES = re.compile(r"images|labels|data\.yaml|.*\.json")
_DISPOSABLE = (".cache", ".npy", ".DS_Store")  # ultralytics and macOS leave these


class ExportedSplit(NamedTuple):
    name: str
    images: int
    boxes: int
    left_out: int  # crowd and difficult boxes, which YOLO text cannot mark
    converted: int  # images that were encoded anew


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
) -> list[ExportedSplit]:
    """Write stores as the splits of one dataset. The YAML or JSON files appear last.

    Args:
        stores: Each split's name and its store.
        to: "yolo" or "coco".
        output: A new or empty folder, or an earlier export.
        link: Make symbolic links to the image files, where no change is needed.
        images: The images' folder, or one for each source of each store.
        labels_only: Write no images, and need none.
        any_scale: For YOLO, whose labels are fractions, leave rescaled images at their size.
        progress: Shows how far the work has come.
    """
    caches = {name: as_cache(store) for name, store in stores.items()}
    if labels_only and any(cache.settings.tile for cache in caches.values()):
        raise UsageError("Tiles exist only in their store. Export them without --labels-only.")
    _check_splits(caches)
    category_ids = _category_ids(caches.values())
    folders, output, splits = _image_folders(caches, images), Path(output).resolve(), []
    names = {"yolo": ["labels", "data.yaml"], "coco": [f"{name}.json" for name in caches]}[to]
    with _staged(output, names if labels_only else ["images", *names]) as staging:
        for name, cache in caches.items():
            writer = None
            if not labels_only:
                writer = ImageWriter(cache, folders[name], to, output, link, any_scale)
                (staging / "images" / name).mkdir(parents=True)
            split = _SplitWriter(name, cache, writer, staging, progress)
            splits.append(split.write_yolo() if to == "yolo" else split.write_coco(category_ids))
        if to == "yolo":
            (staging / "data.yaml").write_text(_data_yaml(list(caches), cache.classes), "utf-8")
    return splits


def _check_splits(caches: Mapping[str, Cache]) -> None:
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


def _image_folders(caches: Mapping[str, Cache], given: Sequence[str] | None) -> dict[str, Any]:
    """Deal the folders out to the stores."""
    if not given or len(given) == 1:
        return dict.fromkeys(caches, given)
    edges = np.cumsum([0, *(len(cache.source_names) for cache in caches.values())])
    if len(given) != edges[-1]:
        raise UsageError(f"Give --images once, or once for each of the {edges[-1]} sources.")
    return {name: given[a:b] for name, (a, b) in zip(caches, pairwise(edges), strict=True)}


class _SplitWriter:
    """Writes one store on all cores, a few hundred images at a time."""

    def __init__(
        self, name: str, cache: Cache, images: ImageWriter | None, root: Path, progress: Progress
    ) -> None:
        self._name, self._cache, self._images = name, cache, images
        self._root, self._progress = root, progress
        self._stems, indices = FileStems(cache, images), range(len(cache))
        self._tasks = [indices[i : i + _IMAGES_PER_TASK] for i in indices[::_IMAGES_PER_TASK]]

    def write_yolo(self) -> ExportedSplit:
        (folder := self._root / "labels" / self._name).mkdir(parents=True)

        def write(indices: range) -> tuple[int, int, int]:
            boxes = self._cache.read_boxes(indices)
            kept = boxes.kept(self._cache.settings.kept_kinds)
            for index, text in zip(indices, _yolo_texts(boxes, kept), strict=True):
                with open(f"{folder}/{self._stems[index]}.txt", "wb") as file:
                    file.write(text)
            return kept.sum(), (~kept).sum(), self._write_images(indices)[1]

        totals = np.sum(list(self._map(write)), axis=0).tolist()
        return ExportedSplit(self._name, len(self._cache), *totals)

    def write_coco(self, category_ids: Array) -> ExportedSplit:
        cache, image_ids, converted = self._cache, _image_ids(self._cache), []
        sizes, offsets = cache.boxes.sizes, cache.boxes.offsets

        def image_entries(indices: range, written: tuple[list[str], int]) -> list[Any]:
            converted.append(written[1])
            rows = zip(
                image_ids[indices].tolist(), written[0], sizes[indices].tolist(), strict=True
            )
            return [
                {"id": i, "file_name": name, "width": w, "height": h} for i, name, (w, h) in rows
            ]

        def annotations(indices: range) -> list[Any]:
            boxes, first_id = cache.read_boxes(indices), offsets[indices.start] + 1
            return _annotations(boxes, first_id, image_ids[indices], category_ids)

        classes = zip(category_ids.tolist(), cache.classes, strict=True)
        with (self._root / f"{self._name}.json").open("wb") as file:
            file.write(b'{"info":{}')  # pycocotools' loadRes may ask for it
            _write_list(file, "categories", [[{"id": i, "name": name} for i, name in classes]])
            written = self._map(self._write_images)
            _write_list(
                file, "images", starmap(image_entries, zip(self._tasks, written, strict=True))
            )
            _write_list(file, "annotations", map(annotations, self._tasks))
            file.write(b"}\n")
        return ExportedSplit(self._name, len(cache), int(offsets[-1]), 0, sum(converted))

    def _write_images(self, indices: range) -> tuple[list[str], int]:
        """Write some images. Return their file names, and how many were encoded anew."""
        if not self._images:
            return list(self._cache.file_names[indices.start : indices.stop]), 0
        folder, names, converted = self._root / "images" / self._name, [], 0
        for index in indices:
            stem = self._stems[index]
            suffix, is_converted = self._images.write(index, f"{folder}/{stem}")
            names.append(stem + suffix)
            converted += is_converted
        return names, converted

    def _map(self, work: Callable[[range], Any]) -> Iterable[Any]:
        results = in_processes(work, self._tasks)
        return self._progress(results, len(self._tasks), f"Exporting {printable(self._name)}")


def _yolo_texts(boxes: BoxColumns, kept: Array) -> list[bytes]:
    """Format each image's label file."""
    xyxy, image = boxes.xyxy[kept], boxes.image[kept]
    low, high, sizes = xyxy[:, :2], xyxy[:, 2:], boxes.sizes[image]
    fractions = np.hstack([(low + high) / 2 / sizes, (high - low) / sizes])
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


def _annotations(
    boxes: BoxColumns, first_id: int, image_ids: Array, category_ids: Array
) -> list[Any]:
    """Make COCO's entries for the boxes of some images."""
    low, high = boxes.xyxy[:, :2], boxes.xyxy[:, 2:]
    # Subtraction leaves noise such as 20.099999999999998, which goes if the corner stays exact.
    rounded = (high - low).round(6)
    sides = np.where(low + rounded == high, rounded, high - low)
    flags = [(boxes.kinds == kind).view(np.uint8) for kind in (Kind.CROWD, Kind.DIFFICULT)]
    ids = first_id + np.arange(len(sides)), image_ids[boxes.image], category_ids[boxes.labels]
    columns = *ids, np.hstack([low, sides]), sides.prod(axis=1).round(6), *flags
    return list(map(_Annotation, *(column.tolist() for column in columns)))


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


def _write_list(file: BinaryIO, key: str, pieces: Iterable[list[Any]]) -> None:
    """Add a list to an open JSON object, a piece at a time."""
    file.write(f',\n"{key}":['.encode())
    for number, piece in enumerate(filter(None, pieces)):
        file.write(b",\n" * bool(number) + msgspec.json.encode(piece)[1:-1])
    file.write(b"]")


@contextmanager
def _staged(output: Path, names: list[str]) -> Iterator[Path]:
    """Yield a hidden folder in `output`, and then move `names` out of it, in their order."""
    if output.is_file():
        raise UsageError(f"{output} is a file. Give -o a new or empty folder.")
    staging, record = output / _STAGING, output / _RECORD
    with locked(output / "export"):
        shutil.rmtree(staging, ignore_errors=True)
        _earlier_export(output, names)
        (staging / "old").mkdir(parents=True)
        try:
            yield staging
            old = _earlier_export(output, names)
            stamps = [*old.values(), *(_stamps(staging, name) for name in names)]
            np.concatenate(stamps).tofile(staging / _RECORD)
            (staging / _RECORD).replace(record)
            for name in sorted(old, key=lambda name: "." not in name):  # YAML and JSON go first
                (output / name).rename(staging / "old" / name)
            for name in names:
                (staging / name).rename(output / name)
        finally:
            shutil.rmtree(staging)


def _earlier_export(output: Path, names: list[str]) -> dict[str, Array]:
    """Return the stamps of each entry to remove. Refuse if that would lose anything else."""
    entries = [name for name in os.listdir(output) if not name.startswith(".export.yolo-encode-")]
    if not (output / _RECORD).exists():
        if entries:
            raise UsageError(f"{output} is neither empty nor an earlier export. Give another -o.")
        return {}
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
    """List the files and links at or below a path."""
    if os.path.islink(path) or not os.path.isdir(path):
        yield path
        return
    with os.scandir(path) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _files(entry.path)
            elif not entry.name.endswith(_DISPOSABLE):
                yield entry.path
