"""Validating, clipping and ordering one source's boxes."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_encode.core.annotations import Kind
from yolo_encode.core.summary import Finding
from yolo_encode.formats.bbox import format_box, refuse_normalised
from yolo_encode.formats.cleaning.images import CleanImages
from yolo_encode.formats.parsed import Parsed
from yolo_encode.support.arrays import hashed
from yolo_encode.support.parallel import in_threads
from yolo_encode.support.text import quote

_BLOCK = 1 << 15  # boxes at a time, which keeps temporary arrays in the cache


@dataclass
class CleanBoxes:
    """The valid, listed boxes, by image and then in file order."""

    counts: NDArray[np.int64]  # for each usable image
    xyxy: NDArray[np.float64]
    labels: NDArray[np.int32]
    kinds: NDArray[np.uint8]
    findings: list[Finding]
    faults: list[Finding]  # the findings that are a box's own fault, and not its skipped image's
    invalid: int
    unlisted: Counter[str]


class _Fault(NamedTuple):
    box: int  # its index in the source
    kind: str  # of finding
    cause: str


def clean_boxes(
    source: Parsed, source_index: int, path: str, images: CleanImages, labels: list[int]
) -> CleanBoxes:
    """Drop the invalid and unlisted boxes. `labels` has the class of each source name, or -1."""
    refuse_normalised(path, source.corners)
    checker = _BoxChecker(source, images, labels)
    faults = [fault for block in in_threads(checker.check, checker.blocks()) for fault in block]
    faults.sort(key=lambda fault: (fault.kind == "clipped", fault.box))
    findings, box_faults = [], []
    for box, kind, cause in faults:
        image, name = int(source.image[box]), source.name_index[box]
        called = f" {quote(source.names[name])}" if name >= 0 else ""
        numbers = source.written(box) if source.written else format_box(source.corners[box])
        text = f"{source.describe_box(box)}{called} {numbers}: {cause}{images.hints.get(image, '')}"
        label_file = source.label_files[image] if image >= 0 else ""
        findings.append(Finding(kind, source_index, label_file, text))
        if image < 0 or images.usable[image]:
            box_faults.append(findings[-1])

    valid, is_listed = checker.valid, checker.label >= 0
    unlisted: Counter[str] = Counter()
    by_name = np.bincount(source.name_index[checker.order[valid & ~is_listed]])
    for index in np.flatnonzero(by_name):
        unlisted[source.names[index]] += int(by_name[index])
    columns: list[NDArray[Any]] = [checker.image, checker.xyxy, checker.label, checker.kind]
    if not (stored := valid & is_listed).all():
        columns = [column.compress(stored, axis=0) for column in columns]
    return CleanBoxes(
        counts=np.bincount(columns[0], minlength=len(images.usable))[images.usable],
        xyxy=columns[1],
        labels=columns[2],
        kinds=columns[3],
        findings=findings,
        faults=box_faults,
        invalid=len(valid) - int(valid.sum()),
        unlisted=unlisted,
    )


class _BoxChecker:
    """Fills the columns of all of a source's boxes, by image and then in file order."""

    def __init__(self, source: Parsed, images: CleanImages, labels: list[int]) -> None:
        self._source, boxes = source, len(source.image)
        # Each table has one more entry, for the index -1.
        self._usable = np.append(images.usable, False)
        self._sizes = np.vstack([images.sizes, (1, 1)]).T.astype(np.float64, order="C")
        self._label_of = np.array([*labels, -1], np.int32)
        # Sorting packed keys is several times faster than a stable argsort.
        keys = source.image << 32
        keys |= np.arange(boxes)
        keys.sort()
        self.image, self.order = keys >> 32, keys & 0xFFFFFFFF
        self.xyxy, self.valid = np.empty((boxes, 4)), np.empty(boxes, bool)
        self.label, self.kind = np.empty(boxes, np.int32), np.empty(boxes, np.uint8)

    def blocks(self) -> list[slice]:
        """Cut the boxes between images, as a box can only repeat one of its own image."""
        starts = sorted(set(self.image.searchsorted(self.image[::_BLOCK]).tolist()))
        return [slice(*ends) for ends in pairwise([*starts, len(self.image)])]

    def check(self, block: slice) -> list[_Fault]:
        """Fill one block of the columns, and return what is wrong with its boxes."""
        source, image, order = self._source, self.image[block], self.order[block]
        name, kind = source.name_index[order], source.kind[order]
        label, size = self._label_of[name], self._sizes.take(image, axis=1)
        written = source.corners.take(order, axis=0).T.copy()
        with np.errstate(invalid="ignore", over="ignore"):
            corners = source.to_pixels(written)
            clipped = np.minimum(np.maximum(corners, 0), np.vstack([size, size]))
            overhang = np.abs(clipped - corners).max(axis=0)
        checks = {
            "its image is unknown": image < 0,
            "its image was skipped": ~self._usable[image],
            source.nameless: name < 0,
            "it does not have four finite numbers": ~np.isfinite(written).all(axis=0),
            "its width or height is 0 or less": (written[2:] <= written[:2]).any(axis=0),
            "nothing of it lies inside the image": (clipped[2:] <= clipped[:2]).any(axis=0),
        }
        faults, valid = [], np.ones(len(order), bool)
        for cause, failed in checks.items():
            faults += [_Fault(box, "invalid", cause) for box in order[failed & valid].tolist()]
            valid &= ~failed

        group = (image * (int(self._label_of.max()) + 1) + label) * len(Kind) + kind
        for i, original in _find_duplicates(group, clipped, among=valid & (label >= 0)).items():
            cause = f"it repeats {source.describe_box(order.item(original))}"
            faults.append(_Fault(order.item(i), "invalid", cause))
            valid[i] = False
        for i in np.flatnonzero(valid & (label >= 0) & (overhang > 1)).tolist():
            width, height = size[:, i]
            cause = f"it reaches {overhang[i]:.6g} px outside the {width:.0f}x{height:.0f} image"
            faults.append(_Fault(order.item(i), "clipped", cause))
        self.xyxy[block], self.valid[block] = clipped.T, valid
        self.label[block], self.kind[block] = label, kind
        return faults


def _find_duplicates(
    group: NDArray[np.int64], corners: NDArray[np.float64], among: NDArray[np.bool_]
) -> dict[int, int]:
    """Map each box with the group and `[4, M]` corners of an earlier one to that one."""
    # Sorting one hash a box is quick, and leaves only a few suspects to compare in full.
    hashes = hashed(group, *(corners + 0.0).view(np.uint64))  # the sum makes -0.0 into 0.0
    ordered = np.sort(hashes[among])
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return {}
    first: dict[tuple[float, ...], int] = {}
    duplicates = {}
    for box in np.flatnonzero(among & np.isin(hashes, repeated)).tolist():
        original = first.setdefault((group.item(box), *corners[:, box].tolist()), box)
        if original != box:
            duplicates[box] = original
    return duplicates
