"""Images and boxes as columns: what the readers return and the encoders take."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from yolo_encode.model import given
from yolo_encode.model.lookups import Lookup
from yolo_encode.model.summary import BoxCounts, Finding
from yolo_encode.support.arrays import Array, groups
from yolo_encode.support.paths import StrPath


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

    # What a build from these annotations needs of their reader.
    source_paths: list[Path] = field(default_factory=lambda: [Path("Annotations.from_boxes")])
    image_folders: list[Path | None] = field(default_factory=lambda: [None])
    options: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_boxes(
        cls,
        file_names: Sequence[StrPath],
        sizes: ArrayLike | None,
        boxes: Sequence[ArrayLike],
        labels: Sequence[ArrayLike],
        classes: Sequence[str],
    ) -> "Annotations":
        """Annotations of any origin, for `build`, which cleans them as it does a file's.

        Args:
            file_names: The N images' files, absolute or relative to the images' folder.
            sizes: `[N, 2]` width and height in pixels. With None, `build` asks the files.
            boxes: For each image, `[n, 4]` x1, y1, x2, y2 in continuous pixels. n may be 0.
            labels: For each image, `[n]` places in `classes`, counted from 0, or their names.
            classes: The class names, in order.
        """
        names, classes = given.file_names(file_names), given.class_names(classes)
        offsets, xyxy, numbers = given.boxes_and_labels(names, boxes, labels, classes)
        return cls(
            ids=names,
            file_names=names,
            label_files=[""] * len(names),
            sizes=given.sizes(sizes, len(names)),
            sources=np.zeros(len(names), np.int32),
            offsets=offsets,
            xyxy=xyxy,
            labels=numbers,
            kinds=np.zeros(len(xyxy), np.uint8),
            classes=classes,
            category_ids=[list(range(len(classes)))],
            counts=BoxCounts(len(xyxy), len(xyxy), difficult=0, crowd=0, unlisted=0, invalid=0),
            findings=[],
            lookups=[],
        )

    def of_images(self, images: ArrayLike) -> "Annotations":
        """Only some images, with their boxes. `counts` and `findings` stay those of reading.

        Args:
            images: Their indices, in the order wanted, or an `[N]` mask.
        """
        places = given.places(images, len(self), "images")

        def some(names: list[str]) -> list[str]:
            return [names[place] for place in places.tolist()]

        return replace(
            self,
            **vars(super().of_images(places)),
            ids=some(self.ids),
            file_names=some(self.file_names),
            label_files=some(self.label_files),
            sources=self.sources[places],
        )

    def of_boxes(self, boxes: ArrayLike) -> "Annotations":
        """Every image, with only some boxes. `counts` and `findings` stay those of reading.

        Args:
            boxes: Their indices, or an `[M]` mask.
        """
        places = np.unique(given.places(boxes, len(self.labels), "boxes"))
        return replace(
            self,
            offsets=np.searchsorted(places, self.offsets),
            xyxy=self.xyxy[places],
            labels=self.labels[places],
            kinds=self.kinds[places],
        )
