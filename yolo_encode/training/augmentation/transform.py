"""A user's `transform`, applied to one source image before any other augmentation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from yolo_encode.core.annotations import BoxColumns
from yolo_encode.images.decoding import Pixels
from yolo_encode.store.cache import Cache
from yolo_encode.support.arrays import Array
from yolo_encode.support.errors import UsageError
from yolo_encode.support.text import quote

Transform = Callable[[Pixels, Array, Array], Sequence[Any]]
"""`image, boxes, labels = transform(image, boxes, labels)`."""


def apply_transform(
    transform: Transform, cache: Cache, index: int, image: Pixels
) -> tuple[Pixels, BoxColumns]:
    """Call `transform` on copies of one of a store's images and of its kept boxes."""
    boxes = cache.read_boxes([index])
    kept = boxes.kept(cache.settings.kept_kinds)
    xyxy, labels = boxes.xyxy[kept].astype(np.float32), boxes.labels[kept].astype(np.int64)
    result = transform(image.copy(), xyxy, labels)
    try:
        return _check_result(result, len(cache.classes))
    except ValueError as error:
        raise UsageError(f"For {quote(cache.file_names[index])}, transform {error}.") from None


def _check_result(result: Any, classes: int) -> tuple[Pixels, BoxColumns]:
    if not isinstance(result, tuple | list) or len(result) != 3:
        raise ValueError(f"must return (image, boxes, labels), not a {type(result).__name__}")
    image, xyxy, labels = map(np.asarray, result)
    if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
        raise ValueError(f"must return a uint8 [h, w, 3] image, not {image.dtype} {image.shape}")
    xyxy = xyxy.astype(np.float64) if xyxy.size else np.empty((0, 4))
    if xyxy.shape[1:] != (4,) or labels.shape != (len(xyxy),):
        shapes = f"{xyxy.shape} and {labels.shape}"
        raise ValueError(f"must return [n, 4] boxes and [n] labels, not {shapes}")
    if not (np.isfinite(xyxy).all() and (xyxy[:, :2] <= xyxy[:, 2:]).all()):
        raise ValueError("must return boxes as finite x1, y1, x2, y2, with x1 <= x2 and y1 <= y2")
    if not np.isin(labels, np.arange(classes)).all():
        raise ValueError(f"must return labels that are whole numbers from 0 to {classes - 1}")
    size = image.shape[1::-1]
    return np.ascontiguousarray(image), BoxColumns(
        sizes=np.array([size]),
        offsets=np.array([0, len(labels)]),
        xyxy=xyxy.clip(0, [*size, *size]),
        labels=labels.astype(np.int32),
        kinds=np.zeros(len(labels), np.uint8),
    )
