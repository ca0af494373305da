"""The encoders' inverse: slots and their values back to boxes in input pixels."""

from collections.abc import Mapping

import numpy as np

from yolo_encode.encoders.base import GridEncoder
from yolo_encode.encoders.rows import IGNORED, Rows
from yolo_encode.encoders.tables import tables
from yolo_encode.model.geometry import Boxes
from yolo_encode.model.grid import Grid
from yolo_encode.support.arrays import Array, device_of, namespace
from yolo_encode.support.errors import UsageError

# A box's copies differ by float32 rounding alone: of tx and ty, and of the logarithms.
_SAME_CENTRE_PX = 1e-4
_SAME_SIDE_SHARE = 2e-6


def slot_boxes(grid: Grid, image: Array, label: Array, slot: Array, values: Array) -> Boxes:
    """`values` is `[R, 4]`: tx, ty and the two logarithms."""
    xp, slots = namespace(values), tables(grid, device_of(values)).slots
    tx, ty, tw, th = (xp.astype(values[:, column], xp.float64) for column in range(4))
    stride = slots.stride[slot]
    cx, cy = (slots.col[slot] + tx) * stride, (slots.row[slot] + ty) * stride
    return Boxes(image, label, cx, cy, xp.exp(tw) * slots.w[slot], xp.exp(th) * slots.h[slot])


def row_boxes(rows: Rows) -> tuple[Boxes, Array]:
    """A box for each slot that one owns, and those slots."""
    owned = namespace(rows.table).nonzero(rows.label != IGNORED)[0]
    values = rows.grid.box_values(rows.values[owned])
    slot = rows.slot[owned]
    return slot_boxes(rows.grid, rows.image[owned], rows.label[owned], slot, values), slot


def distinct(boxes: Boxes, grid: GridEncoder) -> Boxes:
    """Each box once, where the rule wrote it into several slots. On NumPy; ordered by image."""
    if not grid.copies_boxes:
        return boxes
    group = np.zeros(len(boxes.cx), np.int64)
    order = np.arange(len(group))
    keys = (boxes.image, boxes.label, boxes.cx, boxes.cy, np.log(boxes.w), np.log(boxes.h))
    tolerances = (0, 0, *[_SAME_CENTRE_PX] * 2, *[_SAME_SIDE_SHARE] * 2)
    # Sort each group by the next column, and split it where neighbours differ by more than the
    # tolerance. Rounding the values would part two copies that lie either side of a step.
    starts = np.zeros(len(group), bool)
    for key, tolerance in zip(keys, tolerances, strict=True):
        order = order[np.lexsort((key[order], group))]
        starts |= np.diff(key[order], prepend=-np.inf) > tolerance
        group = starts.cumsum()
    return boxes.take(order[starts])


def flattened(grid: GridEncoder, tensors: Mapping[int, Array], channels: int) -> list[Array]:
    """Each stride's `[B, ...]` tensor as `[B, slots, channels]`, once its shape is checked."""
    wanted = {level.stride: (*grid.axes(level).values(), channels) for level in grid.levels}
    given = {stride: tuple(tensor.shape[1:]) for stride, tensor in tensors.items()}
    if given != wanted:
        raise UsageError(
            f"After the batch's dimension the shapes are {given}, "
            f"but the view {grid.width}x{grid.height} has {wanted}."
        )
    return [tensors[lv.stride].reshape(-1, lv.slots, channels) for lv in grid.levels]


def rows_of(grid: GridEncoder, dense: Mapping[int, Array]) -> Rows:
    """The rows of the owned slots in dense targets."""
    tensors = flattened(grid, dense, grid.channels)
    xp, images, parts = namespace(tensors[0]), [], []
    for level, tensor in zip(grid.levels, tensors, strict=True):
        image, slot = xp.nonzero(tensor[..., 0] > 0)
        label, values = grid.label_and_values(tensor[image, slot])
        where = xp.stack([xp.astype(x, xp.float32) for x in (slot + level.first, label)], axis=1)
        parts.append(xp.concat([where, values], axis=1))
        images.append(image)
    image = xp.concat(images)
    order = xp.argsort(image, stable=True)
    offsets = xp.searchsorted(image[order], xp.arange(len(tensors[0]) + 1, device=image.device))
    return Rows(grid, xp.concat(parts)[order], offsets)
