"""Box geometry on any device: source pixels to input pixels and back, and IoU.

Every division is by an array: on CUDA, torch divides by a Python number by multiplying with its
reciprocal, which would move a centre across a cell's edge.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from yolo_encode.core.views import Size, View
from yolo_encode.support.arrays import Array, namespace, to_numpy, to_torch

_MAX_RATIO = 4


class Boxes(NamedTuple):
    """A batch's boxes in file order, as columns of `[M]`."""

    image: Array  # int64, counted from the batch's first image
    label: Array  # of any number type
    cx: Array  # this and the rest: float64 input pixels
    cy: Array
    w: Array
    h: Array

    @property
    def big_enough(self) -> Array:
        """Mark the boxes of at least 1 px a side. No encoder takes the others."""
        return (self.w >= 1) & (self.h >= 1)

    def take(self, index: Array) -> Boxes:
        return Boxes(*(column[index] for column in self))


class InputBoxes(NamedTuple):
    """A batch's boxes as the network sees them, ordered by image."""

    image: Array  # int64 [n]: the index in the batch
    label: Array  # int64 [n]
    xyxy: Array  # float32 [n, 4]: x1, y1, x2, y2 in input pixels

    @classmethod
    def of(cls, boxes: Boxes, size: Size) -> InputBoxes:
        """Convert NumPy boxes, clipping to `size` what rounding took outside the input."""
        xyxy = corners(boxes).clip(0, [*size, *size]).astype("float32")
        return cls(boxes.image, boxes.label.astype("int64"), xyxy)

    def centred(self) -> Boxes:
        """Convert NumPy boxes to the centres and sizes that the encoders take."""
        x1, y1, x2, y2 = self.xyxy.T.astype("float64")
        return Boxes(self.image, self.label, (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1)

    def numpy(self) -> InputBoxes:
        """Return the boxes as NumPy arrays."""
        return InputBoxes(*map(to_numpy, self))

    def to(self, device: Any, non_blocking: bool = False) -> InputBoxes:
        """Return the boxes as torch tensors on `device`. `non_blocking` is as in `Tensor.to`."""
        return InputBoxes(*(to_torch(x).to(device, non_blocking=non_blocking) for x in self))


class Window(NamedTuple):
    """Where resized images lie inside the input, before mirroring: int64 `[N]` pixels."""

    left: Array
    top: Array
    width: Array
    height: Array


def window(sizes: Array, view: View, resize: str) -> Window:
    """Compute the window of each image, given `[N, 2]` source widths and heights."""
    xp = namespace(sizes)
    w0, h0 = (xp.astype(sizes[:, axis], xp.int64) for axis in (0, 1))
    width, height = xp.full_like(w0, view.width), xp.full_like(h0, view.height)
    if resize == "letterbox":
        # Scale each side as far as the other allows, rounding half up. For the side that limits
        # the scale, that is more than the input has, so `minimum` leaves it the input's.
        one = xp.ones_like(w0)
        width = xp.minimum(width, xp.maximum(one, (2 * view.height * w0 + h0) // (2 * h0)))
        height = xp.minimum(height, xp.maximum(one, (2 * view.width * h0 + w0) // (2 * w0)))
    return Window((view.width - width) // 2, (view.height - height) // 2, width, height)


def to_input(
    xyxy: Array, label: Array, image: Array, sizes: Array, view: View, resize: str
) -> Boxes:
    """Map float64 `[M, 4]` source corners, each in an image of `sizes[image]`, into the view."""
    xp = namespace(xyxy)
    columns = (*window(sizes, view, resize), sizes[:, 0], sizes[:, 1])
    left, top, nw, nh, w0, h0 = (xp.astype(column, xp.float64)[image] for column in columns)
    x1, y1, x2, y2 = (xyxy[:, corner] for corner in range(4))
    # The order of operations is part of the format: it decides centres on a cell's edge.
    cx = (x1 + x2) * nw / (2 * w0) + left
    cy = (y1 + y2) * nh / (2 * h0) + top
    if view.flip:
        cx = view.width - cx
    return Boxes(image, label, cx, cy, (x2 - x1) * nw / w0, (y2 - y1) * nh / h0)


def corners(boxes: Boxes) -> Array:
    """Return `[M, 4]` x1, y1, x2, y2 in input pixels."""
    _, _, cx, cy, w, h = boxes
    return namespace(cx).stack([cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2], axis=1)


def to_source(xyxy: Array, size: Array, view: View, resize: str) -> Array:
    """Undo `to_input` for `[M, 4]` corners in one image of `[2]` size, clipped to that image."""
    xp = namespace(xyxy)
    left, top, nw, nh = window(size[None, :], view, resize)
    x1, y1, x2, y2 = (xyxy[:, corner] for corner in range(4))
    if view.flip:
        x1, x2 = view.width - x2, view.width - x1
    fractions = [(x1 - left) / nw, (y1 - top) / nh, (x2 - left) / nw, (y2 - top) / nh]
    return xp.clip(xp.stack(fractions, axis=1), 0, 1) * xp.concat([size, size])


def overlap(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Return the areas of the intersection, of `a` and of `b`, for NumPy `[4, n]` corners."""

    def area(low: Array, high: Array) -> Array:
        width, height = np.maximum(high - low, 0)
        return width * height

    intersection = area(np.maximum(a[:2], b[:2]), np.minimum(a[2:], b[2:]))
    return intersection, area(a[:2], a[2:]), area(b[:2], b[2:])


def shape_iou(w: Array, h: Array, other_w: Array, other_h: Array) -> Array:
    """Compute the IoU of boxes with the same centre. The arguments broadcast."""
    xp = namespace(w)
    intersection = xp.minimum(w, other_w) * xp.minimum(h, other_h)
    return intersection / (w * h + other_w * other_h - intersection)


def shapes_alike(w: Array, h: Array, other_w: Array, other_h: Array) -> Array:
    """Apply YOLOv5's `anchor_t`: no side is 4 or more times the other's. Arguments broadcast."""
    xp = namespace(w)
    widths_alike = xp.maximum(w / other_w, other_w / w) < _MAX_RATIO
    return widths_alike & (xp.maximum(h / other_h, other_h / h) < _MAX_RATIO)
