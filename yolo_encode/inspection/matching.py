"""Matching the images of two stores one to one, and then the boxes within those images."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_encode.core.annotations import BoxColumns, Kind
from yolo_encode.core.overlaps import Corners, overlapping
from yolo_encode.support.arrays import hash_rows

Indices = NDArray[np.int64]
Keys = NDArray[np.uint64]
NONE = -1  # the index of what one store lacks
_TOLERANCE = 0.005  # corners that differ by fewer pixels have only been rounded in another way
_MOVED_IOU, _RELABELLED_IOU = 0.1, 0.5
_BLOCK_BOXES = 1 << 14  # so that a block's arrays stay in the processor's cache


class Change(IntEnum):
    ADDED = 0
    REMOVED = 1
    MOVED = 2
    RELABELLED = 3


class BoxChanges(NamedTuple):
    """A row for each change. `old` and `new` are indices of boxes, or NONE."""

    change: Indices
    image: Indices
    old: Indices
    new: Indices


class Matcher:
    """Matches old items to new ones. Each step looks only at those that are still unmatched."""

    def __init__(self, num_old: int, num_new: int) -> None:
        self.new_of_old, self.old_of_new = np.full(num_old, NONE), np.full(num_new, NONE)

    def unmatched(self) -> tuple[Indices, Indices]:
        return np.flatnonzero(self.new_of_old == NONE), np.flatnonzero(self.old_of_new == NONE)

    def match_equal(self, old_keys: Keys, new_keys: Keys) -> None:
        """Match items that share a key in their order, as far as both sides have them."""
        old, new = self.unmatched()
        old, new = _sort_by(old_keys, old), _sort_by(new_keys, new)
        wanted, offered = old_keys[old], new_keys[new]
        earlier_repeats = np.arange(len(old)) - wanted.searchsorted(wanted)
        position = offered.searchsorted(wanted) + earlier_repeats
        found = np.flatnonzero(position < len(new))
        found = found[offered[position[found]] == wanted[found]]
        self._match(old[found], new[position[found]])

    def match_overlapping(self, corners: Corners, keys: Keys | Indices, min_iou: float) -> None:
        """Match boxes that share a key, by falling IoU. The old boxes come first in both arrays."""
        old, new = self.unmatched()
        if not len(old) or not len(new):
            return
        num_old = len(self.new_of_old)
        boxes = np.concatenate([old, num_old + new])
        group = np.unique(keys[boxes], return_inverse=True)[1]
        first, second, iou = overlapping(corners.take(boxes, axis=1), group, min_iou)
        old, new = boxes[np.minimum(first, second)], boxes[np.maximum(first, second)] - num_old
        across = (old < num_old) & (new >= 0)
        old, new, iou = old[across], new[across], iou[across]
        # Ties are broken in a scrambled order, so that a row of equal boxes takes few rounds.
        scrambled = (np.arange(len(old)) * 2654435761) % (1 << 32)
        rank = ((iou * (1 << 30)).astype(np.int64) << 32) + scrambled
        while len(old):
            old_best, new_best = np.zeros_like(self.new_of_old), np.zeros_like(self.old_of_new)
            np.maximum.at(old_best, old, rank)
            np.maximum.at(new_best, new, rank)
            mutual = (old_best[old] == rank) & (new_best[new] == rank)
            self._match(old[mutual], new[mutual])
            still_open = (self.new_of_old[old] == NONE) & (self.old_of_new[new] == NONE)
            old, new, rank = old[still_open], new[still_open], rank[still_open]

    def _match(self, old: Indices, new: Indices) -> None:
        self.new_of_old[old], self.old_of_new[new] = new, old


def _sort_by(keys: Keys, items: Indices) -> Indices:
    ordered = items[np.argsort(keys[items])]
    if np.diff(keys[ordered]).all():
        return ordered
    return items[np.argsort(keys[items], stable=True)]  # several times slower


def match_images(
    boxes: list[BoxColumns], names: list[list[str]], ids: list[Sequence[str]]
) -> tuple[Indices, Indices]:
    """Give the old and the new index of every image. Each argument is `[old, new]`."""
    matcher = Matcher(*map(len, boxes))
    if set(names[0]) != set(names[1]) and any("/" in name for name in names[0] + names[1]):
        names = _under_one_folder(names, [*map(_content_keys, boxes)])
    name_keys = _text_keys(*names)
    if any(len(set(side)) < len(side) for side in names):
        # Entries of one name are told apart by their boxes, and failing that by their ids.
        matcher.match_equal(*map(hash_rows, name_keys, map(_content_keys, boxes)))
        matcher.match_equal(*map(hash_rows, name_keys, _text_keys(ids[0][:], ids[1][:])))
    matcher.match_equal(*name_keys)
    removed = matcher.unmatched()[0]
    new_index = np.concatenate([np.arange(len(boxes[1])), np.full_like(removed, NONE)])
    return np.concatenate([matcher.old_of_new, removed]), new_index


def _under_one_folder(names: list[list[str]], contents: list[Keys]) -> list[list[str]]:
    """Put before one store's names the folder, if any, that makes most images agree.

    Names are relative to the folder that holds all images, so `a.jpg` becomes `day/a.jpg` when
    `night/` is added beside `day/`.
    """
    votes = Counter({(0, ""): 0})  # a tie goes to the names as they are
    for side in (0, 1):
        content_of = dict(zip(names[side], contents[side].tolist(), strict=True))
        for name, content in zip(names[1 - side], contents[1 - side].tolist(), strict=True):
            for start in (0, *(slash.end() for slash in re.finditer("/", name))):
                if name[start:] in content_of:
                    votes[side, name[:start]] += 1 + (content_of[name[start:]] == content)
    (side, folder), _ = votes.most_common(1)[0]
    return [[folder + name for name in names[i]] if i == side else names[i] for i in (0, 1)]


def _text_keys(old: Sequence[str], new: Sequence[str]) -> tuple[Keys, Keys]:
    seen: dict[str, int] = {}
    keys = np.array([seen.setdefault(text, len(seen)) for text in (*old, *new)], np.uint64)
    return keys[: len(old)], keys[len(old) :]


def _class_keys(boxes: BoxColumns) -> Indices:
    """Number each box's class and kind, since making it difficult or a crowd relabels it."""
    return boxes.labels.astype(np.int64) * len(Kind) + boxes.kinds


def _corner_keys(boxes: BoxColumns, image: Indices) -> Keys:
    return hash_rows(image, *np.rint(boxes.xyxy.T / _TOLERANCE).astype(np.int64))


def _content_keys(boxes: BoxColumns) -> Keys:
    """Hash each image's size and boxes, whatever their order."""
    keys, image = hash_rows(*boxes.sizes.T), boxes.image
    np.add.at(keys, image, hash_rows(_corner_keys(boxes, np.zeros_like(image)), _class_keys(boxes)))
    return keys


def match_boxes(old: BoxColumns, new: BoxColumns) -> BoxChanges:
    """List the changes, given the same images in the same order and classes numbered alike."""
    old_image, new_image = old.image, new.image
    old_class, new_class = _class_keys(old), _class_keys(new)
    old_key, new_key = _corner_keys(old, old_image), _corner_keys(new, new_image)
    matcher = Matcher(len(old_image), len(new_image))
    matcher.match_equal(hash_rows(old_key, old_class), hash_rows(new_key, new_class))
    edited = matcher.unmatched()[0]
    if not len(edited) and len(old_image) == len(new_image):
        return BoxChanges(edited, edited, edited, edited)

    # The rest are compared where they lie in their image, which may have been resized.
    matcher.match_equal(old_key, new_key)
    scale = np.tile(new.sizes / old.sizes, 2).T
    corners = np.concatenate([old.xyxy.T * scale.take(old_image, axis=1), new.xyxy.T], axis=1)
    image, classes = np.concatenate([old_image, new_image]), np.concatenate([old_class, new_class])
    matcher.match_overlapping(corners, hash_rows(image, classes), _MOVED_IOU)
    matcher.match_overlapping(corners, image, _RELABELLED_IOU)

    before = edited[matcher.new_of_old[edited] != NONE]
    after = matcher.new_of_old[before]
    relabelled = old_class[before] != new_class[after]
    shift = np.abs(corners.take(before, axis=1) - corners.take(len(old_image) + after, axis=1))
    moved = ~relabelled & (shift.max(axis=0) > _TOLERANCE)
    removed, added = matcher.unmatched()
    parts = [
        (new_image[added], np.full_like(added, NONE), added),
        (old_image[removed], removed, np.full_like(removed, NONE)),
        *((old_image[before[mask]], before[mask], after[mask]) for mask in (moved, relabelled)),
    ]
    change = np.repeat(list(Change), [len(images) for images, _, _ in parts])
    return BoxChanges(change, *map(np.concatenate, zip(*parts, strict=True)))


def image_blocks(box_counts: Indices) -> list[slice]:
    """Split images into runs with about as many boxes each, to search one run at a time."""
    block = np.cumsum(box_counts) // _BLOCK_BOXES
    cuts = np.flatnonzero(np.diff(block)) + 1
    return [slice(*ends) for ends in pairwise([0, *cuts.tolist(), len(block)])]
