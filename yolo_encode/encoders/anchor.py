"""The anchor encoder: for each stride `[rows, cols, A, 5 + C]` of `conf, tx, ty, tw, th, label`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from yolo_encode.core.anchors import DEFAULT_ANCHORS, parse_anchors
from yolo_encode.core.grid import Level
from yolo_encode.core.views import Size
from yolo_encode.encoders.assignment import Claims
from yolo_encode.encoders.base import GridEncoder, stack_columns
from yolo_encode.encoders.options import EncodeOptions
from yolo_encode.support.arrays import Array, namespace
from yolo_encode.support.errors import UsageError


class AnchorEncoder(GridEncoder):
    """A cell has a slot for each anchor of its stride."""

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
        pairs = stack_columns(claims.iou, [0, boxes.label, claims.iou, *values])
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

    def best_chance(self, logits: Array) -> Array:
        return logits.amax(dim=-1).float().sigmoid()

    @staticmethod
    def cell_offset(logits: Array) -> Array:
        return 2 * logits.sigmoid() - 0.5  # the ratio rule needs all of -0.5 to 1.5
