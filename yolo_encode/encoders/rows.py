"""`Rows`: a batch of targets as sparse rows, and its expansion into dense tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from yolo_encode.core.geometry import Boxes
from yolo_encode.encoders.base import GridEncoder
from yolo_encode.encoders.layouts import Layout, scatter_for
from yolo_encode.encoders.tables import tables
from yolo_encode.support.arrays import Array, device_of, groups, namespace, to_numpy, to_torch
from yolo_encode.support.errors import UsageError

ROW_WIDTH = 7
IGNORED = -1
"""The label, and the conf, of a slot that the loss should ignore."""


@dataclass(frozen=True, eq=False)
class Rows:
    """The slots that are not all zeros in a batch of targets, as NumPy arrays or torch tensors.

    `table` is float32 `[R, 7]`, ordered by image and slot: the slot, the label, then
    `conf, tx, ty, tw, th` for the anchor encoder or `tx, ty, ln w, ln h, weight` for v1.
    Image i has the rows from `offsets[i]` up to `offsets[i + 1]`.
    """

    grid: GridEncoder
    table: Array
    offsets: Array
    # The clipped boxes that an `Encoder` was given, with those that got no slot. They stay on the
    # device that encoded them.
    boxes: Boxes | None = field(default=None, kw_only=True, repr=False)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def image(self) -> Array:
        """int64 `[R]`: each row's index in the batch."""
        return groups(self.offsets, len(self.table))

    @property
    def slot(self) -> Array:
        """int64 `[R]`: numbered by stride, row, column and anchor."""
        return self._integers(0)

    @property
    def label(self) -> Array:
        """int64 `[R]`: -1 in an ignored slot."""
        return self._integers(1)

    @property
    def values(self) -> Array:
        """float32 `[R, 5]`."""
        return self.table[:, 2:]

    def _integers(self, column: int) -> Array:
        xp = namespace(self.table)
        return xp.astype(self.table[:, column], xp.int64)

    def dense(self, layout: Layout | None = None) -> dict[int, Array]:
        """Expand the rows into new `{stride: float32 [B, ...]}` tensors, on the rows' device.

        Args:
            layout: Other channels and axes than the encoder's own.
        """
        device = device_of(self.table)
        if device is not None and device.type == "cpu":
            # NumPy takes zeroed pages from the system, where torch would write every byte.
            return {stride: to_torch(x) for stride, x in self.numpy().dense(layout).items()}
        xp, grid, batch, slot = namespace(self.table), self.grid, len(self), self.slot
        constants, scatter = tables(grid, device), scatter_for(grid, layout, self.table, slot)
        # All strides share one buffer, one after the other, so no step waits for a GPU's answer.
        row_level = constants.slot_level[slot]
        first, slots = constants.levels.first[row_level], constants.levels.slots[row_level]
        index = (batch - 1) * first + self.image * slots + scatter.position
        shape = (batch * grid.slots, scatter.channels)
        out = xp.zeros(shape, dtype=xp.float32, device=self.table.device)
        for channel, values in scatter.values:
            out[index, channel] = values
        for channel in scatter.one_hots:
            label = self.label
            positive = label != IGNORED
            # An ignored slot writes a 0 for the first class, which spares a GPU a selection.
            out[index, channel + xp.where(positive, label, 0)] = xp.astype(positive, xp.float32)
        dense = {}
        for level, axes in zip(grid.levels, scatter.axes, strict=True):
            part = out[batch * level.first : batch * (level.first + level.slots)]
            dense[level.stride] = xp.reshape(part, (batch, *axes, scatter.channels))
        return dense

    def numpy(self) -> Rows:
        """Convert the rows to NumPy arrays."""
        return self._map(to_numpy)

    def torch(self) -> Rows:
        """Convert the rows to torch tensors, where they are."""
        return self._map(to_torch)

    def to(self, device: Any, non_blocking: bool = False) -> Rows:
        """Convert the rows to torch tensors on `device`. `non_blocking` is as in `Tensor.to`."""
        return self._map(lambda array: to_torch(array).to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Rows:
        return self._map(lambda array: to_torch(array).pin_memory())

    def _map(self, convert: Callable[[Array], Array]) -> Rows:
        return Rows(self.grid, convert(self.table), convert(self.offsets), boxes=self.boxes)

    def __reduce__(self) -> tuple[Any, ...]:
        # torch would send each tensor through a new file of shared memory: slow for a few KB.
        host, boxes = self.numpy(), self.boxes and Boxes(*map(to_numpy, self.boxes))
        return _unpickle, (self.grid, host.table, host.offsets, boxes, device_of(self.table))

    @staticmethod
    def concat(parts: Sequence[Rows]) -> Rows:
        """Join `parts`, which are batches of one input size, in order."""
        if len({part.grid for part in parts}) != 1:
            raise UsageError("A batch needs at least one image, and all at one size.")
        xp = namespace(parts[0].table)
        starts = np.cumsum([0, *(len(part.table) for part in parts[:-1])]).tolist()
        ends = [part.offsets[1:] + start for part, start in zip(parts, starts, strict=True)]
        offsets = xp.concat([parts[0].offsets[:1], *ends])
        return Rows(parts[0].grid, xp.concat([part.table for part in parts]), offsets)


def _unpickle(
    grid: GridEncoder, table: Array, offsets: Array, boxes: Boxes | None, device: Any
) -> Rows:
    rows = Rows(grid, table, offsets, boxes=boxes)
    return rows if device is None else rows.to(device)
