"""Targets in the form that the losses use, from rows or from dense tensors."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from yolo_encode.encoders.rows import Rows
from yolo_encode.support.arrays import Array, to_torch


class Targets:
    """Every slot's conf, and a list of R slots that includes all those that boxes own."""

    shapes: dict[int, tuple[int, ...]]  # of the dense tensors, by stride
    conf: dict[int, Tensor]  # the first channel of each of those
    listed: Tensor  # [R, channels]: all channels of the listed slots

    def pick(self, logits: Mapping[int, Tensor]) -> Tensor:
        """`[R, K]`: of `{stride: [B, ..., K]}`, the listed slots. Ignored ones are zeros."""
        raise NotImplementedError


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
        self._levels, self._image, self._slot = grid.levels, rows.image, rows.slot
        self.shapes = {level.stride: (batch, *grid.shape(level)) for level in grid.levels}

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
        # Selecting a stride's own rows would wait for their count. So every stride is read at
        # every row, and `where` keeps the last stride that starts at or before the row's slot.
        picked: Any = 0
        for level in self._levels:
            tensor, within = logits[level.stride], self._slot - level.first
            own = tensor[self._image, *_unravelled(within, tensor.shape[1:-1])]
            picked = torch.where(within[:, None] >= 0, own, picked)
        return torch.where(self.listed[:, :1] > 0, picked, 0)


def _unravelled(flat: Tensor, shape: tuple[int, ...]) -> list[Tensor]:
    """An index for each axis; numbers out of range wrap around.

    Flattening the logits instead would copy them, as a model's are usually permuted.
    `torch.unravel_index` copies the shape to the device at each call, and so waits for it.
    """
    indices = []
    for length in reversed(shape):
        indices.append(flat % length)
        flat = flat // length
    return indices[::-1]
