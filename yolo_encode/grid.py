"""The shape of one image's targets, and the numbering of its slots."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from yolo_encode import limits
from yolo_encode.anchors import Anchor
from yolo_encode.errors import UsageError


class Level(NamedTuple):
    """One stride. Its slots are `first + (row * cols + col) * depth + anchor`."""

    stride: int
    rows: int
    cols: int
    depth: int
    first: int
    slots: int
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Grid:
    """Every slot of an input size. `anchors` has a tuple for each stride, or is None for v1."""

    width: int
    height: int
    strides: tuple[int, ...]
    anchors: tuple[tuple[Anchor, ...], ...] | None
    classes: int

    def __post_init__(self) -> None:
        size = f"{self.width}x{self.height}"
        for stride in reversed(self.strides):
            if self.width % stride or self.height % stride:
                w, h = (-(-side // stride) * stride for side in (self.width, self.height))
                raise UsageError(f"--size {size} is no multiple of stride {stride}. Try {w}x{h}.")
        if self.slots > limits.SLOTS:
            raise UsageError(
                f"--size {size} has {self.slots:,} slots, over the limit of {limits.SLOTS:,}. "
                "Use a smaller size or larger strides."
            )

    @property
    def channels(self) -> int:
        return 7 if self.anchors is None else 5 + self.classes

    @property
    def slots(self) -> int:
        return self.levels[-1].first + self.levels[-1].slots

    @cached_property
    def levels(self) -> tuple[Level, ...]:
        levels, first = [], 0
        for index, stride in enumerate(self.strides):
            rows, cols = self.height // stride, self.width // stride
            depth = len(self.anchors[index]) if self.anchors else 1
            slots = rows * cols * depth
            shape = (rows, cols, depth) if self.anchors else (slots,)
            levels.append(Level(stride, rows, cols, depth, first, slots, (*shape, self.channels)))
            first += slots
        return tuple(levels)
