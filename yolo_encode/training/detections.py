"""Targets and predictions back to boxes in source pixels."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from yolo_encode.encoders.base import GridEncoder
from yolo_encode.encoders.decoding import distinct, flattened, row_boxes, rows_of, slot_boxes
from yolo_encode.encoders.rows import Rows
from yolo_encode.model.geometry import corners, to_source
from yolo_encode.model.views import View
from yolo_encode.store.cache import Cache, Indices
from yolo_encode.support.arrays import Array, to_numpy, to_torch
from yolo_encode.support.errors import UsageError

Views = str | Sequence[str] | None
_MOST_CANDIDATES = 3000  # for each image, by score, before NMS


class Detections(NamedTuple):
    """One image's boxes, on the CPU."""

    boxes: Tensor  # float64 [n, 4]: x1, y1, x2, y2 in source pixels
    labels: Tensor  # int64 [n]
    scores: Tensor  # float32 [n], falling; 1 for targets


class _Frames:
    """The way back from each image of a batch to its source."""

    def __init__(self, cache: Cache, indices: Indices, view: Views) -> None:
        self.sizes = cache.boxes.sizes[to_numpy(indices)]
        names = [view] * len(self.sizes) if view is None or isinstance(view, str) else view
        self.views: list[View] = [cache.view(name) for name in names]
        if len(self.views) != len(self.sizes) or len({own.size for own in self.views}) != 1:
            raise UsageError("Give at least one index, and one view or one of one size for each.")
        self.grid, self._resize = cache.encoder.grid(self.views[0].size), cache.settings.resize

    def check(self, grid: GridEncoder, images: int) -> None:
        if grid != self.grid or images != len(self.sizes):
            raise UsageError(
                "The batch does not have the length of `indices` and the size of `view`."
            )

    def detections(self, image: int, xyxy: Array, labels: Array, scores: Array) -> Detections:
        boxes = to_source(xyxy, self.sizes[image], self.views[image], self._resize)
        return Detections(*map(torch.from_numpy, (boxes, labels, scores)))


def decode_targets(
    cache: Cache,
    indices: Indices,
    view: Views = None,
    targets: Rows | Mapping[int, Array] | None = None,
) -> list[Detections]:
    """Each encoded box once, from the store's own targets or from the rows or tensors given.

    `view` is one name, or one for each index as in `batch.views`.
    """
    frames = _Frames(cache, indices, view)
    if targets is None:
        targets = cache.sparse(indices, frames.views[0].name, flip=[v.flip for v in frames.views])
    rows = (targets if isinstance(targets, Rows) else rows_of(frames.grid, targets)).numpy()
    frames.check(rows.grid, len(rows))
    boxes = distinct(row_boxes(rows)[0], frames.grid)
    edges = np.searchsorted(boxes.image, np.arange(1, len(rows)))
    columns = (corners(boxes), boxes.label, np.ones(len(boxes.label), np.float32))
    parts = zip(*(np.split(column, edges) for column in columns), strict=True)
    return [frames.detections(image, *part) for image, part in enumerate(parts)]


@torch.no_grad()
def decode_predictions(
    cache: Cache,
    indices: Indices,
    view: Views,
    predictions: Mapping[int, Tensor] | tuple[Tensor, Tensor, Tensor],
    *,
    min_score: float = 0.05,
    nms_iou: float = 0.5,
    most: int = 100,
) -> list[Detections]:
    """Logits as the losses take them, to each image's best boxes after NMS within each class.

    For the anchor encoder give `{stride: logits}`, and for v1 `(conf, cls, box)`.
    """
    frames = _Frames(cache, indices, view)
    grid = frames.grid
    levels = flattened(grid, grid.logits(predictions), 5 + grid.classes)
    frames.check(grid, len(levels[0]))
    found = []
    for image in range(len(levels[0])):
        logits = torch.cat([to_torch(level[image]) for level in levels]).float()
        slot, label, score, values = map(to_numpy, _candidates(grid, logits, min_score))
        xyxy = corners(slot_boxes(grid, slot, label, slot, values))
        kept = nms(xyxy, label, nms_iou, most)
        found.append(frames.detections(image, xyxy[kept], label[kept], score[kept]))
    return found


def _candidates(grid: GridEncoder, logits: Tensor, min_score: float) -> tuple[Tensor, ...]:
    """The slots that score enough, best first, with each one's best class and its values."""
    chance, label = grid.best_class(logits[:, 5:])
    score = logits[:, 0].sigmoid() * chance
    slot = torch.nonzero(score >= min_score)[:, 0]
    slot = slot[score[slot].argsort(descending=True, stable=True)[:_MOST_CANDIDATES]]
    centre = grid.cell_offset(logits[slot, 1:3])
    # An untrained model's sizes could overflow exp.
    return slot, label[slot], score[slot], torch.cat([centre, logits[slot, 3:5].clamp(-20, 20)], 1)


def nms(
    xyxy: NDArray[np.float64], labels: NDArray[np.int64], limit: float, most: int
) -> NDArray[np.int64]:
    """The places of up to `most` boxes that no earlier kept box of their class overlaps."""
    x1, y1, x2, y2 = xyxy.T
    area, alive, kept = (x2 - x1) * (y2 - y1), np.ones(len(xyxy), bool), list[int]()
    while len(kept) < most and alive.any():
        kept.append(at := int(alive.argmax()))
        w = np.maximum(np.minimum(x2, x2[at]) - np.maximum(x1, x1[at]), 0)
        shared = w * np.maximum(np.minimum(y2, y2[at]) - np.maximum(y1, y1[at]), 0)
        alive &= (labels != labels[at]) | (shared <= limit * (area + area[at] - shared))
        alive[at] = False
    return np.array(kept, np.int64)
