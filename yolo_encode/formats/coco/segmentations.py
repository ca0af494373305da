"""The box around a COCO segmentation, and the check that a bbox lies on its own polygons."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from yolo_encode.core.geometry import overlap
from yolo_encode.formats.bbox import FORMS, NO_BOX, Floats, to_corners
from yolo_encode.formats.coco.pieces import Annotation
from yolo_encode.formats.parsed import look_normalised
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import join_truncated, quote


class _Rle(msgspec.Struct):
    size: tuple[int, int]
    counts: list[int] | str


_POLYGONS = msgspec.json.Decoder(list[list[float] | float], strict=False)
_RLE = msgspec.json.Decoder(_Rle, strict=False)


def enclosing_box(segmentation: msgspec.Raw) -> list[float]:
    """Return x1, y1, x2, y2, or NaN where the segmentation is missing or damaged."""
    try:
        return _rle_box(_RLE.decode(segmentation))
    except (ValueError, OverflowError):
        return _polygon_box(segmentation)


def _polygon_box(segmentation: msgspec.Raw) -> list[float]:
    """Enclose the vertices themselves, as drawing the mask first would round them to pixels."""
    try:
        points = np.hstack(_POLYGONS.decode(segmentation)).reshape(-1, 2)
        return [*points.min(axis=0).tolist(), *points.max(axis=0).tolist()]
    except ValueError:
        return NO_BOX


def _rle_box(rle: _Rle) -> list[float]:
    from pycocotools import mask  # few files need it

    # pycocotools trusts its input in C, so nothing that could crash it may pass.
    height, width = rle.size
    if min(rle.size) < 1 or height * width >= 1 << 32 or not rle.counts:
        return NO_BOX
    if isinstance(rle.counts, str):
        # Each run is a string of characters from "0" to "o", whose last is below "P".
        if min(rle.counts) < "0" or max(rle.counts) > "o" or rle.counts[-1] >= "P":
            return NO_BOX
        packed: Any = {"size": [height, width], "counts": rle.counts.encode()}
    elif min(rle.counts) < 0 or sum(rle.counts) > height * width:
        return NO_BOX
    else:
        packed = mask.frPyObjects({"size": [height, width], "counts": rle.counts}, height, width)
    x, y, w, h = mask.toBbox(packed).tolist()
    return [x, y, x + w, y + h]


class BoxSample(NamedTuple):
    id: Any
    bbox: list[float]
    polygon_box: list[float] | None  # None where no polygon says where the box should be


def sample_boxes(annotations: Sequence[Annotation[Any]], bboxes: Floats) -> list[BoxSample]:
    samples = []
    for annotation, bbox in zip(annotations, bboxes.tolist(), strict=True):
        x1, y1, x2, y2 = box = _polygon_box(annotation.segmentation)
        is_usable = x2 > x1 and y2 > y1 and not look_normalised(np.array([box]))
        samples.append(BoxSample(annotation.id, bbox, box if is_usable else None))
    return samples


def refuse_boxes_off_polygons(path: str, samples: list[BoxSample]) -> None:
    """Refuse a file whose bboxes, read as x, y, w, h, mostly lie off their own polygons."""
    if not (usable := [sample for sample in samples if sample.polygon_box]):
        return
    _, bboxes, polygon_boxes = zip(*usable, strict=True)
    coverage, iou = {}, {}
    for form in FORMS:
        with np.errstate(all="ignore"):
            corners = to_corners(np.array(bboxes), form)
            intersection, area, polygon_area = overlap(corners.T, np.array(polygon_boxes).T)
            coverage[form] = intersection / polygon_area
            iou[form] = intersection / (area + polygon_area - intersection)
    better = {form: (iou[form] > 0.9) & (iou[form] > iou["xywh"] + 0.1) for form in FORMS}
    off = np.flatnonzero(np.any([coverage["xywh"] < 0.5, *better.values()], axis=0))
    if len(off) < 2 or 2 * len(off) <= len(usable if len(off) >= 8 else samples):
        return
    form = max(better, key=lambda form: better[form].sum())
    advice = "If it holds corners or centres, give --bbox xyxy or --bbox cxcywh."
    if 2 * better[form].sum() > len(off):
        advice = f"They fit as {FORMS[form]}: give --bbox {form}."
    ids = join_truncated([quote(usable[i].id) for i in off], 4)
    raise InputError(
        f"{path}: read as x, y, w, h, the bbox lies off its own polygons in {len(off)} of "
        f"{len(usable)} annotations sampled, with the ids {ids}. {advice} "
        "If the boxes are right and the polygons wrong, give --bbox xywh."
    )
