"""A batch's augmentation applied to its boxes, in NumPy."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from yolo_encode.core.annotations import BoxColumns
from yolo_encode.core.geometry import InputBoxes
from yolo_encode.core.views import Size
from yolo_encode.support.arrays import Array
from yolo_encode.training.augmentation.params import NO_TILE, Augment, AugmentParams, Floats

_CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])  # of a rectangle, in order
_EPSILON = 1e-6  # in pixels, and as a fraction of an area
_SLIVER_SIDE, _SLIVER_ASPECT = 2, 100  # YOLOv5's limits


def relative_boxes(boxes: BoxColumns, kept_kinds: Sequence[bool]) -> list[Floats]:
    """Tabulate each image's kept boxes as `[5, n]`: centre, half sides and label.

    Lengths are fractions of the image's. Boxes lie along the last axis, as NumPy is slow over a
    short one.
    """
    kept = boxes.kept(kept_kinds)
    image, corners = boxes.image[kept], boxes.xyxy.T.compress(kept, axis=1)
    low, high = corners.reshape(2, 2, -1) / (2 * boxes.sizes.T.take(image, axis=1))
    table = np.concatenate([low + high, high - low, boxes.labels[None, kept]], dtype=np.float64)
    offsets = image.searchsorted(range(len(boxes) + 1)).tolist()
    return [table[:, start:stop] for start, stop in pairwise(offsets)]


def augment_boxes(augment: Augment, params: AugmentParams, pool: Sequence[Floats]) -> InputBoxes:
    """Move the `relative_boxes` of each source image as its pixels move, and keep what shows.

    A box is dropped if too little of it shows, if cutting or zooming leaves a sliver, or if a side
    is under a pixel.
    """
    layer, quadrant = np.nonzero(params.source != NO_TILE)
    by_image = np.argsort(params.image[layer], stable=True)
    layer, quadrant = layer[by_image], quadrant[by_image]
    tiles = [pool[index] for index in params.source[layer, quadrant].tolist()]
    counts = np.array([tile.shape[1] for tile in tiles])
    x, y, half_width, half_height, labels = np.concatenate(tiles, axis=1)
    along_x, along_y, offset = params.tile_maps[layer, quadrant, :2].T.repeat(counts, axis=2)
    centre = along_x * x + along_y * y + offset
    half_x, half_y = along_x * half_width, along_y * half_height
    reach = np.abs(half_x) + np.abs(half_y)
    low, high = centre - reach, centre + reach
    size = np.array(params.size)[:, None]
    shown = np.flatnonzero(((high > 0) & (low < size)).all(axis=0))

    whole = np.concatenate([low.take(shown, axis=1), high.take(shown, axis=1)])
    xyxy = whole.clip(0, np.tile(size, (2, 1)))
    is_cut = (np.abs(xyxy - whole) > _EPSILON).any(axis=0)
    cut = np.flatnonzero(is_cut)
    if params.slanted:
        middle, across, down = (part.T[shown[cut], None] for part in (centre, half_x, half_y))
        outline = middle + across * _CORNERS[:, :1] + down * _CORNERS[:, 1:]
        xyxy.T[cut], visible = _clip_outlines(outline, params.size)
    else:
        clipped_sides, whole_sides = (box[2:, cut] - box[:2, cut] for box in (xyxy, whole))
        visible = (clipped_sides / whole_sides.clip(_EPSILON)).prod(axis=0)

    xyxy = xyxy.astype(np.float32)
    sides = xyxy[2:] - xyxy[:2]
    short, long = sides.min(axis=0), sides.max(axis=0)
    kept = np.where(is_cut | (augment.zoom[0] < 1), short > _SLIVER_SIDE, short >= 1)
    kept[cut] &= visible >= augment.min_visible - _EPSILON
    kept[cut] &= long[cut] < _SLIVER_ASPECT * short[cut]
    image, labels = params.image[layer].repeat(counts)[shown[kept]], labels[shown[kept]]
    return InputBoxes(image, labels.astype(np.int64), xyxy.T.compress(kept, axis=0))


def _clip_outlines(outline: Floats, size: Size) -> tuple[Floats, Floats]:
    """Clip `[n, 4, 2]` parallelograms to the input: the box around each, and its fraction left.

    Clipping the box around all of a slanted outline would leave it too large.
    """
    edge = np.roll(outline, -1, axis=1) - outline
    # Each edge's start, and the points where it crosses the lines of the input's four sides.
    with np.errstate(divide="ignore", invalid="ignore"):
        crossings = np.concatenate([-outline / edge, (size - outline) / edge], axis=2)
    along = np.sort(np.nan_to_num(crossings).clip(0, 1), axis=2)
    along = np.concatenate([np.zeros_like(along[..., :1]), along], axis=2)
    path = (outline[:, :, None] + along[..., None] * edge[:, :, None]).reshape(-1, 4 * 5, 2)
    # Clamped to the input, that path goes round exactly the part that shows.
    clamped = path.clip(0, size)
    visible = _area(clamped) / _area(outline).clip(_EPSILON)

    # That part's corners are the points that were not moved, and those of the input that it covers.
    frame = (_CORNERS > 0) * size
    sides = _cross(edge[:, None], frame[:, None] - outline[:, None])
    covered = (sides >= 0).all(axis=2) | (sides <= 0).all(axis=2)
    points = np.concatenate([clamped, np.broadcast_to(frame, outline.shape)], axis=1)
    shown = np.concatenate([(np.abs(clamped - path) < _EPSILON).all(axis=2), covered], axis=1)
    low = np.where(shown[..., None], points, size).min(axis=1)
    high = np.where(shown[..., None], points, 0).max(axis=1)
    return np.concatenate([low, high], axis=1), visible


def _cross(a: Floats, b: Floats) -> Floats:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def _area(path: Floats) -> Array:
    """Measure `[n, points, 2]` polygons by the shoelace formula."""
    path = path - path[:, :1]  # small numbers lose less to rounding
    return np.abs(_cross(path, np.roll(path, -1, axis=1)).sum(axis=1)) / 2
