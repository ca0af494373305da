"""Merging of the boxes that a detector found in an image's tiles, to one box for each object."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from yolo_encode.core.overlaps import Corners, overlapping_between
from yolo_encode.core.views import Size
from yolo_encode.support.arrays import Array, ranges

LINK_IOU = 0.5
SEAM_PX = 4  # a box that ends this near a seam may have been cut by it
_OUTWARDS = np.array([-1, -1, 1, 1])  # times x1, y1, x2, y2, a larger box has larger numbers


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
    extent = xyxy * _OUTWARDS
    gap = windows[tile] * _OUTWARDS - extent  # from each side of a box to that side of its tile
    outlined, filled = _find_links(xyxy.T, label, score, tile, windows.T * 1.0)
    instance = _follow_links(outlined, filled, tile, extent, gap)

    is_seam = np.hstack([windows[:, :2] > 0, windows[:, 2:] < size])
    is_cut = (is_seam[tile] & (gap <= SEAM_PX)).any(axis=1)
    order = np.lexsort((-score, is_cut, instance))
    starts = np.flatnonzero(np.diff(instance[order], prepend=-1))
    best, union = order[starts], np.maximum.reduceat(extent[order], starts) * _OUTWARDS
    boxes = np.where(is_cut[best, None], union, xyxy[best])
    scores = np.maximum.reduceat(score[order], starts)
    ranking = np.argsort(-scores, stable=True)
    return boxes[ranking], label[best][ranking], scores[ranking]


def _find_links(
    boxes: Corners, label: Array, score: Array, tile: Array, windows: Corners
) -> tuple[Array, Array]:
    """Pair the boxes of one class that agree in the area that both their tiles show.

    Return two `[n, 2]` arrays: the links whose outlines meet in that area, best first, and those
    with a box that fills it, tile by tile. Any two large objects fill it alike.
    """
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
    links, linked = np.column_stack([box_a[a], box_b[b]]), iou > LINK_IOU
    insets = np.abs([clipped_a[:, a], clipped_b[:, b]] - shared[:, group_a[a] // len(classes)])
    fills = (insets <= SEAM_PX).all(axis=1).any(axis=0)
    outlined, filled = linked & ~fills, linked & fills
    # Between objects that lie on each other, the closer fit has to beat a slightly better score.
    strength = score[links].min(axis=1) / (1.000001 - iou)
    return (
        links[outlined][np.argsort(-strength[outlined], stable=True)],
        links[filled][np.lexsort((-strength[filled], tile[links[filled, 1]]))],
    )


def _intersect(a: Corners, b: Corners) -> Corners:
    return np.vstack([np.maximum(a[:2], b[:2]), np.minimum(a[2:], b[2:])])


def _follow_links(outlined: Array, filled: Array, tile: Array, extent: Array, gap: Array) -> Array:
    """Number each box's object. Links join objects in turn, unless both have a box in one tile."""
    instance = list(range(len(tile)))
    box_in_tile = [{index: box} for box, index in enumerate(tile.tolist())]  # for each object

    def join(a: int, b: int) -> bool:
        small, large = (a, b) if len(box_in_tile[a]) < len(box_in_tile[b]) else (b, a)
        if a == b or not box_in_tile[small].keys().isdisjoint(box_in_tile[large].keys()):
            return False
        box_in_tile[large] |= box_in_tile[small]
        for box in box_in_tile[small].values():
            instance[box] = large
        return True

    for a, b in outlined.tolist():
        join(instance[a], instance[b])

    # The inside of a large object goes to the outline that it pushes least past a side in view.
    outline = np.hstack([extent, gap])
    np.maximum.at(outline, instance, outline.copy())
    for max_growth, (a, b) in product([1e-3, 2 * SEAM_PX, np.inf], filled.tolist()):
        if instance[a] != instance[b]:
            pair = [instance[a], instance[b]]
            joined = outline[pair].max(axis=0)
            growth = np.minimum(joined[:4] - outline[pair, :4], outline[pair, 4:])
            if growth.max() <= max_growth and join(*pair):
                outline[pair] = joined
    return np.array(instance, np.int64)
