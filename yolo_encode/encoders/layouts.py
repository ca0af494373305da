"""Dense targets in other codebases' channel orders and units."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, get_args

import numpy as np

from yolo_encode.encoders.base import GridEncoder
from yolo_encode.encoders.tables import Units, tables
from yolo_encode.support.arrays import Array, device_of, namespace, on_device
from yolo_encode.support.errors import UsageError
from yolo_encode.support.text import quote

_VALUES = ("conf", "tx", "ty", "tw", "th", "label", "x", "y", "w", "h")
_NAMES = (*_VALUES, "classes", "0")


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


class Filling(NamedTuple):
    """What R rows write into dense tensors of zeros."""

    axes: list[tuple[int, ...]]  # for each stride, between the batch and the channels
    channels: int
    position: Array  # int64 [R]: the slot, as numbered in that order of axes
    runs: list[tuple[int, Array]]  # a first channel, and the [R, k] values from there on
    one_hots: list[int]  # the first channel of each one-hot label


def filling(grid: GridEncoder, layout: Layout | None, table: Array, slot: Array) -> Filling:
    """For `[R, 7]` rows and their int64 slots. Without a layout, the encoder's own."""
    if layout is None:
        leading = grid.leading_channels(table)
        axes = [tuple(grid.axes(level).values()) for level in grid.levels]
        one_hots = [leading.shape[1]] if grid.one_hot else []
        return Filling(axes, grid.channels, slot, [(0, leading)], one_hots)
    if not isinstance(layout, Layout):
        raise UsageError(f"layout is a Layout, not {quote(layout)}.")
    plan = _plan(grid, layout, device_of(table))
    values = _values(grid, plan, table, slot)
    runs = [(first, values[:, columns]) for first, columns in plan.runs]
    position = slot if plan.position is None else plan.position[slot]
    return Filling(plan.axes, plan.channels, position, runs, plan.one_hots)


class _Plan(NamedTuple):
    """All of a `Filling` that does not depend on the rows, on their device."""

    axes: list[tuple[int, ...]]
    channels: int
    position: Array | None  # int64 [S], if the slots are in another order
    runs: list[tuple[int, Array]]  # a first channel, and places in `_VALUES`
    one_hots: list[int]
    units: Units | None  # None if no channel needs the box


def _values(grid: GridEncoder, plan: _Plan, table: Array, slot: Array) -> Array:
    """`_VALUES` for each row, without the box if it is not wanted."""
    xp, label = namespace(table), table[:, 1:2]
    stored = grid.box_values(table[:, 2:])
    box = tables(grid, device_of(table)).boxes(slot, stored, plan.units) if plan.units else ()
    values = xp.concat([grid.conf(table), stored, label, *box], axis=1)
    if grid.ignores_slots:
        values[:, 1:] = xp.where(label < 0, 0, values[:, 1:])
    return values


@lru_cache(maxsize=64)
def _plan(grid: GridEncoder, layout: Layout, device: Any) -> _Plan:
    channel, one_hots = 0, []
    runs: dict[int, list[int]] = {}
    first = 0
    for name in layout.names:
        if name == "classes":
            one_hots.append(channel)
        channel += grid.classes if name == "classes" else 1
        if name in _VALUES:
            runs.setdefault(first, []).append(_VALUES.index(name))
        else:
            first = channel

    axes, position = [grid.cell_axes(level) for level in grid.levels], None
    if layout.anchors_first:
        axes = [(*anchors, rows, cols) for rows, cols, *anchors in axes]
        by_anchor = [
            level.first + np.arange(level.slots).reshape(level.depth, -1).T.ravel()
            for level in grid.levels
        ]
        position = on_device(np.concat(by_anchor), device)
    units = layout.units if {"x", "y", "w", "h"}.intersection(layout.names) else None
    placed = [(first, on_device(np.array(columns), device)) for first, columns in runs.items()]
    return _Plan(axes, channel, position, placed, one_hots, units)
