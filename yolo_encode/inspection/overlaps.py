"""Which boxes overlap, found without trying every pair of a crowded image."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_encode.core.geometry import overlap
from yolo_encode.support.arrays import ranges

Places = NDArray[np.int64]
Corners = NDArray[np.float64]
"""`[4, M]`: x1, y1, x2, y2."""

_BLOCK_BOXES = 1 << 14  # so that a block's arrays stay in the processor's cache
_CROWDED = 32
_MOST_NEIGHBOURS = 64  # only a heap of boxes on one spot has more, and its nearest are enough
_X_BITS = 24


class Overlaps(NamedTuple):
    """Pairs of boxes, each pair once and in either order."""

    first: Places
    second: Places
    iou: NDArray[np.float64]


def blocks(boxes_of_images: Places) -> list[slice]:
    """Runs of images with about the same number of boxes, to work on one at a time."""
    block = np.cumsum(boxes_of_images) // _BLOCK_BOXES
    cuts = np.flatnonzero(np.diff(block)) + 1
    return [slice(*ends) for ends in pairwise([0, *cuts.tolist(), len(block)])]


def overlapping(corners: Corners, group: Places, least_iou: float) -> Overlaps:
    """The pairs of boxes in one `group`, a number from 0, whose IoU is at least `least_iou`."""
    x1, y1, x2, y2 = corners
    # A box that starts further right or down than this covers too little of the other.
    x_reach, y_reach = x1 + (1 - least_iou) * (x2 - x1), y1 + (1 - least_iou) * (y2 - y1)

    # A crowded group is cut into strips as high as its mean reach. A box enters each that it meets.
    members = np.bincount(group)
    mean_reach = np.bincount(group, y_reach - y1) / np.maximum(members, 1)
    height = np.where(members > _CROWDED, np.maximum(mean_reach, 0.25), np.inf)[group]
    top, bottom = (y1 / height).astype(np.int64), (y_reach / height).astype(np.int64)
    box, strip = ranges(top, bottom + 1)
    lane = group[box] * (bottom.max(initial=0) + 1) + strip

    # Along a strip, a box meets those that start between its left side and its reach.
    steps = ((1 << _X_BITS) - 1) / x2.max(initial=1)
    starts = (lane << _X_BITS) + (x1[box] * steps).astype(np.int64)
    order = np.argsort(starts)
    box, strip, lane, starts = box[order], strip[order], lane[order], starts[order]
    reaches = (lane << _X_BITS) + (x_reach[box] * steps).astype(np.int64)
    following = np.arange(1, len(box) + 1)
    last = np.minimum(starts.searchsorted(reaches, "right"), following + _MOST_NEIGHBOURS)
    entry, neighbour = ranges(following, last)
    first, second = box[entry], box[neighbour]

    # Two boxes may share several strips. They count in the first of those.
    once = np.flatnonzero(strip[entry] == np.maximum(top[first], top[second]))
    first, second = first[once], second[once]
    shared, one, other = overlap(corners.take(first, axis=1), corners.take(second, axis=1))
    iou = shared / (one + other - shared)
    enough = np.flatnonzero(iou >= least_iou)
    return Overlaps(first[enough], second[enough], iou[enough])
