"""Building a store in the cache folder from the images and labels that ultralytics has read."""

import math
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import psutil
from ultralytics.data import YOLODataset
from ultralytics.utils import LOGGER, RANK, VERBOSE

from yolo_encode.cli.summary import print_summary
from yolo_encode.cli.terminal import progress
from yolo_encode.core.annotations import Annotations
from yolo_encode.core.summary import format_bytes
from yolo_encode.formats.bbox import to_corners
from yolo_encode.images.decoding import decode
from yolo_encode.pipeline.build import BuildResult, build
from yolo_encode.store.cache import as_cache
from yolo_encode.store.locations.folder import local_root
from yolo_encode.store.manifest import digest
from yolo_encode.support.errors import InputError
from yolo_encode.ultralytics.arguments import cache_mode, refusal
from yolo_encode.ultralytics.loading import TrainingSet

# A dataset that overrides one of these makes its own images, which the Loader would bypass.
_IMAGE_METHODS = ("__getitem__", "get_image_and_label", "load_image", "build_transforms")
_LABEL_KEYS = {"im_file", "shape", "cls", "bboxes"}
_LABEL_FORM = {"bbox_format": "xywh", "normalized": True}
_DECODED_SAMPLES = 16
_MAX_UNUSED_SECONDS = 30 * 24 * 3600


def cache_folder(*key: object) -> Path:
    """Return the folder for a key, and delete those that no run has asked for in a month."""
    folder = local_root() / "ultralytics" / digest(key)[:16]
    folder.mkdir(parents=True, exist_ok=True)
    folder.touch()
    for other in folder.parent.glob("[0-9a-f]" * 16):  # never a folder of the user's
        with suppress(OSError):  # another run may be deleting it too
            if other.stat().st_mtime < time.time() - _MAX_UNUSED_SECONDS:
                shutil.rmtree(other)
    return folder


def cache_dataset(dataset: Any, args: Any, names: dict[int, str]) -> TrainingSet:
    """Bring the store of a `YOLODataset` up to date, and open it."""
    for method in _IMAGE_METHODS:
        if getattr(type(dataset), method, None) is not getattr(YOLODataset, method):
            remedy = "Give the Loader `transform` or `weights` in `build_loader`"
            raise refusal(f"a training dataset with its own {method}", remedy)
    for label in dataset.labels:
        if not label.keys() >= _LABEL_KEYS or not label.items() >= _LABEL_FORM.items():
            what = f"labels without {sorted(_LABEL_KEYS)} and {_LABEL_FORM}"
            raise refusal(what, "Use YOLODataset and a tested version of ultralytics")
    started, quiet = time.perf_counter(), RANK > 0 or not VERBOSE
    files = [os.path.abspath(label["im_file"]) for label in dataset.labels]
    annotations = _to_annotations(dict(zip(files, dataset.labels, strict=True)), names)
    _check_decoding(files)

    # Runs that differ in these get a store each, so that they can take turns or run at once.
    variant = args.imgsz, args.fraction, args.classes, args.single_cls
    folder, mode = cache_folder(str(dataset.img_path), *variant), cache_mode(args)

    def build_store(check: bool = False) -> BuildResult:
        options = {"size": args.imgsz, "resize": "letterbox", "skip_bad": True, "check": check}
        options |= {"store_images": mode == "ram", "compress_images": mode == "disk"}
        options |= {"encoder": "v1", "dense": False, "device": "cpu"}  # the targets go unused
        return build(annotations, folder / f"{mode}.zarr", progress=progress(quiet), **options)

    if mode != "files":
        raw_size = 3 * args.imgsz**2
        sizes = (raw_size if mode == "ram" else os.path.getsize(f) for f in annotations.file_names)
        needed, shortage = sum(min(size, raw_size) for size in sizes), ""
        memory, disk = psutil.virtual_memory().available, shutil.disk_usage(folder).free
        if mode == "ram" and needed > memory:
            shortage = f"{format_bytes(memory)} of memory is free"
        elif needed > disk and build_store(check=True).status == "stale":
            shortage = f"{format_bytes(disk)} of disk is free in {local_root()}"
        if shortage:
            LOGGER.warning(
                f'cache="{mode}" needs {format_bytes(needed)}, and {shortage}. '
                "Training reads the image files instead."
            )
            mode = "files"
    result, store = build_store(), folder / f"{mode}.zarr"
    if not quiet:
        print_summary(result, str(store), ["train"], time.perf_counter() - started, targets=False)

    # A list may name an image twice, and the build leaves out those that it cannot decode.
    cache = as_cache(store)
    index_of = {file: index for index, file in enumerate(cache.file_names)}
    labels = [label for file, label in zip(files, dataset.labels, strict=True) if file in index_of]
    return TrainingSet(cache, [index_of[file] for file in files if file in index_of], labels)


def _to_annotations(labels: dict[str, Any], names: dict[int, str]) -> Annotations:
    sizes = np.array([label["shape"][::-1] for label in labels.values()])
    counts = [len(label["cls"]) for label in labels.values()]
    corners = to_corners(np.concatenate([label["bboxes"] for label in labels.values()]), "cxcywh")
    boxes = np.split(corners * np.tile(sizes, 2).repeat(counts, 0), np.cumsum(counts)[:-1])
    classes = [f"{number}: {name}" for number, name in sorted(names.items())]  # names may repeat
    numbers = [label["cls"].ravel().astype(int) for label in labels.values()]
    return Annotations.from_boxes(list(labels), sizes, boxes, numbers, classes)


def _check_decoding(files: list[str]) -> None:
    """Refuse a dataset whose images would look different in training and in validation."""
    sample, different = files[:: math.ceil(len(files) / _DECODED_SAMPLES)], []
    for file in sample:
        theirs = None if file.lower().endswith((".jpg", ".jpeg")) else cv2.imread(file)
        with suppress(InputError):  # the build or the Loader names such a file
            if theirs is not None and abs(decode(file).pixels.mean() - theirs.mean()) > 2:
                different.append(file)
    if 2 * len(different) > len(sample):
        what = f"transparent or 16-bit images such as {different[0]}"
        raise refusal(f"{what}, which validation would read differently", "Save them as 8-bit RGB")
