"""Anchors, with their presets and text form, and the grid of slots that they make of an input."""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from yolo_encode.support import limits
from yolo_encode.support.errors import UsageError
from yolo_encode.support.text import quote, read_text

Anchor = tuple[float, float]
Anchors = dict[int, list[Anchor]]
"""Widths and heights in input pixels, by rising stride."""
AnchorsOption = str | os.PathLike[str] | Mapping[int, Sequence[Anchor]]

PRESETS = {
    "yolov3": "8: 10,13 16,30 33,23; 16: 30,61 62,45 59,119; 32: 116,90 156,198 373,326",
    "yolov3-tiny": "16: 10,14 23,27 37,58; 32: 81,82 135,169 344,319",
    "yolov4": "8: 12,16 19,36 40,28; 16: 36,75 76,55 72,146; 32: 142,110 192,243 459,401",
}
DEFAULT_ANCHORS = "yolov3"
_STRIDES_FOR_COUNT = {6: (16, 32), 9: (8, 16, 32), 12: (8, 16, 32, 64)}
_EXAMPLE = '"16: 23,27 37,58; 32: 81,82 135,169"'


def parse_anchors(option: AnchorsOption) -> Anchors:
    """Read anchors from a preset's name, a list, a list by stride, or a file that holds a list."""
    if isinstance(option, Mapping):
        text = format_anchors(option)
    elif (preset := str(option).strip().lower()) in PRESETS:
        text = PRESETS[preset]
    elif os.path.isfile(option):
        text = read_text(Path(option))
    else:
        text = os.fspath(option)

    text = re.sub(r"#.*", "", text)
    before, *levels = re.split(r"(?<!\d)(\d{1,4})\s*:", text)
    if not levels:
        return _assign_strides(_parse_pairs(before))
    strides = [int(stride) for stride in levels[::2]]
    if before.strip() or 0 in strides or len(set(strides)) < len(strides):
        raise UsageError(f"--anchors {quote(text)}: name each stride once, as in {_EXAMPLE}.")
    anchors = dict(sorted(zip(strides, map(_parse_pairs, levels[1::2]), strict=True)))
    if sum(map(len, anchors.values())) > limits.ANCHORS:
        raise UsageError(f"--anchors is over the limit of {limits.ANCHORS} anchors.")
    return anchors


def format_anchors(anchors: Mapping[int, Sequence[Anchor]]) -> str:
    """Write the text that `parse_anchors` reads back as exactly these anchors."""

    def number(value: float) -> str:
        return repr(float(value)).removesuffix(".0")

    return "; ".join(
        f"{stride}: " + " ".join(f"{number(w)},{number(h)}" for w, h in level)
        for stride, level in anchors.items()
    )


def assign_to_strides(pairs: Iterable[Anchor], counts: Mapping[int, int]) -> Anchors:
    """Give each stride its count of anchors, the smallest areas to the smallest stride."""
    ordered = iter(sorted(pairs, key=math.prod))
    return {stride: [next(ordered) for _ in range(n)] for stride, n in sorted(counts.items())}


def _assign_strides(pairs: list[Anchor]) -> Anchors:
    if len(pairs) not in _STRIDES_FOR_COUNT:
        raise UsageError(
            f"--anchors: a bare list takes 6, 9 or 12 anchors, not {len(pairs)}. "
            f"For another number, name the strides, as in {_EXAMPLE}."
        )
    return assign_to_strides(pairs, dict.fromkeys(_STRIDES_FOR_COUNT[len(pairs)], 3))


def _parse_pairs(text: str) -> list[Anchor]:
    try:
        numbers = [float(word) for word in re.findall(r"[^\s,;x()\[\]]+", text)]
    except ValueError:
        raise UsageError(
            f"--anchors {quote(text.strip())} is not a preset ({', '.join(PRESETS)}), auto, "
            'an existing file or a list such as "10,13 16,30 ...".'
        ) from None
    if not numbers or len(numbers) % 2 or not all(1e-3 <= n <= 1e6 for n in numbers):
        raise UsageError(
            f"--anchors {quote(text.strip())}: give pairs of positive width,height in input pixels."
        )
    return list(zip(numbers[::2], numbers[1::2], strict=True))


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
