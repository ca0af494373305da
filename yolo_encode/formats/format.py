"""What every input format provides.

An up-to-date run only opens the sources, so a format imports its parser, and with it NumPy, only
inside `Source.parse`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from yolo_encode.formats.options import ReadOptions
from yolo_encode.support.parallel import Progress

if TYPE_CHECKING:
    from yolo_encode.formats.parsed import Parsed


class Source(Protocol):
    """Annotation files that are found and hashed, but not yet parsed."""

    path: Path
    digest: str  # of exactly the bytes that `parse` will read
    image_folder: Path | None  # where the source knows its images to be; None to look for them

    def parse(self, reading: ReadOptions, progress: Progress) -> Parsed: ...


class Format(NamedTuple):
    name: str  # of its command, and in a store's settings
    sources: str  # what it reads, for --help
    open: Callable[[list[Path], list[str], ReadOptions, list[Path | None]], Sequence[Source]]
    """Takes the sources' paths, `--split` as it was given, and each source's `--images`."""
