"""`View`: an input size, mirrored or not, and the text form that `--size` takes."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from yolo_encode.support import limits
from yolo_encode.support.errors import UsageError
from yolo_encode.support.text import quote

Size = tuple[int, int]
SizeOption = int | str | Size | list[int | str | Size]

FLIP_SUFFIX = "-flip"


class View(NamedTuple):
    """An input size in pixels, mirrored or not."""

    width: int
    height: int
    flip: bool = False

    @property
    def name(self) -> str:
        return flipped_name(f"{self.width}x{self.height}", self.flip)

    @property
    def size(self) -> Size:
        return self.width, self.height


def flipped_name(name: str, flip: bool) -> str:
    """Name the mirrored or the plain view of the same size."""
    plain = name.removesuffix(FLIP_SUFFIX)
    return plain + FLIP_SUFFIX if flip else plain


def parse_sizes(option: SizeOption) -> tuple[Size, ...]:
    """Read sizes from `416`, `"640x384"`, `(640, 384)`, `"320:608:32"` or a list of those."""
    values = option if isinstance(option, list) else [option]
    return tuple(dict.fromkeys(size for value in values for size in _parse_size(value)))


def _parse_size(value: int | str | Size) -> Iterable[Size]:
    text = "x".join(map(str, value)) if isinstance(value, tuple) else str(value)
    text = text.strip().lower().replace("\N{MULTIPLICATION SIGN}", "x")
    if not re.fullmatch(r"\d{1,9}( ?x ?\d{1,9}|:\d{1,9}:\d{1,9})?", text):
        raise UsageError(f"--size {quote(value)} is not like 416, 640x384 or 320:608:32.")
    numbers = [int(number) for number in re.findall(r"\d+", text)]
    if not all(1 <= number <= limits.INPUT_SIDE for number in numbers):
        raise UsageError(f"--size {text} is outside the limits of 1 and {limits.INPUT_SIDE} px.")
    if len(numbers) < 3:
        return [(numbers[0], numbers[-1])]
    first, last, step = numbers
    if first > last or (last - first) % step:
        raise UsageError(f"--size {text}: steps of {step} from {first} never reach {last}.")
    return [(side, side) for side in range(first, last + 1, step)]
