"""Losses for both encoders. Each part is summed over slots and averaged over the batch.

All work in at least float32, whatever autocast made of the logits. A batch of no images gives 0.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from yolo_encode.encoders.anchor import AnchorEncoder
from yolo_encode.encoders.rows import Rows
from yolo_encode.support.errors import UsageError
from yolo_encode.training.pairing import FirstAndPicked, Targets, as_targets

V1Target = Rows | Tensor | Mapping[int, Tensor]


class Loss(NamedTuple):
    """Scalars. `total` is the sum of the other three."""

    objectness: Tensor
    classification: Tensor
    box: Tensor
    total: Tensor


def objectness_loss(
    conf: Tensor, target: V1Target, positive: float = 5.0, negative: float = 1.0
) -> Tensor:
    """v1's squared error of `sigmoid(conf)`, weighted apart for cells with and without objects.

    Args:
        conf: Logits, `[B, cells, 1]` or `[B, cells]`.
        target: As for `v1_loss`, or only the first channel of the dense tensor.
        positive: The weight of a cell with an object.
        negative: The weight of a cell without one.
    """
    if isinstance(target, Rows | Mapping):
        (target,) = _v1_targets(target, conf).conf.values()
    conf, wanted = (x[..., 0] if x.ndim == 3 else x for x in (conf, target))
    _check_shape("conf", conf.shape, wanted.shape)
    score = _precise(conf).sigmoid()
    errors = torch.where(wanted > 0, positive * (score - 1) ** 2, negative * score**2)
    return errors.sum() / max(len(conf), 1)


def v1_loss(conf: Tensor, cls: Tensor, box: Tensor, target: V1Target) -> Loss:
    """The loss of the v1 encoder.

    Args:
        conf: Logits `[B, cells, 1]`.
        cls: Logits `[B, cells, C]`.
        box: `[B, cells, 4]`: the logits of tx and ty, then ln w and ln h of input pixels.
        target: The batch's `Rows`, or its dense tensor `[B, cells, 7]`, alone or by stride.
    """
    targets = _v1_targets(target, cls)
    (wanted_conf,), (place,) = targets.conf.values(), targets.places.values()
    _check_shape("box", box.shape, (*cls.shape[:2], 4))
    if isinstance(target, Rows) and cls.shape[-1] < target.grid.classes:
        raise UsageError(f"cls has {cls.shape[-1]} classes, and the rows {target.grid.classes}.")
    cls, box = _precise(cls[place]), _precise(box[place])
    wanted, images = targets.listed, max(len(wanted_conf), 1)

    objectness = objectness_loss(conf, wanted_conf)
    classification = cross_entropy(cls, wanted[:, 1].long(), reduction="sum") / images
    errors = _bce(box[:, :2], wanted[:, 2:4]) + (box[:, 2:] - wanted[:, 4:6]) ** 2
    return _loss(objectness, classification, (errors * wanted[:, 6:]).sum() / images)


def anchor_loss(predictions: Mapping[int, Tensor], targets: Rows | Mapping[int, Tensor]) -> Loss:
    """The loss of the anchor encoder, under any rule.

    Objectness learns each slot's conf, except in ignored slots. Class and box errors are weighted
    by conf, so under `all` an anchor learns a box as far as it resembles it.

    Args:
        predictions: Logits `{stride: [B, H/s, W/s, A, 5 + C]}`.
        targets: The batch's `Rows`, or its dense tensors, which give the same loss more slowly.
    """
    if not isinstance(predictions, Mapping) or not predictions:
        raise UsageError("The anchor encoder's predictions are {stride: logits}.")
    first = next(iter(predictions.values()))
    own, images = as_targets(targets, first.device), max(len(first), 1)
    if predictions.keys() != own.shapes.keys():
        raise UsageError(
            f"Predictions have strides {list(predictions)}, targets {list(own.shapes)}."
        )
    objectness, picked = [], []
    for stride, conf in own.conf.items():
        logits = predictions[stride]
        _check_shape(f"The prediction at stride {stride}", logits.shape, own.shapes[stride])
        given, at_places = FirstAndPicked.apply(logits, *own.places[stride])  # type: ignore[no-untyped-call]
        picked.append(at_places)
        objectness.append((_bce(_precise(given), conf.clamp(min=0)) * (conf >= 0)).sum())

    given, wanted = _precise(own.joined(picked)), own.listed
    weight = wanted[:, :1].clamp(min=0)
    classification = _bce(given[:, 5:], wanted[:, 5:]) * weight
    values = torch.cat([AnchorEncoder.cell_offset(given[:, 1:3]), given[:, 3:5]], dim=1)
    box = (values - wanted[:, 1:5]) ** 2 * weight
    return _loss(*(part.sum() / images for part in (torch.stack(objectness), classification, box)))


def _v1_targets(target: V1Target, logits: Tensor) -> Targets:
    by_stride = target if isinstance(target, Rows | Mapping) else {0: target}
    targets = as_targets(by_stride, logits.device)
    for shape in targets.shapes.values():
        _check_shape("target", shape, (*logits.shape[:2], 7))
    return targets


def _loss(objectness: Tensor, classification: Tensor, box: Tensor) -> Loss:
    return Loss(objectness, classification, box, objectness + classification + box)


def _precise(logits: Tensor) -> Tensor:
    return logits.to(torch.promote_types(logits.dtype, torch.float32))


def _bce(logits: Tensor, target: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, target.to(logits.dtype), reduction="none")


def _check_shape(name: str, shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    """Broadcasting would turn a wrong shape into a wrong loss."""
    if shape != expected:
        raise UsageError(f"{name} has the shape {list(shape)}; expected {list(expected)}.")
