"""Path types, and hashing a file."""

import os
from collections.abc import Sequence
from typing import BinaryIO

from xxhash import xxh3_128

from yolo_encode.support.errors import UsageError
from yolo_encode.support.text import quote

StrPath = str | os.PathLike[str]
Paths = StrPath | Sequence[StrPath]


def stream_digest(file: BinaryIO) -> str:
    digest = xxh3_128()
    while block := file.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()


def as_list(value: Paths | None) -> list[str]:
    """Turn None, one path or several into a list of strings."""
    if value is None:
        return []
    if isinstance(value, str | os.PathLike):
        return [os.fspath(value)]
    try:
        return [os.fspath(item) for item in value]
    except TypeError:
        raise UsageError(f"{quote(value)} is not a path or a list of paths.") from None
