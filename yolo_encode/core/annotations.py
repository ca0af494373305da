"""Checking the lists and arrays that a caller makes `Annotations` from."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from yolo_encode.core.lookups import Lookup
from yolo_encode.core.summary import BoxCounts, Finding
from yolo_encode.support import limits
from yolo_encode.support.arrays import Array, groups
from yolo_encode.support.errors import UsageError
from yolo_encode.support.files import StrPath, as_list
from yolo_encode.support.text import clean_name, count, join_truncated, quote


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
    # The class numbers of the YOLO sources with their names, before --rename and --classes.
    yolo_names: tuple[tuple[int, str], ...] = ()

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
        names, classes = _checked_file_names(file_names), _checked_class_names(classes)
        offsets, xyxy, numbers = _checked_boxes_and_labels(names, boxes, labels, classes)
        return cls(
            ids=names,
            file_names=names,
            label_files=[""] * len(names),
            sizes=_checked_sizes(sizes, len(names)),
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
        places = _checked_places(images, len(self), "images")

        def pick(names: list[str]) -> list[str]:
            return [names[place] for place in places.tolist()]

        return replace(
            self,
            **vars(super().of_images(places)),
            ids=pick(self.ids),
            file_names=pick(self.file_names),
            label_files=pick(self.label_files),
            sources=self.sources[places],
        )

    def of_boxes(self, boxes: ArrayLike) -> "Annotations":
        """Every image, with only some boxes. `counts` and `findings` stay those of reading.

        Args:
            boxes: Their indices, or an `[M]` mask.
        """
        places = np.unique(_checked_places(boxes, len(self.labels), "boxes"))
        return replace(
            self,
            offsets=np.searchsorted(places, self.offsets),
            xyxy=self.xyxy[places],
            labels=self.labels[places],
            kinds=self.kinds[places],
        )


def _checked_file_names(given: Sequence[StrPath]) -> list[str]:
    names = [os.fsdecode(name) for name in as_list(given)]
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise UsageError(
            f"file_names has {join_truncated(repeated)} more than once. Give each image once, "
            "with all of its boxes."
        )
    return [str(name) for name in names]  # NumPy's strings are a subclass


def _checked_class_names(given: Sequence[str]) -> list[str]:
    if isinstance(given, str | dict | set | frozenset):
        raise UsageError(f"classes is a list of names in their order, not {quote(given)}.")
    names = [clean_name(str(name)) for name in given]
    if not all(names) or len(set(names)) < len(names):
        raise UsageError(f"classes has an empty or a repeated name: {quote(names)}.")
    return names


def _checked_sizes(given: ArrayLike | None, images: int) -> NDArray[np.int32]:
    """`[N, 2]`, with 0 where a size is missing."""
    if given is None:
        return np.zeros((images, 2), np.int32)
    table = _rows(given, 2, "sizes")
    if len(table) != images:
        raise UsageError(f"There are {count(images, 'file name')} and {count(len(table), 'size')}.")
    # A size over the limit stays over it, for the cleaning to name.
    return np.array(np.nan_to_num(table).clip(0, limits.IMAGE_SIDE + 1).round(), np.int32)


def _checked_boxes_and_labels(
    names: list[str], boxes: Sequence[ArrayLike], labels: Sequence[ArrayLike], classes: list[str]
) -> tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.int32]]:
    """The offsets, corners and class numbers of all images."""
    if not len(names) == len(boxes) == len(labels):
        raise UsageError(
            f"file_names, boxes and labels have {len(names):,}, {len(boxes):,} and "
            f"{len(labels):,} entries. Each needs one for every image."
        )
    # 1.0 finds the entry of 1, as the two are equal.
    place = {key: at for at, name in enumerate(classes) for key in (at, name)}
    tables, numbers = [np.empty((0, 4))], []
    for name, own_boxes, own_labels in zip(names, boxes, labels, strict=True):
        tables.append(_rows(own_boxes, 4, f"The boxes of {name!r}"))
        written = np.asarray(own_labels)
        if written.shape != (len(tables[-1]),):
            raise UsageError(
                f"{quote(name)} has {count(len(tables[-1]), 'box')}, but labels of the shape "
                f"{list(written.shape)}."
            )
        for label in written.tolist():
            key = clean_name(label) if isinstance(label, str) and label not in place else label
            if key not in place:
                raise UsageError(
                    f"{quote(name)} has the label {quote(label)}. A label is a name in classes, "
                    f"or its place from 0 to {len(classes) - 1}."
                )
            numbers.append(place[key])
    offsets = np.cumsum([len(table) for table in tables], dtype=np.int64)
    return offsets, np.concatenate(tables), np.array(numbers, np.int32)


def _checked_places(given: ArrayLike, length: int, what: str) -> NDArray[np.int64]:
    """Indices from indices or a mask."""
    chosen = np.asarray(given)
    try:
        found = np.arange(length)[chosen] if chosen.size else np.empty(0, np.int64)
    except IndexError as error:
        raise UsageError(f"Choose {what} by indices or a mask of {length:,}: {error}.") from None
    return found.reshape(-1)


def _rows(given: Any, width: int, what: str) -> NDArray[np.float64]:
    try:
        table = np.asarray(given).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{what} must be [n, {width}] numbers: {error}.") from None
    if table.size and table.shape[1:] != (width,):
        raise UsageError(f"{what} must be [n, {width}] numbers, not {list(table.shape)}.")
    return table.reshape(-1, width)
