"""The public `Encoder`, and `encode`, which turns a batch of boxes into sparse rows."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, compress
from numbers import Integral
from typing import Any

import numpy as np

from yolo_encode.core.geometry import Boxes
from yolo_encode.core.summary import Fate
from yolo_encode.core.views import Size, parse_sizes
from yolo_encode.encoders.assignment import IGNORE, Claims, assign
from yolo_encode.encoders.grid_encoders import ENCODERS, GridEncoder
from yolo_encode.encoders.options import EncodeOptions
from yolo_encode.encoders.rows import IGNORED, Rows
from yolo_encode.formats.bbox import look_normalised
from yolo_encode.support.arrays import Array, device_of, groups, namespace, on_device, to_numpy
from yolo_encode.support.errors import UsageError
from yolo_encode.support.options import documents, resolve
from yolo_encode.support.text import quote

_SHAPES = "Give lists by image, of boxes with the shape [n, 4] and of labels with the shape [n]."


class Encoder:
    """Encodes batches of boxes as a store would. A store's own is `cache.encoder`."""

    @documents(EncodeOptions)
    def __init__(
        self, classes: int, settings: EncodeOptions | None = None, /, **options: Any
    ) -> None:
        """Choose an encoder and its rules.

        Args:
            classes: The number of classes.
            settings: Those to start from, such as `cache.settings`, in place of the defaults.
            **options: Any of these.
        """
        if not isinstance(classes, Integral) or classes < 1:
            raise UsageError(f"Give the number of classes, at least 1, not {quote(classes)}.")
        self.classes: int = int(classes)
        self.settings: EncodeOptions = resolve(EncodeOptions, options, like=settings)
        if self.settings.anchors == "auto":
            raise UsageError("anchors='auto' needs a dataset: build a store and use cache.encoder.")
        self._grids: dict[Any, GridEncoder] = {}
        if settings is None:
            check_sizes(self.settings)

    def grid(self, size: int | str | Size | None = None) -> GridEncoder:
        """Get the encoder at one input `size`, by default the settings' first."""
        if isinstance(size, list):
            raise UsageError(f"A batch has one size, such as 416 or (640, 384), not {quote(size)}.")
        if size not in self._grids:
            sizes = self.settings.sizes[:1] if size is None else parse_sizes(size)
            if len(sizes) > 1:
                raise UsageError(f"A batch has one size, not the range {size}.")
            encoder = ENCODERS[self.settings.encoder]
            self._grids[size] = encoder.of(self.settings, sizes[0], self.classes)
        return self._grids[size]

    def __call__(
        self,
        boxes: Sequence[Array] | Array,
        labels: Sequence[Array] | Array,
        size: int | str | Size | None = None,
    ) -> Rows:
        """Encode a batch. The rows come back as the boxes came: NumPy, or torch on their device.

        Args:
            boxes: For each image, `[n, 4]` x1, y1, x2, y2 in input pixels. They are clipped to the
                input. Those then under 1 px are not encoded, so zeros can pad a `[B, n, 4]` array.
            labels: For each image, `[n]` whole numbers from 0 up to the number of classes.
            size: The input's size, as `416`, `"640x384"` or `(640, 384)`. By default the first.
        """
        grid, counts = self.grid(size), _lengths(boxes)
        if counts != _lengths(labels):
            raise UsageError("Give each image one label for each of its boxes.")
        xyxy, label = _concat(boxes, counts, (0, 4)), _concat(labels, counts, (0,))
        device = device_of(xyxy)
        # NumPy is several times faster than torch's CPU here, and not all devices have float64.
        gpu = device if device is not None and device.type == "cuda" else None
        xyxy, label = (_to_float64(column, gpu) for column in (xyxy, label))
        image = on_device(groups(np.cumsum([0, *counts]), len(xyxy)), gpu)
        clipped = _check_and_clip(xyxy, label, image, grid)
        rows, _ = encode(grid, clipped, len(counts))
        rows = Rows(grid, rows.table, rows.offsets, boxes=clipped)
        return rows if device is None else rows.to(device)


def check_sizes(options: EncodeOptions) -> None:
    """Refuse a size that the strides do not divide, or that has too many slots."""
    for size in options.sizes:
        ENCODERS[options.encoder].of(options, size, classes=1)


def encode(grid: GridEncoder, boxes: Boxes, images: int) -> tuple[Rows, Array]:
    """Encode boxes that lie inside the input, and return each box's `Fate` as uint8 `[M]` too."""
    xp = namespace(boxes.cx)
    usable = xp.nonzero(boxes.big_enough)[0]
    claims = Claims(grid, boxes.take(usable), images)
    winners, claimed = assign(claims, grid.options)

    box = claims.box(winners)
    table = grid.table(claims, box, claims.slot(winners))
    if grid.options.ignore_iou is not None:
        ignored = claims.priority(winners) == IGNORE
        table[ignored, 1:3], table[ignored, 3:] = IGNORED, 0
        box = box[~ignored]

    # Repeated indices are harmless here, as each write has one value.
    usable_fate = xp.full_like(usable, Fate.UNMATCHED.value, dtype=xp.uint8)
    usable_fate[claims.box(claimed)] = Fate.COLLIDED.value
    usable_fate[box] = Fate.ENCODED.value
    fate = xp.full_like(boxes.cx, Fate.TINY.value, dtype=xp.uint8)
    fate[usable] = usable_fate
    return Rows(grid, table, claims.offsets(winners)), fate


def _lengths(parts: Sequence[Array] | Array) -> list[int]:
    try:
        # A tensor's shape is three times as quick as its `len`, which shows in a batch of 32.
        return [part.shape[0] if hasattr(part, "shape") else len(part) for part in parts]
    except (TypeError, IndexError):  # such as one image's labels, with no list around them
        raise UsageError(_SHAPES) from None


def _concat(parts: Sequence[Array] | Array, counts: list[int], empty: tuple[int, ...]) -> Array:
    """Join the images' arrays into one. An empty part may have any shape."""
    filled = list(compress(parts, counts))
    first = next(chain(filled, parts), parts)
    xp = namespace(first) if hasattr(first, "device") else np
    if not filled:
        return xp.zeros(empty, device=getattr(first, "device", None))
    joined = xp.concat(filled)
    if tuple(joined.shape[1:]) != empty[1:]:
        raise UsageError(_SHAPES)
    return joined


def _to_float64(column: Array, gpu: Any) -> Array:
    """Convert a column to float64 on that GPU, or to a NumPy array for None."""
    if isinstance(column, np.ndarray):
        return on_device(column.astype(np.float64), gpu)
    column = column.detach().to(gpu or "cpu").double()
    return to_numpy(column) if gpu is None else column


def _check_and_clip(xyxy: Array, label: Array, image: Array, grid: GridEncoder) -> Boxes:
    xp = namespace(xyxy)
    x1, y1, x2, y2 = (xyxy[:, corner] for corner in range(4))
    if len(xyxy) and xyxy.max() < 2:  # the quick way past this check, for boxes in pixels
        padding = (x1 == x2) & (y1 == y2)
        if look_normalised(to_numpy(xyxy[~padding])):
            raise UsageError(
                "The boxes look normalised: every number is between 0 and 1. Give x1, y1, x2, y2 "
                f"in pixels of the {grid.width}x{grid.height} input."
            )
    if not (xp.isfinite(xyxy).all() & ((x2 >= x1) & (y2 >= y1)).all()):
        raise UsageError("Boxes are finite x1, y1, x2, y2, with x1 <= x2 and y1 <= y2.")
    x1, x2 = x1.clip(0, grid.width), x2.clip(0, grid.width)
    y1, y2 = y1.clip(0, grid.height), y2.clip(0, grid.height)
    boxes = Boxes(image, label, (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1)
    known = (label >= 0) & (label < grid.classes) & (label == xp.floor(label))
    if not (known | (boxes.w == 0)).all():  # padding may carry any label
        raise UsageError(f"Labels are whole numbers from 0 to {grid.classes - 1}.")
    return boxes
