"""From paths to `Annotations`, in any format: open, parse, clean."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yolo_encode.formats.format import Format, Source
from yolo_encode.formats.options import ReadOptions
from yolo_encode.images.finding import ImageFinder, search_for
from yolo_encode.images.folders import given_folders
from yolo_encode.support.errors import UsageError
from yolo_encode.support.files import Paths, as_list
from yolo_encode.support.options import resolve
from yolo_encode.support.parallel import Progress, no_progress

if TYPE_CHECKING:
    from yolo_encode.core.annotations import Annotations

# The options that still matter after reading, and so pass from a reader to a build.
_LASTING = ("exif", "keep_difficult", "keep_crowd")


def open_sources(
    source_format: Format,
    given: Paths,
    splits: Paths | None,
    reading: ReadOptions,
    images: Paths | None = None,
) -> Sequence[Source]:
    paths = [Path(path) for path in as_list(given)]
    if not paths:
        raise UsageError("Give at least one source.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise UsageError("A source is given twice, which would double its images.")
    folders = _image_folders(images, len(paths))
    return source_format.open(paths, as_list(splits), reading, folders)


def read(
    sources: Sequence[Source],
    reading: ReadOptions,
    finder: ImageFinder,
    progress: Progress = no_progress,
    like: ReadOptions | None = None,
) -> Annotations:
    from yolo_encode.formats.cleaning.clean import clean  # an up-to-date run is spared NumPy

    parsed = [source.parse(reading, progress) for source in sources]
    return clean(parsed, [str(source.path) for source in sources], reading, finder, like)


def read_paths(
    source_format: Format, paths: Paths, images: Paths | None, options: Mapping[str, Any]
) -> Annotations:
    """The work of each format's public `read_` function."""
    reading = resolve(ReadOptions, options, source_format=source_format.name)
    sources = open_sources(source_format, paths, options.get("split"), reading, images)
    given = _image_folders(images, len(sources))
    pairs = zip(sources, given, strict=True)
    finder = ImageFinder([search_for(own.path, folder, own.image_folder) for own, folder in pairs])
    data = read(sources, reading, finder)
    return replace(
        data,
        source_paths=[source.path.absolute() for source in sources],
        image_folders=[
            folder.absolute() if (folder := source.image_folder or own) else None
            for source, own in zip(sources, given, strict=True)
        ],
        options={name: options[name] for name in _LASTING if name in options},
    )


def _image_folders(images: Paths | None, sources: int) -> list[Path | None]:
    return [*given_folders(images, sources)] or [None] * sources
