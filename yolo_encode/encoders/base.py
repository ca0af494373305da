"""The base class of the encoders. All other code works through it, and never asks which it has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from yolo_encode.core.anchors import Anchor
from yolo_encode.core.grid import Grid, Level
from yolo_encode.core.views import Size
from yolo_encode.encoders.assignment import Claims
from yolo_encode.encoders.options import EncodeOptions
from yolo_encode.support.arrays import Array, namespace


@dataclass(frozen=True)
class GridEncoder(Grid, ABC):
    """One encoder at one input size: the grid, and the meaning of its slots' channels.

    A row is a slot, a label and five values. In a dense tensor, a slot has the row's leading
    channels and then, if `one_hot` is not 0, its label one-hot.
    """

    classes: int
    # Targets of one shape can be joined, whichever rule filled them.
    options: EncodeOptions = field(compare=False, repr=False)
    channels: int
    one_hot: int  # how many of the last channels hold the label one-hot

    @classmethod
    @abstractmethod
    def of(cls, options: EncodeOptions, size: Size, classes: int) -> GridEncoder: ...

    @property
    def anchors(self) -> tuple[tuple[Anchor, ...], ...] | None:
        """The anchors of each stride, if there are any to show or to fit."""
        return self.shapes if self.options.anchors else None

    @abstractmethod
    def axes(self, level: Level) -> dict[str, int]:
        """Give the name and length of each axis of one image's tensor, before the channels."""

    @abstractmethod
    def leading_channels(self, table: Array) -> Array:
        """Take `[R, channels - one_hot]` from `[R, 7]` rows. The first is conf."""

    @abstractmethod
    def values(self, tx: Array, ty: Array, w: Array, h: Array) -> tuple[Array, ...]:
        """Compute a row's five values from the centre's offset, and the size in anchors."""

    def table(self, claims: Claims, box: Array, slot: Array) -> Array:
        """Compute the float32 `[R, 7]` rows of these boxes in these slots."""
        boxes, slots = claims.boxes, claims.tables.slots
        stride = slots.stride[slot]
        tx = boxes.cx[box] / stride - slots.col[slot]
        ty = boxes.cy[box] / stride - slots.row[slot]
        values = self.values(tx, ty, boxes.w[box] / slots.w[slot], boxes.h[box] / slots.h[slot])
        return stack_columns(slot, [slot, boxes.label[box], *values])

    @abstractmethod
    def box_values(self, values: Array) -> Array:
        """Take `[R, 4]` tx, ty and the log sizes relative to the anchor from `[R, 5]` values."""

    @abstractmethod
    def label_and_values(self, slots: Array) -> tuple[Array, Array]:
        """Split `[R, channels]` positive slots into `[R]` labels and `[R, 5]` values."""

    @abstractmethod
    def logits(self, predictions: Any) -> Mapping[int, Array]:
        """Arrange a model's output by stride, as conf, tx, ty, tw, th and the classes."""

    @abstractmethod
    def best_chance(self, logits: Array) -> Array:
        """Compute the likeliest class's float32 probability from torch logits `[..., C]`."""

    @staticmethod
    @abstractmethod
    def cell_offset(logits: Array) -> Array:
        """Turn torch logits into tx or ty."""


def stack_columns(like: Array, columns: list[Array]) -> Array:
    """Stack columns that broadcast to the shape of `like` into float32 `[..., columns]`."""
    xp = namespace(like)
    table = xp.empty((*like.shape, len(columns)), dtype=xp.float32, device=like.device)
    for i, column in enumerate(columns):
        table[..., i] = column
    return table
