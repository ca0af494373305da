"""Post-processing: a model's output to scored boxes in source pixels, by thresholding and NMS."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from yolo_encode.core.geometry import to_source
from yolo_encode.core.overlaps import overlapping_between
from yolo_encode.core.views import View
from yolo_encode.encoders.decoding import check_shapes, select_by_stride, slot_indices
from yolo_encode.encoders.grid_encoders import GridEncoder
from yolo_encode.encoders.tables import tables
from yolo_encode.support.arrays import Array, namespace, to_numpy, to_torch
from yolo_encode.support.errors import UsageError

if TYPE_CHECKING:
    from torch import Tensor

Logits = Mapping[int, Array] | tuple[Array, Array, Array]
MIN_SCORE, NMS_IOU, MAX_DETECTIONS = 0.05, 0.5, 100
_CANDIDATES_PER_BOX = 30  # NMS sees this many slots, by score, for each box that it may keep
_MAX_STEPS = 300  # for more boxes than this, NMS in steps of one box costs more than a sweep
_STEPS_PER_SYNC = 8  # asking which images are finished has to wait for the GPU


class Detections(NamedTuple):
    """One image's boxes, on the CPU."""

    boxes: Tensor  # float64 [n, 4]: x1, y1, x2, y2 in source pixels
    labels: Tensor  # int64 [n]
    scores: Tensor  # float32 [n], falling; 1 for targets


def detection_columns(prediction: Any, image: int) -> list[Array]:
    """Read the boxes, labels and scores of `Detections` or torchvision's dict as NumPy float64."""
    get = operator.getitem if isinstance(prediction, Mapping) else getattr
    try:
        xyxy, label, score = (_as_float64(get(prediction, name)) for name in Detections._fields)
    except (AttributeError, KeyError):
        raise UsageError(
            f'Image {image}: give Detections, or a dict of "boxes", "labels" and "scores".'
        ) from None
    if not (xyxy.size or label.size or score.size):
        return [np.empty((0, 4)), np.empty(0), np.empty(0)]
    if label.ndim != 1 or (xyxy.shape, score.shape) != ((len(label), 4), label.shape):
        raise UsageError(f"Image {image}: boxes are [n, 4], and labels and scores [n].")
    return [xyxy, label, score]


def concat_detections(by_image: Mapping[int, list[Array]]) -> list[Array]:
    """Join images' columns into those of image, box, label and score, and check their values."""
    parts = [(np.full(len(columns[0]), index), *columns) for index, columns in by_image.items()]
    empty = np.empty(0, np.int64), np.empty((0, 4)), np.empty(0), np.empty(0)
    image, xyxy, label, score = map(np.concat, zip(empty, *parts, strict=True))
    ordered = (xyxy[:, 0] <= xyxy[:, 2]) & (xyxy[:, 1] <= xyxy[:, 3])
    for valid, rule in [
        (ordered & np.isfinite(xyxy).all(axis=1), "boxes are finite x1, y1, x2, y2, in that order"),
        (np.isfinite(label) & (label == np.floor(label)), "labels are whole numbers"),
        (~np.isnan(score), "scores are numbers, not NaN"),
    ]:
        if not valid.all():
            raise UsageError(f"Image {image[valid.argmin()]}: {rule}.")
    return [image, xyxy, label.astype(np.int64), score]


def _as_float64(values: Array) -> Array:
    if hasattr(values, "detach"):  # NumPy has no bfloat16, and some GPUs no float64
        values = to_numpy(values.cpu().double())
    return np.asarray(values, np.float64)


class BatchDetections(NamedTuple):
    """A batch's boxes in input pixels: each image's NumPy boxes, labels and scores."""

    images: list[list[Array]]

    @classmethod
    def of(cls, predictions: Sequence[Detections | Mapping[str, Array]]) -> BatchDetections:
        """Read any detector's result for each image, and order its boxes by falling score."""
        by_image = {i: detection_columns(found, i) for i, found in enumerate(predictions)}
        image, xyxy, label, score = concat_detections(by_image)
        order = np.lexsort((-score, image))
        columns = xyxy[order], label[order], score[order].astype(np.float32)
        return cls.split(image, columns, len(by_image))

    @classmethod
    def split(cls, image: Array, columns: Sequence[Array], batch_size: int) -> BatchDetections:
        """Cut a whole batch's columns, which are ordered by `image`, into each image's."""
        edges = pairwise(np.searchsorted(image, np.arange(batch_size + 1)))
        return cls([[column[start:stop] for column in columns] for start, stop in edges])

    def to_source(self, sizes: Array, views: Sequence[View], resize: str) -> list[Detections]:
        """Undo each image's view, given the `[B, 2]` widths and heights of the source images."""
        if len(self.images) != len(views):
            raise UsageError(f"There are {len(self.images)} predictions for {len(views)} images.")
        detections = []
        for (xyxy, label, score), size, view in zip(self.images, sizes, views, strict=True):
            boxes = to_source(xyxy.astype(np.float64), size, view, resize)
            detections.append(Detections(*map(to_torch, (boxes, label, score))))
        return detections


def decode_output(
    grid: GridEncoder, output: Any, batch_size: int, min_score: float, nms_iou: float, most: int
) -> BatchDetections:
    """Find each image's best boxes in our logits, or in any detector's result for each image."""
    if not (0 <= min_score <= 1 and 0 <= nms_iou <= 1 and most >= 0):
        raise UsageError("min_score and nms_iou are between 0 and 1, and most is at least 0.")
    output = list(output) if isinstance(output, Iterator) else output
    if not isinstance(output, Sequence) or any(hasattr(part, "shape") for part in output):
        return _decode_logits(grid, output, batch_size, min_score, nms_iou, most)
    images = []
    for columns in BatchDetections.of(output).images:
        count = min(np.count_nonzero(columns[2] >= min_score), most)
        images.append([column[:count] for column in columns])
    return BatchDetections(images)


def _decode_logits(
    grid: GridEncoder, output: Logits, batch_size: int, min_score: float, nms_iou: float, most: int
) -> BatchDetections:
    """Threshold and decode the slots on the logits' device, and run NMS within each class."""
    logits = {stride: to_torch(x).detach() for stride, x in grid.logits(output).items()}
    check_shapes(grid, logits, 5 + grid.classes, batch_size)
    max_candidates = _CANDIDATES_PER_BOX * max(most, MAX_DETECTIONS)
    slot, score = _top_candidates(grid, logits, min_score, max_candidates)

    xp = namespace(slot)
    indices = slot_indices(grid, xp.arange(batch_size, device=slot.device)[:, None], slot)
    picked = select_by_stride(
        grid, slot, [logits[s][index] for s, index in indices.items()]
    ).float()
    log_sizes = picked[..., 3:5].clamp(-20, 20)  # an untrained model's could overflow exp
    values = xp.concat([grid.cell_offset(picked[..., 1:3]), log_sizes], axis=-1)
    x, y, w, h = tables(grid, slot.device).boxes(slot.ravel(), values.reshape(-1, 4))
    xyxy = xp.stack([x - w / 2, y - h / 2, x + w / 2, y + h / 2], axis=1).reshape(values.shape)
    valid = (score >= min_score) & xyxy.isfinite().all(dim=-1)
    columns: list[Array] = [xyxy, picked[..., 5:].argmax(dim=-1), score]
    # On the CPU, NumPy's many small steps are quicker than torch's.
    if slot.device.type == "cpu" or most > _MAX_STEPS:
        valid, *columns = map(to_numpy, (valid, *columns))

    kept = namespace(valid).nonzero(nms(columns[0], columns[1], valid, nms_iou, most))
    columns = [to_numpy(column[kept]) for column in columns]
    return BatchDetections.split(to_numpy(kept[0]), columns, batch_size)


def _top_candidates(
    grid: GridEncoder, logits: Mapping[int, Tensor], min_score: float, max_count: int
) -> tuple[Tensor, Tensor]:
    """Pick the `[B, K]` best slots, with all that score enough, and their scores, best first."""
    parts = [
        logits[stride][..., 0].float().sigmoid() * grid.best_probability(logits[stride][..., 5:])
        for stride in grid.strides
    ]
    score = namespace(parts[0]).concat([part.flatten(1) for part in parts], axis=1).nan_to_num(-1)
    count = min(int((score >= min_score).sum(dim=1).max()), max_count)
    slot = score.topk(count, sorted=False).indices.sort().values  # so that ties go by slot
    score, order = score.gather(1, slot).sort(descending=True, stable=True)
    return slot.gather(1, order), score


def nms(xyxy: Array, labels: Array, valid: Array, max_iou: float, max_boxes: int) -> Array:
    """Mark, as bool `[B, K]`, the boxes that no earlier kept box of their class overlaps.

    Args:
        xyxy: `[B, K, 4]`, each image's boxes from the best down.
        labels: `[B, K]`.
        valid: bool `[B, K]`, False for padding.
        max_iou: The highest IoU that two kept boxes of one class may have.
        max_boxes: For each image. Over `_MAX_STEPS`, the arrays must be NumPy's.
    """
    xp = namespace(xyxy)
    kept, pending = xp.zeros_like(valid), xp.asarray(valid, copy=True)
    if max_boxes > _MAX_STEPS:
        for image, index in enumerate(map(np.flatnonzero, valid)):
            corners = xyxy[image, index].T.astype(np.float64)
            kept[image, index[_sweep_nms(corners, labels[image, index], max_iou, max_boxes)]] = True
        return kept

    # Each step keeps one more box in every image, and compares it with all the others.
    x1, y1, x2, y2 = (xyxy[..., corner] for corner in range(4))
    boxes = xp.stack([x1, y1, x2, y2, (x2 - x1) * (y2 - y1), xp.astype(labels, xyxy.dtype)])
    images = rows = xp.arange(len(valid), device=valid.device)
    zero = xp.zeros(1, dtype=xyxy.dtype, device=valid.device)
    for step in range(min(max_boxes, valid.shape[1])):
        if step % _STEPS_PER_SYNC == 0:
            unfinished = xp.nonzero(xp.any(pending, axis=1))[0]
            if not len(unfinished):
                break
            if len(unfinished) < len(rows):
                images, rows = images[unfinished], rows[: len(unfinished)]
                pending, boxes = pending[unfinished], xp.take(boxes, unfinished, axis=1)
        first = pending.view(xp.uint8).argmax(1)  # torch has no argmax of booleans
        kept[images, first] |= pending[rows, first]
        best = boxes[:, rows, first, None]
        sides = xp.minimum(boxes[2:4], best[2:4]) - xp.maximum(boxes[:2], best[:2])
        sides = xp.maximum(sides, zero)
        shared = sides[0] * sides[1]
        pending &= (boxes[5] != best[5]) | (shared <= max_iou * (boxes[4] + best[4] - shared))
        pending[rows, first] = False
    return kept


def _sweep_nms(corners: Array, labels: Array, max_iou: float, max_boxes: int) -> Array:
    """List the boxes that NMS keeps of one image's `[4, n]`, comparing only near ones."""

    def overlaps(a: Array, b: Array) -> tuple[Array, Array]:
        i, j, iou = overlapping_between(corners[:, a], labels[a], corners[:, b], labels[b], max_iou)
        return a[i[iou > max_iou]], b[j[iou > max_iou]]

    kept, pending = np.arange(0), np.arange(len(labels))
    while len(pending) and len(kept) < max_boxes:
        # Blocks grow only with the boxes kept, as a heap on one spot would give too many pairs.
        block, pending = np.split(pending, [max(len(kept), 256)])
        block = np.setdiff1d(block, overlaps(kept, block)[1])
        dropped = set()
        for better, worse in sorted(np.column_stack(overlaps(block, block)).tolist()):
            if better < worse and better not in dropped:
                dropped.add(worse)
        kept = np.union1d(kept, block[~np.isin(block, list(dropped))])
    return kept[:max_boxes]
