"""Lookup tables of a grid's levels, anchors and slots, made once for each device."""

from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from yolo_encode.core.grid import Grid
from yolo_encode.support.arrays import Array, namespace, on_device

Units = Literal["pixels", "cells", "fraction"]


class Levels(NamedTuple):
    """int64 `[L]`, named as in `Level`."""

    stride: Array
    rows: Array
    cols: Array
    depth: Array
    first: Array
    slots: Array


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
    """Each table is made when it is first used. Get an instance from `tables`."""

    def __init__(self, grid: Grid, device: Any) -> None:
        self._grid, self._device = grid, device
        self._shapes = [np.array(level, float) for level in grid.shapes]
        self._slot_geometry: dict[Units, Array] = {}

    def _columns(self, parts: list[Any]) -> list[Array]:
        columns = zip(*parts, strict=True)
        return [on_device(np.hstack(column), self._device) for column in columns]

    @cached_property
    def levels(self) -> Levels:
        return Levels(*self._columns(list(self._grid.levels)))

    @cached_property
    def anchors(self) -> AnchorTable:
        parts = [
            (np.full(len(shapes), level), np.arange(len(shapes)), *shapes.T)
            for level, shapes in enumerate(self._shapes)
        ]
        return AnchorTable(*self._columns(parts))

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
        for level, shapes in zip(self._grid.levels, self._shapes, strict=True):
            row, col, rank = np.indices((level.rows, level.cols, level.depth)).reshape(3, -1)
            stride = np.full(level.slots, float(level.stride))
            parts.append((stride, col.astype(float), row.astype(float), *shapes[rank].T))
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
