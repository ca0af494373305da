"""Fitting anchors to a dataset's boxes: k-means on IoU, then a local search."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_encode.core.annotations import BoxColumns
from yolo_encode.core.geometry import shape_iou, shapes_alike, to_input
from yolo_encode.core.grid import Anchors, assign_to_strides
from yolo_encode.core.views import Size, View
from yolo_encode.support.errors import InputError

Shapes = NDArray[np.float32]
"""`[2, M]` widths and heights in input pixels."""

_SAMPLE = 20_000  # the mean IoU of this many boxes is within about 0.001 of the whole's
_SEARCH_SAMPLE = 5000
_RESTARTS = 24
_MIN_WHOLE = 20  # boxes
_BLOCK = 1 << 14


class Quality(NamedTuple):
    mean_best_iou: float
    best_possible_recall: float  # the fraction of boxes that fit some anchor under the ratio rule


def box_shapes(
    data: BoxColumns, kept_kinds: Sequence[bool], sizes: Sequence[Size], resize: str, tiled: bool
) -> Shapes:
    """Measure the boxes that an encoder would take. Images cycle through the input sizes."""
    kept = np.flatnonzero(data.kept(kept_kinds))
    if tiled:
        # A box on a tile's edge is mostly a sliver of an object, and anchors for those are wasted.
        xyxy = data.xyxy[kept]
        whole = kept[((xyxy > 0) & (xyxy < data.sizes[0, 0])).all(axis=1)]
        kept = whole if len(whole) >= max(_MIN_WHOLE, len(kept) / 10) else kept
    image = data.image[kept]
    parts = []
    for i, size in enumerate(sizes):
        mask = image % len(sizes) == i
        xyxy = data.xyxy.take(kept[mask], axis=0)
        boxes = to_input(xyxy, kept[mask], image[mask], data.sizes, View(*size), resize)
        parts.append(np.stack([boxes.w, boxes.h])[:, boxes.big_enough])
    return np.ascontiguousarray(np.hstack(parts), np.float32)


def measure(shapes: Shapes, anchors: Anchors) -> Quality:
    """Score how well the anchors cover these box shapes."""
    table = np.array([anchor for level in anchors.values() for anchor in level], np.float32)
    iou = recalled = 0.0
    for start in range(0, shapes.shape[1], _BLOCK):
        part = shapes[:, start : start + _BLOCK]
        iou += float(_iou(part, table).max(axis=0).sum())
        alike = shapes_alike(part[0], part[1], table[:, :1], table[:, 1:])
        recalled += int(alike.any(axis=0).sum())
    return Quality(iou / shapes.shape[1], recalled / shapes.shape[1])


def fit_anchors(shapes: Shapes, template: Anchors, seed: int = 0) -> Anchors:
    """Fit anchors of high mean best IoU, to 0.1 px, as many at each stride as `template` has."""
    counts = {stride: len(level) for stride, level in template.items()}
    rng, k = np.random.default_rng(seed), sum(counts.values())
    boxes = shapes.shape[1]
    sample = shapes.take(rng.choice(boxes, min(boxes, _SAMPLE), replace=False), axis=1)
    distinct = _distinct(sample)
    if distinct.shape[1] < k:  # the sample may have missed rare shapes
        distinct = _distinct(shapes)
        sample = np.hstack([sample, distinct[:, :_SAMPLE]])
    if distinct.shape[1] < k:
        raise InputError(
            f"{k} anchors cannot be fitted to {distinct.shape[1]} distinct box sizes. "
            "Give --anchors a preset or a list."
        )
    # The search can get stuck, so it starts many times, each time replacing one to three of the
    # best anchors so far. To be quick it searches on a subset, and scores on the sample.
    subset = np.ascontiguousarray(sample[:, -_SEARCH_SAMPLE:])
    best, best_score = distinct.T[:0], 0.0
    for restart in range(_RESTARTS):
        kept = rng.permutation(best)[: max(k - 1 - restart % 3, 0)]
        anchors = _refine(subset, _k_means(subset, _add_seeds(kept, distinct, k, rng)), 0.02)
        if (score := float(_iou(sample, anchors).max(axis=0).mean())) > best_score:
            best, best_score = anchors, score
    pairs = _refine(sample, best, 0.002).tolist()
    return assign_to_strides([(round(w, 1), round(h, 1)) for w, h in pairs], counts)


def _distinct(shapes: Shapes) -> Shapes:
    """List the different shapes, to 0.1 px, by width and then height."""
    w, h = rounded = shapes.round(1)
    ordered = rounded[:, np.lexsort((h, w))]
    return ordered[:, np.diff(ordered, prepend=-1).any(axis=0)]


def _iou(shapes: Shapes, anchors: Shapes) -> Shapes:
    """Compute the `[A, M]` IoUs with `[A, 2]` anchors."""
    iou: Shapes = shape_iou(shapes[0], shapes[1], anchors[:, :1], anchors[:, 1:])
    return iou


def _add_seeds(anchors: Shapes, distinct: Shapes, k: int, rng: np.random.Generator) -> Shapes:
    """Add anchors as k-means++ does: likelier where those so far fit badly."""
    while len(anchors) < k:
        misfit = 1.000001 - _iou(distinct, anchors).max(axis=0, initial=0).astype(float).clip(0, 1)
        seed = rng.choice(len(misfit), p=misfit / misfit.sum())
        anchors = np.vstack([anchors, distinct[:, seed]])
    return anchors


def _k_means(shapes: Shapes, anchors: Shapes) -> Shapes:
    logs = np.log(shapes)
    for _ in range(8):
        nearest = _iou(shapes, anchors).argmax(axis=0)
        members = np.bincount(nearest, minlength=len(anchors))[:, None]
        sums = np.stack([np.bincount(nearest, side, len(anchors)) for side in logs], axis=1)
        anchors = np.where(members, np.exp(sums / members.clip(1)), anchors).astype(np.float32)
    return anchors


def _refine(shapes: Shapes, anchors: Shapes, min_step: float) -> Shapes:
    """Move one anchor at a time while that raises the mean best IoU, in ever smaller steps.

    k-means stops short of this, as a cluster's mean is not the shape that overlaps it most.
    """
    moves = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, -1)], np.float32)
    anchors, iou, step = anchors.copy(), _iou(shapes, anchors), 4 * min_step
    while step >= min_step:
        gained = 0.0
        for index in range(len(anchors)):
            iou[index] = 0
            candidates = anchors[index] * np.exp(moves * step)
            candidate_iou = _iou(shapes, candidates)
            scores = np.maximum(candidate_iou, iou.max(axis=0)).mean(axis=1)
            best = scores.argmax()
            anchors[index], iou[index] = candidates[best], candidate_iou[best]
            gained += float(scores[best] - scores[0])
        if gained < step / 200:
            step /= 2
    return anchors
