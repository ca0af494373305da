"""Targets in the form that the losses use, from rows or from dense tensors."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from yolo_encode.encoders.decoding import at_own_stride, places_of, shapes
from yolo_encode.encoders.rows import Rows
from yolo_encode.support.arrays import Array, to_torch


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
