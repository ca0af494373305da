"""Checking the lists and arrays that a caller makes `Annotations` from."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from yolo_encode.support import limits
from yolo_encode.support.errors import UsageError
from yolo_encode.support.paths import StrPath, as_list
from yolo_encode.support.text import clean_name, count, quote, some


def file_names(given: Sequence[StrPath]) -> list[str]:
    names = [os.fsdecode(name) for name in as_list(given)]
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise UsageError(
            f"file_names has {some(repeated)} more than once. Give each image once, with all of "
            "its boxes."
        )
    return [str(name) for name in names]  # NumPy's strings are a subclass


def class_names(given: Sequence[str]) -> list[str]:
    if isinstance(given, str | dict | set | frozenset):
        raise UsageError(f"classes is a list of names in their order, not {quote(given)}.")
    names = [clean_name(str(name)) for name in given]
    if not all(names) or len(set(names)) < len(names):
        raise UsageError(f"classes has an empty or a repeated name: {quote(names)}.")
    return names


def sizes(given: ArrayLike | None, images: int) -> NDArray[np.int32]:
    """`[N, 2]`, with 0 where a size is missing."""
    if given is None:
        return np.zeros((images, 2), np.int32)
    table = _rows(given, 2, "sizes")
    if len(table) != images:
        raise UsageError(f"There are {count(images, 'file name')} and {count(len(table), 'size')}.")
    # A size over the limit stays over it, for the cleaning to name.
    return np.array(np.nan_to_num(table).clip(0, limits.IMAGE_SIDE + 1).round(), np.int32)


def boxes_and_labels(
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


def places(given: ArrayLike, length: int, what: str) -> NDArray[np.int64]:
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
