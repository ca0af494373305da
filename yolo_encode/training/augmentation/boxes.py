"""A plan applied to boxes."""

from collections.abc import Sequence

import numpy as np

from yolo_encode.core.annotations import BoxColumns
from yolo_encode.core.geometry import InputBoxes
from yolo_encode.core.views import Size
from yolo_encode.support.arrays import Array
from yolo_encode.training.augmentation.params import NO_TILE, Floats, Plan, spans

_AROUND = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])  # a rectangle's corners, in order
_ROUNDING = 1e-6  # in pixels, and as a share of an area


def moved_boxes(
    plan: Plan, sources: BoxColumns, kept_kinds: Sequence[bool], min_visible: float
) -> InputBoxes:
    """What shows of the boxes of the batch's pictures, which are `sources`. On NumPy.

    A box is dropped if less than `min_visible` of its area shows, or less than a pixel each way.
    """
    layer, quadrant = np.nonzero(plan.source != NO_TILE)
    by_image = np.argsort(plan.image[layer], stable=True)
    layer, quadrant = layer[by_image], quadrant[by_image]
    tiles = sources.of_images(plan.source[layer, quadrant])
    tile = tiles.image
    maps, sizes = plan.tile_maps[layer, quadrant][tile], tiles.sizes[tile]
    low, high = tiles.xyxy[:, :2] / sizes, tiles.xyxy[:, 2:] / sizes
    centre, half = (low + high) / 2, (high - low) / 2

    whole = spans(maps, centre, half)
    xyxy = whole.clip(0, [*plan.size, *plan.size])
    kept = tiles.kept(kept_kinds) & _big_enough(xyxy)
    cut = np.flatnonzero(kept & (xyxy != whole).any(axis=1))
    if plan.turned:
        outline = centre[cut, None] + half[cut, None] * _AROUND
        outline = outline @ maps[cut, :2, :2].mT + maps[cut, None, :2, 2]
        xyxy[cut], visible = _clipped(outline, plan.size)
    else:
        shown, full = (x[cut, 2:] - x[cut, :2] for x in (xyxy, whole))
        visible = (shown / full).prod(axis=1)
    kept[cut] = visible >= min_visible - _ROUNDING

    corners = xyxy.astype(np.float32)
    kept &= _big_enough(corners)
    image = plan.image[layer][tile[kept]]
    return InputBoxes(image, tiles.labels[kept].astype(np.int64), corners[kept])


def _big_enough(xyxy: Floats) -> Array:
    return InputBoxes(image=None, label=None, xyxy=xyxy).centred().big_enough


def _clipped(outline: Floats, size: Size) -> tuple[Floats, Floats]:
    """For `[n, 4, 2]` turned rectangles: the box around what the input shows, and its share.

    Clipping the box around all of a turned rectangle would leave it too large.
    """
    edge = np.roll(outline, -1, axis=1) - outline
    # Each edge's start, and the points where it crosses the lines of the input's four sides.
    with np.errstate(divide="ignore", invalid="ignore"):
        crossings = np.concatenate([-outline / edge, (size - outline) / edge], axis=2)
    along = np.sort(np.nan_to_num(crossings).clip(0, 1), axis=2)
    along = np.concatenate([np.zeros_like(along[..., :1]), along], axis=2)
    path = (outline[:, :, None] + along[..., None] * edge[:, :, None]).reshape(-1, 4 * 5, 2)
    # Pressed into the input, that path goes round exactly the part that shows.
    pressed = path.clip(0, size)
    visible = _area(pressed) / _area(outline)

    # That part's corners are the points that were not pressed, and the input's own that it covers.
    frame = (_AROUND > 0) * size
    sides = _cross(edge[:, None], frame[:, None] - outline[:, None])
    covered = (sides >= 0).all(axis=2) | (sides <= 0).all(axis=2)
    points = np.concatenate([pressed, np.broadcast_to(frame, outline.shape)], axis=1)
    shown = np.concatenate([(np.abs(pressed - path) < _ROUNDING).all(axis=2), covered], axis=1)
    low = np.where(shown[..., None], points, size).min(axis=1)
    high = np.where(shown[..., None], points, 0).max(axis=1)
    return np.concatenate([low, high], axis=1), visible


def _cross(a: Floats, b: Floats) -> Floats:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def _area(path: Floats) -> Array:
    """The shoelace formula, for `[n, points, 2]`."""
    path = path - path[:, :1]  # small numbers lose less to rounding
    return np.abs(_cross(path, np.roll(path, -1, axis=1)).sum(axis=1)) / 2
