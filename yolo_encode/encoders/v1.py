"""The YOLOv1 encoder: one tensor `[cells, 7]` of `1, label, tx, ty, ln w, ln h, weight`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from yolo_encode.core.grid import Level
from yolo_encode.core.views import Size
from yolo_encode.encoders.base import GridEncoder
from yolo_encode.encoders.options import EncodeOptions
from yolo_encode.support.arrays import Array, namespace
from yolo_encode.support.errors import UsageError


class V1Encoder(GridEncoder):
    """A cell has one slot. Its anchor is one pixel, so sizes are stored as plain logarithms."""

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

    def best_chance(self, logits: Array) -> Array:
        return logits.float().softmax(dim=-1).amax(dim=-1)

    @staticmethod
    def cell_offset(logits: Array) -> Array:
        return logits.sigmoid()
