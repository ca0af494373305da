"""Findings and size look-ups, stored as one JSON text each."""

from collections.abc import Iterable
from typing import TypeVar

import msgspec

Record = TypeVar("Record")


def to_lines(records: Iterable[object]) -> list[str]:
    return [msgspec.json.encode(record).decode() for record in records]


def from_lines(lines: Iterable[str], kind: type[Record]) -> list[Record]:
    return list(map(msgspec.json.Decoder(kind).decode, lines))
