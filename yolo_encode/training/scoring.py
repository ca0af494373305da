"""Average precision, as COCO defines it, of detections against a store's own boxes."""

import operator
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from yolo_encode.encoders.predictions import Detections
from yolo_encode.model.annotations import Kind
from yolo_encode.store.cache import Cache
from yolo_encode.support.arrays import Array, to_numpy
from yolo_encode.support.errors import UsageError
from yolo_encode.support.text import quote
from yolo_encode.training.matching import Grouped, judge

_RECALLS = np.linspace(0, 1, 101)


class _Pair(NamedTuple):
    ap: float
    ap50: float


class Score(_Pair):
    """Unpacks as `ap, ap50`: the mean over IoU 0.5 to 0.95, and the value at 0.5, from 0 to 1.

    `by_class` has the `Score` of each class that has a box to find, by its name.
    """

    by_class: Mapping[str, "Score"] = MappingProxyType({})


def evaluate(cache: Cache, detections: Mapping[int, Detections]) -> Score:
    """Score all of the detections, on all of the store's images.

    Crowds and difficult boxes are there to be found if the store kept them. Otherwise a detection
    of one counts neither for nor against.

    Args:
        cache: The store whose boxes are the truth.
        detections: By the image's index in the store, with boxes in source pixels. In an image
            that is left out, nothing was found.
    """
    data, classes = cache.boxes, len(cache.classes)
    kinds = np.where(data.kept(cache.settings.kept_kinds), Kind.PLAIN, data.kinds)
    wanted = np.bincount(data.labels[kinds == Kind.PLAIN], minlength=classes)
    if not wanted.any():
        raise UsageError(f"{cache.name} has no box to find, so there is no score.")

    image, xyxy, label, score = _columns(detections, len(cache), classes)
    order = np.lexsort((image, -score, label))
    found = Grouped(image * classes + label, xyxy).take(order)
    hits, false = judge(found, Grouped(data.image * classes + data.labels, data.xyxy), kinds)

    edges, by_class = np.searchsorted(label[order], np.arange(classes + 1)), {}
    for number in np.flatnonzero(wanted):
        own = slice(edges[number], edges[number + 1])
        aps = _average_precisions(hits[:, own], false[:, own], wanted[number])
        by_class[cache.classes[number]] = Score(float(aps.mean()), float(aps[0]))
    result = Score(*np.mean(list(by_class.values()), axis=0).tolist())
    result.by_class = by_class
    return result


def _average_precisions(hits: Array, false: Array, wanted: int) -> Array:
    """One class's, at each threshold: the mean over `_RECALLS` of the best precision from there."""
    found = hits.cumsum(axis=1)
    threshold, detection = np.nonzero(hits)
    true, wrong = found[threshold, detection], false.cumsum(axis=1)[threshold, detection]
    precision = np.zeros((len(hits), wanted))  # at the first hit, the second, and so on
    precision[threshold, true - 1] = true / (true + wrong)
    best = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    return best[:, np.searchsorted(np.arange(1, wanted + 1) / wanted, _RECALLS)].mean(axis=1)


def _columns(detections: Mapping[int, Detections], images: int, classes: int) -> list[Array]:
    """The image, box, label and score of every detection, once they are checked."""
    if not isinstance(detections, Mapping):
        raise UsageError("Give the detections as a dict, by the image's index in the store.")
    by_index = {_index(key, images): own for key, own in detections.items()}
    if len(by_index) < len(detections):  # as tensors, equal numbers are different keys
        raise UsageError("The detections have two entries for one image.")
    parts = [(np.empty(0, np.int64), np.empty((0, 4)), np.empty(0), np.empty(0))]
    for index, own in by_index.items():
        xyxy, label, score = map(_floats, (own.boxes, own.labels, own.scores))
        if xyxy.size or label.size or score.size:
            if label.ndim != 1 or (xyxy.shape, score.shape) != ((len(label), 4), label.shape):
                raise UsageError(f"Image {index}: boxes are [n, 4], and labels and scores [n].")
            parts.append((np.full(len(label), index), xyxy, label, score))
    image, xyxy, label, score = map(np.concat, zip(*parts, strict=True))

    ordered = (xyxy[:, 0] <= xyxy[:, 2]) & (xyxy[:, 1] <= xyxy[:, 3])
    known = (label >= 0) & (label < classes) & (label == np.floor(label))
    for right, rule in [
        (ordered & np.isfinite(xyxy).all(axis=1), "boxes are finite x1, y1, x2, y2, in that order"),
        (known, f"labels are whole numbers from 0 to {classes - 1}, not category ids"),
        (~np.isnan(score), "scores are numbers, not NaN"),
    ]:
        if not right.all():
            raise UsageError(f"Image {image[right.argmin()]}: {rule}.")
    return [image, xyxy, label.astype(np.int64), score]


def _floats(values: Array) -> Array:
    if hasattr(values, "detach"):  # NumPy has no bfloat16, and some GPUs no float64
        values = to_numpy(values.cpu().double())
    return np.asarray(values, np.float64)


def _index(key: Any, images: int) -> int:
    try:
        index = operator.index(key)
    except TypeError:
        index = -1
    if isinstance(key, bool) or not 0 <= index < images:
        raise UsageError(
            f"The key {quote(key)} is not an index of the store's images, 0 to {images - 1}. "
            "Use batch.indices, not ids or file names."
        )
    return index
