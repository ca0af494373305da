"""Decoding of targets and logits for a store's images, to boxes in source pixels."""

from collections.abc import Mapping

import numpy as np

from yolo_encode.core.geometry import corners
from yolo_encode.encoders.decoding import dense_to_rows, distinct, row_boxes
from yolo_encode.encoders.postprocess import (
    MIN_SCORE,
    NMS_IOU,
    BatchDetections,
    Detections,
    Logits,
    decode_output,
)
from yolo_encode.encoders.rows import Rows
from yolo_encode.store.cache import Cache, Indices, Views
from yolo_encode.support.arrays import Array
from yolo_encode.support.errors import UsageError
from yolo_encode.training.batch import refuse_moved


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
