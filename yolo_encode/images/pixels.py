"""Pixels of any depth and any channels, as 8-bit RGB."""

from contextlib import suppress
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from yolo_encode.images.headers import NotAnImage

# OpenCV's own threads would compete with ours, and can hang a worker that is forked after them.
cv2.setNumThreads(0)
# It warns of every TIFF tag that it does not know. What it cannot decode is our error to raise.
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)

Pixels = NDArray[np.uint8]
"""RGB `[height, width, 3]`."""


def deep_values(data: bytes) -> NDArray[Any]:
    """A file's values at their full depth, where Pillow keeps only 8 bits of a colour."""
    values = None
    with suppress(cv2.error):
        values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise NotAnImage("it is damaged, or its kind of pixel is unknown")
    if values.ndim == 3 and values.shape[2] >= 3:
        values[..., [0, 2]] = values[..., [2, 0]]  # OpenCV has blue first
    return values


def to_rgb(values: NDArray[Any]) -> Pixels:
    """From `[h, w]`, or `[h, w, channels]` of grey or RGB with or without alpha."""
    values = np.atleast_3d(values)
    has_alpha = values.shape[2] in (2, 4)
    colours = _eight_bits(values[..., :-1] if has_alpha else values)
    if has_alpha:
        colours = _on_white(colours, values[..., -1:])
    return colours if colours.shape[2] == 3 else colours.repeat(3, axis=2)


def _full_scale(values: NDArray[Any]) -> float:
    return np.iinfo(values.dtype).max if values.dtype.kind in "iu" else 1


def _eight_bits(values: NDArray[Any]) -> Pixels:
    """Few sensors fill their type's range, so the picture's own highest value becomes white."""
    if values.dtype == np.uint8:
        return values
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    if low == high:
        low, high = 0, _full_scale(values)
    elif 0 < low <= high / 4:  # dark enough, so values can keep their proportions
        low = 0
    scaled = np.subtract(values, low, dtype=np.float32 if values.itemsize <= 2 else np.float64)
    scaled *= 255 / (high - low)
    np.nan_to_num(scaled.clip(0, 255, out=scaled), copy=False)
    return np.asarray(scaled.round(out=scaled), np.uint8)


def _on_white(colours: Pixels, alpha: NDArray[Any]) -> Pixels:
    opaque = _full_scale(alpha)
    if (alpha >= opaque).all():
        return np.ascontiguousarray(colours)
    share = np.nan_to_num(alpha / np.float32(opaque)).clip(0, 1)
    darkness: Pixels = ((255 - colours) * share).round().astype(np.uint8)
    return 255 - darkness
