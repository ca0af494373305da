"""Lists of JSON values as arrays: at once if they are all plain, and otherwise one by one."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_encode.formats.parsed import BadFile, flag, number

Ids = NDArray[Any]
"""Integers if every id is an integer, and otherwise objects: strings, and None for no id."""


def id_column(values: list[Any]) -> Ids:
    try:
        return np.frombuffer(
            struct.pack(f"{len(values)}q", *values), np.int64
        )  # NumPy would cut 1.5 to 1
    except struct.error:
        return np.array([_spelling(value) for value in values], object)


def _spelling(value: Any) -> str | None:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip() if isinstance(value, int | float | str) else None


def joined(parts: Sequence[Ids]) -> Ids:
    if all(part.dtype != object for part in parts):
        return np.concatenate(parts)
    return np.array([key for part in parts for key in spelled(part)], object)


def compact(ids: Ids) -> Ids:
    """In the smallest type that holds them, which makes less to send from a worker."""
    if ids.dtype == object or not len(ids) or ids.min() < 0 or ids.max() >= 1 << 32:
        return ids
    return ids.astype(np.min_scalar_type(ids.max()))


def spelled(ids: Ids) -> list[str | None]:
    return ids.tolist() if ids.dtype == object else list(map(str, ids.tolist()))


def places(parts: Sequence[Ids], known: Ids) -> NDArray[np.int64]:
    """For each id in the joined `parts`, a place where `known` has it, or -1."""
    by_number = _by_number(known) if known.dtype != object and len(known) else None
    by_spelling: dict[str | None, int] = {}
    found: list[Ids] = [np.empty(0, np.int64)]
    for ids in parts:
        if by_number and ids.dtype != object:
            found.append(by_number(ids))
            continue
        by_spelling = by_spelling or _by_spelling(known)
        keys = spelled(ids)
        place = np.array([by_spelling.get(key, -1) for key in keys], np.int64)
        for missed in np.flatnonzero(place < 0):
            place[missed] = by_spelling.get(_unpadded(keys[missed]), -1)
        found.append(place)
    return np.concatenate(found)


def _by_number(known: Ids) -> Callable[[Ids], NDArray[np.integer]]:
    if known.min() >= 0 and known.max() < 16 * len(known) + 1024:
        # Ids are usually small, and a table is 20 times faster than a search. It has an id at the
        # next place up, so that both of its ends can stand for all the ids beyond them.
        table = np.full(known.max() + 3, -1, np.int32)
        table[known + 1] = np.arange(len(known))
        return lambda ids: table.take(ids.astype(np.int64) + 1, mode="clip")
    order = np.argsort(known)
    ordered = known[order]

    def search(ids: Ids) -> NDArray[np.integer]:
        place = order.take(ordered.searchsorted(ids), mode="clip")
        return np.where(known[place] == ids, place, -1)

    return search


def _unpadded(key: str | None) -> str | None:
    return key.lstrip("0") or "0" if key and key.isdecimal() else key


def _by_spelling(known: Ids) -> dict[str | None, int]:
    """`"007"` also answers to 7, unless another id could be meant."""
    exact = {key: place for place, key in enumerate(spelled(known))}
    loose: dict[str | None, int] = {}
    for key, place in exact.items():
        if key and key[0] == "0":
            loose[_unpadded(key)] = -1 if _unpadded(key) in loose else place
    return loose | exact | {None: -1}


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
