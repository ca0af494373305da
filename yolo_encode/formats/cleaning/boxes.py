"""Validating, clipping and ordering one source's boxes."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_encode.core.annotations import Kind
from yolo_encode.core.summary import Finding
from yolo_encode.formats.cleaning.images import CleanImages
from yolo_encode.formats.parsed import Parsed, listed, refuse_normalised
from yolo_encode.support.arrays import hashed
from yolo_encode.support.parallel import in_threads
from yolo_encode.support.text import quote


def repeats(
    group: NDArray[np.int64], corners: NDArray[np.float64], among: NDArray[np.bool_]
) -> dict[int, int]:
    """For each box with the group and `[4, M]` corners of an earlier one, the place of that one."""
    # Sorting one hash a box is quick, and leaves only a few suspects to compare in full.
    hashes = hashed(group, *(corners + 0.0).view(np.uint64))  # the sum makes -0.0 into 0.0
    ordered = np.sort(hashes[among])
    shared = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(shared):
        return {}
    first: dict[tuple[float, ...], int] = {}
    found = {}
    for box in np.flatnonzero(among & np.isin(hashes, shared)).tolist():
        original = first.setdefault((group.item(box), *corners[:, box].tolist()), box)
        if original != box:
            found[box] = original
    return found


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
    unlisted: dict[str, int]


class _Fault(NamedTuple):
    box: int  # its place in the source
    kind: str  # of finding
    cause: str


def clean_boxes(
    source: Parsed, number: int, path: str, images: CleanImages, labels: list[int]
) -> CleanBoxes:
    """`labels` has the class of each of the source's names, or -1."""
    refuse_normalised(path, source.numbers)
    checker = _Checker(source, images, labels)
    blocks = list(in_threads(checker.check, checker.blocks()))
    found = [fault for block in blocks for fault in block]
    found.sort(key=lambda fault: (fault.kind == "clipped", fault.box))

    valid, label, image = checker.valid, checker.label, checker.image
    unlisted: Counter[str] = Counter()
    by_name = np.bincount(source.name[checker.order[valid & (label < 0)]])
    for place in np.flatnonzero(by_name):
        unlisted[source.names[place]] += int(by_name[place])
    stored = valid & (label >= 0)
    columns: list[NDArray[Any]] = [image, checker.xyxy, label, checker.kind]
    if not stored.all():
        columns = [column.compress(stored, axis=0) for column in columns]
    image, xyxy, label, kind = columns
    findings = [_finding(source, number, fault, images.hints) for fault in found]
    return CleanBoxes(
        counts=np.bincount(image, minlength=len(images.usable))[images.usable],
        xyxy=xyxy,
        labels=label,
        kinds=kind,
        findings=findings,
        faults=[
            own
            for own, fault in zip(findings, found, strict=True)
            if not checker.is_skipped(fault.box)
        ],
        invalid=len(valid) - int(valid.sum()),
        unlisted=dict(unlisted),
    )


class _Checker:
    """Fills the columns of all of a source's boxes, by image and then in file order."""

    def __init__(self, source: Parsed, images: CleanImages, labels: list[int]) -> None:
        self._source, boxes = source, len(source.image)
        # Each table has one more entry, for the place -1.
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
        """Runs of whole images, as a box can only repeat one of its own image."""
        starts = sorted(set(self.image.searchsorted(self.image[::_BLOCK]).tolist()))
        return [slice(*ends) for ends in pairwise([*starts, len(self.image)])]

    def is_skipped(self, box: int) -> bool:
        image = self._source.image[box]
        return bool(image >= 0 and not self._usable[image])

    def check(self, block: slice) -> list[_Fault]:
        source, image, order = self._source, self.image[block], self.order[block]
        name, kind = source.name[order], source.kind[order]
        label, size = self._label_of[name], self._sizes.take(image, axis=1)
        written = source.numbers.take(order, axis=0).T.copy()
        with np.errstate(invalid="ignore", over="ignore"):
            corners = source.to_pixels(written)
            inside = np.minimum(np.maximum(corners, 0), np.vstack([size, size]))
            cut = np.abs(inside - corners).max(axis=0)
        checks = {
            "its image is unknown": image < 0,
            "its image was skipped": ~self._usable[image],
            source.nameless: name < 0,
            "it does not have four finite numbers": ~np.isfinite(written).all(axis=0),
            "its width or height is 0 or less": (written[2:] <= written[:2]).any(axis=0),
            "nothing of it lies inside the image": (inside[2:] <= inside[:2]).any(axis=0),
        }
        faults, valid = [], np.ones(len(order), bool)
        for cause, failed in checks.items():
            faults += [_Fault(box, "invalid", cause) for box in order[failed & valid].tolist()]
            valid &= ~failed

        group = (image * (int(self._label_of.max()) + 1) + label) * len(Kind) + kind
        for at, original in repeats(group, inside, among=valid & (label >= 0)).items():
            cause = f"it repeats {source.name_box(order.item(original))}"
            faults.append(_Fault(order.item(at), "invalid", cause))
            valid[at] = False
        for at in np.flatnonzero(valid & (label >= 0) & (cut > 1)).tolist():
            cause = "it reaches {:.6g} px outside the {:.0f}x{:.0f} image".format(
                cut[at], *size[:, at]
            )
            faults.append(_Fault(order.item(at), "clipped", cause))
        self.xyxy[block], self.valid[block] = inside.T, valid
        self.label[block], self.kind[block] = label, kind
        return faults


def _finding(source: Parsed, number: int, fault: _Fault, hints: dict[int, str]) -> Finding:
    box, kind, cause = fault
    image, name = source.image[box], source.name[box]
    called = f" {quote(source.names[name])}" if name >= 0 else ""
    numbers = source.written(box) if source.written else listed(source.numbers[box])
    text = f"{source.name_box(box)}{called} {numbers}: {cause}{hints.get(int(image), '')}"
    return Finding(kind, number, source.label_files[image] if image >= 0 else "", text)
