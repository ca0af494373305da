"""Detections scored by pycocotools' COCOeval against a store's own boxes."""

import io
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Any, NamedTuple

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from yolo_encode.model.annotations import Kind
from yolo_encode.store.cache import Cache
from yolo_encode.support.arrays import Array
from yolo_encode.training.detections import Detections


class Score(NamedTuple):
    ap: float  # the mean over IoU 0.5 to 0.95
    ap50: float


def evaluate(cache: Cache, detections: Mapping[int, Detections]) -> Score:
    """Score the detections, by image index, on all of the store's images.

    Crowds, and difficult boxes that the store left out, count neither for nor against.
    """
    data = cache.boxes
    ignored = ~data.kept(cache.settings.kept_kinds) | (data.kinds == Kind.CROWD)
    truth = _entries(data.image, data.xyxy, data.labels, "iscrowd", ignored)
    found = [
        entry
        for index, own in detections.items()
        for entry in _entries(
            np.full(len(own.boxes), index), own.boxes, own.labels, "score", own.scores
        )
    ]
    with redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_coco(cache, truth), _coco(cache, found), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return Score(*map(float, evaluation.stats[:2]))


def _entries(
    image: Array, xyxy: Array, labels: Array, key: str, values: Array
) -> list[dict[str, Any]]:
    columns = zip(image.tolist(), xyxy.tolist(), labels.tolist(), values.tolist(), strict=True)
    return [
        {
            "image_id": index,
            "category_id": label,
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "area": (x2 - x1) * (y2 - y1),
            key: value,
        }
        for index, (x1, y1, x2, y2), label, value in columns
    ]


def _coco(cache: Cache, entries: list[dict[str, Any]]) -> Any:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": index} for index in range(len(cache))],
        "categories": [{"id": label} for label in range(len(cache.classes))],
        "annotations": [entry | {"id": number} for number, entry in enumerate(entries, 1)],
    }
    coco.createIndex()
    return coco
