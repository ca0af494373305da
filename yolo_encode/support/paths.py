"""Paths as callers give them."""

import os
from collections.abc import Sequence

from yolo_encode.support.errors import UsageError
from yolo_encode.support.text import quote

StrPath = str | os.PathLike[str]
Paths = StrPath | Sequence[StrPath]


def as_list(value: Paths | None) -> list[str]:
    """None, one path or several, as a list of strings."""
    if value is None:
        return []
    if isinstance(value, str | os.PathLike):
        return [os.fspath(value)]
    try:
        return [os.fspath(item) for item in value]
    except TypeError:
        raise UsageError(f"{quote(value)} is not a path or a list of paths.") from None
