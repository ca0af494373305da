"""The boxes of COCO annotations: from a bbox, a mode, a rotation or a segmentation."""

import math
import struct
from collections.abc import Callable, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from yolo_encode.core.annotations import Kind
from yolo_encode.core.geometry import overlap
from yolo_encode.formats.bbox import (
    FORMS,
    NO_BOX,
    Floats,
    enclosing_rotated,
    look_normalised,
    to_corners,
)
from yolo_encode.formats.coco.pieces import Annotation, PlainAnnotation
from yolo_encode.formats.parsed import BadFile, convert_each, parse_flag, parse_number
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import join_truncated, quote

# detectron2's BoxMode, in the order of its numbers.
_BOX_MODES = ["XYXY_ABS", "XYWH_ABS", "XYXY_REL", "XYWH_REL", "XYWHA_ABS"]
_POLYGONS = msgspec.json.Decoder(list[list[float] | float], strict=False)
_Sample = tuple[Any, list[float], list[float]]  # an annotation's id, bbox and polygons' corners


class _Rle(msgspec.Struct):
    size: tuple[int, int]
    counts: list[int] | str


class PieceBoxes(NamedTuple):
    corners: Floats  # [M, 4]; NaN where there is no box
    kind: NDArray[np.uint8]
    is_relative: NDArray[np.bool_]  # whether the corners are fractions of their image's size
    is_derived: NDArray[np.bool_]  # whether they do not lead back to the bbox
    derived_from: list[str]  # for each of those, what was written
    samples: list[_Sample]


def parse_boxes(annotations: list[Annotation], form: str, sample_size: int) -> PieceBoxes:
    """Read each bbox as `form`, and the polygons of about `sample_size` annotations."""

    def describe(index: int) -> str:
        return f"annotation id {quote(annotations[index].id)}"

    bboxes, unusual = [a.bbox for a in annotations], []
    if annotations and not isinstance(annotations[0], PlainAnnotation):
        bboxes = [bbox if type(bbox) is list and len(bbox) == 4 else NO_BOX for bbox in bboxes]
        unusual = [
            i
            for i, a in enumerate(annotations)
            if a.ignore or a.attributes or a.bbox_mode is not None
        ]
    numbers = float_column([*chain.from_iterable(bboxes)], lambda i: describe(i // 4))
    numbers = numbers.reshape(-1, 4)
    corners = to_corners(numbers, form)
    flags = [a.iscrowd for a in annotations]
    try:
        crowd = np.frombuffer(bytes(flags), np.uint8)
    except (TypeError, ValueError):
        crowd = np.array(convert_each(map(parse_flag, flags, repeat("iscrowd")), describe))
    kind = np.where(crowd, Kind.CROWD, Kind.PLAIN).astype(np.uint8)

    # Few annotations say more than a bbox, so those are read one by one.
    (is_relative, is_derived), derived_from = np.zeros((2, len(kind)), bool), []
    for i in sorted({*unusual, *(np.flatnonzero(~np.isfinite(corners)) // 4).tolist()}):
        annotation = annotations[i]
        try:
            if annotation.ignore and parse_flag(annotation.ignore, "ignore") and not crowd[i]:
                kind[i] = Kind.DIFFICULT
            mode = _box_mode(annotation.bbox_mode)
            box = _unusual_corners(annotation, numbers[i].tolist(), corners[i].tolist(), mode)
        except BadFile as error:
            raise BadFile(f"{describe(i)}: {error}") from None
        if box:
            corners[i], is_derived[i] = box, True
            is_relative[i] = mode.endswith("_REL") and bool(annotation.bbox)
            derived_from.append(_describe_bbox(annotation, box))

    samples = [
        (annotations[i].id, numbers[i].tolist(), _polygon_box(annotations[i].segmentation))
        for i in range(0, len(annotations), len(annotations) // sample_size + 1)
        if not is_derived[i]
    ]
    return PieceBoxes(corners, kind, is_relative, is_derived, derived_from, samples)


def float_column(values: Sequence[Any], describe: Callable[[int], str]) -> Floats:
    try:  # twice as fast as np.array, which would also take None and misread some strings
        return np.frombuffer(struct.pack(f"{len(values)}d", *values))
    except (struct.error, OverflowError):
        return np.array(convert_each(map(parse_number, values), describe), np.float64)


def _box_mode(given: Any) -> str:
    """Name a `bbox_mode`, which may be 1, "1" or "BoxMode.XYWH_ABS". None has an empty name."""
    if given is None:
        return ""
    for code, mode in enumerate(_BOX_MODES):
        if given in (code, str(code)) or (isinstance(given, str) and mode in given.upper()):
            return mode
    raise BadFile(f"its bbox_mode {quote(given)} is not one of detectron2's, 0 to 4")


def _unusual_corners(
    annotation: Annotation, numbers: list[float], corners: list[float], mode: str
) -> list[float] | None:
    """Return the corners that a mask, a mode or a rotation gives, or None if `corners` stand."""
    bbox = annotation.bbox
    if not bbox:
        return _segmentation_box(annotation.segmentation)
    if mode == "XYWHA_ABS":
        if not isinstance(bbox, list) or len(bbox) != 5:
            return NO_BOX
        cx, cy, w, h, degrees = map(parse_number, bbox)
        return enclosing_rotated(cx, cy, w, h, math.radians(degrees))
    x1, y1, x2, y2 = numbers if mode else corners
    if mode.startswith("XYWH"):
        x2, y2 = x1 + x2, y1 + y2
    if (degrees := _rotation(annotation)) and x2 > x1 and y2 > y1:
        centre = (x1 + x2) / 2, (y1 + y2) / 2
        return enclosing_rotated(*centre, x2 - x1, y2 - y1, math.radians(degrees))
    return [x1, y1, x2, y2] if mode or not all(map(math.isfinite, corners)) else None


def _rotation(annotation: Annotation) -> float:
    """Return CVAT's angle in degrees, or 0 if it changes nothing."""
    attributes = annotation.attributes
    if isinstance(attributes, list):  # as CVAT's server lists them
        attributes = {str(a.get("name")): a.get("value") for a in attributes if isinstance(a, dict)}
    given = attributes.get("rotation") if isinstance(attributes, dict) else None
    if not given or isinstance(given, bool) or not math.isfinite(degrees := parse_number(given)):
        return 0
    # A rotated ellipse is exported as a mask, whose bbox already encloses it.
    return 0 if b'"counts"' in bytes(annotation.segmentation) else degrees % 180


def _describe_bbox(annotation: Annotation, corners: list[float]) -> str:
    if annotation.bbox:
        return quote(annotation.bbox)
    if math.isnan(corners[0]):
        return "without a bbox"
    return "with a mask from ({:g}, {:g}) to ({:g}, {:g})".format(*corners)


def _segmentation_box(segmentation: msgspec.Raw) -> list[float]:
    """Return x1, y1, x2, y2, or NaN where the segmentation is missing or damaged."""
    try:
        return _rle_box(msgspec.json.decode(segmentation, type=_Rle, strict=False))
    except (ValueError, OverflowError):
        return _polygon_box(segmentation)


def _polygon_box(segmentation: msgspec.Raw) -> list[float]:
    """Enclose the vertices themselves, as drawing the mask first would round them to pixels."""
    try:
        polygons = _POLYGONS.decode(segmentation)
        is_flat = any(isinstance(item, float) for item in polygons)
        points = np.vstack([np.reshape(x, (-1, 2)) for x in ([polygons] if is_flat else polygons)])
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


def refuse_boxes_off_polygons(path: str, samples: list[_Sample]) -> None:
    """Refuse a file whose bboxes, read as x, y, w, h, mostly lie off their polygons."""
    usable = [
        (annotation_id, bbox, box)
        for annotation_id, bbox, box in samples
        if box[2] > box[0] and box[3] > box[1] and not look_normalised(np.array([box]))
    ]
    if not usable:
        return
    ids, bboxes, polygon_boxes = zip(*usable, strict=True)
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
    examples = join_truncated([quote(ids[i]) for i in off], 4)
    raise InputError(
        f"{path}: read as x, y, w, h, the bbox lies off its own polygons in {len(off)} of "
        f"{len(usable)} annotations sampled, with the ids {examples}. {advice} "
        "If the boxes are right and the polygons wrong, give --bbox xywh."
    )
