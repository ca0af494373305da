"""A run of COCO annotations as columns."""

import math
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_encode.core.annotations import Kind
from yolo_encode.formats.coco import forms
from yolo_encode.formats.coco.columns import Ids, compact, flags, floats, id_column
from yolo_encode.formats.coco.entries import Annotation
from yolo_encode.formats.coco.masks import enclosing_box
from yolo_encode.formats.parsed import BadFile, enclosing_rotated, flag, number
from yolo_encode.support.text import quote

# detectron2's BoxMode, in the order of its numbers.
_MODES = ["XYXY_ABS", "XYWH_ABS", "XYXY_REL", "XYWH_REL", "XYWHA_ABS"]
_NO_BOX = (math.nan,) * 4


@dataclass
class BoxPart:
    ids: Ids
    image_ids: Ids
    category_ids: Ids
    corners: NDArray[np.float64]  # [M, 4]; NaN where there is no box
    kind: NDArray[np.uint8]
    # By place: each bbox that its corners do not lead back to, as it was written.
    written: dict[int, str]
    relative: list[int]  # the places of corners that are shares of their image's size
    sampled: int
    outlined: list[forms.Outlined]


def box_part(annotations: list[Annotation[Any]], form: str, sample: int) -> BoxPart:
    """`form` is what a bbox holds. About `sample` annotations have their polygons looked at."""

    def name(at: int) -> str:
        return f"annotation id {quote(annotations[at].id)}"

    bboxes = [a.bbox if type(a.bbox) is tuple else _four(a.bbox) for a in annotations]
    numbers = floats(list(chain.from_iterable(bboxes)), lambda at: name(at // 4)).reshape(-1, 4)
    corners = forms.to_corners(numbers, form)
    crowd = flags([a.iscrowd for a in annotations], "iscrowd", name)
    kind = np.where(crowd, Kind.CROWD, Kind.PLAIN).astype(np.uint8)

    # Few annotations say more than a bbox, so those are read one by one.
    unusual = {
        at
        for at, a in enumerate(annotations)
        if a.ignore or a.attributes or a.bbox_mode is not None
    }
    unusual.update(np.flatnonzero(~np.isfinite(corners)) // 4)
    written, relative = {}, []
    for at in map(int, sorted(unusual)):
        annotation = annotations[at]
        try:
            if annotation.ignore and flag(annotation.ignore, "ignore") and not crowd[at]:
                kind[at] = Kind.DIFFICULT
            mode = _mode(annotation.bbox_mode)
            own = _own_corners(annotation, numbers[at].tolist(), corners[at].tolist(), mode)
        except BadFile as error:
            raise BadFile(f"{name(at)}: {error}") from None
        if own:
            corners[at], written[at] = own, _as_written(annotation, own)
        if mode.endswith("_REL") and annotation.bbox:
            relative.append(at)

    step = len(annotations) // sample + 1
    plain = [at for at in range(0, len(annotations), step) if at not in written]
    return BoxPart(
        ids=compact(id_column([a.id for a in annotations])),
        image_ids=compact(id_column([a.image_id for a in annotations])),
        category_ids=compact(id_column([a.category_id for a in annotations])),
        corners=corners,
        kind=kind,
        written=written,
        relative=relative,
        sampled=len(plain),
        outlined=forms.outlined([annotations[at] for at in plain], numbers[plain]),
    )


def _four(bbox: Any) -> Any:
    return bbox if type(bbox) is list and len(bbox) == 4 else _NO_BOX


def _mode(given: Any) -> str:
    """The name of a `bbox_mode`, which may be 1, "1" or "BoxMode.XYWH_ABS". Empty if none."""
    if given is None:
        return ""
    for code, mode in enumerate(_MODES):
        if given in (code, str(code)) or (isinstance(given, str) and mode in given.upper()):
            return mode
    raise BadFile(f"its bbox_mode {quote(given)} is not one of detectron2's, 0 to 4")


def _own_corners(
    annotation: Annotation[Any], numbers: list[float], corners: list[float], mode: str
) -> list[float] | None:
    """The annotation's corners, where more than its bbox's numbers and the file's form decide."""
    bbox = annotation.bbox
    if not bbox:
        return enclosing_box(annotation.segmentation)
    if mode == "XYWHA_ABS":
        if not isinstance(bbox, list) or len(bbox) != 5:
            return list(_NO_BOX)
        cx, cy, w, h, degrees = map(number, bbox)
        return enclosing_rotated(cx, cy, w, h, math.radians(degrees))
    x1, y1, x2, y2 = corners
    if mode:
        x1, y1, x2, y2 = numbers
        if mode.startswith("XYWH"):
            x2, y2 = x1 + x2, y1 + y2
    if (degrees := _rotation(annotation)) and x2 > x1 and y2 > y1:
        centre = (x1 + x2) / 2, (y1 + y2) / 2
        return enclosing_rotated(*centre, x2 - x1, y2 - y1, math.radians(degrees))
    return [x1, y1, x2, y2] if mode or not all(map(math.isfinite, corners)) else None


def _rotation(annotation: Annotation[Any]) -> float:
    """CVAT's angle in degrees, or 0 if it changes nothing."""
    attributes = annotation.attributes
    if isinstance(attributes, list):  # as CVAT's server lists them
        pairs = [own for own in attributes if isinstance(own, dict)]
        attributes = {str(own.get("name")): own.get("value") for own in pairs}
    given = attributes.get("rotation") if isinstance(attributes, dict) else None
    if not given or isinstance(given, bool) or not math.isfinite(degrees := number(given)):
        return 0
    # A turned ellipse is exported as a mask, whose bbox already encloses it.
    return 0 if b'"counts"' in bytes(annotation.segmentation) else degrees % 180


def _as_written(annotation: Annotation[Any], corners: list[float]) -> str:
    if annotation.bbox:
        return quote(list(annotation.bbox) if type(annotation.bbox) is tuple else annotation.bbox)
    if math.isnan(corners[0]):
        return "without a bbox"
    return "with a mask from ({:g}, {:g}) to ({:g}, {:g})".format(*corners)
