"""The table of formats, and reading any of them: open, parse, find the images, clean."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from yolo_encode.formats.coco.source import open_coco
from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.voc.source import open_voc
from yolo_encode.formats.yolo.source import open_yolo
from yolo_encode.images.folders import FolderIndex, Search, given_folders, usual_folders
from yolo_encode.images.locate import Entries, FoundImages, locate_images
from yolo_encode.support.errors import UsageError
from yolo_encode.support.files import Paths, as_list
from yolo_encode.support.options import documents, resolve
from yolo_encode.support.parallel import Progress, no_progress

if TYPE_CHECKING:
    from yolo_encode.core.annotations import Annotations
    from yolo_encode.formats.parsed import Parsed

# The options that still matter after reading, and so pass from a reader to a build.
_LASTING_OPTIONS = ("exif", "pair_by", "keep_difficult", "keep_crowd")


class Source(Protocol):
    """Annotation files that are found and hashed, but not yet parsed."""

    path: Path
    digest: str  # of exactly the bytes that will be parsed
    image_folder: Path | None  # where the source knows its images to be; None to look for them


class Format(NamedTuple):
    """An input format.

    `open` takes the sources' paths, `--split`, the options, each source's `--images` and the
    folder index. An up-to-date run calls nothing else, so only `parse` may import NumPy.
    """

    name: str  # of its command, and in a store's settings
    sources: str  # what it reads, for --help
    open: Callable[
        [list[Path], list[str], ReadOptions, list[Path | None], FolderIndex], Sequence[Source]
    ]
    parse: Callable[[Any, ReadOptions, Progress], Parsed]


def _format(name: str, sources: str, open_sources: Any) -> Format:
    """Make a format whose parser is imported on first use, as an up-to-date run is spared NumPy."""
    parser = f"yolo_encode.formats.{name}.parsing:parse_{name}"
    return Format(name, sources, open_sources, lambda *args: resolve_name(parser)(*args))


VOC = _format("voc", "folders of Pascal VOC XML", open_voc)
COCO = _format("coco", "COCO JSON files", open_coco)
YOLO = _format("yolo", "YOLO text labels: a data.yaml, a .data file or a folder", open_yolo)
FORMATS = {source_format.name: source_format for source_format in (VOC, COCO, YOLO)}


class OpenSources:
    """Opened sources of one format, and where their images are looked for."""

    def __init__(
        self,
        source_format: Format,
        paths: Paths,
        splits: Paths | None,
        options: ReadOptions,
        images: list[Path | None],
    ) -> None:
        self.format, self.options, self.index = source_format, options, FolderIndex()
        given = [Path(path) for path in as_list(paths)]
        if not given:
            raise UsageError("Give at least one source.")
        # Annotations in memory may be two splits of one folder.
        if source_format.name != "Annotations" and len({*map(Path.resolve, given)}) < len(given):
            raise UsageError("A source is given twice, which would double its images.")
        at_hand = [folder if folder and folder.is_dir() else None for folder in images]
        self.sources = source_format.open(given, as_list(splits), options, at_hand, self.index)
        self.searches = []
        for source, folder in zip(self.sources, images, strict=True):
            known = source.image_folder or folder
            folders = [os.path.abspath(known)] if known else usual_folders(self.index, source.path)
            self.searches.append(Search(folders, str(folder) if folder else None))

    def parse(self, progress: Progress = no_progress) -> tuple[list[Parsed], list[FoundImages]]:
        """Parse each source, and settle the files of its images."""
        options, found = self.options, []
        parsed = [self.format.parse(source, options, progress) for source in self.sources]
        for source, search in zip(parsed, self.searches, strict=True):
            entries = Entries(source.label_files, source.file_names, source.sizes)
            found.append(locate_images(self.index, search, entries, options.pair_by, options.exif))
        return parsed, found

    def clean(
        self, parsed: list[Parsed], found: list[FoundImages], like: ReadOptions | None = None
    ) -> Annotations:
        from yolo_encode.formats.cleaning.clean import clean

        paths = [str(source.path) for source in self.sources]
        return clean(parsed, paths, self.options, found, like)


def _read(
    source_format: Format, paths: Paths, images: Paths | None, keywords: Mapping[str, Any]
) -> Annotations:
    """Do the work of each format's public `read_` function."""
    options = resolve(ReadOptions, keywords, source_format=source_format.name)
    given = given_folders(images, len(as_list(paths)))
    opened = OpenSources(source_format, paths, keywords.get("split"), options, given)
    folders = (source.image_folder or given[i] for i, source in enumerate(opened.sources))
    data, renames = opened.clean(*opened.parse()), dict(options.rename)
    return replace(
        data,
        yolo_names=tuple((number, renames.get(name, name)) for number, name in data.yolo_names),
        source_paths=[source.path.absolute() for source in opened.sources],
        image_folders=[folder and folder.absolute() for folder in folders],
        options={name: keywords[name] for name in _LASTING_OPTIONS if name in keywords},
    )


@documents(ReadOptions, source_format="voc")
def read_voc(sources: Paths, *, images: Paths | None = None, **options: Any) -> Annotations:
    """Read and clean folders of Pascal VOC XML, as `yolo-encode voc` does.

    Args:
        sources: One folder, or a list of them.
        images: The images' folder, or one for each source. By default they are found nearby.
        **options: Any of these.
    """
    return _read(VOC, sources, images, options)


@documents(ReadOptions, source_format="coco")
def read_coco(sources: Paths, *, images: Paths | None = None, **options: Any) -> Annotations:
    """Read and clean COCO JSON files, as `yolo-encode coco` does.

    Args:
        sources: One file, or a list of them.
        images: The images' folder, or one for each source. By default they are found nearby.
        **options: Any of these.
    """
    return _read(COCO, sources, images, options)


@documents(ReadOptions, source_format="yolo")
def read_yolo(sources: Paths, *, images: Paths | None = None, **options: Any) -> Annotations:
    """Read and clean YOLO text datasets, as `yolo-encode yolo` does.

    Args:
        sources: A `data.yaml`, a Darknet `.data` file or a folder, or a list of them.
        images: The images' folder, or one for each source, if they are not where it says.
        **options: Any of these.
    """
    return _read(YOLO, sources, images, options)
