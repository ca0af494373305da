"""Stores as the splits of a dataset's YAML. Those that ultralytics itself reads are exported."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from ultralytics.utils import DATASETS_DIR, LOGGER

from yolo_encode.cli.terminal import progress
from yolo_encode.formats.bbox import from_corners
from yolo_encode.inspection.export import export
from yolo_encode.store import cache as caches
from yolo_encode.store.contents import read_contents
from yolo_encode.store.locations import is_url, locate
from yolo_encode.store.locations.folder import locked
from yolo_encode.store.schema import ROOT
from yolo_encode.support.errors import InputError
from yolo_encode.support.files import as_list
from yolo_encode.support.text import quote, read_text
from yolo_encode.ultralytics.arguments import refusal
from yolo_encode.ultralytics.caching import cache_folder
from yolo_encode.ultralytics.loading import TrainingSet


def is_store(path: Any) -> bool:
    return is_url(path) or path.lower().endswith((".zarr", ".zip")) or Path(path, ROOT).is_file()


def rewrite_yaml(path: Path, val_split: str) -> tuple[Path, str | None]:
    """Return a YAML that ultralytics can read, and the training store, if there is one."""
    try:
        config = dict(yaml.safe_load(read_text(path)))
        root = Path(config.get("path") or path.parent)
        root = root.absolute() if root.exists() else DATASETS_DIR / root
    except (InputError, OSError, TypeError, ValueError, yaml.YAMLError):
        return path, None  # ultralytics downloads it, unpacks it or says what is wrong
    stores = {}
    for split in ("train", "val", "test"):
        entries = [str(entry) for entry in as_list(config.get(split))]
        entries = [entry if is_url(entry) else str(root / entry) for entry in entries]
        if any(map(is_store, entries)):
            if len(entries) > 1:
                raise refusal(f"a list with a store as `{split}`", "Build one store of them all")
            stores[split] = entries[0]
    if not stores:
        return path, None

    for split, store in stores.items():
        classes = read_contents(locate(store)).manifest.classes
        names = config.setdefault("names", classes)
        names = [names[number] for number in sorted(names)] if isinstance(names, dict) else names
        if list(map(str, names)) != classes:
            raise InputError(
                f"{path}: `{split}` has the classes {quote(classes)}, not {quote(names)}. Leave "
                "`names` out, and build each other store with --like the training store."
            )
        config[split] = store if split == "train" != val_split else exported(store)
    text = yaml.safe_dump(config | {"path": str(root)})
    rewritten = cache_folder(text) / path.name
    with locked(rewritten):  # another rank may be reading it
        if not rewritten.exists() or rewritten.read_text() != text:
            rewritten.write_text(text)
    return rewritten, config["train"] if "train" in stores else None


def exported(store: str) -> str:
    """Export a store once for each of its versions, and return the folder of its images."""
    folder = cache_folder(store, read_contents(locate(store)).manifest) / "export"
    with locked(folder):
        if not (folder / "data.yaml").exists():
            export({"all": store}, "yolo", folder, link=True, any_scale=True, progress=progress())
    return str(folder / "images/all")


def open_training_store(store: str, args: Any) -> TrainingSet | None:
    """Open a store to train from, or return None if it lacks the view that ultralytics needs."""
    cache, view = caches.open(store), f"{args.imgsz}x{args.imgsz}"
    is_stretched = cache.settings.resize == "stretch" and np.diff(cache.boxes.sizes).any()
    if is_stretched or view not in cache.views:
        LOGGER.warning(
            f"{cache.name} was not built with --size {args.imgsz} --resize letterbox, so training "
            "reads an export of it, which takes more time and disk."
        )
        return None

    cache, numbers = caches.open(store, views=view), np.arange(len(cache.classes))
    is_chosen = np.isin(numbers, numbers if args.classes is None else args.classes)
    class_map = np.where(is_chosen, 0 if args.single_cls else numbers, -1)
    boxes = cache.boxes
    kept = boxes.kept(cache.settings.kept_kinds) & is_chosen[boxes.labels]
    fractions = boxes.xyxy[kept] / np.tile(boxes.sizes, 2)[boxes.image[kept]]
    xywh, classes = from_corners(fractions, "cxcywh"), class_map[boxes.labels[kept], None]

    # A list has one for each split. Above 1, it is a number of images.
    fraction = args.fraction[0] if isinstance(args.fraction, list) else args.fraction
    count = min(len(cache), fraction if fraction > 1 else max(1, round(fraction * len(cache))))
    edges = pairwise(boxes.image[kept].searchsorted(np.arange(count + 1)))
    labels = [
        {"im_file": file, "cls": classes[start:stop], "bboxes": xywh[start:stop]}
        for file, (start, stop) in zip(cache.file_names[:count], edges, strict=True)
    ]
    is_mapped = (class_map != numbers).any()
    return TrainingSet(cache, list(range(count)), labels, class_map.tolist() if is_mapped else None)
