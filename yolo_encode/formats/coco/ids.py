"""COCO's ids: nearly always integers, but also strings, and `"7"` beside `7`."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[Any]
"""int64 if every id is an integer, and otherwise objects: strings, and None for no id."""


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


def spelled(ids: Ids) -> list[str | None]:
    return ids.tolist() if ids.dtype == object else list(map(str, ids.tolist()))


def places(parts: Sequence[Ids], known: Ids) -> NDArray[np.int64]:
    """For each id in the joined `parts`, a place where `known` has it, or -1."""
    by_spelling: dict[str | None, int] = {}
    found = [np.empty(0, np.int64)]
    numeric = known.dtype != object and len(known) > 0
    order = np.argsort(known) if numeric else known
    ordered = known[order] if numeric else known
    table = None
    if numeric and ordered[0] >= 0 and ordered[-1] < 16 * len(known) + 1024:
        # Ids are usually small, and a table is 20 times faster than a search.
        table = np.zeros(ordered[-1] + 1, np.int64)
        table[ordered] = order
    for ids in parts:
        if numeric and ids.dtype != object:
            if table is None:
                place = order.take(ordered.searchsorted(ids), mode="clip")
            else:
                place = table.take(ids, mode="clip")
            found.append(np.where(known[place] == ids, place, -1))
        else:
            by_spelling = by_spelling or _by_spelling(known)
            keys = spelled(ids)
            place = np.array([by_spelling.get(key, -1) for key in keys], np.int64)
            for missed in np.flatnonzero(place < 0):
                place[missed] = by_spelling.get(_unpadded(keys[missed]), -1)
            found.append(place)
    return np.concatenate(found)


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
