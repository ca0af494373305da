"""What a `bbox` holds, and noticing when a file's own content says that it holds something else."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_encode.core.geometry import overlap
from yolo_encode.formats.coco.entries import Annotation
from yolo_encode.formats.coco.masks import around_polygons
from yolo_encode.formats.parsed import look_normalised
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import join_truncated, quote

Floats = NDArray[np.float64]

USUAL = "xywh"
_OTHERS = {"xyxy": "corners x1, y1, x2, y2", "cxcywh": "centres and sizes"}
# Fewer boxes than these prove nothing: one that leaves its image often fits it as a centre.
_LEAST_EVIDENCE = {"xyxy": 2, "cxcywh": 5}


def to_corners(numbers: Floats, form: str) -> Floats:
    """`[M, 4]` x1, y1, x2, y2."""
    first, second = numbers[:, :2], numbers[:, 2:]
    with np.errstate(invalid="ignore", over="ignore"):
        if form == "cxcywh":
            return np.hstack([first - second / 2, first + second / 2])
        return np.hstack([first, first + second if form == "xywh" else second])


def to_written(corners: Floats, form: str) -> Floats:
    """Undo `to_corners`, to within rounding."""
    low, high = corners[:, :2], corners[:, 2:]
    with np.errstate(invalid="ignore", over="ignore"):
        if form == "cxcywh":
            return np.hstack([(low + high) / 2, high - low])
        return np.hstack([low, high - low if form == "xywh" else high])


class Outlined(NamedTuple):
    """A sampled annotation that has both a bbox and polygons."""

    id: Any
    numbers: list[float]
    outline: list[float]  # the corners around its polygons


def outlined(annotations: Sequence[Annotation[Any]], numbers: Floats) -> list[Outlined]:
    found = []
    for annotation, own in zip(annotations, numbers.tolist(), strict=True):
        x1, y1, x2, y2 = outline = around_polygons(annotation.segmentation)
        # Placeholders and normalised polygons say nothing of where a box should be.
        if x2 > x1 and y2 > y1 and not look_normalised(np.array([outline])):
            found.append(Outlined(annotation.id, own, outline))
    return found


def refuse_other_polygons(path: str, sample: list[Outlined], sampled: int) -> None:
    """`sample` has those of `sampled` annotations that have polygons."""
    if not sample:
        return
    numbers, outline = (np.array([own[column] for own in sample]) for column in (1, 2))
    covered, own_iou = _overlap(to_corners(numbers, USUAL), outline)
    ious = {form: _overlap(to_corners(numbers, form), outline)[1] for form in _OTHERS}
    better = {form: (iou > 0.9) & (iou > own_iou + 0.1) for form, iou in ious.items()}
    off = np.flatnonzero(np.any([covered < 0.5, *better.values()], axis=0))
    if len(off) < 2 or 2 * len(off) <= len(sample) or (len(off) < 8 and 2 * len(off) <= sampled):
        return
    form = max(better, key=lambda form: better[form].sum())
    advice = f"If it holds corners or centres, give --bbox {' or --bbox '.join(_OTHERS)}."
    if 2 * better[form].sum() > len(off):
        advice = f"They fit as {_OTHERS[form]}: give --bbox {form}."
    ids = join_truncated([quote(sample[at].id) for at in off], 4)
    raise InputError(
        f"{path}: read as x, y, w, h, the bbox lies off its own polygons in {len(off)} of "
        f"{len(sample)} annotations sampled, with the ids {ids}. {advice} "
        f"If the boxes are right and the polygons wrong, give --bbox {USUAL}."
    )


def refuse_other_form(path: str, corners: Floats, image: NDArray[np.int64], sizes: Floats) -> None:
    """For boxes that were read as x, y, w, h, each in the image of size `sizes[image]`."""
    known = (image >= 0) & np.isfinite(corners).all(axis=1)
    known[known] = (sizes[image[known]] >= 1).all(axis=1)
    corners, limit = corners[known], sizes[image[known]] + 1
    overflowing = int((corners[:, 2:] > limit).any(axis=1).sum())
    if 2 * overflowing <= len(corners):
        return
    numbers, fitting = to_written(corners, USUAL), {}
    for form in _OTHERS:
        low, high = np.hsplit(to_corners(numbers, form), 2)
        fits = ((low >= -1) & (low < high) & (high <= limit)).all(axis=1)
        # A file in another form has its own few bad boxes.
        if fits.mean() >= 0.95 and overflowing >= _LEAST_EVIDENCE[form]:
            fitting[form] = f"as {_OTHERS[form]} (give --bbox {form})"
    if fitting:
        raise InputError(
            f"{path}: read as x, y, w, h, most boxes reach outside their images, but they fit "
            f"{' or '.join(fitting.values())}. If they are x, y, w, h, give --bbox {USUAL}."
        )


def _overlap(boxes: Floats, outline: Floats) -> tuple[Floats, Floats]:
    """The share of each outline that its box covers, and their IoU."""
    with np.errstate(all="ignore"):
        shared, box_area, outline_area = overlap(boxes.T, outline.T)
        return shared / outline_area, shared / (box_area + outline_area - shared)
