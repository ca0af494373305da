"""Pictures as the network sees them, placed by the same geometry as their targets."""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from yolo_encode.core.geometry import Window, window
from yolo_encode.core.views import Size, View
from yolo_encode.images.decoding import Pixels

PADDING = 114
"""The grey around a letterboxed picture, in each channel."""


@lru_cache(4096)
def window_of(size: Size, view: View, resize: str) -> Window:
    """The window of one image, as plain numbers."""
    return Window(*(int(column[0]) for column in window(np.array([size]), view, resize)))


def near_enough(pixels: Pixels, size: Size) -> bool:
    """Whether bilinear sampling down to `size` still reads every pixel."""
    return bool(pixels.shape[1] <= 2 * size[0] and pixels.shape[0] <= 2 * size[1])


def resized(pixels: Pixels, size: Size) -> Pixels:
    """The picture at `size`, which is `pixels` itself if it has that size already."""
    result: Any = pixels
    if not near_enough(pixels, size):
        smaller = min(size[0], pixels.shape[1]), min(size[1], pixels.shape[0])
        result = cv2.resize(result, smaller, interpolation=cv2.INTER_AREA)
    if result.shape[:2] != (size[1], size[0]):
        result = cv2.resize(result, size, interpolation=cv2.INTER_LINEAR)
    return np.asarray(result)


def placed(pixels: Pixels, annotated_size: Size, view: View, resize: str) -> Pixels:
    """A new uint8 `[H, W, 3]`: the picture resized, padded and mirrored as the view's targets are.

    Args:
        pixels: The whole upright picture, uint8 `[h, w, 3]`, at any scale.
        annotated_size: The width and height in pixels that its boxes refer to.
        view: The input's size, and whether it is mirrored.
        resize: "stretch" or "letterbox".
    """
    left, top, width, height = window_of((annotated_size[0], annotated_size[1]), view, resize)
    right, bottom = view.width - left - width, view.height - top - height
    result: Any = resized(pixels, (width, height))
    if result is pixels or (width, height) != view.size:
        result = cv2.copyMakeBorder(
            result, top, bottom, left, right, cv2.BORDER_CONSTANT, value=(PADDING,) * 3
        )
    return np.asarray(cv2.flip(result, 1) if view.flip else result)
