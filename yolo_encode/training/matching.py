"""Which detections found a box, and which count neither for nor against."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from yolo_encode.model.annotations import Kind
from yolo_encode.model.geometry import overlap
from yolo_encode.support import limits
from yolo_encode.support.arrays import Array, ranges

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
