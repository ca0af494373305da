"""The forms that a box's four numbers take, and the checks that a source is not in another."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from yolo_encode.support.errors import InputError

Floats = NDArray[np.float64]

FORMS = {"xywh": "x, y, w, h", "xyxy": "corners x1, y1, x2, y2", "cxcywh": "centres and sizes"}
NO_BOX = [math.nan] * 4
# Fewer boxes prove nothing: one that leaves its image often fits it once it is shifted.
_MIN_OVERFLOWING = {"xywh": 5, "xyxy": 2, "cxcywh": 5}


def to_corners(numbers: Floats, form: str) -> Floats:
    """Convert `[M, 4]` numbers in one of `FORMS` to x1, y1, x2, y2."""
    first, second = numbers[:, :2], numbers[:, 2:]
    with np.errstate(invalid="ignore", over="ignore"):
        if form == "cxcywh":
            return np.hstack([first - second / 2, first + second / 2])
        return np.hstack([first, first + second if form == "xywh" else second])


def from_corners(corners: Floats, form: str) -> Floats:
    """Undo `to_corners`, to within rounding."""
    low, high = corners[:, :2], corners[:, 2:]
    with np.errstate(invalid="ignore", over="ignore"):
        if form == "cxcywh":
            return np.hstack([(low + high) / 2, high - low])
        return np.hstack([low, high - low if form == "xywh" else high])


def enclosing_rotated(cx: float, cy: float, w: float, h: float, radians: float) -> list[float]:
    """Return x1, y1, x2, y2 around a box that is rotated about its centre, or NaN for no box."""
    if not (math.isfinite(radians) and w > 0 and h > 0):
        return NO_BOX
    # Rounded, so that a quarter turn gives exactly the swapped sides.
    cos, sin = round(abs(math.cos(radians)), 12), round(abs(math.sin(radians)), 12)
    dx, dy = (w * cos + h * sin) / 2, (w * sin + h * cos) / 2
    return [cx - dx, cy - dy, cx + dx, cy + dy]


def format_box(numbers: Iterable[float]) -> str:
    """Format a box's numbers for a message."""
    return f"[{', '.join(f'{value:.10g}' for value in numbers)}]"


def look_normalised(numbers: Floats) -> bool:
    """Tell whether `[M, 4]` coordinates are all between 0 and 1, and not all 0."""
    for sample in (numbers[:64], numbers):  # the first few usually settle it
        finite = sample[np.isfinite(sample)]
        # Rounding leaves normalised boxes a hair outside the range.
        if (np.abs(finite - 0.5) > 0.51).any():
            return False
    return bool(finite.any())


def refuse_normalised(path: str, numbers: Floats) -> None:
    if look_normalised(numbers):
        raise InputError(
            f"{path}: every coordinate is between 0 and 1, so the boxes look normalised. "
            "Multiply them by the image's width and height."
        )


def refuse_other_form(path: str, numbers: Floats, sizes: Floats, assumed: str) -> None:
    """Refuse boxes that often leave their images in the assumed form, but fit in another.

    `numbers` is `[M, 4]` in pixels, and `sizes` has the width and height of each box's image.
    """
    known = np.isfinite(numbers).all(axis=1) & (sizes >= 1).all(axis=1)
    numbers, limit = numbers[known], sizes[known] + 1
    low, high = np.hsplit(to_corners(numbers, assumed), 2)
    overflowing = int(((low < -1) | (high > limit)).any(axis=1).sum())
    # A centre is near the corner that it is mistaken for, so fewer boxes show that mistake.
    fraction = 0.1 if assumed == "cxcywh" and overflowing >= 10 else 0.5
    if overflowing <= fraction * len(numbers):
        return
    fitting = []
    for form, description in FORMS.items():
        low, high = np.hsplit(to_corners(numbers, form), 2)
        fits = ((low >= -1) & (low < high) & (high <= limit)).all(axis=1)
        # A source in another form has a few bad boxes too.
        if fits.mean() >= 0.95 and overflowing >= _MIN_OVERFLOWING[form]:
            fitting.append(f"as {description} (give --bbox {form})")
    if fitting:
        raise InputError(
            f"{path}: read as {FORMS[assumed]}, {overflowing / len(numbers):.0%} of the boxes "
            f"reach outside their images, but they fit {' or '.join(fitting)}. "
            f"If they are {FORMS[assumed]}, give --bbox {assumed}."
        )
