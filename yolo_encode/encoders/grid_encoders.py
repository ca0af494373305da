"""The anchor and YOLOv1 encoders. Other code uses only their base class, `GridEncoder`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from yolo_encode.core.grid import DEFAULT_ANCHORS, Anchor, Grid, Level, parse_anchors
from yolo_encode.core.views import Size
from yolo_encode.encoders.assignment import Claims
from yolo_encode.encoders.options import EncodeOptions
from yolo_encode.support.arrays import Array, namespace
from yolo_encode.support.errors import UsageError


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
        return _stack_columns(slot, [slot, boxes.label[box], *values])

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
    def best_probability(self, logits: Array) -> Array:
        """Compute the likeliest class's float32 probability from torch logits `[..., C]`."""

    @staticmethod
    @abstractmethod
    def cell_offset(logits: Array) -> Array:
        """Turn torch logits into tx or ty."""


class AnchorEncoder(GridEncoder):
    """For each stride, a tensor `[rows, cols, A, 5 + C]` of `conf, tx, ty, tw, th, label`."""

    @classmethod
    def of(cls, options: EncodeOptions, size: Size, classes: int) -> AnchorEncoder:
        anchors = options.anchors
        if not isinstance(anchors, dict):  # not yet fitted; they will be as many as the default
            anchors = parse_anchors(DEFAULT_ANCHORS)
        shapes = tuple(tuple(level) for level in anchors.values())
        return cls(*size, tuple(anchors), shapes, classes, options, 5 + classes, one_hot=classes)

    def axes(self, level: Level) -> dict[str, int]:
        return {"row": level.rows, "col": level.cols, "anchor": level.depth}

    def leading_channels(self, table: Array) -> Array:
        return table[:, 2:]

    def values(self, tx: Array, ty: Array, w: Array, h: Array) -> tuple[Array, ...]:
        return 1, tx, ty, namespace(w).log(w), namespace(h).log(h)

    def table(self, claims: Claims, box: Array, slot: Array) -> Array:
        """Compute the rows, whose conf is the IoU under `all`.

        There, nearly every pair of anchor and box has a row. Computing all pairs and then choosing
        takes half the time of looking up each row's numbers.
        """
        if self.options.assign != "all":
            return super().table(claims, box, slot)
        xp, boxes, anchors = claims.xp, claims.boxes, claims.tables.anchors
        tx, ty = ((centre - xp.floor(centre))[anchors.level] for centre in claims.centres)
        _, *values = self.values(tx, ty, boxes.w / anchors.w[:, None], boxes.h / anchors.h[:, None])
        pairs = _stack_columns(claims.iou, [0, boxes.label, claims.iou, *values])
        pair = claims.tables.slot_anchor[slot] * len(boxes.w) + box
        table = xp.take(pairs.reshape(-1, pairs.shape[-1]), pair, axis=0)
        table[:, 0] = slot
        return table

    def box_values(self, values: Array) -> Array:
        return values[:, 1:]

    def label_and_values(self, slots: Array) -> tuple[Array, Array]:
        return namespace(slots).argmax(slots[:, 5:], axis=1), slots[:, :5]

    def logits(self, predictions: Any) -> Mapping[int, Array]:
        if not isinstance(predictions, Mapping):
            raise UsageError("The anchor encoder's predictions are {stride: logits}.")
        return predictions

    def best_probability(self, logits: Array) -> Array:
        return logits.amax(dim=-1).float().sigmoid()

    @staticmethod
    def cell_offset(logits: Array) -> Array:
        return 2 * logits.sigmoid() - 0.5  # the ratio rule needs all of -0.5 to 1.5


class V1Encoder(GridEncoder):
    """One tensor `[cells, 7]` of `1, label, tx, ty, ln w, ln h, weight`. Its anchor is 1 px."""

    @classmethod
    def of(cls, options: EncodeOptions, size: Size, classes: int) -> V1Encoder:
        assert options.stride
        return cls(*size, (options.stride,), (((1.0, 1.0),),), classes, options, 7, one_hot=0)

    def axes(self, level: Level) -> dict[str, int]:
        return {"cell": level.slots}

    def leading_channels(self, table: Array) -> Array:
        xp = namespace(table)
        return xp.concat([xp.ones_like(table[:, :1]), table[:, 1:]], axis=1)

    def values(self, tx: Array, ty: Array, w: Array, h: Array) -> tuple[Array, ...]:
        weight = 2 - (w / self.width) * (h / self.height)
        return tx, ty, namespace(w).log(w), namespace(h).log(h), weight

    def box_values(self, values: Array) -> Array:
        return values[:, :4]

    def label_and_values(self, slots: Array) -> tuple[Array, Array]:
        return slots[:, 1], slots[:, 2:]

    def logits(self, predictions: Any) -> Mapping[int, Array]:
        if not isinstance(predictions, tuple | list) or len(predictions) != 3:
            raise UsageError("v1's predictions are the tuple (conf, cls, box).")
        conf, classes, box = predictions
        conf = conf[..., None] if conf.ndim == 2 else conf  # as the loss takes it too
        if not conf.shape[:-1] == classes.shape[:-1] == box.shape[:-1] or box.shape[-1] != 4:
            raise UsageError("v1's predictions are [B, cells, 1], [B, cells, C] and [B, cells, 4].")
        return {self.strides[0]: namespace(conf).concat([conf, box, classes], axis=-1)}

    def best_probability(self, logits: Array) -> Array:
        return logits.float().softmax(dim=-1).amax(dim=-1)

    @staticmethod
    def cell_offset(logits: Array) -> Array:
        return logits.sigmoid()


ENCODERS: dict[str, type[GridEncoder]] = {"anchor": AnchorEncoder, "v1": V1Encoder}


def _stack_columns(like: Array, columns: list[Array]) -> Array:
    """Stack columns that broadcast to the shape of `like` into float32 `[..., columns]`."""
    xp = namespace(like)
    table = xp.empty((*like.shape, len(columns)), dtype=xp.float32, device=like.device)
    for i, column in enumerate(columns):
        table[..., i] = column
    return table
