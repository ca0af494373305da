"""Settling each image's size, and finding the image entries that cannot be used."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from yolo_encode.formats.parsed import Parsed
from yolo_encode.images.finding import ImageFinder
from yolo_encode.model.lookups import Lookup
from yolo_encode.model.summary import Finding
from yolo_encode.support import limits
from yolo_encode.support.text import quote


@dataclass
class CleanImages:
    usable: NDArray[np.bool_]  # [N]
    sizes: NDArray[np.int32]  # [N, 2]; 1 where not usable
    lookups: list[Lookup]
    findings: list[Finding]


def clean_images(source: Parsed, number: int, finder: ImageFinder) -> CleanImages:
    def finding(kind: str, image: int, text: str) -> Finding:
        if label_file := source.label_files[image]:
            return Finding(kind, number, label_file, text)
        own_id, name = quote(source.ids[image]), quote(source.file_names[image])
        return Finding(kind, number, "", f"image {image + 1} (id {own_id}, {name}): {text}")

    bad: dict[int, str] = {}
    if len(set(source.ids)) < len(source.ids):
        uses = Counter(source.ids)
        bad = {at: "its id is used twice" for at, key in enumerate(source.ids) if uses[key] > 1}
    bad |= source.bad_images

    sizes = np.rint(source.sizes)
    lookups, measured = [], []
    for image in np.flatnonzero(~(sizes >= 1).all(axis=1)).tolist():
        lookups.append(finder.look_up(number, source.label_files[image], source.file_names[image]))
        if size := lookups[-1].size:
            sizes[image] = size
            text = "its size, {}x{}, was read from the image".format(*size)
            measured.append(finding("measured", image, text))
        else:
            bad.setdefault(image, "its size is missing or 0, and no readable image was found")
    for image in np.flatnonzero((sizes > limits.IMAGE_SIDE).any(axis=1)).tolist():
        bad.setdefault(image, f"its size is over the limit of {limits.IMAGE_SIDE:,} px")
    boxes = np.bincount(source.image + 1)[1:]
    for image in np.flatnonzero(boxes > limits.BOXES_AN_IMAGE).tolist():
        bad.setdefault(image, f"it is over the limit of {limits.BOXES_AN_IMAGE:,} boxes")

    usable = np.ones(len(sizes), bool)
    usable[list(bad)] = False
    sizes[~usable] = 1
    skipped = [Finding("skipped", number, file, cause) for file, cause in source.bad_files]
    skipped += [finding("skipped", image, cause) for image, cause in sorted(bad.items())]
    return CleanImages(usable, sizes.astype(np.int32), lookups, skipped + measured)
