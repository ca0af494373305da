"""Lists of JSON ids, numbers and flags as arrays: at once if all are plain, or else one by one."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_encode.formats.parsed import BadFile, parse_flag, parse_number

Ids = NDArray[Any]
"""Integers if every id is an integer, and otherwise objects: strings, and None for no id."""
Describe = Callable[[int], str]
"""Names the entry at an index, for a message."""


def id_column(values: list[Any]) -> Ids:
    try:  # NumPy would cut 1.5 to 1
        return np.frombuffer(struct.pack(f"{len(values)}q", *values), np.int64)
    except struct.error:
        return np.array([id_string(value) for value in values], object)


def float_column(values: Sequence[Any], describe: Describe) -> NDArray[np.float64]:
    try:  # twice as fast as np.array, which would also take None and misread some strings
        return np.frombuffer(struct.pack(f"{len(values)}d", *values))
    except (struct.error, OverflowError):
        return np.array(_convert_each(parse_number, values, describe), np.float64)


def flag_column(values: Sequence[Any], key: str, describe: Describe) -> NDArray[np.bool_]:
    try:
        return np.frombuffer(bytes(values), np.uint8) > 0
    except (TypeError, ValueError):
        return np.array(_convert_each(lambda value: parse_flag(value, key), values, describe), bool)


def _convert_each(convert: Callable[[Any], Any], values: Sequence[Any], describe: Describe) -> Any:
    converted: list[Any] = []
    try:
        converted.extend(map(convert, values))
    except BadFile as error:
        raise BadFile(f"{describe(len(converted))}: {error}") from None
    return converted


def id_string(value: Any) -> str | None:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip() if isinstance(value, int | float | str) else None


def id_strings(ids: Ids) -> list[str | None]:
    return ids.tolist() if ids.dtype == object else list(map(str, ids.tolist()))


def concat_ids(parts: Sequence[Ids]) -> Ids:
    if all(part.dtype != object for part in parts):
        return np.concatenate(parts)
    return np.array([key for part in parts for key in id_strings(part)], object)


def narrow_ids(ids: Ids) -> Ids:
    """Cast to the smallest type that holds the ids, which makes less to send from a worker."""
    if ids.dtype == object or not len(ids) or ids.min() < 0 or ids.max() >= 1 << 32:
        return ids
    return ids.astype(np.min_scalar_type(ids.max()))


def look_up_ids(parts: Sequence[Ids], known: Ids) -> NDArray[np.int64]:
    """Return the index in `known` of each id in the concatenated `parts`, or -1."""
    by_number = _number_lookup(known) if known.dtype != object and len(known) else None
    by_string: dict[str | None, int] = {}
    found: list[Ids] = [np.empty(0, np.int64)]
    for ids in parts:
        if by_number and ids.dtype != object:
            found.append(by_number(ids))
            continue
        by_string = by_string or _string_lookup(known)
        keys = id_strings(ids)
        indices = np.array([by_string.get(key, -1) for key in keys], np.int64)
        for missed in np.flatnonzero(indices < 0):
            indices[missed] = by_string.get(_strip_zeros(keys[missed]), -1)
        found.append(indices)
    return np.concatenate(found)


def _number_lookup(known: Ids) -> Callable[[Ids], NDArray[np.integer]]:
    if known.min() >= 0 and known.max() < 16 * len(known) + 1024:
        # Ids are usually small, and a table is 20 times faster than a search. It is shifted by
        # one, so that its first and last entries stand for all the ids beyond them.
        table = np.full(known.max() + 3, -1, np.int32)
        table[known + 1] = np.arange(len(known))
        return lambda ids: table.take(ids.astype(np.int64) + 1, mode="clip")
    order = np.argsort(known)
    ordered = known[order]

    def search(ids: Ids) -> NDArray[np.integer]:
        indices = order.take(ordered.searchsorted(ids), mode="clip")
        return np.where(known[indices] == ids, indices, -1)

    return search


def _string_lookup(known: Ids) -> dict[str | None, int]:
    """Map each id to its index. `"007"` also answers to 7, unless another id could be meant."""
    exact = {key: index for index, key in enumerate(id_strings(known))}
    loose: dict[str | None, int] = {}
    for key, index in exact.items():
        if key and key[0] == "0":
            loose[_strip_zeros(key)] = -1 if _strip_zeros(key) in loose else index
    return loose | exact | {None: -1}


def _strip_zeros(key: str | None) -> str | None:
    return key.lstrip("0") or "0" if key and key.isdecimal() else key
