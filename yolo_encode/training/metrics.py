"""Average precision, as COCO defines it, of detections against a store's own boxes."""

import operator
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from yolo_encode.core.annotations import Kind
from yolo_encode.core.geometry import overlap
from yolo_encode.encoders.postprocess import Detections
from yolo_encode.store.cache import Cache
from yolo_encode.support import limits
from yolo_encode.support.arrays import Array, ranges, to_numpy
from yolo_encode.support.errors import UsageError
from yolo_encode.support.text import quote

THRESHOLDS = np.linspace(0.5, 0.95, 10)
_PAIRS_AT_ONCE = 1 << 18  # bounds the memory that crowded images take


class Grouped(NamedTuple):
    """Boxes, of which only those in one group can match: one class in one image."""

    group: Array  # int64 [n]
    xyxy: Array  # float64 [n, 4]

    def take(self, index: Array) -> "Grouped":
        return Grouped(self.group[index], self.xyxy[index])


def judge(found: Grouped, truth: Grouped, kinds: Array) -> tuple[Array, Array]:
    """The hits and the false ones, each bool `[thresholds, n]`, of detections by falling score.

    `kinds` has the `Kind` of each true box, of which only the plain ones are there to be found.
    """
    excuse = np.zeros(len(found.group))  # up to this threshold a detection is not false
    for detection, _, share in _overlaps(found, truth.take(kinds == Kind.CROWD), crowds=True):
        np.maximum.at(excuse, detection, share)

    single = kinds != Kind.CROWD
    parts = zip(*_overlaps(found, truth.take(single), crowds=False), strict=True)
    detection, box, iou = map(np.concat, parts)
    order = np.lexsort((-box, -iou, detection))
    detection, box, iou = detection[order], box[order], iou[order]

    # As in VOC's devkit, a detection is of a difficult box if it overlaps no other box more.
    difficult = kinds[single][box] == Kind.DIFFICULT
    nearest = np.diff(detection, prepend=-1) != 0
    excused = detection[nearest & difficult]
    np.maximum.at(excuse, excused, iou[nearest & difficult])
    candidate = ~difficult & ~np.isin(detection, excused)

    hits = np.zeros((len(THRESHOLDS), len(excuse)), bool)
    for row, threshold in zip(hits, THRESHOLDS, strict=True):
        close = candidate & (iou >= threshold)
        row[_greedy(detection[close].tolist(), box[close].tolist())] = True
    return hits, ~hits & (excuse < THRESHOLDS[:, None])


def _greedy(detections: list[int], boxes: list[int]) -> list[int]:
    """The detections that get a box, when each in turn takes the first free one of its pairs."""
    finders: dict[int, int] = {}
    latest = -1
    for detection, box in zip(detections, boxes, strict=True):
        if detection != latest and box not in finders:
            finders[box] = latest = detection
    return list(finders.values())


def _overlaps(found: Grouped, truth: Grouped, crowds: bool) -> Iterator[tuple[Array, Array, Array]]:
    """The pairs that reach the lowest threshold, in parts: detection, box and overlap.

    The overlap is the IoU or, with a crowd, the share of the detection that lies inside it.
    """
    # With an IoU of a half, a box's centre lies inside the detection. So of a group's boxes,
    # ordered by their centres, only those between the detection's sides need a look.
    keys = _key(truth.group, (truth.xyxy[:, 0] + truth.xyxy[:, 2]) / 2)
    order = np.argsort(keys)
    left, right = (-np.inf, np.inf) if crowds else (found.xyxy[:, 0], found.xyxy[:, 2])
    first: Array = np.searchsorted(keys[order], _key(found.group, left), "left")
    counts: Array = np.searchsorted(keys[order], _key(found.group, right), "right") - first

    cuts = np.searchsorted(counts.cumsum(), np.arange(_PAIRS_AT_ONCE, counts.sum(), _PAIRS_AT_ONCE))
    for part in np.split(np.arange(len(counts)), cuts):
        own, place = ranges(first[part], first[part] + counts[part])
        detection, box = part[own], order[place]
        ours, theirs = found.xyxy.take(detection, axis=0), truth.xyxy.take(box, axis=0)
        shared, whole, true_area = overlap(ours.T, theirs.T)
        if not crowds:
            whole += true_area - shared
        share = np.divide(shared, whole, out=np.zeros_like(shared), where=shared > 0)
        close = share >= THRESHOLDS[0]
        yield detection[close], box[close], share[close]


def _key(group: Array, x: Array) -> Array:
    """Orders by group, and then by x in whole pixels."""
    return group * (limits.IMAGE_SIDE + 1) + np.clip(x, 0, limits.IMAGE_SIDE).astype(np.int64)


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
