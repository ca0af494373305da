"""Losses for both encoders. Each part is summed over slots and averaged over the batch.

All work in at least float32, whatever autocast made of the logits.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from yolo_encode.encoders.anchor import AnchorEncoder
from yolo_encode.support.errors import UsageError


class Loss(NamedTuple):
    objectness: Tensor
    classification: Tensor
    box: Tensor
    total: Tensor


def _precise(logits: Tensor) -> Tensor:
    return logits.to(torch.promote_types(logits.dtype, torch.float32))


def _bce(logits: Tensor, target: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, target.to(logits.dtype), reduction="none")


def _check_shape(name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
    """Broadcasting would turn a wrong shape into a wrong loss."""
    if tensor.shape != shape:
        raise UsageError(f"{name} has the shape {list(tensor.shape)}; expected {list(shape)}.")


def objectness_loss(
    conf: Tensor, target: Tensor, positive: float = 5.0, negative: float = 1.0
) -> Tensor:
    """v1's squared error of `sigmoid(conf)`, weighted apart for cells with and without objects.

    `conf` holds logits, `[B, cells, 1]` or `[B, cells]`. `target` is the v1 target
    `[B, cells, 7]`, or only its first channel.
    """
    conf, target = (x[..., 0] if x.ndim == 3 else x for x in (conf, target))
    _check_shape("conf", conf, target.shape)
    score = _precise(conf).sigmoid()
    return torch.where(target > 0, positive * (score - 1) ** 2, negative * score**2).sum() / len(
        conf
    )


def v1_loss(conf: Tensor, cls: Tensor, box: Tensor, target: Tensor | Mapping[int, Tensor]) -> Loss:
    """For logits `conf [B, cells, 1]`, `cls [B, cells, C]` and `box [B, cells, 4]`."""
    if isinstance(target, Mapping):
        target = next(iter(target.values()))
    _check_shape("target", target, (*cls.shape[:2], 7))
    _check_shape("box", box, (*cls.shape[:2], 4))
    owned = torch.nonzero(target[..., 0] > 0, as_tuple=True)
    wanted, box = target[owned], _precise(box[owned])
    objectness = objectness_loss(conf, target)
    classification = cross_entropy(_precise(cls[owned]), wanted[:, 1].long(), reduction="sum")
    errors = _bce(box[:, :2], wanted[:, 2:4]) + (box[:, 2:] - wanted[:, 4:6]) ** 2
    parts = objectness, classification / len(target), (errors * wanted[:, 6:]).sum() / len(target)
    return Loss(*parts, parts[0] + parts[1] + parts[2])


def anchor_loss(predictions: Mapping[int, Tensor], targets: Mapping[int, Tensor]) -> Loss:
    """For logits shaped like the targets: `{stride: [B, H/s, W/s, A, 5 + C]}`.

    Objectness learns each slot's conf, except in ignored slots. Class and box errors are weighted
    by conf, so under `all` an anchor learns a box as far as it resembles it.
    """
    if predictions.keys() != targets.keys():
        raise UsageError(f"Predictions have strides {list(predictions)}, targets {list(targets)}.")
    sums = []
    for stride, target in targets.items():
        logits, conf = predictions[stride], target[..., 0]
        _check_shape(f"The prediction at stride {stride}", logits, target.shape)
        objectness = _bce(_precise(logits[..., 0]), conf.clamp(min=0)) * (conf >= 0)
        owned = torch.nonzero(conf > 0, as_tuple=True)
        given, wanted = _precise(logits[owned]), target[owned]
        classification = _bce(given[:, 5:], wanted[:, 5:]) * wanted[:, :1]
        errors = (
            torch.cat([AnchorEncoder.cell_offset(given[:, 1:3]), given[:, 3:5]], dim=1)
            - wanted[:, 1:5]
        )
        box = errors**2 * wanted[:, :1]
        sums.append(torch.stack([objectness.sum(), classification.sum(), box.sum()]) / len(target))
    parts = torch.stack(sums).sum(dim=0)
    return Loss(parts[0], parts[1], parts[2], parts.sum())
