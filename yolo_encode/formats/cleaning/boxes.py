"""Validating, clipping and ordering one source's boxes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from yolo_encode.formats.cleaning.images import CleanImages
from yolo_encode.formats.cleaning.repeats import repeats
from yolo_encode.formats.parsed import Parsed
from yolo_encode.formats.values import listed, refuse_normalised
from yolo_encode.model.annotations import Kind
from yolo_encode.model.summary import Finding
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
    unlisted: dict[str, int]


def clean_boxes(
    source: Parsed,
    number: int,
    path: str,
    images: CleanImages,
    labels: list[int],
) -> CleanBoxes:
    """`labels` has the class of each of the source's names, or -1."""
    refuse_normalised(path, source.numbers)
    causes = (
        "its image is unknown",
        "its image was skipped",
        source.nameless,
        "it does not have four finite numbers",
        "its width or height is 0 or less",
        "nothing of it lies inside the image",
    )
    # Each table has one more entry, for the place -1.
    usable = np.append(images.usable, False)
    width, height = (np.append(images.sizes[:, axis], 1.0) for axis in (0, 1))
    label_of = np.array([*labels, -1], np.int32)

    xyxy, valid = np.empty_like(source.numbers), np.empty(len(source.numbers), bool)
    findings, faults = [], []
    for start in range(0, len(xyxy), _BLOCK):
        part = slice(start, start + _BLOCK)
        image, name = source.image[part], source.name[part]
        with np.errstate(invalid="ignore", over="ignore"):
            written = source.numbers[part].T.copy()
            corners = source.to_pixels(written)
        inside = np.minimum(np.maximum(corners, 0), np.stack([width[image], height[image]] * 2))
        failed = np.stack(
            [
                image < 0,
                ~usable[image],
                name < 0,
                ~np.isfinite(written).all(axis=0),
                (written[2:] <= written[:2]).any(axis=0),
                (inside[2:] <= inside[:2]).any(axis=0),
            ]
        )
        xyxy[part], valid[part] = inside.T, ~failed.any(axis=0)
        cut = np.abs(inside - corners).max(axis=0)
        for at in np.flatnonzero(~valid[part]).tolist():
            cause = causes[failed[:, at].argmax()]
            findings.append(_finding("invalid", source, number, start + at, cause))
            if image[at] < 0 or usable[image[at]]:
                faults.append(findings[-1])
        for at in np.flatnonzero(valid[part] & (cut > 1) & (label_of[name] >= 0)).tolist():
            w, h = images.sizes[image[at]]
            cause = f"it reaches {cut[at]:.6g} px outside the {w}x{h} image"
            findings.append(_finding("clipped", source, number, start + at, cause))
            faults.append(findings[-1])

    label = label_of[source.name]
    group = (source.image * (max(labels, default=0) + 1) + label) * len(Kind) + source.kind
    candidates = np.flatnonzero(valid & (label >= 0))
    for box, original in repeats(group[candidates], xyxy[candidates] + 0.0).items():
        valid[candidates[box]] = False
        cause = f"it repeats {source.name_box(candidates[original])}"
        findings.append(_finding("invalid", source, number, candidates[box], cause))
        faults.append(findings[-1])
    unlisted = np.bincount(source.name[valid & (label < 0)], minlength=len(source.names))
    kept = np.flatnonzero(valid & (label >= 0))
    image = source.image[kept]
    # Sorting packed keys is several times faster than a stable argsort.
    order = np.sort((image << 32) | kept) & 0xFFFFFFFF
    by_name: dict[str, int] = {}
    for place in np.flatnonzero(unlisted):
        by_name[source.names[place]] = by_name.get(source.names[place], 0) + int(unlisted[place])
    return CleanBoxes(
        counts=np.bincount(image, minlength=len(images.usable))[images.usable],
        xyxy=xyxy.take(order, axis=0),
        labels=label[order],
        kinds=source.kind[order],
        findings=findings,
        faults=faults,
        invalid=len(valid) - int(valid.sum()),
        unlisted=by_name,
    )


def _finding(kind: str, source: Parsed, number: int, box: int, cause: str) -> Finding:
    image, name = source.image[box], source.name[box]
    called = f" {quote(source.names[name])}" if name >= 0 else ""
    numbers = source.written(box) if source.written else listed(source.numbers[box])
    text = f"{source.name_box(box)}{called} {numbers}: {cause}"
    return Finding(kind, number, source.label_files[image] if image >= 0 else "", text)
