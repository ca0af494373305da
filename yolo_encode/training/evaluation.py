"""Evaluation on a store's images: decoding to source pixels, and COCO's average precision."""

import operator
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from torch import distributed

from yolo_encode.core.annotations import Kind
from yolo_encode.core.geometry import corners, overlap
from yolo_encode.core.overlaps import overlapping_between
from yolo_encode.encoders.decoding import dense_to_rows, distinct, row_boxes
from yolo_encode.encoders.postprocess import (
    MIN_SCORE,
    NMS_IOU,
    BatchDetections,
    Detections,
    Logits,
    concat_detections,
    decode_output,
    detection_columns,
)
from yolo_encode.encoders.rows import Rows
from yolo_encode.store.cache import Cache, Indices, Views
from yolo_encode.support.arrays import Array
from yolo_encode.support.errors import UsageError
from yolo_encode.support.text import quote
from yolo_encode.training.batch import refuse_moved

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_THRESHOLDS = np.linspace(0, 1, 101)

ByImage = dict[int, list[Array]]
"""Each image's boxes, labels and scores, by its index in the store."""


def decode_targets(
    cache: Cache,
    indices: Indices,
    view: Views = None,
    targets: Rows | Mapping[int, Array] | None = None,
) -> list[Detections]:
    """Decode each image's targets, giving each encoded box once.

    Args:
        cache: The store.
        indices: The images, as in `batch.indices`.
        view: One name, or one for each index as in `batch.views`. By default the first.
        targets: Their rows, or dense tensors in the encoder's layout. By default the store's.
    """
    refuse_moved(indices, view)
    images, views = cache.resolve(indices, view)
    if not views:
        return []
    grid = cache.encoder.grid(views[0].size)
    if targets is None:
        targets = cache.rows(indices, view)
    rows = (
        targets if isinstance(targets, Rows) else dense_to_rows(grid, targets, len(views))
    ).numpy()
    if rows.grid != grid or len(rows) != len(views):
        raise UsageError("The rows do not have the length of `indices` and the size of `view`.")
    boxes = distinct(row_boxes(rows)[0], grid)
    columns = corners(boxes), boxes.label, np.ones(len(boxes.label), np.float32)
    found = BatchDetections.split(boxes.image, columns, len(views))
    return found.to_source(cache.read_boxes(images).sizes, views, cache.settings.resize)


def decode_predictions(
    cache: Cache,
    indices: Indices,
    view: Views,
    predictions: Logits,
    *,
    min_score: float = MIN_SCORE,
    nms_iou: float = NMS_IOU,
    most: int | None = None,
) -> list[Detections]:
    """Decode a model's output for a store's images into each image's best boxes.

    Args:
        cache: The store.
        indices: The images, as in `batch.indices`.
        view: One name, or one for each index as in `batch.views`. None is the first.
        predictions: Logits as the loss takes them: `{stride: logits}`, or `(conf, cls, box)`.
        min_score: The lowest objectness times class probability that a box may have.
        nms_iou: A box is dropped if it has more IoU with a better one of its class.
        most: The limit on an image's boxes. By default that of `cache.recipe`.
    """
    refuse_moved(indices, view)
    images, views = cache.resolve(indices, view)
    if not views:
        return []
    grid = cache.encoder.grid(views[0].size)
    most = cache.recipe.most if most is None else most
    found = decode_output(grid, predictions, len(views), min_score, nms_iou, most)
    return found.to_source(cache.read_boxes(images).sizes, views, cache.settings.resize)


class _APs(NamedTuple):
    ap: float
    ap50: float


class Score(_APs):
    """Unpacks as `ap, ap50`: the mean over IoU 0.5 to 0.95, and the value at 0.5, from 0 to 1.

    `by_class` has the `Score` of each class that has a box to find, by its name.
    """

    by_class: Mapping[str, "Score"] = MappingProxyType({})


def evaluate(
    cache: Cache,
    detections: Mapping[int, Detections | Mapping[str, Array]],
    *,
    gather: bool | None = None,
) -> Score:
    """Score all of the detections, on all of the store's images.

    Crowds and difficult boxes have to be found only if the store kept them. Otherwise a detection
    of one is ignored.

    Args:
        cache: The store whose boxes are the ground truth.
        detections: `Detections` or torchvision's dicts, in source pixels, by the image's index in
            the store. In an image that is left out, nothing was found.
        gather: Under `torch.distributed`, True joins the detections of all ranks, which must all
            call this, and False scores this rank's alone. It is needed if images are left out.
    """
    truth, classes = cache.boxes, len(cache.classes)
    kinds = np.where(truth.kept(cache.settings.kept_kinds), Kind.PLAIN, truth.kinds)
    positives = np.bincount(truth.labels[kinds == Kind.PLAIN], minlength=classes)
    if not positives.any():
        raise UsageError(f"{cache.name} has no box to find, so there is no score.")

    by_image = _gather(_read_detections(detections, len(cache)), len(cache), gather)
    image, xyxy, label, score = concat_detections(by_image)
    if len(wrong := image[(label < 0) | (label >= classes)]):
        raise UsageError(f"Image {wrong[0]}: labels are from 0 to {classes - 1}, not category ids.")
    if cache.settings.tile and (xyxy[:, :2] > cache.settings.tile).any():
        raise UsageError(
            f"{cache.name} holds tiles, and some detections lie outside theirs. To score whole "
            "images, build the store with --like and --tile 0."
        )
    order = np.lexsort((image, -score, label))
    group, true_group = (image * classes + label)[order], truth.image * classes + truth.labels
    matches = _match_detections(xyxy[order].T, group, truth.xyxy.T, true_group, kinds)

    edges, by_class = np.searchsorted(label[order], np.arange(classes + 1)), {}
    for i in np.flatnonzero(positives):
        true_positives, false_positives = (x[:, edges[i] : edges[i + 1]] for x in matches)
        aps = _average_precisions(true_positives, false_positives, positives[i])
        by_class[cache.classes[i]] = Score(float(aps.mean()), float(aps[0]))
    result = Score(*np.mean(list(by_class.values()), axis=0).tolist())
    result.by_class = by_class
    return result


def _match_detections(
    boxes: Array, group: Array, truth: Array, true_group: Array, kinds: Array
) -> tuple[Array, Array]:
    """Mark the true and the false positives, each as bool `[thresholds, n]`.

    Args:
        boxes: The detections' `[4, n]` corners, by falling score.
        group: A number for each detection's image and class. Only boxes in one group can match.
        truth: The true boxes' `[4, m]` corners.
        true_group: Their groups.
        kinds: Their `Kind`s. Only the plain ones have to be found.
    """
    ignore_up_to = np.zeros(len(group))  # up to this threshold, a detection is not false
    is_crowd = kinds == Kind.CROWD
    crowds = truth[:, is_crowd]
    detection, crowd, _ = overlapping_between(boxes, group, crowds, true_group[is_crowd], 0)
    inside, area, _ = overlap(boxes[:, detection], crowds[:, crowd])
    np.maximum.at(ignore_up_to, detection, inside / area)

    objects = truth[:, ~is_crowd], true_group[~is_crowd]
    detection, box, iou = overlapping_between(boxes, group, *objects, IOU_THRESHOLDS[0])
    order = np.lexsort((-box, -iou, detection))
    detection, box, iou = detection[order], box[order], iou[order]

    # As in VOC's devkit, a detection is of a difficult box if it overlaps no other box more.
    difficult = kinds[~is_crowd][box] == Kind.DIFFICULT
    ignore = difficult & (np.diff(detection, prepend=-1) != 0)
    np.maximum.at(ignore_up_to, detection[ignore], iou[ignore])
    candidate = ~difficult & ~np.isin(detection, detection[ignore])

    true_positives = np.zeros((len(IOU_THRESHOLDS), len(group)), bool)
    for row, threshold in zip(true_positives, IOU_THRESHOLDS, strict=True):
        close = candidate & (iou >= threshold)
        row[_match_greedily(detection[close].tolist(), box[close].tolist())] = True
    return true_positives, ~true_positives & (ignore_up_to < IOU_THRESHOLDS[:, None])


def _match_greedily(detections: list[int], boxes: list[int]) -> list[int]:
    """List the detections that get a box, when each takes the first free one among its pairs."""
    matches: dict[int, int] = {}
    last_matched = -1
    for detection, box in zip(detections, boxes, strict=True):
        if detection != last_matched and box not in matches:
            matches[box] = last_matched = detection
    return list(matches.values())


def _average_precisions(true_positives: Array, false_positives: Array, positives: int) -> Array:
    """Compute one class's AP at each IoU threshold, given how many boxes it has to find."""
    threshold, detection = np.nonzero(true_positives)
    tp, fp = (x.cumsum(axis=1)[threshold, detection] for x in (true_positives, false_positives))
    precision = np.zeros((len(IOU_THRESHOLDS), positives))  # at the first match, the second...
    precision[threshold, tp - 1] = tp / (tp + fp)
    envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    recall = np.arange(1, positives + 1) / positives
    return envelope[:, np.searchsorted(recall, RECALL_THRESHOLDS)].mean(axis=1)


def _gather(by_image: ByImage, image_count: int, gather: bool | None) -> ByImage:
    """Join the ranks' detections. An image that the sampler gave to two ranks counts once."""
    running = distributed.is_available() and distributed.is_initialized()
    ranks = distributed.get_world_size() if running else 1
    if ranks > 1 and gather:
        parts: list[ByImage] = [{}] * ranks
        distributed.all_gather_object(parts, by_image)
        return {index: columns for part in parts for index, columns in part.items()}
    # Gathering unasked would wait for ever if the other ranks do not call `evaluate`.
    if ranks > 1 and gather is None and len(by_image) < image_count:
        raise UsageError(
            f"This is one of {ranks} ranks, and has detections for {len(by_image):,} of "
            f"{image_count:,} images. Call evaluate(..., gather=True) on every rank. To score on "
            "one rank, give its Loader world_size=1, or pass gather=False if the rest had no box."
        )
    return by_image


def _read_detections(detections: Mapping[int, Any], image_count: int) -> ByImage:
    if not isinstance(detections, Mapping):
        raise UsageError("Give the detections as a dict, by the image's index in the store.")
    refuse_moved(list(detections))
    by_index = {_check_index(key, image_count): value for key, value in detections.items()}
    if len(by_index) < len(detections):  # as tensors, equal numbers are different keys
        raise UsageError("The detections have two entries for one image.")
    return {index: detection_columns(value, index) for index, value in by_index.items()}


def _check_index(key: Any, image_count: int) -> int:
    try:
        index = operator.index(key)
    except TypeError:
        index = -1
    if isinstance(key, bool) or not 0 <= index < image_count:
        raise UsageError(
            f"The key {quote(key)} is not an index of the store's images, 0 to {image_count - 1}. "
            "Use batch.indices, not ids or file names."
        )
    return index
