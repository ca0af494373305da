"""Losses for both encoders. Each part is summed over slots and averaged over the batch.

All work in at least float32, whatever autocast made of the logits. A batch of no images gives 0.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from yolo_encode.encoders.anchor import AnchorEncoder
from yolo_encode.encoders.decoding import at_own_stride, places_of, shapes
from yolo_encode.encoders.rows import Rows
from yolo_encode.support.arrays import Array, to_torch
from yolo_encode.support.errors import UsageError


class Targets(ABC):
    """Every slot's conf, and a list of R slots that includes all those that boxes own."""

    shapes: dict[int, tuple[int, ...]]  # of the dense tensors, by stride
    conf: dict[int, Tensor]  # the first channel of each of those
    listed: Tensor  # [R, channels]: all channels of the listed slots
    places: dict[int, tuple[Tensor, ...]]  # by stride, an index into its tensor

    @abstractmethod
    def joined(self, parts: list[Tensor]) -> Tensor:
        """`[R, K]` for the listed slots, from each stride's `[..., K]` at its `places`."""


def as_targets(targets: Rows | Mapping[int, Array], device: Any) -> Targets:
    if isinstance(targets, Rows):
        return _FromRows(targets.to(device))
    return _FromDense({stride: to_torch(tensor).to(device) for stride, tensor in targets.items()})


class _FromDense(Targets):
    def __init__(self, dense: Mapping[int, Tensor]) -> None:
        self.shapes = {stride: tuple(tensor.shape) for stride, tensor in dense.items()}
        self.conf = {stride: tensor[..., 0] for stride, tensor in dense.items()}
        self.places = {s: torch.nonzero(conf > 0, as_tuple=True) for s, conf in self.conf.items()}
        self.listed = self.joined([dense[stride][place] for stride, place in self.places.items()])

    def joined(self, parts: list[Tensor]) -> Tensor:
        return torch.cat(parts)


class _FromRows(Targets):
    """No shape here depends on a value, so no step waits for a GPU's answer."""

    def __init__(self, rows: Rows) -> None:
        grid, batch = rows.grid, len(rows)
        image, self._slot, self._grid = rows.image, rows.slot, grid
        self.places = places_of(grid, image, self._slot)
        self.shapes = shapes(grid, grid.channels, batch)

        one_hot = rows.label[:, None] == torch.arange(grid.one_hot, device=rows.table.device)
        self.listed = torch.cat([grid.leading_channels(rows.table), one_hot], dim=1)
        conf = rows.table.new_zeros(batch, grid.slots)
        conf[image, self._slot] = self.listed[:, 0]
        parts = conf.split([level.slots for level in grid.levels], dim=1)
        self.conf = {
            stride: part.reshape(shape[:-1])
            for (stride, shape), part in zip(self.shapes.items(), parts, strict=True)
        }

    def joined(self, parts: list[Tensor]) -> Tensor:
        owned = self.listed[:, :1] > 0
        return torch.where(owned, at_own_stride(self._grid, self._slot, parts), 0)


class FirstAndPicked(torch.autograd.Function):
    """`logits[..., 0]` and `logits[place]`, with one tensor for their gradient.

    Autograd would make one as large as the logits for each and add them, which doubles the time
    of the whole loss.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(logits: Tensor, *place: Tensor) -> tuple[Tensor, Tensor]:
        return logits[..., 0].clone(), logits[place]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Any) -> None:
        ctx.shape = inputs[0].shape
        ctx.save_for_backward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (first, picked), place = gradients, ctx.saved_tensors
        whole = first.new_zeros(ctx.shape)
        whole[..., 0] = first
        return whole.index_put_(place, picked, accumulate=True), *(None for _ in place)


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
