"""Numbers, flags and boxes as people and tools write them, in any format."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_encode.formats.parsed import BadFile
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import quote

_FALSE = {"", "0", "false", "no", "n", "none", "null", "unspecified"}
_TRUE = {"1", "true", "yes", "y"}


def number(value: Any) -> float:
    """NaN for whatever is not a number."""
    try:
        return float(value)
    except (TypeError, OverflowError):
        return math.nan
    except ValueError:
        text = value.strip().replace("\N{MINUS SIGN}", "-")
    text = re.sub(r"(?<=\d)\s(?=\d{3}\b)", "", text)  # a space between thousands
    if re.fullmatch(r"[-+]?\d+(\.\d*)?", text):
        return float(text)
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        raise BadFile(
            f"the number {quote(text)} is ambiguous: "
            f"write {text.replace(',', '')} or {text.replace(',', '.')}"
        )
    if re.fullmatch(r"[-+]?\d{1,3}(,\d{3})+\.\d+", text):
        return float(text.replace(",", ""))
    if re.fullmatch(r"[-+]?(\d+|\d{1,3}(\.\d{3})+),\d+([eE][-+]?\d+)?", text):
        return float(text.replace(".", "").replace(",", "."))
    return math.nan


def flag(value: Any, what: str) -> bool:
    word = str(value).strip().lower()
    if word in _FALSE or word in _TRUE:
        return word in _TRUE
    if math.isnan(amount := number(value)):
        raise BadFile(f"{what} is {quote(value)}: write 0 or 1")
    return amount != 0


def listed(numbers: Iterable[float]) -> str:
    """A box's numbers for a message."""
    return f"[{', '.join(f'{value:.10g}' for value in numbers)}]"


def enclosing_rotated(cx: float, cy: float, w: float, h: float, radians: float) -> list[float]:
    """x1, y1, x2, y2 around a box that is turned about its centre. NaN if there is no such box."""
    if not (math.isfinite(radians) and w > 0 and h > 0):
        return [math.nan] * 4
    # Rounded, so that a quarter turn gives exactly the swapped sides.
    cos, sin = round(abs(math.cos(radians)), 12), round(abs(math.sin(radians)), 12)
    dx, dy = (w * cos + h * sin) / 2, (w * sin + h * cos) / 2
    return [cx - dx, cy - dy, cx + dx, cy + dy]


def look_normalised(numbers: NDArray[np.floating]) -> bool:
    """Whether `[M, 4]` coordinates are all between 0 and 1, and not all 0."""
    for sample in (numbers[:64], numbers):  # the first few usually settle it
        finite = sample[np.isfinite(sample)]
        # Rounding leaves normalised boxes a hair outside the range.
        if (np.abs(finite - 0.5) > 0.51).any():
            return False
    return bool(finite.any())


def refuse_normalised(path: str, numbers: NDArray[np.floating]) -> None:
    if look_normalised(numbers):
        raise InputError(
            f"{path}: every coordinate is between 0 and 1, so the boxes look normalised. "
            "Multiply them by the image's width and height."
        )
