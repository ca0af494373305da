"""Targets in the form that the losses use, from rows or from dense tensors."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from yolo_encode.encoders.decoding import pick, shapes
from yolo_encode.encoders.rows import Rows
from yolo_encode.support.arrays import Array, to_torch


class Targets(ABC):
    """Every slot's conf, and a list of R slots that includes all those that boxes own."""

    shapes: dict[int, tuple[int, ...]]  # of the dense tensors, by stride
    conf: dict[int, Tensor]  # the first channel of each of those
    listed: Tensor  # [R, channels]: all channels of the listed slots

    @abstractmethod
    def pick(self, logits: Mapping[int, Tensor]) -> Tensor:
        """`[R, K]`: of `{stride: [B, ..., K]}`, the listed slots. Ignored ones are zeros."""


def as_targets(targets: Rows | Mapping[int, Array], device: Any) -> Targets:
    if isinstance(targets, Rows):
        return _FromRows(targets.to(device))
    return _FromDense({stride: to_torch(tensor).to(device) for stride, tensor in targets.items()})


class _FromDense(Targets):
    def __init__(self, dense: Mapping[int, Tensor]) -> None:
        self.shapes = {stride: tuple(tensor.shape) for stride, tensor in dense.items()}
        self.conf = {stride: tensor[..., 0] for stride, tensor in dense.items()}
        self._owned = {s: torch.nonzero(conf > 0, as_tuple=True) for s, conf in self.conf.items()}
        self.listed = self.pick(dense)

    def pick(self, logits: Mapping[int, Tensor]) -> Tensor:
        return torch.cat([logits[stride][owned] for stride, owned in self._owned.items()])


class _FromRows(Targets):
    """No shape here depends on a value, so no step waits for a GPU's answer."""

    def __init__(self, rows: Rows) -> None:
        grid, batch = rows.grid, len(rows)
        self._grid, self._image, self._slot = grid, rows.image, rows.slot
        self.shapes = shapes(grid, grid.channels, batch)

        one_hot = rows.label[:, None] == torch.arange(grid.one_hot, device=rows.table.device)
        self.listed = torch.cat([grid.leading_channels(rows.table), one_hot], dim=1)
        conf = rows.table.new_zeros(batch, grid.slots)
        conf[self._image, self._slot] = self.listed[:, 0]
        parts = conf.split([level.slots for level in grid.levels], dim=1)
        self.conf = {
            stride: part.reshape(shape[:-1])
            for (stride, shape), part in zip(self.shapes.items(), parts, strict=True)
        }

    def pick(self, logits: Mapping[int, Tensor]) -> Tensor:
        picked = pick(self._grid, logits, self._image, self._slot)
        return torch.where(self.listed[:, :1] > 0, picked, 0)
