"""Findings and look-ups, stored as one JSON text each."""

import json
from collections.abc import Iterable
from typing import TypeVar

import msgspec

from yolo_encode.store.schema import LENGTH_BYTES

Record = TypeVar("Record")


def to_lines(records: Iterable[object]) -> list[str]:
    # Python's JSON can also escape a file name that is not Unicode.
    return [json.dumps(msgspec.to_builtins(record)) for record in records]


def from_lines(lines: Iterable[str], kind: type[Record]) -> list[Record]:
    return msgspec.convert(json.loads(f"[{','.join(lines)}]"), list[kind])  # type: ignore[valid-type]


def strings_in(chunk: bytes) -> list[str]:
    """A whole column of strings, without the NumPy that mapping it would import."""
    strings, at = [], LENGTH_BYTES
    while at < len(chunk):
        start = at + LENGTH_BYTES
        at = start + int.from_bytes(chunk[at:start], "little")
        strings.append(chunk[start:at].decode())
    return strings
