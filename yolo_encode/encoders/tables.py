"""Lookup tables of a grid's levels, anchors and slots, made once for each device."""

from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from yolo_encode.core.grid import Grid, Level
from yolo_encode.support.arrays import Array, namespace, on_device

Units = Literal["pixels", "cells", "fraction"]


class AnchorTable(NamedTuple):
    """`[A]`, numbered from the smallest stride up."""

    level: Array
    rank: Array  # its index within its level
    w: Array
    h: Array


class Slots(NamedTuple):
    """float64 `[S]`: each slot's stride, cell and anchor."""

    stride: Array
    col: Array
    row: Array
    w: Array
    h: Array


class Tables:
    """The large tables are made when they are first used. Get an instance from `tables`."""

    def __init__(self, grid: Grid, device: Any) -> None:
        self._grid, self._device = grid, device
        self.levels: Any = Level(*self._columns(grid.levels))  # each field as int64 [L]
        self._slot_geometry: dict[Units, Array] = {}

    def _columns(self, parts: Iterable[tuple[Any, ...]]) -> list[Array]:
        return [on_device(np.hstack(column), self._device) for column in zip(*parts, strict=True)]

    @cached_property
    def anchors(self) -> AnchorTable:
        anchors = [
            (level, rank, float(w), float(h))
            for level, shapes in enumerate(self._grid.shapes)
            for rank, (w, h) in enumerate(shapes)
        ]
        return AnchorTable(*self._columns(anchors))

    @cached_property
    def slot_level(self) -> Array:
        counts = [level.slots for level in self._grid.levels]
        return on_device(np.repeat(np.arange(len(counts)), counts), self._device)

    @cached_property
    def slot_anchor(self) -> Array:
        """Each slot's anchor, as `anchors` numbers them."""
        parts, first = [], 0
        for level in self._grid.levels:
            parts.append(first + np.arange(level.slots) % level.depth)
            first += level.depth
        return on_device(np.concat(parts), self._device)

    @cached_property
    def slot_anchors_first(self) -> Array:
        """Each slot's number if the anchors' axis comes before the rows."""
        parts = [
            level.first + np.arange(level.slots).reshape(level.depth, -1).T.ravel()
            for level in self._grid.levels
        ]
        return on_device(np.concat(parts), self._device)

    @cached_property
    def slots(self) -> Slots:
        parts = []
        for level, shapes in zip(self._grid.levels, self._grid.shapes, strict=True):
            row, col, rank = np.indices((level.rows, level.cols, level.depth)).reshape(3, -1)
            columns = np.full_like(row, level.stride), col, row, *np.array(shapes)[rank].T
            parts.append(tuple(column.astype(float) for column in columns))
        return Slots(*self._columns(parts))

    def boxes(self, slot: Array, values: Array, units: Units = "pixels") -> list[Array]:
        """Decode `[R, 4]` tx, ty and log sizes in these slots into x, y, w and h, each `[R]`.

        All is float32, since some GPUs have no float64.
        """
        if units not in self._slot_geometry:
            stride, col, row, w, h = tables(self._grid, None).slots
            x_unit, y_unit = {
                "pixels": (1, 1),
                "cells": (stride, stride),
                "fraction": (self._grid.width, self._grid.height),
            }[units]
            columns = [col, row, stride / x_unit, stride / y_unit, w / x_unit, h / y_unit]
            table = np.stack(columns, 1, dtype=np.float32)
            self._slot_geometry[units] = on_device(table, self._device)
        xp, (tx, ty, tw, th) = namespace(values), values.T
        col, row, x_step, y_step, w, h = xp.take(self._slot_geometry[units], slot, axis=0).T
        return [(col + tx) * x_step, (row + ty) * y_step, xp.exp(tw) * w, xp.exp(th) * h]


@lru_cache(maxsize=32)
def tables(grid: Grid, device: Any) -> Tables:
    return Tables(grid, device)
