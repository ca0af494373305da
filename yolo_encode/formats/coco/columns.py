"""Lists of JSON values as arrays: at once if they are all plain, and otherwise one by one."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_encode.formats.parsed import BadFile
from yolo_encode.formats.values import flag, number

Namer = Callable[[int], str]
"""Names the entry at a place, for a message."""


def floats(values: Sequence[Any], name: Namer) -> NDArray[np.float64]:
    try:  # twice as fast as np.array, which would also take None and misread some strings
        return np.frombuffer(struct.pack(f"{len(values)}d", *values))
    except (struct.error, OverflowError):
        return np.array(_each(number, values, name), np.float64)


def flags(values: Sequence[Any], key: str, name: Namer) -> NDArray[np.bool_]:
    try:
        return np.frombuffer(bytes(values), np.uint8) > 0
    except (TypeError, ValueError):
        return np.array(_each(lambda value: flag(value, key), values, name), bool)


def _each(convert: Callable[[Any], Any], values: Sequence[Any], name: Namer) -> list[Any]:
    done: list[Any] = []
    try:
        done.extend(map(convert, values))
    except BadFile as error:
        raise BadFile(f"{name(len(done))}: {error}") from None
    return done
