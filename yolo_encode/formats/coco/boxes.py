"""The annotations of one piece of a COCO file, as columns of boxes."""

import math
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_encode.core.annotations import Kind
from yolo_encode.formats.bbox import NO_BOX, Floats, enclosing_rotated, to_corners
from yolo_encode.formats.coco.columns import Ids, flag_column, float_column, id_column, narrow_ids
from yolo_encode.formats.coco.pieces import Annotation
from yolo_encode.formats.coco.segmentations import BoxSample, enclosing_box, sample_boxes
from yolo_encode.formats.parsed import BadFile, parse_flag, parse_number
from yolo_encode.support.text import quote

# detectron2's BoxMode, in the order of its numbers.
_BOX_MODES = ["XYXY_ABS", "XYWH_ABS", "XYXY_REL", "XYWH_REL", "XYWHA_ABS"]


@dataclass
class PieceBoxes:
    ids: Ids
    image_ids: Ids
    category_ids: Ids
    corners: Floats  # [M, 4]; NaN where there is no box
    kind: NDArray[np.uint8]
    written: dict[int, str]  # by index, each bbox that its corners do not lead back to
    relative: list[int]  # the indices of corners that are fractions of their image's size
    samples: list[BoxSample]


def parse_boxes(annotations: list[Annotation[Any]], form: str, sample_size: int) -> PieceBoxes:
    """Read each bbox as `form`, and the polygons of about `sample_size` annotations."""

    def describe(index: int) -> str:
        return f"annotation id {quote(annotations[index].id)}"

    bboxes = [a.bbox if type(a.bbox) is tuple else _four_values(a.bbox) for a in annotations]
    numbers = float_column([*chain.from_iterable(bboxes)], lambda i: describe(i // 4))
    numbers = numbers.reshape(-1, 4)
    corners = to_corners(numbers, form)
    crowd = flag_column([a.iscrowd for a in annotations], "iscrowd", describe)
    kind = np.where(crowd, Kind.CROWD, Kind.PLAIN).astype(np.uint8)

    # Few annotations say more than a bbox, so those are read one by one.
    unusual = {
        i for i, a in enumerate(annotations) if a.ignore or a.attributes or a.bbox_mode is not None
    }
    unusual.update(np.flatnonzero(~np.isfinite(corners)) // 4)
    written, relative = {}, []
    for i in map(int, sorted(unusual)):
        annotation = annotations[i]
        try:
            if annotation.ignore and parse_flag(annotation.ignore, "ignore") and not crowd[i]:
                kind[i] = Kind.DIFFICULT
            mode = _box_mode(annotation.bbox_mode)
            box = _unusual_corners(annotation, numbers[i].tolist(), corners[i].tolist(), mode)
        except BadFile as error:
            raise BadFile(f"{describe(i)}: {error}") from None
        if box:
            corners[i], written[i] = box, _describe_bbox(annotation, box)
        if mode.endswith("_REL") and annotation.bbox:
            relative.append(i)

    step = len(annotations) // sample_size + 1
    sampled = [i for i in range(0, len(annotations), step) if i not in written]
    return PieceBoxes(
        ids=narrow_ids(id_column([a.id for a in annotations])),
        image_ids=narrow_ids(id_column([a.image_id for a in annotations])),
        category_ids=narrow_ids(id_column([a.category_id for a in annotations])),
        corners=corners,
        kind=kind,
        written=written,
        relative=relative,
        samples=sample_boxes([annotations[i] for i in sampled], numbers[sampled]),
    )


def _four_values(bbox: Any) -> Any:
    return bbox if type(bbox) is list and len(bbox) == 4 else NO_BOX


def _box_mode(given: Any) -> str:
    """Name a `bbox_mode`, which may be 1, "1" or "BoxMode.XYWH_ABS". None has an empty name."""
    if given is None:
        return ""
    for code, mode in enumerate(_BOX_MODES):
        if given in (code, str(code)) or (isinstance(given, str) and mode in given.upper()):
            return mode
    raise BadFile(f"its bbox_mode {quote(given)} is not one of detectron2's, 0 to 4")


def _unusual_corners(
    annotation: Annotation[Any], numbers: list[float], corners: list[float], mode: str
) -> list[float] | None:
    """Return the corners that a mask, a mode or a rotation gives, or None if `corners` stand."""
    bbox = annotation.bbox
    if not bbox:
        return enclosing_box(annotation.segmentation)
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


def _rotation(annotation: Annotation[Any]) -> float:
    """Return CVAT's angle in degrees, or 0 if it changes nothing."""
    attributes = annotation.attributes
    if isinstance(attributes, list):  # as CVAT's server lists them
        attributes = {str(a.get("name")): a.get("value") for a in attributes if isinstance(a, dict)}
    given = attributes.get("rotation") if isinstance(attributes, dict) else None
    if not given or isinstance(given, bool) or not math.isfinite(degrees := parse_number(given)):
        return 0
    # A rotated ellipse is exported as a mask, whose bbox already encloses it.
    return 0 if b'"counts"' in bytes(annotation.segmentation) else degrees % 180


def _describe_bbox(annotation: Annotation[Any], corners: list[float]) -> str:
    if annotation.bbox:
        return quote(list(annotation.bbox) if type(annotation.bbox) is tuple else annotation.bbox)
    if math.isnan(corners[0]):
        return "without a bbox"
    return "with a mask from ({:g}, {:g}) to ({:g}, {:g})".format(*corners)
