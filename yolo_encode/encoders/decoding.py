"""Decoding targets back into boxes, and indexing dense tensors by slot."""

from collections.abc import Mapping

import numpy as np

from yolo_encode.core.geometry import Boxes
from yolo_encode.core.grid import Grid
from yolo_encode.encoders.grid_encoders import GridEncoder
from yolo_encode.encoders.rows import IGNORED, Rows
from yolo_encode.encoders.tables import tables
from yolo_encode.support.arrays import Array, namespace
from yolo_encode.support.errors import UsageError

# A box's copies differ by float32 rounding alone: of tx and ty, and of the logarithms.
_SAME_CENTRE_PX = 1e-4
_SAME_LOG_SIDE = 2e-6


def row_boxes(rows: Rows) -> tuple[Boxes, Array]:
    """Decode NumPy rows into a float64 box for each positive slot, and return the slots too."""
    positive = np.flatnonzero(rows.label != IGNORED)
    slot, slots = rows.slot[positive], tables(rows.grid, None).slots
    tx, ty, tw, th = rows.grid.box_values(rows.values[positive]).astype(np.float64).T
    stride = slots.stride[slot]
    cx, cy = (slots.col[slot] + tx) * stride, (slots.row[slot] + ty) * stride
    w, h = np.exp(tw) * slots.w[slot], np.exp(th) * slots.h[slot]
    return Boxes(rows.image[positive], rows.label[positive], cx, cy, w, h), slot


def distinct(boxes: Boxes, grid: GridEncoder) -> Boxes:
    """Keep one copy of each NumPy box that was written into several slots, ordered by image."""
    if grid.options.assign in (None, "best"):  # each box has one slot
        return boxes
    group = np.zeros(len(boxes.cx), np.int64)
    order = np.arange(len(group))
    keys = (boxes.image, boxes.label, boxes.cx, boxes.cy, np.log(boxes.w), np.log(boxes.h))
    tolerances = (0, 0, *[_SAME_CENTRE_PX] * 2, *[_SAME_LOG_SIDE] * 2)
    # Sort each group by the next column, and split it where neighbours differ by more than the
    # tolerance. Rounding the values would part two copies that lie either side of a step.
    starts = np.zeros(len(group), bool)
    for key, tolerance in zip(keys, tolerances, strict=True):
        order = order[np.lexsort((key[order], group))]
        starts |= np.diff(key[order], prepend=-np.inf) > tolerance
        group = starts.cumsum()
    return boxes.take(order[starts])


def shapes(grid: GridEncoder, channels: int, images: int) -> dict[int, tuple[int, ...]]:
    """Give the shape of a batch's dense tensor at each stride."""
    return {level.stride: (images, *grid.axes(level).values(), channels) for level in grid.levels}


def check_shapes(
    grid: GridEncoder, tensors: Mapping[int, Array], channels: int, images: int
) -> None:
    given = {stride: tuple(tensor.shape) for stride, tensor in tensors.items()}
    if given != (expected := shapes(grid, channels, images)):
        raise UsageError(
            f"The shapes are {given}, but at {grid.width}x{grid.height} "
            f"a batch of {images} has {expected}."
        )


def slot_indices(grid: GridEncoder, image: Array, slot: Array) -> dict[int, tuple[Array, ...]]:
    """Index these slots in each stride's tensor. A slot of another stride gets any valid index.

    Selecting one stride's slots would wait for a GPU to count them. Each axis gets its own
    index, as flattening would copy a model's output, which is usually permuted.
    """
    indices = {}
    for level in grid.levels:
        rest, index = slot - level.first, []
        for length in reversed(grid.axes(level).values()):
            index.append(rest % length)
            rest = rest // length
        indices[level.stride] = (image, *reversed(index))
    return indices


def select_by_stride(grid: Grid, slot: Array, parts: list[Array]) -> Array:
    """Pick each slot's channels from the tensor of its stride, indexed by `slot_indices`."""
    picked = parts[0]
    for level, part in zip(grid.levels[1:], parts[1:], strict=True):
        picked = namespace(slot).where(slot[..., None] >= level.first, part, picked)
    return picked


def dense_to_rows(grid: GridEncoder, dense: Mapping[int, Array], batch_size: int) -> Rows:
    """Collect the positive slots of a batch's dense targets as rows."""
    check_shapes(grid, dense, grid.channels, batch_size)
    xp, images, parts = namespace(dense[grid.strides[0]]), [], []
    for level in grid.levels:
        tensor = dense[level.stride].reshape(batch_size, level.slots, grid.channels)
        image, slot = xp.nonzero(tensor[..., 0] > 0)
        label, values = grid.label_and_values(tensor[image, slot])
        keys = [xp.astype(key[:, None], xp.float32) for key in (slot + level.first, label)]
        parts.append(xp.concat([*keys, values], axis=1))
        images.append(image)
    image = xp.concat(images)
    order = xp.argsort(image, stable=True)
    offsets = xp.searchsorted(image[order], xp.arange(batch_size + 1, device=image.device))
    return Rows(grid, xp.concat(parts)[order], offsets)
