"""What each encoder provides. All other code works through this, and never asks which it has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from yolo_encode.core.anchors import Anchor
from yolo_encode.core.grid import Grid, Level
from yolo_encode.core.views import Size
from yolo_encode.encoders.claims import Claims
from yolo_encode.encoders.options import EncodeOptions
from yolo_encode.support.arrays import Array, namespace


class Fit(NamedTuple):
    """Boxes, each beside a slot: float64 arrays that broadcast."""

    tx: Array  # the centre, in cells from the corner of the slot's cell
    ty: Array
    w: Array  # in input pixels
    h: Array
    slot_w: Array  # the slot's shape
    slot_h: Array


@dataclass(frozen=True)
class GridEncoder(Grid, ABC):
    """One encoder at one input size: the grid, and the meaning of its slots' channels.

    A row is a slot, a label and five values. In a dense tensor, a slot has the row's leading
    channels and then, if `one_hot` is not 0, its label one-hot.
    """

    classes: int

    @classmethod
    @abstractmethod
    def of(cls, encoding: EncodeOptions, size: Size, classes: int) -> GridEncoder: ...

    # Shapes and channel order.

    @property
    @abstractmethod
    def anchors(self) -> tuple[tuple[Anchor, ...], ...] | None:
        """The anchors of each stride, if there are any to show or to fit."""

    @property
    @abstractmethod
    def channels(self) -> int: ...

    @property
    @abstractmethod
    def one_hot(self) -> int:
        """How many of the last channels hold the label one-hot."""

    @abstractmethod
    def axes(self, level: Level) -> dict[str, int]:
        """The name and length of each axis of one image's tensor, before the channels."""

    def shape(self, level: Level) -> tuple[int, ...]:
        return *self.axes(level).values(), self.channels

    @abstractmethod
    def cell_axes(self, level: Level) -> tuple[int, ...]:
        """The axes in a `Layout`: rows, columns, and anchors if there are any."""

    @abstractmethod
    def conf(self, table: Array) -> Array:
        """`[R, 1]` for `[R, 7]` rows."""

    @abstractmethod
    def leading_channels(self, table: Array) -> Array:
        """`[R, channels - one_hot]` for `[R, 7]` rows."""

    # Encoding.

    @abstractmethod
    def settle(self, claims: Claims) -> tuple[Array, Array]:
        """The winning claim on each slot, in order, and a claim of every box that made any."""

    @abstractmethod
    def values(self, fit: Fit) -> tuple[Array, ...]:
        """The five values of each row."""

    def table(self, claims: Claims, box: Array, slot: Array) -> Array:
        """float32 `[R, 7]`: the rows of these boxes in these slots."""
        boxes, slots = claims.boxes, claims.tables.slots
        stride = slots.stride[slot]
        tx = boxes.cx[box] / stride - slots.col[slot]
        ty = boxes.cy[box] / stride - slots.row[slot]
        fit = Fit(tx, ty, boxes.w[box], boxes.h[box], slots.w[slot], slots.h[slot])
        return side_by_side(slot, [slot, boxes.label[box], *self.values(fit)])

    @property
    @abstractmethod
    def ignores_slots(self) -> bool:
        """Whether `settle` may mark a slot for the loss to pass over."""

    # Decoding.

    @property
    @abstractmethod
    def copies_boxes(self) -> bool:
        """Whether a box may own several slots."""

    @abstractmethod
    def box_values(self, values: Array) -> Array:
        """`[R, 4]` tx, ty and the logarithms of the size over the slot's, from `[R, 5]` values."""

    @abstractmethod
    def label_and_values(self, slots: Array) -> tuple[Array, Array]:
        """`[R]` labels and `[R, 5]` values, from `[R, channels]` owned slots of a dense tensor."""

    @abstractmethod
    def logits(self, predictions: Any) -> Mapping[int, Array]:
        """A model's output by stride, with the channels conf, tx, ty, tw, th and the classes."""

    @abstractmethod
    def best_chance(self, logits: Array) -> Array:
        """float32: the probability of the likeliest class, from torch logits `[..., C]`."""

    @staticmethod
    @abstractmethod
    def cell_offset(logits: Array) -> Array:
        """The tx or ty that torch logits stand for."""


def side_by_side(like: Array, columns: list[Array]) -> Array:
    """float32 `[..., columns]`, from columns that broadcast to the shape of `like`."""
    xp = namespace(like)
    table = xp.empty((*like.shape, len(columns)), dtype=xp.float32, device=like.device)
    for index, column in enumerate(columns):
        table[..., index] = column
    return table
