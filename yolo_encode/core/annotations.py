"""`Annotations`: a dataset's images and boxes as columns, and making, joining and filtering it."""

import os
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs
from numpy.typing import ArrayLike, NDArray

from yolo_encode.core.summary import BoxCounts, Finding, Lookup
from yolo_encode.support import limits
from yolo_encode.support.arrays import Array, groups
from yolo_encode.support.errors import UsageError
from yolo_encode.support.files import StrPath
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
    labels: NDArray[np.int32]  # [M] indices into the class list
    kinds: NDArray[np.uint8]  # [M] of `Kind`

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def image(self) -> Array:
        """Return the `[M]` index of each box's image."""
        return groups(self.offsets, len(self.labels))

    def kept(self, kept_kinds: Sequence[bool], part: slice = slice(None)) -> NDArray[np.bool_]:
        """Mark the boxes, of all or of a slice, that go to the encoder."""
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
    label_files: list[str]  # each image's annotation file inside its source, or empty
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
        kinds: Sequence[ArrayLike] | None = None,
    ) -> "Annotations":
        """Make annotations of any origin, for `build`, which cleans them like a file's.

        Args:
            file_names: The N images' files, absolute or relative to the images' folder.
            sizes: `[N, 2]` width and height in pixels. With None, `build` asks the files.
            boxes: For each image, `[n, 4]` x1, y1, x2, y2 in continuous pixels. n may be 0.
            labels: For each image, `[n]` class names, or indices into `classes`.
            classes: The class names, in order.
            kinds: For each image, `[n]` of "plain", "difficult" and "crowd", or of 0, 1 and 2.
        """
        if isinstance(file_names, str | os.PathLike):
            file_names = [file_names]
        _check_lists(file_names=file_names, boxes=boxes, labels=labels, classes=classes)
        names = _check_file_names(file_names)
        classes = ["" if name is None else clean_name(str(name)) for name in classes]
        if not all(classes) or len(set(classes)) < len(classes):
            raise UsageError(f"classes has an empty or a repeated name: {quote(classes)}.")
        tables = [_check_table(x, 4, f"The boxes of {names[i]!r}") for i, x in enumerate(boxes)]
        box_counts = dict(zip(names, map(len, tables), strict=True))
        xyxy = np.concatenate([np.empty((0, 4)), *tables])
        kind_codes = np.zeros(len(xyxy), np.int32)
        if kinds is not None:
            _check_lists(file_names=names, boxes=boxes, kinds=kinds)
            kind_codes = _check_codes(kinds, [x.name.lower() for x in Kind], "kind", box_counts)
        plain, difficult, crowd = np.bincount(kind_codes, minlength=len(Kind)).tolist()
        return cls(
            ids=names,
            file_names=names,
            label_files=[""] * len(names),
            sizes=_check_sizes(sizes, len(names)),
            sources=np.zeros(len(names), np.int32),
            offsets=np.cumsum([0, *box_counts.values()], dtype=np.int64),
            xyxy=xyxy,
            labels=_check_codes(labels, classes, "label", box_counts),
            kinds=kind_codes.astype(np.uint8),
            classes=classes,
            category_ids=[list(range(len(classes)))],
            counts=BoxCounts(len(xyxy), plain, difficult, crowd, unlisted=0, invalid=0),
            findings=[],
            lookups=[],
        )

    @classmethod
    def concat(cls, parts: Sequence["Annotations"]) -> "Annotations":
        """Join annotations of any formats. Classes are matched by name, and new ones go last.

        Args:
            parts: What the readers or `from_boxes` returned. Each keeps its images' folders.
        """
        parts = list(parts) if isinstance(parts, Iterable) else []
        if not parts or not all(isinstance(part, Annotations) for part in parts):
            raise UsageError("concat takes a list of one or more Annotations.")
        classes = _join_classes(parts)
        label_of = {name: label for label, name in enumerate(classes)}
        labels, sources, findings, lookups = [], [], [], []
        category_ids: list[list[int | str | None]] = []
        for part in parts:
            first = len(category_ids)  # the new number of its first source
            labels.append(np.array([label_of[x] for x in part.classes], np.int32)[part.labels])
            sources.append(part.sources + first)
            for ids in part.category_ids:
                category_ids.append([*map(dict(zip(part.classes, ids, strict=False)).get, classes)])
            findings += [
                x if x.source is None else structs.replace(x, source=x.source + first)
                for x in part.findings
            ]
            lookups += [x._replace(source=x.source + first) for x in part.lookups]

        def chained(name: str) -> list[Any]:
            return [item for part in parts for item in getattr(part, name)]

        box_counts = np.concatenate([np.diff(part.offsets) for part in parts])
        return cls(
            ids=chained("ids"),
            file_names=chained("file_names"),
            label_files=chained("label_files"),
            sizes=np.concatenate([part.sizes for part in parts]),
            sources=np.concatenate(sources),
            offsets=np.cumulative_sum(box_counts, include_initial=True),
            xyxy=np.concatenate([part.xyxy for part in parts]),
            labels=np.concatenate(labels),
            kinds=np.concatenate([part.kinds for part in parts]),
            classes=classes,
            category_ids=category_ids,
            counts=BoxCounts(*np.sum([structs.astuple(x.counts) for x in parts], axis=0).tolist()),
            findings=findings,
            lookups=lookups,
            yolo_names=tuple(sorted(set(chained("yolo_names")))),
            source_paths=chained("source_paths"),
            image_folders=chained("image_folders"),
            options=_join_options(parts),
        )

    def of_images(self, images: ArrayLike) -> "Annotations":
        """Keep some images, with their boxes. `counts` and `findings` stay those of reading.

        Args:
            images: Their indices, in the order wanted, or an `[N]` mask.
        """
        indices = _check_indices(images, len(self), "images")
        return replace(
            self,
            **vars(super().of_images(indices)),
            ids=[self.ids[i] for i in indices],
            file_names=[self.file_names[i] for i in indices],
            label_files=[self.label_files[i] for i in indices],
            sources=self.sources[indices],
        )

    def of_boxes(self, boxes: ArrayLike) -> "Annotations":
        """Keep every image, and some boxes. `counts` and `findings` stay those of reading.

        Args:
            boxes: Their indices, or an `[M]` mask.
        """
        indices = np.unique(_check_indices(boxes, len(self.labels), "boxes"))
        return replace(
            self,
            offsets=np.searchsorted(indices, self.offsets),
            xyxy=self.xyxy[indices],
            labels=self.labels[indices],
            kinds=self.kinds[indices],
        )


def _check_lists(**arguments: Any) -> None:
    for name, value in arguments.items():
        if isinstance(value, str | Mapping | set | frozenset) or not isinstance(value, Collection):
            holds = "names in their order" if name == "classes" else "entries, one for each image"
            raise UsageError(f"{name} is a list of {holds}, not {quote(value)}.")
    lengths = {name: f"{len(value):,}" for name, value in arguments.items() if name != "classes"}
    if len(set(lengths.values())) > 1:
        message = "{}, {} and {} have {}, {} and {} entries. Each needs one for every image."
        raise UsageError(message.format(*lengths, *lengths.values()))


def _check_file_names(given: Sequence[StrPath]) -> list[str]:
    try:
        names = [str(os.fsdecode(name)) for name in given]  # NumPy's strings are a subclass
    except TypeError as error:
        raise UsageError(f"file_names must be paths: {error}.") from None
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise UsageError(
            f"file_names has {join_truncated(repeated)} more than once. Give each image once, "
            "with all of its boxes."
        )
    return names


def _check_sizes(given: ArrayLike | None, images: int) -> NDArray[np.int32]:
    """Return `[N, 2]` sizes, with 0 where one is missing."""
    table = np.zeros((images, 2)) if given is None else _check_table(given, 2, "sizes")
    if len(table) != images:
        raise UsageError(f"There are {count(images, 'file name')} and {count(len(table), 'size')}.")
    # A size over the limit stays over it, for the cleaning to name.
    return np.array(np.nan_to_num(table).clip(0, limits.IMAGE_SIDE + 1).round(), np.int32)


def _check_table(given: Any, width: int, what: str) -> NDArray[np.float64]:
    try:
        table = np.asarray(given).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{what} must be [n, {width}] numbers: {error}.") from None
    if table.size and table.shape[1:] != (width,):
        found = "None" if given is None else list(table.shape)
        raise UsageError(f"{what} must be [n, {width}] numbers, not {found}.")
    return table.reshape(-1, width)


def _check_codes(
    given: Sequence[ArrayLike], names: list[str], what: str, box_counts: dict[str, int]
) -> NDArray[np.int32]:
    """Turn each image's labels or kinds, given by name or by index, into one column of indices."""
    # 1.0 finds the entry of 1, as the two are equal.
    index_of = {key: index for index, name in enumerate(names) for key in (index, name)}
    keys = []
    for (file_name, boxes), values in zip(box_counts.items(), given, strict=True):
        if (array := np.asarray(values, object)).shape != (boxes,):
            found = "of None" if values is None else f"of the shape {list(array.shape)}"
            raise UsageError(f"{quote(file_name)} has {count(boxes, 'box')}, but {what}s {found}.")
        for value in array.tolist():
            key = value.tolist() if hasattr(value, "tolist") else value  # a NumPy or torch number
            key = clean_name(key) if isinstance(key, str) and key not in index_of else key
            # True as a kind would be difficult, where COCO's `iscrowd` is as likely meant.
            is_iscrowd = key is True and what == "kind"
            if not isinstance(key, Hashable) or key not in index_of or is_iscrowd:
                raise UsageError(
                    f"{quote(file_name)} has the {what} {quote(value)}. Give a name as a string "
                    f"({join_truncated(names)}), or its index from 0 to {len(names) - 1}."
                )
            keys.append(key)
    numbers = sorted(int(key) for key in set(keys) if not isinstance(key, str))
    if all(str(number) in index_of for number in numbers):
        for number in (number for number in numbers if names[number] != str(number)):
            raise UsageError(
                f"The label {number} could be the class named '{number}', or the one at that "
                f"index, {quote(names[number])}. Give the labels as strings, which are names."
            )
    return np.array([index_of[key] for key in keys], np.int32)


def _check_indices(given: ArrayLike, length: int, what: str) -> NDArray[np.int64]:
    """Return indices, given indices or a mask."""
    chosen = np.asarray(given)
    try:
        return np.arange(length)[chosen].reshape(-1) if chosen.size else np.empty(0, np.int64)
    except IndexError as error:
        raise UsageError(f"Choose {what} by indices or a mask of {length:,}: {error}.") from None


def _join_classes(parts: list[Annotations]) -> list[str]:
    classes = list(dict.fromkeys(name for part in parts for name in part.classes))
    spellings: dict[str, str] = {}
    for name in classes:
        other = spellings.setdefault(name.casefold(), name)
        if other != name and not any({name, other} <= set(part.classes) for part in parts):
            raise UsageError(
                f"The class names {quote(other)} and {quote(name)} differ only in case. Read one "
                f"part with rename={quote({name: other})}, or with another name to keep them apart."
            )
    return classes


def _join_options(parts: list[Annotations]) -> dict[str, Any]:
    """Merge the readers' options, which must agree among the parts that they matter to."""
    options = {name: value for part in parts for name, value in part.options.items()}
    for name, default, affected in (
        ("exif", "apply", parts),
        ("pair_by", None, [part for part in parts if part.options.get("pair_by")]),
        ("keep_difficult", False, [part for part in parts if Kind.DIFFICULT in part.kinds]),
        ("keep_crowd", False, [part for part in parts if Kind.CROWD in part.kinds]),
    ):
        values = {part.options.get(name) or default for part in affected}
        if len(values) > 1:
            raise UsageError(f"The parts differ in {name}, and a store has one. Read them alike.")
        if values:
            options[name] = values.pop()
    return options
