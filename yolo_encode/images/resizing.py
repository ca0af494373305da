"""Resizing, padding and mirroring an image by the same geometry as its targets."""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from yolo_encode.core.geometry import Window, window
from yolo_encode.core.views import Size, View
from yolo_encode.images.decoding import Pixels

PADDING = 114
"""The grey around a letterboxed image, in each channel."""


@lru_cache(4096)
def window_of(size: Size, view: View, resize: str) -> Window:
    """Find where one image lies in the input, as plain numbers."""
    return Window(*(int(column[0]) for column in window(np.array([size]), view, resize)))


def suits_bilinear(image: Pixels, size: Size) -> bool:
    """Tell whether bilinear sampling down to `size` still reads every pixel."""
    return bool(image.shape[1] <= 2 * size[0] and image.shape[0] <= 2 * size[1])


def resized(image: Pixels, size: Size) -> Pixels:
    """Resize an image. One that has that size already is returned as it is."""
    result: Any = image
    if not suits_bilinear(image, size):
        smaller = min(size[0], image.shape[1]), min(size[1], image.shape[0])
        result = cv2.resize(result, smaller, interpolation=cv2.INTER_AREA)
    if result.shape[:2] != (size[1], size[0]):
        result = cv2.resize(result, size, interpolation=cv2.INTER_LINEAR)
    return np.asarray(result)


def to_input_image(image: Pixels, annotated_size: Size, view: View, resize: str) -> Pixels:
    """Resize, pad and mirror an image as the view's targets are, into a new uint8 `[H, W, 3]`.

    Args:
        image: The whole upright image, uint8 `[h, w, 3]`, at any scale.
        annotated_size: The width and height in pixels that its boxes refer to.
        view: The input's size, and whether it is mirrored.
        resize: "stretch" or "letterbox".
    """
    left, top, width, height = window_of((annotated_size[0], annotated_size[1]), view, resize)
    right, bottom = view.width - left - width, view.height - top - height
    result: Any = resized(image, (width, height))
    if result is image or (width, height) != view.size:
        result = cv2.copyMakeBorder(
            result, top, bottom, left, right, cv2.BORDER_CONSTANT, value=(PADDING,) * 3
        )
    return np.asarray(cv2.flip(result, 1) if view.flip else result)
