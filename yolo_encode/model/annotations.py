"""Images and boxes as columns: what the readers return and the encoders take."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from yolo_encode.model.lookups import Lookup
from yolo_encode.model.summary import BoxCounts, Finding
from yolo_encode.support.arrays import Array, groups


class Kind(IntEnum):
    PLAIN = 0
    DIFFICULT = 1
    CROWD = 2


@dataclass(frozen=True, kw_only=True)
class BoxColumns:
    """N images in source order, and the M valid, listed boxes, by image and then in file order."""

    sizes: NDArray[np.int32]  # [N, 2] width and height
    offsets: NDArray[np.int64]  # [N + 1]: image i has boxes offsets[i] up to offsets[i + 1]
    xyxy: NDArray[np.float64]  # [M, 4] continuous source pixels, inside the image
    labels: NDArray[np.int32]  # [M] places in the class list
    kinds: NDArray[np.uint8]  # [M] of `Kind`

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def image(self) -> Array:
        """[M]: the image of each box."""
        return groups(self.offsets, len(self.labels))

    def kept(self, kept_kinds: Sequence[bool], part: slice = slice(None)) -> NDArray[np.bool_]:
        """Which boxes, of all or of a part, go to the encoder."""
        return np.array(kept_kinds)[self.kinds[part]]

    def of_images(self, images: NDArray[np.int64]) -> "BoxColumns":
        counts = self.offsets[images + 1] - self.offsets[images]
        offsets = np.cumulative_sum(counts, include_initial=True)
        boxes = np.arange(offsets[-1]) + (self.offsets[images] - offsets[:-1]).repeat(counts)
        xyxy, labels, kinds = self.xyxy[boxes], self.labels[boxes], self.kinds[boxes]
        return BoxColumns(
            sizes=self.sizes[images], offsets=offsets, xyxy=xyxy, labels=labels, kinds=kinds
        )


@dataclass(frozen=True, kw_only=True)
class Annotations(BoxColumns):
    """The boxes, with the names of their images and classes and the account of reading them."""

    ids: list[str]
    file_names: list[str]
    label_files: list[str]  # each image's own annotation file inside its source, or empty
    sources: NDArray[np.int32]  # [N]
    classes: list[str]
    category_ids: list[list[int | str | None]]  # for each source, its id of each class
    counts: BoxCounts
    findings: list[Finding]
    lookups: list[Lookup]
