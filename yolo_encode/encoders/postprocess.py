"""A model's logits to boxes in each picture's own pixels, a batch at a time on their device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from yolo_encode.core.geometry import to_source
from yolo_encode.core.views import View
from yolo_encode.encoders.base import GridEncoder
from yolo_encode.encoders.decoding import at_own_stride, check_shapes, places_of
from yolo_encode.encoders.tables import tables
from yolo_encode.support.arrays import Array, namespace, to_numpy, to_torch
from yolo_encode.support.errors import UsageError

if TYPE_CHECKING:
    from torch import Tensor

_STEPS_A_LOOK = 8  # a look at which images are finished has to wait for the GPU


def nms(xyxy: Array, labels: Array, alive: Array, limit: float, most: int) -> Array:
    """bool `[B, K]`: up to `most` boxes an image that no earlier kept box of their class overlaps.

    Args:
        xyxy: `[B, K, 4]`, each image's boxes from the best down.
        labels: `[B, K]`.
        alive: bool `[B, K]`, False for padding.
        limit: The most IoU that two kept boxes of one class may have.
        most: Each step keeps one more box in every image, so this is the most steps.
    """
    xp = namespace(xyxy)
    x1, y1, x2, y2 = (xyxy[..., corner] for corner in range(4))
    boxes = xp.stack([x1, y1, x2, y2, (x2 - x1) * (y2 - y1), xp.astype(labels, xyxy.dtype)])
    kept, alive = xp.zeros_like(alive), xp.asarray(alive, copy=True)
    images = rows = xp.arange(len(alive), device=alive.device)
    zero = xp.zeros(1, dtype=xyxy.dtype, device=alive.device)
    for step in range(min(most, alive.shape[1])):
        if step % _STEPS_A_LOOK == 0:
            busy = xp.nonzero(xp.any(alive, axis=1))[0]
            if not len(busy):
                break
            if len(busy) < len(rows):
                images, rows = images[busy], rows[: len(busy)]
                alive, boxes = alive[busy], xp.take(boxes, busy, axis=1)
        first = alive.view(xp.uint8).argmax(1)  # torch has no argmax of booleans
        kept[images, first] |= alive[rows, first]
        best = boxes[:, rows, first, None]
        sides = xp.minimum(boxes[2:4], best[2:4]) - xp.maximum(boxes[:2], best[:2])
        sides = xp.maximum(sides, zero)
        shared = sides[0] * sides[1]
        alive &= (boxes[5] != best[5]) | (shared <= limit * (boxes[4] + best[4] - shared))
        alive[rows, first] = False
    return kept


Predictions = Mapping[int, Array] | tuple[Array, Array, Array]
MIN_SCORE, NMS_IOU, MAX_DETECTIONS = 0.05, 0.5, 100
_CANDIDATES_A_BOX = 30  # NMS sees this many slots, by score, for each box that it may keep


class Detections(NamedTuple):
    """One image's boxes, on the CPU."""

    boxes: Tensor  # float64 [n, 4]: x1, y1, x2, y2 in source pixels
    labels: Tensor  # int64 [n]
    scores: Tensor  # float32 [n], falling; 1 for targets


class Found(NamedTuple):
    """A batch's boxes in input pixels, as NumPy columns that are ordered by image."""

    image: Array
    xyxy: Array
    label: Array
    score: Array

    def detections(self, sizes: Array, views: Sequence[View], resize: str) -> list[Detections]:
        """For source images of `[B, 2]` sizes, each shown in its view."""
        edges, each = np.searchsorted(self.image, np.arange(len(views) + 1)), []
        for size, view, start, stop in zip(sizes, views, edges[:-1], edges[1:], strict=True):
            boxes = to_source(self.xyxy[start:stop].astype(np.float64), size, view, resize)
            columns = boxes, self.label[start:stop], self.score[start:stop]
            each.append(Detections(*map(to_torch, columns)))
        return each


def find_boxes(
    grid: GridEncoder,
    predictions: Predictions,
    images: int,
    min_score: float,
    nms_iou: float,
    most: int,
) -> Found:
    """The best boxes of a batch of so many `images`, after NMS within each class."""
    if not (0 <= min_score <= 1 and 0 <= nms_iou <= 1 and most >= 0):
        raise UsageError("min_score and nms_iou are between 0 and 1, and most is at least 0.")
    logits = {stride: to_torch(x).detach() for stride, x in grid.logits(predictions).items()}
    check_shapes(grid, logits, 5 + grid.classes, images)
    slot, score = _candidates(
        grid, logits, min_score, _CANDIDATES_A_BOX * max(most, MAX_DETECTIONS)
    )

    xp = namespace(slot)
    places = places_of(grid, xp.arange(images, device=slot.device)[:, None], slot)
    own = at_own_stride(grid, slot, [logits[s][place] for s, place in places.items()]).float()
    # An untrained model's sizes could overflow exp.
    values = xp.concat([grid.cell_offset(own[..., 1:3]), own[..., 3:5].clamp(-20, 20)], axis=-1)
    x, y, w, h = tables(grid, slot.device).boxes(slot.ravel(), values.reshape(-1, 4))
    xyxy = xp.stack([x - w / 2, y - h / 2, x + w / 2, y + h / 2], axis=1).reshape(values.shape)
    alive = (score >= min_score) & xyxy.isfinite().all(dim=-1)
    columns: list[Array] = [xyxy, own[..., 5:].argmax(dim=-1), score]
    if slot.device.type == "cpu":  # where NumPy's many small steps are quicker than torch's
        alive, *columns = map(to_numpy, (alive, *columns))

    kept = namespace(alive).nonzero(nms(columns[0], columns[1], alive, nms_iou, most))
    return Found(to_numpy(kept[0]), *(to_numpy(column[kept]) for column in columns))


def _candidates(
    grid: GridEncoder, logits: Mapping[int, Tensor], min_score: float, most: int
) -> tuple[Tensor, Tensor]:
    """`[B, K]` slots that score enough and their scores, best first. Padding scores -1."""
    import torch

    parts = [
        logits[stride][..., 0].float().sigmoid() * grid.best_chance(logits[stride][..., 5:])
        for stride in grid.strides
    ]
    score = torch.cat([part.flatten(1) for part in parts], dim=1)
    image, slot = torch.nonzero(score >= min_score).T.contiguous()

    # Each image's few candidates move to the start of a row, so that the sort has little to do.
    starts = torch.searchsorted(image, torch.arange(len(score), device=image.device))
    place = torch.arange(len(image), device=image.device) - starts[image]
    shape = len(score), int(place.max()) + 1 if len(place) else 0
    slots, scores = slot.new_zeros(shape), score.new_full(shape, -1)
    slots[image, place], scores[image, place] = slot, score[image, slot]
    scores, order = scores.sort(dim=1, descending=True, stable=True)
    return slots.gather(1, order[:, :most]), scores[:, :most]
