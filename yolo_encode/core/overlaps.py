"""A sweep that finds overlapping boxes without trying every pair of a crowded image."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_encode.core.geometry import overlap
from yolo_encode.support import limits
from yolo_encode.support.arrays import Array, ranges

Corners = NDArray[np.float64]
"""`[4, n]`: x1, y1, x2, y2."""

_CROWDED = 32
_MAX_NEIGHBOURS = 64  # only a heap of boxes on one spot has more, and its nearest are enough
_PAIRS_AT_ONCE = 1 << 18  # bounds the memory that crowded images take
_X_BITS = 24


class Overlaps(NamedTuple):
    """Pairs of boxes by their indices, each pair once."""

    first: NDArray[np.int64]
    second: NDArray[np.int64]
    iou: NDArray[np.float64]


def overlapping(corners: Corners, group: Array, min_iou: float) -> Overlaps:
    """Find the pairs of boxes that share a `group`, a number from 0, and reach `min_iou`."""
    sweep = _Sweep(corners, group, min_iou)
    stop = np.minimum(sweep.stop, sweep.start + _MAX_NEIGHBOURS)
    return sweep.check(*ranges(sweep.start, stop))


def overlapping_between(
    a: Corners, a_group: Array, b: Corners, b_group: Array, min_iou: float
) -> Overlaps:
    """Find every pair of a box of `a` and a box of `b` that share a group and reach `min_iou`.

    Groups are any whole numbers. With a `min_iou` of 0, all pairs that share some area are found.
    """
    groups, b_group = np.unique(b_group, return_inverse=True)
    a_index = np.flatnonzero(np.isin(a_group, groups))
    group = np.concat([groups.searchsorted(a_group[a_index]), b_group])
    sweep = _Sweep(np.hstack([a.take(a_index, axis=1), b]), group, min_iou)

    # List a's entries and then b's, and turn each entry's range into one over the other set.
    in_b = sweep.box >= len(a_index)
    by_set, b_before = np.argsort(in_b, stable=True), np.cumulative_sum(in_b, include_initial=True)
    start, stop = (
        np.where(in_b, end - b_before[end], len(in_b) - b_before[-1] + b_before[end])
        for end in (sweep.start, sweep.stop)
    )

    parts, batch = [], np.cumsum(stop - start) // _PAIRS_AT_ONCE
    for entries in np.split(np.arange(len(batch)), np.flatnonzero(np.diff(batch)) + 1):
        entry, neighbour = ranges(start[entries], stop[entries])
        parts.append(sweep.check(entries[entry], by_set[neighbour]))
    first, second, iou = map(np.concat, zip(*parts, strict=True))
    first, second = np.minimum(first, second), np.maximum(first, second)
    return Overlaps(a_index[first], second - len(a_index), iou)


class _Sweep:
    """An entry for each box in each horizontal strip, sorted by group, strip and left side.

    Entry i can overlap only the later entries from `start[i]` up to `stop[i]`, or earlier ones.
    """

    def __init__(self, corners: Corners, group: Array, min_iou: float) -> None:
        self.corners, self.min_iou = corners, min_iou
        # A box that starts further right or down than another's reach covers too little of it.
        reach = corners[:2] + (1 - min_iou) * (corners[2:] - corners[:2])
        (x1, y1), (x_reach, y_reach) = (x.clip(0, limits.IMAGE_SIDE) for x in (corners[:2], reach))

        # A crowded group is cut into strips as high as its mean reach.
        counts = np.bincount(group)
        mean_reach = np.bincount(group, y_reach - y1) / np.maximum(counts, 1)
        height = np.where(counts > _CROWDED, np.maximum(mean_reach, 0.25), np.inf)[group]
        self.top, bottom = (y1 / height).astype(np.int64), (y_reach / height).astype(np.int64)
        box, strip = ranges(self.top, bottom + 1)
        lane = (group[box] * (bottom.max(initial=0) + 1) + strip) << _X_BITS

        scale = ((1 << _X_BITS) - 1) / x_reach.max(initial=1)
        left, right = (lane + (x[box] * scale).astype(np.int64) for x in (x1, x_reach))
        order = np.argsort(left)
        self.box, self.strip = box[order], strip[order]
        self.start = np.arange(1, len(box) + 1)
        self.stop = left[order].searchsorted(right[order], "right")

    def check(self, entry: Array, neighbour: Array) -> Overlaps:
        """Keep those of these pairs of entries whose boxes overlap enough."""
        first, second = self.box[entry], self.box[neighbour]
        # Two boxes may share several strips. They count in the first of those.
        once = np.flatnonzero(self.strip[entry] == np.maximum(self.top[first], self.top[second]))
        first, second = first[once], second[once]
        shared, *areas = overlap(*(self.corners.take(box, axis=1) for box in (first, second)))
        iou = np.divide(shared, sum(areas) - shared, out=np.zeros_like(shared), where=shared > 0)
        enough = np.flatnonzero((iou >= self.min_iou) & (shared > 0))
        return Overlaps(first[enough], second[enough], iou[enough])
