"""From paths to `Annotations`, in any format: open, parse, clean."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yolo_encode.formats.format import Format, Source
from yolo_encode.formats.settings import Reading
from yolo_encode.images.finding import ImageFinder
from yolo_encode.support.errors import UsageError
from yolo_encode.support.options import resolve
from yolo_encode.support.paths import Paths, as_list
from yolo_encode.support.progress import Progress, no_progress

if TYPE_CHECKING:
    from yolo_encode.model.annotations import Annotations


def open_sources(
    source_format: Format, given: Paths, splits: Paths | None, reading: Reading
) -> Sequence[Source]:
    paths = [Path(path) for path in as_list(given)]
    if not paths:
        raise UsageError("Give at least one source.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise UsageError("A source is given twice, which would double its images.")
    return source_format.open(paths, as_list(splits), reading)


def read(
    sources: Sequence[Source],
    reading: Reading,
    finder: ImageFinder,
    progress: Progress = no_progress,
) -> Annotations:
    from yolo_encode.formats.cleaning.joining import clean  # an up-to-date run is spared NumPy

    parsed = [source.parse(reading, progress) for source in sources]
    return clean(parsed, [str(source.path) for source in sources], reading, finder)


def read_paths(
    source_format: Format, paths: Paths, images: Paths | None, options: Mapping[str, Any]
) -> Annotations:
    """The work of each format's public `read_` function."""
    reading = resolve(Reading, options, source_format=source_format.name)
    sources = open_sources(source_format, paths, options.get("split"), reading)
    return read(sources, reading, ImageFinder.for_sources([s.path for s in sources], images))
