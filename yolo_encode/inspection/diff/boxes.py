"""What became of each box, between two versions of the same images."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_encode.core.annotations import BoxColumns, Kind
from yolo_encode.inspection.diff.pairing import NONE, Keys, Pairing
from yolo_encode.inspection.overlaps import Corners, Places, overlapping
from yolo_encode.support.arrays import hashed

_SAME_PIXELS = 0.005  # corners that differ by less have only been rounded in another way
_MOVED_IOU, _RELABELLED_IOU = 0.1, 0.5


class Change(IntEnum):
    ADDED = 0
    REMOVED = 1
    MOVED = 2
    RELABELLED = 3


class BoxChanges(NamedTuple):
    """A row for each change. `old` and `new` are places among the boxes, or NONE."""

    change: Places
    image: Places
    old: Places
    new: Places


def meanings(boxes: BoxColumns) -> Places:
    """One number for a box's class and kind, as making it difficult or a crowd relabels it."""
    return boxes.labels.astype(np.int64) * len(Kind) + boxes.kinds


def place_keys(boxes: BoxColumns, image: Places) -> Keys:
    return hashed(image, *np.rint(boxes.xyxy.T / _SAME_PIXELS).astype(np.int64))


def compare_boxes(old: BoxColumns, new: BoxColumns) -> BoxChanges:
    """Both have the same images in the same order, and number the classes alike."""
    old_image, new_image = old.image, new.image
    old_meaning, new_meaning = meanings(old), meanings(new)
    old_place, new_place = place_keys(old, old_image), place_keys(new, new_image)
    pairing = Pairing(len(old_image), len(new_image))
    pairing.join_equal(hashed(old_place, old_meaning), hashed(new_place, new_meaning))
    edited = pairing.singles()[0]
    if not len(edited) and len(old_image) == len(new_image):
        return BoxChanges(edited, edited, edited, edited)

    # The rest are compared where they lie in their picture, which may have been resized.
    scale = np.tile(new.sizes / old.sizes, 2).T
    old_corners, new_corners = old.xyxy.T * scale.take(old_image, axis=1), new.xyxy.T
    pairing.join_equal(old_place, new_place)
    corners = np.concatenate([old_corners, new_corners], axis=1)
    image = np.concatenate([old_image, new_image])
    same_meaning = hashed(image, np.concatenate([old_meaning, new_meaning]))
    _join_overlapping(pairing, corners, same_meaning, _MOVED_IOU)
    _join_overlapping(pairing, corners, image, _RELABELLED_IOU)

    was = edited[pairing.new_of_old[edited] != NONE]
    now = pairing.new_of_old[was]
    relabelled = old_meaning[was] != new_meaning[now]
    shift = np.abs(old_corners.take(was, axis=1) - corners.take(len(old_image) + now, axis=1))
    moved = ~relabelled & (shift.max(axis=0) > _SAME_PIXELS)
    removed, added = pairing.singles()
    parts = [
        (new_image[added], np.full_like(added, NONE), added),
        (old_image[removed], removed, np.full_like(removed, NONE)),
        *((old_image[was[own]], was[own], now[own]) for own in (moved, relabelled)),
    ]
    change = np.repeat(list(Change), [len(images) for images, _, _ in parts])
    return BoxChanges(change, *map(np.concatenate, zip(*parts, strict=True)))


def _join_overlapping(
    pairing: Pairing, corners: Corners, keys: NDArray[np.integer], least_iou: float
) -> None:
    """Pair single boxes that have one key. The old boxes come first in `corners` and `keys`."""
    old, new = pairing.singles()
    if not len(old) or not len(new):
        return
    first_new = len(pairing.new_of_old)
    singles = np.concatenate([old, first_new + new])
    group = np.unique(keys[singles], return_inverse=True)[1]
    first, second, iou = overlapping(corners.take(singles, axis=1), group, least_iou)
    was, now = singles[np.minimum(first, second)], singles[np.maximum(first, second)]
    across = (was < first_new) & (now >= first_new)
    pairing.join_best(was[across], now[across] - first_new, iou[across])
