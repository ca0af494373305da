"""`Layout`: dense targets in other codebases' channel orders and units."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, get_args

from yolo_encode.encoders.base import GridEncoder
from yolo_encode.encoders.tables import Units, tables
from yolo_encode.support.arrays import Array, device_of, namespace
from yolo_encode.support.errors import UsageError
from yolo_encode.support.text import quote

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


class Scatter(NamedTuple):
    """The values that R rows write into dense tensors of zeros, and where."""

    axes: list[tuple[int, ...]]  # for each stride, between the batch and the channels
    channels: int
    position: Array  # int64 [R]: the slot, as numbered in that order of axes
    values: Sequence[tuple[int | slice, Array]]  # a channel and its [R] values, or k and [R, k]
    one_hots: list[int]  # the first channel of each one-hot label


def scatter_for(grid: GridEncoder, layout: Layout | None, table: Array, slot: Array) -> Scatter:
    """Arrange `[R, 7]` rows and their int64 slots in a layout, or as stored for None."""
    if layout is None:
        leading = grid.leading_channels(table)
        axes = [tuple(grid.axes(level).values()) for level in grid.levels]
        one_hots = [leading.shape[1]] if grid.one_hot else []
        return Scatter(axes, grid.channels, slot, [(slice(leading.shape[1]), leading)], one_hots)
    if not isinstance(layout, Layout):
        raise UsageError(f"layout is a Layout, not {quote(layout)}.")
    names = layout.names
    values = _values(grid, table, slot, layout.units if {*names} & {*_BOX} else None)
    channel, columns, one_hots = 0, [], []
    for name in names:
        if name == "classes":
            one_hots.append(channel)
        elif name != "0":
            columns.append((channel, values[name]))
        channel += grid.classes if name == "classes" else 1

    ndim = 3 if grid.anchors else 2
    axes = [(level.rows, level.cols, level.depth)[:ndim] for level in grid.levels]
    if layout.anchors_first:
        axes = [(*anchors, rows, cols) for rows, cols, *anchors in axes]
        slot = tables(grid, device_of(table)).slot_anchors_first[slot]
    return Scatter(axes, channel, slot, columns, one_hots)


def _values(grid: GridEncoder, table: Array, slot: Array, units: Units | None) -> dict[str, Array]:
    """Compute each named channel as `[R]`. The box is left out without `units`."""
    stored, label = grid.box_values(table[:, 2:]), table[:, 1]
    derived = {"label": label}
    if units:
        box = tables(grid, device_of(table)).boxes(slot, stored, units)
        derived.update(zip(_BOX, box, strict=True))
    if grid.ignores_slots:  # whose label is -1, and whose stored values are zeros already
        positive = label >= 0
        derived = {name: namespace(table).where(positive, x, 0) for name, x in derived.items()}
    conf = grid.leading_channels(table)[:, 0]
    return {"conf": conf, **dict(zip(_STORED, stored.T, strict=True)), **derived}
