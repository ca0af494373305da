"""The cells of an input at each stride, and the numbering of their slots."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from yolo_encode.core.anchors import Anchor
from yolo_encode.support import limits
from yolo_encode.support.errors import UsageError


class Level(NamedTuple):
    """One stride. Its slots are `first + (row * cols + col) * depth + anchor`."""

    stride: int
    rows: int
    cols: int
    depth: int  # slots in a cell
    first: int  # the number of its first slot
    slots: int


@dataclass(frozen=True)
class Grid:
    """Every slot of an input size. A slot is one anchor of one cell."""

    width: int
    height: int
    strides: tuple[int, ...]
    shapes: tuple[tuple[Anchor, ...], ...]  # for each stride, the anchors of a cell's slots

    def __post_init__(self) -> None:
        size = f"{self.width}x{self.height}"
        for stride in reversed(self.strides):
            if self.width % stride or self.height % stride:
                w, h = (math.ceil(side / stride) * stride for side in (self.width, self.height))
                raise UsageError(f"--size {size} is no multiple of stride {stride}. Try {w}x{h}.")
        if self.slots > limits.SLOTS:
            raise UsageError(
                f"--size {size} has {self.slots:,} slots, over the limit of {limits.SLOTS:,}. "
                "Use a smaller size or larger strides."
            )

    @property
    def slots(self) -> int:
        return self.levels[-1].first + self.levels[-1].slots

    @property
    def depth(self) -> int:
        """Count the slots that cover one point of the input, over all strides."""
        return sum(map(len, self.shapes))

    @cached_property
    def levels(self) -> tuple[Level, ...]:
        levels, first = [], 0
        for stride, shapes in zip(self.strides, self.shapes, strict=True):
            rows, cols = self.height // stride, self.width // stride
            slots = rows * cols * len(shapes)
            levels.append(Level(stride, rows, cols, len(shapes), first, slots))
            first += slots
        return tuple(levels)
