"""Annotation files to columns. Each format parses; cleaning is shared."""

from collections.abc import Sequence
from typing import Unpack, cast

from yolo_encode.annotations import Annotations
from yolo_encode.images import ImageFinder, ImagesOption
from yolo_encode.parallel import Progress, no_progress
from yolo_encode.readers.cleaning import clean
from yolo_encode.readers.parsed import Parsed
from yolo_encode.settings import Options, ReadOptions, Settings, StrPath, as_list, resolve
from yolo_encode.sources import JsonFile, Source, open_sources


def read_voc(
    sources: StrPath | Sequence[StrPath],
    *,
    images: ImagesOption = None,
    **options: Unpack[ReadOptions],
) -> Annotations:
    """Read and clean folders of Pascal VOC XML, as `yolo-encode voc` does."""
    return _read_paths("voc", sources, images, options)


def read_coco(
    sources: StrPath | Sequence[StrPath],
    *,
    images: ImagesOption = None,
    **options: Unpack[ReadOptions],
) -> Annotations:
    """Read and clean COCO JSON files, as `yolo-encode coco` does."""
    return _read_paths("coco", sources, images, options)


def read(
    sources: Sequence[Source],
    settings: Settings,
    finder: ImageFinder,
    progress: Progress = no_progress,
) -> Annotations:
    parsed = [_parse(source, progress) for source in sources]
    return clean(parsed, [str(source.path) for source in sources], settings, finder)


def _parse(source: Source, progress: Progress) -> Parsed:
    # Each format pays only for its own parser's import.
    if isinstance(source, JsonFile):
        from yolo_encode.readers.coco import parse_coco

        return parse_coco(source, progress)
    from yolo_encode.readers.voc import parse_voc

    return parse_voc(source, progress)


def _read_paths(
    source_format: str,
    paths: StrPath | Sequence[StrPath],
    images: ImagesOption,
    options: ReadOptions,
) -> Annotations:
    settings = resolve(source_format, cast(Options, options))
    sources = open_sources(as_list(paths), as_list(options.get("split")), settings)
    return read(sources, settings, ImageFinder.for_sources([s.path for s in sources], images))
