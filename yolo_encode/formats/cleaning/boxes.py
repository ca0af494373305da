"""Validating, clipping and ordering one source's boxes."""

from collections import Counter
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_encode.core.annotations import Kind
from yolo_encode.core.summary import Finding
from yolo_encode.formats.bbox import format_box
from yolo_encode.formats.cleaning.images import CleanImages
from yolo_encode.formats.parsed import Parsed
from yolo_encode.support.arrays import hash_rows
from yolo_encode.support.parallel import in_threads
from yolo_encode.support.text import quote

_BLOCK = 1 << 15  # boxes at a time, which keeps temporary arrays in the cache


class _Fault(NamedTuple):
    box: int  # its index in the source
    kind: str  # of finding
    cause: str


class CleanBoxes:
    """A source's valid, listed boxes, by image and then in file order, and what was dropped."""

    def __init__(self, source: Parsed, index: int, images: CleanImages, labels: list[int]) -> None:
        """Clean the source at `index`. `labels` has the class of each of its names, or -1."""
        self._source, total = source, len(source.image)
        # Each table has one more entry, for the index -1.
        self._usable = np.append(images.usable, False)
        self._sizes = np.vstack([images.sizes, (1, 1)]).T.astype(np.float64, order="C")
        self._label_of = np.array([*labels, -1], np.int32)
        # Sorting packed keys is several times faster than a stable argsort.
        keys = source.image << 32
        keys |= np.arange(total)
        keys.sort()
        self._image, self._order = keys >> 32, keys & 0xFFFFFFFF
        self.xyxy, self._valid = np.empty((total, 4)), np.empty(total, bool)
        self.labels, self.kinds = np.empty(total, np.int32), np.empty(total, np.uint8)
        # Blocks end between images, as a box can only repeat one of its image.
        starts = sorted(set(self._image.searchsorted(self._image[::_BLOCK]).tolist()))
        blocks = in_threads(self._fill, [slice(*ends) for ends in pairwise([*starts, total])])

        self.findings, self.faults = [], []  # a box of a skipped image is not itself at fault
        for box, kind, cause in sorted(chain(*blocks), key=lambda x: (x.kind == "clipped", x.box)):
            image, name = int(source.image[box]), source.name_index[box]
            called = f" {quote(source.names[name])}" if name >= 0 else ""
            numbers = source.written(box) if source.written else format_box(source.corners[box])
            text = f"{source.describe_box(box)}{called} {numbers}: {cause}"
            file = source.label_files[image] if image >= 0 else ""
            self.findings.append(Finding(kind, index, file, text + images.hints.get(image, "")))
            if image < 0 or images.usable[image]:
                self.faults.append(self.findings[-1])

        self.invalid = total - int(self._valid.sum())
        unlisted = source.name_index[self._order[self._valid & (self.labels < 0)]]
        self.unlisted = Counter[str]()
        for name, boxes in zip(source.names, np.bincount(unlisted).tolist(), strict=False):
            self.unlisted[name] += boxes
        if not (stored := self._valid & (self.labels >= 0)).all():
            self._image, self.xyxy = self._image[stored], self.xyxy.compress(stored, axis=0)
            self.labels, self.kinds = self.labels[stored], self.kinds[stored]
        self.counts = np.bincount(self._image, minlength=len(images.usable))[images.usable]

    def _fill(self, block: slice) -> list[_Fault]:
        """Fill one block of the columns, and return what is wrong with its boxes."""
        source, image, order = self._source, self._image[block], self._order[block]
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
        self.xyxy[block], self._valid[block] = clipped.T, valid
        self.labels[block], self.kinds[block] = label, kind
        return faults


def _find_duplicates(
    group: NDArray[np.int64], corners: NDArray[np.float64], among: NDArray[np.bool_]
) -> dict[int, int]:
    """Map each box with the group and `[4, M]` corners of an earlier one to that one."""
    # Sorting one hash a box is quick, and leaves only a few suspects to compare in full.
    hashes = hash_rows(group, *(corners + 0.0).view(np.uint64))  # the sum makes -0.0 into 0.0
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
