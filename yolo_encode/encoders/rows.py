"""`Rows`: a batch of targets as sparse rows, which expand into dense tensors of any `Layout`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

import numpy as np

from yolo_encode.core.geometry import Boxes
from yolo_encode.core.grid import Level
from yolo_encode.encoders.grid_encoders import GridEncoder
from yolo_encode.encoders.tables import Units, tables
from yolo_encode.support.arrays import Array, device_of, groups, namespace, to_numpy, to_torch
from yolo_encode.support.errors import UsageError
from yolo_encode.support.text import quote

ROW_WIDTH = 7
IGNORED = -1
"""The label, and the conf, of a slot that the loss should ignore."""

_STORED, _BOX = ("tx", "ty", "tw", "th"), ("x", "y", "w", "h")
_NAMES = ("conf", *_STORED, *_BOX, "label", "classes", "0")


@dataclass(frozen=True)
class Layout:
    """The channels and axes of dense targets, for `dense(layout)`.

    Args:
        channels: Names with spaces between them, which may repeat. `conf`, `tx`, `ty`, `tw` and
            `th` are as stored. `x`, `y`, `w` and `h` are the box's centre and size. `label` is
            the class's number, `classes` the one-hot label, and `0` zero.
        units: Of `x`, `y`, `w` and `h`: input `pixels`, `cells` of that stride, or a `fraction`
            of the input.
        anchors_first: Give `[B, A, rows, cols, channels]`, not `[B, rows, cols, A, channels]`.
            v1 has no axis for anchors, and gives `[B, rows, cols, channels]`.
    """

    channels: str
    units: Units = "pixels"
    anchors_first: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.channels, str) or not self.names:
            raise UsageError(
                f'channels is a string such as "x y w h conf classes", not {quote(self.channels)}.'
            )
        for name in self.names:
            if name not in _NAMES:
                raise UsageError(f"There is no channel {quote(name)}, only {' '.join(_NAMES)}.")
        if self.units not in get_args(Units):
            raise UsageError(f"units is pixels, cells or fraction, not {quote(self.units)}.")

    @property
    def names(self) -> list[str]:
        return self.channels.replace(",", " ").split()

    def axes(self, grid: GridEncoder, level: Level) -> tuple[int, ...]:
        """Give the lengths of one image's axes at a stride, before the channels."""
        cells, anchors = (level.rows, level.cols), (level.depth,) if grid.anchors else ()
        return anchors + cells if self.anchors_first else cells + anchors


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
        xp = namespace(self.table)
        return xp.astype(self.table[:, 0], xp.int64)

    @property
    def label(self) -> Array:
        """int64 `[R]`: -1 in an ignored slot."""
        xp = namespace(self.table)
        return xp.astype(self.table[:, 1], xp.int64)

    @property
    def values(self) -> Array:
        """float32 `[R, 5]`."""
        return self.table[:, 2:]

    def dense(self, layout: Layout | None = None) -> dict[int, Array]:
        """Expand the rows into new `{stride: float32 [B, ...]}` tensors, on the rows' device.

        Args:
            layout: Other channels and axes than the encoder's own.
        """
        if layout is not None and not isinstance(layout, Layout):
            raise UsageError(f"layout is a Layout, not {quote(layout)}.")
        device = device_of(self.table)
        if device is not None and device.type == "cpu":
            # NumPy takes zeroed pages from the system, where torch would write every byte.
            return {stride: to_torch(part) for stride, part in self.numpy().dense(layout).items()}
        grid, batch, slot = self.grid, len(self), self.slot
        constants = tables(grid, device)
        # All strides share one buffer, one after the other, so no step waits for a GPU's answer.
        row_level = constants.slot_level[slot]
        first, slots = constants.levels.first[row_level], constants.levels.slots[row_level]
        position = constants.slot_anchors_first[slot] if layout and layout.anchors_first else slot
        buffer = self._scatter((batch - 1) * first + self.image * slots + position, layout)
        dense = {}
        for level in grid.levels:
            axes = layout.axes(grid, level) if layout else grid.axes(level).values()
            part = buffer[batch * level.first : batch * (level.first + level.slots)]
            dense[level.stride] = part.reshape(batch, *axes, buffer.shape[1])
        return dense

    def _scatter(self, index: Array, layout: Layout | None) -> Array:
        """Write each row's channels at its `index` of new `[B * slots, channels]` zeros."""
        xp, grid = namespace(self.table), self.grid
        if layout is None:
            channels, leading = grid.channels, grid.channels - grid.one_hot
            columns: list[tuple[Any, Array]] = [(slice(leading), grid.leading_channels(self.table))]
            one_hot_starts = [leading] if grid.one_hot else []
        else:
            values = self._named_channels(layout)
            channels, columns, one_hot_starts = 0, [], []
            for name in layout.names:
                if name == "classes":
                    one_hot_starts.append(channels)
                elif name != "0":
                    columns.append((channels, values[name]))
                channels += grid.classes if name == "classes" else 1
        shape = len(self) * grid.slots, channels
        buffer = xp.zeros(shape, dtype=xp.float32, device=self.table.device)
        for channel, column in columns:
            buffer[index, channel] = column
        for start in one_hot_starts:
            label = self.label
            positive = label != IGNORED
            # An ignored slot writes a 0 for the first class, which spares a GPU a selection.
            buffer[index, start + label * positive] = xp.astype(positive, xp.float32)
        return buffer

    def _named_channels(self, layout: Layout) -> dict[str, Array]:
        """Compute the `[R]` values of the single channels that a layout may name."""
        xp, grid = namespace(self.table), self.grid
        stored, label = grid.box_values(self.values), self.table[:, 1]
        derived = {"label": label}
        if not set(layout.names).isdisjoint(_BOX):
            box = tables(grid, device_of(self.table)).boxes(self.slot, stored, layout.units)
            derived.update(zip(_BOX, box, strict=True))
        if grid.options.ignore_iou is not None:  # an ignored slot's stored values are zeros already
            derived = {name: xp.where(label >= 0, column, 0) for name, column in derived.items()}
        conf = grid.leading_channels(self.table)[:, 0]
        return {"conf": conf, **dict(zip(_STORED, stored.T, strict=True)), **derived}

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
