"""Findings and size look-ups, stored as one JSON text each."""

import json
from collections.abc import Iterable
from typing import TypeVar

import msgspec

Record = TypeVar("Record")


def to_lines(records: Iterable[object]) -> list[str]:
    # Python's JSON can also escape a file name that is not Unicode.
    return [json.dumps(msgspec.to_builtins(record)) for record in records]


def from_lines(lines: Iterable[str], kind: type[Record]) -> list[Record]:
    return [msgspec.convert(json.loads(line), kind) for line in lines]
