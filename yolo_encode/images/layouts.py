"""The layouts in which datasets keep their images, in the order in which they are tried.

docs/images.md draws them as folder trees.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from yolo_encode.images.folders import FolderIndex, Parts, is_absolute, path_parts
from yolo_encode.support.errors import UsageError
from yolo_encode.support.files import Paths, as_list

_IMAGE_FOLDERS = ("JPEGImages", "images", "image", "img", "imgs", "data")
_LABEL_FOLDERS = ("annotations", "annotation", "labels", "xml", "xmls")
_SPLIT_FOLDERS = (
    *("{}", "{}/images", "{}/image"),
    *("images_{}", "images-{}", "image_{}", "{}_images", "{}-images"),
)


class Search(NamedTuple):
    """The absolute folders in which one source's images are looked for."""

    folders: list[str]
    given: str | None = None  # the folder of --images, which is then the only one


class Layout(NamedTuple):
    """One way to read written paths: drop their first parts, and look below `base`."""

    base: str
    dropped: int

    def resolve(self, index: FolderIndex, written_folder: str) -> str | None:
        return index.find_folder(self.base, path_parts(written_folder)[self.dropped :])


def given_folders(images: Paths | None, sources: int) -> list[Path | None]:
    """Check `--images`, given once or once for each source, and return each source's folder."""
    folders = [Path(folder) for folder in as_list(images)]
    if len(folders) not in (0, 1, sources):
        raise UsageError(f"Give --images once, or once for each of the {sources} sources.")
    for folder in folders:
        if not folder.is_dir():
            raise UsageError(f"--images {folder}: there is no such folder.")
    if not folders:
        return [None] * sources
    return [*folders] if len(folders) > 1 else [folders[0]] * sources


def plan_search(index: FolderIndex, source: Path, given: Path | None) -> Search:
    """List the folders to look in: the given one, or else the usual ones near the source."""
    if given:
        return Search([os.path.abspath(given)], os.path.abspath(given))
    source = Path(os.path.abspath(source))
    home = source if source.is_dir() else source.parent
    # For labels in annotations/train/, the images are expected beside annotations/.
    above = home.parent.parent if home.parent.name.lower() in _LABEL_FOLDERS else home.parent
    inside = [(home, [name]) for name in _IMAGE_FOLDERS]
    beside = [(above, [name]) for name in _IMAGE_FOLDERS]
    root: list[tuple[Path, list[str]]] = [(above, [])]
    if not _holds_labels(home.name) and above == home.parent:
        root = []

    paths: list[tuple[Path, list[str]]] = [(home, [])]
    if home != source:  # annotations/instances_val2017.json has its images in val2017/
        for split in _split_folders(_split_words(source.stem)):
            paths += [(base, [*parts, *split]) for base, parts in [(home, []), *inside, *beside]]
            paths += [(above, split) for _ in root]
    paths += inside
    # Of a folder that is not for labels alone, only the whole name counts: cam_1 is not cam.
    words = _split_words(home.name) if _holds_labels(home.name) else [home.name]
    for split in _split_folders(words):
        paths += [(base, [*parts, *split]) for base, parts in [*beside, (above, [])]]
    found = (index.find_folder(str(base), parts) for base, parts in [*paths, *beside, *root])
    return Search(list(dict.fromkeys(filter(None, found))))


def list_layouts(
    index: FolderIndex, search: Search, label_folder: str, written_folders: Collection[str]
) -> Iterator[Layout]:
    """Yield the layouts for names in `written_folders`. Whole names go before shortened ones."""
    bases = _folders_near(index, search, label_folder)
    written = [path_parts(folder) for folder in written_folders]
    shared = shared_start(written)
    if shared and is_absolute(written[0]):
        folder = index.find_folder("/", written[0][:shared])
        as_written = [Layout(folder, shared)] if folder else []
        shortened = [Layout(base, drop) for drop in range(1, shared + 1) for base in bases]
        yield from [*shortened, *as_written] if search.given else [*as_written, *shortened]
        return
    yield from (Layout(base, 0) for base in bases)
    if any(written) and search.folders and not search.given:
        yield Layout(os.path.dirname(search.folders[0]), 0)  # paths from the dataset's root
    yield from (Layout(base, drop) for drop in range(1, shared + 1) for base in bases)


def shared_start(paths: Iterable[Parts]) -> int:
    """Count the leading folders that all paths share. No name ever loses more than these."""
    return len([*takewhile(lambda level: len(set(level)) == 1, zip(*paths, strict=False))])


def _folders_near(index: FolderIndex, search: Search, label_folder: str) -> list[str]:
    """For XML files in `a/Annotations/b`, list that folder, `a/JPEGImages/b`, and so on."""
    if not label_folder:
        return search.folders
    parts = label_folder.split("/")
    paths = [parts, *([*parts, name] for name in _IMAGE_FOLDERS)]
    for i, part in enumerate(parts):
        if _holds_labels(part):
            before, after = parts[:i], parts[i + 1 :]
            paths += [[*before, *split, *after] for split in _split_folders(_split_words(part))]
            if after:
                paths += [[*before, name, *after] for name in _IMAGE_FOLDERS]
                paths += [[*before, *split, *after[1:]] for split in _split_folders(after[:1])]
            paths += [[*before, name] for name in _IMAGE_FOLDERS]
            paths += [before, after]
    found = (index.find_folder(base, path) for path in [*paths, []] for base in search.folders)
    return list(dict.fromkeys(filter(None, found)))


def _holds_labels(folder_name: str) -> bool:
    return any(word in _LABEL_FOLDERS for word in re.split(r"[-_. ]", folder_name.lower()))


def _split_words(name: str) -> list[str]:
    """List what labels may be named after: `instances_val2017` gives `val2017` and `val` too."""
    words = [name, *reversed(re.split(r"[-_. ]", name))]
    words += [re.sub(r"(?<=\D)20\d\d$", "", word) for word in words]
    general = {"", *_LABEL_FOLDERS, *map(str.lower, _IMAGE_FOLDERS)}
    return [word for word in dict.fromkeys(words) if word.lower() not in general]


def _split_folders(splits: Sequence[str]) -> list[list[str]]:
    return [pattern.format(split).split("/") for split in splits for pattern in _SPLIT_FOLDERS]
