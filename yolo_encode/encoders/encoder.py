"""The v1 and the anchor encoder: what a box writes in the slots that it owns."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, Unpack

import numpy as np

from yolo_encode.arrays import Array, device_of, groups, namespace, on_device, to_numpy
from yolo_encode.encoders.assignment import assign
from yolo_encode.encoders.claims import IGNORE, Claims
from yolo_encode.encoders.rows import IGNORED, ROW_WIDTH, Rows
from yolo_encode.errors import UsageError
from yolo_encode.geometry import Boxes, shape_iou
from yolo_encode.grid import Grid
from yolo_encode.settings import Options, Settings, resolve
from yolo_encode.summary import ViewCounts
from yolo_encode.views import Size, parse_sizes


class Fate(IntEnum):
    """What became of a box in one view. The numbers are part of the store's format."""

    ENCODED = 0
    TINY = 1
    COLLIDED = 2
    UNMATCHED = 3
    LEFT_OUT = 4  # difficult or crowd


def is_lost(fate: Array) -> Array:
    return (fate == Fate.COLLIDED) | (fate == Fate.UNMATCHED)


def count_fates(fate: Array) -> ViewCounts:
    encoded, tiny, collided, unmatched, _ = np.bincount(fate, minlength=len(Fate)).tolist()
    return ViewCounts(encoded, tiny, collided + unmatched, unmatched)


class Encoder:
    """Encodes batches of boxes as a store would, for augmentations that no cache can hold.

    Take a store's own from `cache.encoder`, or make one with the number of classes and the
    options `encoder`, `size`, `stride`, `anchors`, `assign`, `collisions` and `ignore_iou`.
    """

    def __init__(
        self, classes: int, settings: Settings | None = None, /, **options: Unpack[Options]
    ) -> None:
        self.classes = classes
        self.settings = resolve("coco", options, settings) if options or not settings else settings
        if self.settings.anchors == "auto":
            raise UsageError("anchors='auto' needs a dataset: build a store and use cache.encoder.")
        self._grids: dict[Any, Grid] = {}

    def grid(self, size: int | str | Size | None = None) -> Grid:
        """The slots at an input size, by default the settings' first."""
        if size not in self._grids:
            sizes = self.settings.sizes[:1] if size is None else parse_sizes(size)
            if len(sizes) > 1:
                raise UsageError(f"A batch has one size, not the range {size}.")
            self._grids[size] = self.settings.grid(sizes[0], self.classes)
        return self._grids[size]

    def __call__(
        self,
        boxes: Sequence[Array] | Array,
        labels: Sequence[Array] | Array,
        size: int | str | Size | None = None,
    ) -> Rows:
        """Encode a batch: for each image, `[n, 4]` x1, y1, x2, y2 in input pixels and `[n]` labels.

        Boxes are clipped to the input. Those then under 1 px are not encoded, so zeros can pad a
        `[B, n, 4]` array. The rows come back as the boxes came: NumPy, or torch on their device.
        """
        grid, counts = self.grid(size), [len(part) for part in boxes]
        if not counts or counts != [len(part) for part in labels]:
            raise UsageError("Give at least one image, and one label for each of its boxes.")
        xyxy, label = _joined(boxes, (0, 4)), _joined(labels, (0,))
        device = device_of(xyxy)
        # NumPy is several times faster than torch's CPU here, and not all devices have float64.
        gpu = device if device is not None and device.type == "cuda" else None
        xyxy, label = (_on(gpu, column) for column in (xyxy, label))
        image = on_device(groups(np.cumsum([0, *counts]), len(xyxy)), gpu)
        rows = self.encode(grid, _checked(xyxy, label, image, grid), len(counts))[0]
        return rows if device is None else rows.to(device)

    def encode(self, grid: Grid, boxes: Boxes, images: int) -> tuple[Rows, Array]:
        """The rows of boxes that lie inside the input, and each box's `Fate` as uint8 `[M]`."""
        xp, settings = namespace(boxes.cx), self.settings
        usable = xp.nonzero(boxes.big_enough)[0]
        batch = Claims(grid, boxes.take(usable), images)
        # v1 is the plain rule with a single slot in each cell.
        rule, collisions = settings.assign or "all", settings.collisions or "last"
        winners, claimed = assign(batch, rule, collisions, settings.ignore_iou)

        box, slot = batch.box(winners), batch.slot(winners)
        table = xp.empty((len(winners), ROW_WIDTH), dtype=xp.float32, device=batch.device)
        columns = (slot, batch.boxes.label[box], *self._values(grid, batch, box, slot))
        for index, column in enumerate(columns):
            table[:, index] = column
        if settings.ignore_iou is not None:
            ignored = batch.strength(winners) == IGNORE
            table[ignored, 1:3], table[ignored, 3:] = IGNORED, 0
            box = box[~ignored]

        # Repeated indices are harmless here, as each write has one value.
        outcome = xp.full_like(usable, Fate.UNMATCHED.value, dtype=xp.uint8)
        outcome[batch.box(claimed)] = Fate.COLLIDED.value
        outcome[box] = Fate.ENCODED.value
        fate = xp.full_like(boxes.cx, Fate.TINY.value, dtype=xp.uint8)
        fate[usable] = outcome
        return Rows(grid, table, batch.offsets(winners)), fate

    def _values(self, grid: Grid, batch: Claims, box: Array, slot: Array) -> tuple[Array, ...]:
        xp, boxes, slots = batch.xp, batch.boxes, batch.tables.slots
        w, h, stride = boxes.w[box], boxes.h[box], slots.stride[slot]
        tx = boxes.cx[box] / stride - slots.col[slot]
        ty = boxes.cy[box] / stride - slots.row[slot]
        if grid.anchors is None:
            return tx, ty, xp.log(w), xp.log(h), 2 - (w / grid.width) * (h / grid.height)
        anchor_w, anchor_h = slots.w[slot], slots.h[slot]
        conf = shape_iou(w, h, anchor_w, anchor_h) if self.settings.assign == "all" else 1
        return conf, tx, ty, xp.log(w / anchor_w), xp.log(h / anchor_h)


def _joined(parts: Sequence[Array] | Array, empty: tuple[int, ...]) -> Array:
    """One array from each image's own. An empty part may have any shape."""
    filled = [part for part in parts if len(part)]
    first = filled[0] if filled else parts[0]
    xp = namespace(first) if hasattr(first, "device") else np
    if not filled:
        return xp.zeros(empty, device=getattr(first, "device", None))
    joined = xp.concat(filled)
    if tuple(joined.shape[1:]) != empty[1:]:
        raise UsageError("Each image's boxes have the shape [n, 4], and its labels [n].")
    return joined


def _on(gpu: Any, column: Array) -> Array:
    """The column in float64 on that GPU, or as a NumPy array for None."""
    if isinstance(column, np.ndarray):
        return on_device(column.astype(np.float64), gpu)
    column = column.detach().to(gpu or "cpu").double()
    return to_numpy(column) if gpu is None else column


def _checked(xyxy: Array, label: Array, image: Array, grid: Grid) -> Boxes:
    xp = namespace(xyxy)
    x1, y1, x2, y2 = (xyxy[:, corner] for corner in range(4))
    if not (xp.isfinite(xyxy).all() & ((x2 >= x1) & (y2 >= y1)).all()):
        raise UsageError("Boxes are finite x1, y1, x2, y2, with x1 <= x2 and y1 <= y2.")
    x1, x2 = x1.clip(0, grid.width), x2.clip(0, grid.width)
    y1, y2 = y1.clip(0, grid.height), y2.clip(0, grid.height)
    boxes = Boxes(image, label, (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1)
    known = (label >= 0) & (label < grid.classes) & (label == xp.floor(label))
    if not (known | (boxes.w == 0)).all():  # padding may carry any label
        raise UsageError(f"Labels are whole numbers from 0 to {grid.classes - 1}.")
    return boxes
