"""Losses for both encoders. Each part is summed over slots and averaged over the batch.

All work in at least float32, whatever autocast made of the logits. A batch of no images gives 0.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from yolo_encode.encoders.decoding import select_by_stride, shapes, slot_indices
from yolo_encode.encoders.grid_encoders import AnchorEncoder
from yolo_encode.encoders.rows import Rows
from yolo_encode.support.arrays import Array, to_torch
from yolo_encode.support.errors import UsageError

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
    """Compute v1's squared error of `sigmoid(conf)`, with a weight for each kind of cell.

    Args:
        conf: Logits, `[B, cells, 1]` or `[B, cells]`.
        target: As for `v1_loss`, or only the first channel of the dense tensor.
        positive: The weight of a cell with an object.
        negative: The weight of a cell without one.
    """
    if isinstance(target, Rows | Mapping):
        (target,) = _v1_targets(target, conf).conf.values()
    conf, target = (x[..., 0] if x.ndim == 3 else x for x in (conf, target))
    _check_shape("conf", conf.shape, target.shape)
    score = _upcast(conf).sigmoid()
    errors = torch.where(target > 0, positive * (score - 1) ** 2, negative * score**2)
    return errors.sum() / max(len(conf), 1)


def v1_loss(conf: Tensor, cls: Tensor, box: Tensor, target: V1Target) -> Loss:
    """Compute the loss of the v1 encoder.

    Args:
        conf: Logits `[B, cells, 1]`.
        cls: Logits `[B, cells, C]`.
        box: `[B, cells, 4]`: the logits of tx and ty, then ln w and ln h of input pixels.
        target: The batch's `Rows`, or its dense tensor `[B, cells, 7]`, alone or by stride.
    """
    targets = _v1_targets(target, cls)
    (true_conf,), (index,) = targets.conf.values(), targets.indices.values()
    _check_shape("box", box.shape, (*cls.shape[:2], 4))
    if isinstance(target, Rows) and cls.shape[-1] < target.grid.classes:
        raise UsageError(f"cls has {cls.shape[-1]} classes, and the rows {target.grid.classes}.")
    cls, box = _upcast(cls[index]), _upcast(box[index])
    truth, batch_size = targets.values, max(len(true_conf), 1)

    objectness = objectness_loss(conf, true_conf)
    classification = cross_entropy(cls, truth[:, 1].long(), reduction="sum") / batch_size
    errors = _bce(box[:, :2], truth[:, 2:4]) + (box[:, 2:] - truth[:, 4:6]) ** 2
    return _with_total(objectness, classification, (errors * truth[:, 6:]).sum() / batch_size)


def anchor_loss(predictions: Mapping[int, Tensor], targets: Rows | Mapping[int, Tensor]) -> Loss:
    """Compute the loss of the anchor encoder, under any rule.

    Objectness learns each slot's conf, except in ignored slots. Class and box errors are weighted
    by conf, so under `all` an anchor learns a box as far as it resembles it.

    Args:
        predictions: Logits `{stride: [B, H/s, W/s, A, 5 + C]}`.
        targets: The batch's `Rows`, or its dense tensors, which give the same loss more slowly.
    """
    if not isinstance(predictions, Mapping) or not predictions:
        raise UsageError("The anchor encoder's predictions are {stride: logits}.")
    first = next(iter(predictions.values()))
    encoded, batch_size = _as_targets(targets, first.device), max(len(first), 1)
    if predictions.keys() != encoded.shapes.keys():
        raise UsageError(
            f"Predictions have strides {list(predictions)}, targets {list(encoded.shapes)}."
        )
    objectness, picked = [], []
    for stride, conf in encoded.conf.items():
        logits = predictions[stride]
        _check_shape(f"The prediction at stride {stride}", logits.shape, encoded.shapes[stride])
        conf_logits, part = _PickChannels.apply(logits, *encoded.indices[stride])  # type: ignore[no-untyped-call]
        picked.append(part)
        objectness.append((_bce(_upcast(conf_logits), conf.clamp(min=0)) * (conf >= 0)).sum())

    logits, truth = _upcast(encoded.join(picked)), encoded.values
    weight = truth[:, :1].clamp(min=0)
    classification = _bce(logits[:, 5:], truth[:, 5:]) * weight
    values = torch.cat([AnchorEncoder.cell_offset(logits[:, 1:3]), logits[:, 3:5]], dim=1)
    box = (values - truth[:, 1:5]) ** 2 * weight
    parts = torch.stack(objectness), classification, box
    return _with_total(*(part.sum() / batch_size for part in parts))


class _Targets(NamedTuple):
    """What a loss reads of the targets: every slot's conf, and all channels of R chosen slots."""

    shapes: dict[int, tuple[int, ...]]  # of the dense tensors, by stride
    conf: dict[int, Tensor]  # the first channel of each of those
    indices: dict[int, tuple[Tensor, ...]]  # of the chosen slots, into each stride's tensor
    values: Tensor  # [R, channels]. Every slot that a box owns is among them
    join: Callable[[list[Tensor]], Tensor]  # [R, K] from each stride's [..., K] at its indices


def _as_targets(targets: Rows | Mapping[int, Array], device: Any) -> _Targets:
    if isinstance(targets, Rows):
        return _rows_as_targets(targets.to(device))
    dense = {stride: to_torch(tensor).to(device) for stride, tensor in targets.items()}
    conf = {stride: tensor[..., 0] for stride, tensor in dense.items()}
    indices = {stride: torch.nonzero(x > 0, as_tuple=True) for stride, x in conf.items()}
    values = torch.cat([dense[stride][index] for stride, index in indices.items()])
    return _Targets({s: tuple(x.shape) for s, x in dense.items()}, conf, indices, values, torch.cat)


def _rows_as_targets(rows: Rows) -> _Targets:
    """Use no shape that depends on a value, so that no step waits for a GPU's answer."""
    grid, image, slot = rows.grid, rows.image, rows.slot
    dense_shapes = shapes(grid, grid.channels, len(rows))
    one_hot = rows.label[:, None] == torch.arange(grid.one_hot, device=rows.table.device)
    values = torch.cat([grid.leading_channels(rows.table), one_hot], dim=1)
    flat_conf = rows.table.new_zeros(len(rows), grid.slots)
    flat_conf[image, slot] = values[:, 0]
    levels = flat_conf.split([level.slots for level in grid.levels], dim=1)
    conf = {s: x.reshape(dense_shapes[s][:-1]) for s, x in zip(dense_shapes, levels, strict=True)}

    def join(parts: list[Tensor]) -> Tensor:
        return torch.where(values[:, :1] > 0, select_by_stride(grid, slot, parts), 0)

    return _Targets(dense_shapes, conf, slot_indices(grid, image, slot), values, join)


class _PickChannels(torch.autograd.Function):
    """Picks `logits[..., 0]` and `logits[index]`, with one tensor for their gradient.

    Autograd would make one as large as the logits for each and add them, which doubles the time
    of the whole loss.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(logits: Tensor, *index: Tensor) -> tuple[Tensor, Tensor]:
        return logits[..., 0].clone(), logits[index]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Any) -> None:
        ctx.shape = inputs[0].shape
        ctx.save_for_backward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (conf, picked), index = gradients, ctx.saved_tensors
        gradient = conf.new_zeros(ctx.shape)
        gradient[..., 0] = conf
        return gradient.index_put_(index, picked, accumulate=True), *(None for _ in index)


def _v1_targets(target: V1Target, logits: Tensor) -> _Targets:
    by_stride = target if isinstance(target, Rows | Mapping) else {0: target}
    targets = _as_targets(by_stride, logits.device)
    for shape in targets.shapes.values():
        _check_shape("target", shape, (*logits.shape[:2], 7))
    return targets


def _with_total(objectness: Tensor, classification: Tensor, box: Tensor) -> Loss:
    return Loss(objectness, classification, box, objectness + classification + box)


def _upcast(logits: Tensor) -> Tensor:
    return logits.to(torch.promote_types(logits.dtype, torch.float32))


def _bce(logits: Tensor, target: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, target.to(logits.dtype), reduction="none")


def _check_shape(name: str, shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    """Refuse a wrong shape, which broadcasting would turn into a wrong loss."""
    if shape != expected:
        raise UsageError(f"{name} has the shape {list(shape)}; expected {list(expected)}.")
