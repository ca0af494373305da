"""Merging of the boxes that a detector found in an image's tiles, to one box for each object."""

from collections.abc import Sequence

import numpy as np

from yolo_encode.core.overlaps import Corners, overlapping_between
from yolo_encode.core.views import Size
from yolo_encode.support.arrays import Array, ranges

LINK_IOU = 0.5
SEAM_PX = 4  # a box that ends this near a seam may have been cut by it


def merge_tiles(
    detections: Sequence[Sequence[Array]], windows: Array, size: Size
) -> tuple[Array, Array, Array]:
    """Return each object's box, label and score, by falling score.

    An object has its best box that no seam cut, or else the union of its parts.

    Args:
        detections: For each tile, `[n, 4]` boxes in its pixels, `[n]` labels and `[n]` scores.
        windows: `[T, 4]`: the tiles' corners in the image.
        size: The image's width and height.
    """
    xyxy, label, score = map(np.concat, zip(*detections, strict=True))
    tile = np.repeat(np.arange(len(windows)), [len(boxes) for boxes, _, _ in detections])
    xyxy = np.minimum(xyxy + windows[tile][:, [0, 1, 0, 1]], [*size, *size])
    visible = (xyxy[:, :2] < xyxy[:, 2:]).all(axis=1)  # not only in a small image's padding
    xyxy, label, score, tile = xyxy[visible], label[visible], score[visible], tile[visible]
    instance = _follow_links(*_links(xyxy.T, label, score, tile, windows.T * 1.0), tile)

    is_seam = np.hstack([windows[:, :2] > 0, windows[:, 2:] < size])
    is_cut = (is_seam[tile] & (np.abs(xyxy - windows[tile]) <= SEAM_PX)).any(axis=1)
    order = np.lexsort((-score, is_cut, instance))
    starts = np.flatnonzero(np.diff(instance[order], prepend=-1))
    best, parts = order[starts], xyxy[order]
    low, high = np.minimum.reduceat(parts[:, :2], starts), np.maximum.reduceat(parts[:, 2:], starts)
    boxes = np.where(is_cut[best, None], np.hstack([low, high]), xyxy[best])
    scores = np.maximum.reduceat(score[order], starts)
    ranking = np.argsort(-scores, stable=True)
    return boxes[ranking], label[best][ranking], scores[ranking]


def _links(
    boxes: Corners, label: Array, score: Array, tile: Array, windows: Corners
) -> tuple[Array, Array]:
    """Pair the boxes of one class that agree in the area that both their tiles show, best first."""
    one_group, grown = np.zeros(windows.shape[1], np.int64), windows + np.c_[[0, 0, 1, 1]]
    tile_a, tile_b, _ = overlapping_between(grown, one_group, grown, one_group, 0)
    tile_a, tile_b = tile_a[tile_a < tile_b], tile_b[tile_a < tile_b]
    shared = _intersect(windows[:, tile_a], windows[:, tile_b])
    # Tiles that share almost nothing are compared in a band along their seam.
    is_thin = shared[2:] - shared[:2] < SEAM_PX
    margin = np.vstack([is_thin * -SEAM_PX, is_thin * SEAM_PX])
    shared += margin

    offsets = np.searchsorted(tile, np.arange(windows.shape[1] + 1))
    classes, label = np.unique(label, return_inverse=True)

    def clip(tiles: Array) -> tuple[Array, Corners, Array]:
        pair, box = ranges(offsets[tiles], offsets[tiles + 1])
        clipped = _intersect(boxes[:, box] + margin[:, pair], shared[:, pair])
        inside = (clipped[:2] < clipped[2:]).all(axis=0)
        return box[inside], clipped[:, inside], (pair * len(classes) + label[box])[inside]

    (box_a, clipped_a, group_a), (box_b, clipped_b, group_b) = clip(tile_a), clip(tile_b)
    a, b, iou = overlapping_between(clipped_a, group_a, clipped_b, group_b, LINK_IOU)
    first, second = box_a[a], box_b[b]
    # Between objects that lie on each other, the closer fit has to beat a slightly better score.
    strength = np.minimum(score[first], score[second]) / (1.001 - iou)
    # Any two boxes that fill the shared area fit perfectly, which says little.
    fills = (np.abs(clipped_a[:, a] - shared[:, group_a[a] // len(classes)]) <= SEAM_PX).all(axis=0)
    order = np.lexsort((-strength, fills))
    order = order[iou[order] > LINK_IOU]
    return first[order], second[order]


def _intersect(a: Corners, b: Corners) -> Corners:
    return np.vstack([np.maximum(a[:2], b[:2]), np.minimum(a[2:], b[2:])])


def _follow_links(first: Array, second: Array, tile: Array) -> Array:
    """Number each box's object. Links join objects in turn, unless both have a box in one tile."""
    instance = list(range(len(tile)))
    box_in_tile = [{index: box} for box, index in enumerate(tile.tolist())]  # for each object
    for a, b in zip(first.tolist(), second.tolist(), strict=True):
        small, large = sorted((instance[a], instance[b]), key=lambda i: len(box_in_tile[i]))
        if small != large and box_in_tile[small].keys().isdisjoint(box_in_tile[large].keys()):
            box_in_tile[large] |= box_in_tile[small]
            for box in box_in_tile[small].values():
                instance[box] = large
    return np.array(instance, np.int64)
