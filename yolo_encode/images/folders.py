"""The folder index, and the layouts in which datasets keep their images.

docs/images.md draws the layouts as folder trees, in the order in which they are tried.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from heapq import heappop, heappush
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize
from urllib.parse import unquote

from yolo_encode.support.errors import UsageError
from yolo_encode.support.files import Paths, as_list

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".jfif"),
    *(".avif", ".jp2", ".mpo", ".pgm", ".pnm", ".ppm", ".heic", ".heif"),
)
VAL_SPELLINGS = ("val", "valid", "validation")
_IMAGE_FOLDERS = ("JPEGImages", "images", "image", "img", "imgs", "data")
_LABEL_FOLDERS = ("annotations", "annotation", "labels", "xml", "xmls")
_SPLIT_FOLDERS = (
    *("{}", "{}/images", "{}/image"),
    *("images_{}", "images-{}", "image_{}", "{}_images", "{}-images"),
)
_FEW_IMAGES = 32

Parts = tuple[str, ...]


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def split_suffix(name: str) -> tuple[str, str]:
    """Split a name into its stem and its image suffix, which is empty if it has none."""
    stem, dot, suffix = name.rpartition(".")
    return (stem, dot + suffix) if dot + suffix.lower() in IMAGE_SUFFIXES else (name, "")


def stem(path: str) -> str:
    """Return a file's name without its folders and its extension."""
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def last_part(written: str) -> str:
    return written.replace("\\", "/").rpartition("/")[2]


def fold_name(name: str) -> str:
    """Drop what systems spell differently: letter case, Unicode form and percent-escapes."""
    if not name.isascii() or "%" in name:
        name = normalize("NFC", unquote(name, errors="surrogateescape"))
    return name.lower()


def spellings(name: str) -> list[str]:
    """List a name in lower case, and then the others that mean the same split."""
    name = name.lower()
    return list(dict.fromkeys([name, *VAL_SPELLINGS])) if name in VAL_SPELLINGS else [name]


def path_parts(written: str) -> Parts:
    """Split a path at either kind of slash. An absolute path starts with the part `/`."""
    path = written.replace("\\", "/")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    return ("/", *parts) if path.startswith("/") else tuple(parts)


def is_absolute(parts: Parts) -> bool:
    return bool(parts) and (parts[0] == "/" or parts[0].endswith(":"))


class Listing(NamedTuple):
    folders: list[str]
    files: list[str]


def _scan(folder: str) -> Listing:
    folders, files = listing = Listing([], [])
    with os.scandir(folder) as entries:
        for entry in entries:
            (folders if entry.is_dir() else files).append(entry.name)
    return listing


class FolderIndex:
    """Lists each folder once, and finds written names in those listings, in any spelling."""

    def __init__(self) -> None:
        self._scan, self._child = cache(_scan), cache(self._find_child)
        self._folded, self._by_stem = cache(self._fold_names), cache(self._group_images)
        self._files = cache(lambda folder: set(self.listing(folder).files))

    def listing(self, folder: str) -> Listing:
        """List a folder. One that is missing or unreadable is empty."""
        with suppress(PermissionError):
            if os.path.isdir(folder):
                return self._scan(folder)
        return Listing([], [])

    def walk(self, top: str) -> Iterator[tuple[str, list[str], list[str]]]:
        """Yield each folder's prefix inside `top` and its listing, without hidden names.

        A folder comes once, by its plainest path, however many links lead to it. As with
        `os.walk`, the caller may remove folders to pass over them.
        """
        todo, seen = [(0, "")], set()  # the number of links on the way to a folder, and its prefix
        while todo:
            links, prefix = heappop(todo)
            folder = os.path.join(top, prefix[:-1]) if prefix else top
            if (real := os.path.realpath(folder)) in seen:
                continue
            seen.add(real)
            folders, files = (
                [name for name in names if name[0] != "." and name != "__MACOSX"]
                for names in self._scan(folder)
            )
            yield prefix, folders, files
            for name in folders:
                heappush(todo, (links + os.path.islink(f"{folder}/{name}"), f"{prefix}{name}/"))

    def find(self, base: str, parts: Sequence[str], or_file: bool = False) -> str | None:
        """Find the folder at a path below `base`, or with `or_file` also a file."""
        for i, part in enumerate(parts, 1):
            if not (base := self._child(base, part, or_file and i == len(parts))):
                return None
        return base

    def _find_child(self, folder: str, name: str, or_file: bool) -> str:
        if name == "..":
            return os.path.dirname(os.path.realpath(folder))
        if (os.path.exists if or_file else os.path.isdir)(exact := os.path.join(folder, name)):
            return exact
        names = self._folded(folder, or_file)
        found = (os.path.join(folder, names[x]) for x in spellings(fold_name(name)) if x in names)
        return next(found, "")

    def _fold_names(self, folder: str, with_files: bool) -> dict[str, str]:
        folders, files = self.listing(folder)
        names = sorted(folders + files if with_files else folders, reverse=True)
        return {fold_name(name): name for name in names}

    def find_images(self, folder: str, names: list[str], any_suffix: bool) -> list[str]:
        """Return each name as the folder spells it, or an empty string if it is not there.

        A name without an image suffix may have any. With `any_suffix`, so may every name.
        """

        def respell(name: str) -> str:
            written_stem, suffix = split_suffix(name)
            images = by_stem.get(fold_name(written_stem), [])
            images = [image for image in images if image.startswith(written_stem)] or images
            same_suffix = [image for image in images if image.lower().endswith(suffix.lower())]
            return next(iter(same_suffix or (images if any_suffix else [])), "")

        if (files := self._files(folder)).issuperset(names):
            return names
        by_stem = self._by_stem(folder)
        if len(by_stem) < _FEW_IMAGES < len(names):
            # A few plots beside a large JSON file are ruled out at once, and not name by name.
            text = fold_name("/".join(["", *names, ""]))
            by_stem = {x: by_stem[x] for x in by_stem if f"/{x}." in text or f"/{x}/" in text}
        return [name if name in files else respell(name) if by_stem else "" for name in names]

    def _group_images(self, folder: str) -> dict[str, list[str]]:
        images = sorted(filter(is_image, self.listing(folder).files))
        images.sort(key=lambda name: IMAGE_SUFFIXES.index(split_suffix(name)[1].lower()))
        by_stem = defaultdict(list)
        for name in images:
            by_stem[fold_name(stem(name))].append(name)
        return by_stem


class Search(NamedTuple):
    """The absolute folders in which one source's images are looked for."""

    folders: list[str]
    given: str | None = None  # the folder of --images, which is then the only one


class Layout(NamedTuple):
    """One way to read written paths: drop their first parts, and look below `base`."""

    base: str
    dropped: int

    def resolve(self, index: FolderIndex, written_folder: str) -> str | None:
        return index.find(self.base, path_parts(written_folder)[self.dropped :])


def given_folders(images: Paths | None, sources: int) -> list[Path | None]:
    """Check `--images`, given once or once for each source, and return each source's folder."""
    folders = [Path(folder) for folder in as_list(images)]
    if len(folders) not in (0, 1, sources):
        raise UsageError(f"Give --images once, or once for each of the {sources} sources.")
    if missing := [folder for folder in folders if not folder.is_dir()]:
        raise UsageError(f"--images {missing[0]}: there is no such folder.")
    paths: list[Path | None] = [folder.resolve() for folder in folders] or [None]
    return paths * (sources // len(paths))


def usual_folders(index: FolderIndex, source: Path) -> list[str]:
    """List the folders near a source that may have its images, in the order of docs/images.md."""
    source = Path(os.path.abspath(source))
    home = source if source.is_dir() else source.parent
    # For labels in annotations/train/, the images are expected beside annotations/.
    above = home.parent.parent if home.parent.name.lower() in _LABEL_FOLDERS else home.parent
    inside, beside = ([base / name for name in _IMAGE_FOLDERS] for base in (home, above))
    root = [above] if _holds_labels(home.name) or above != home.parent else []

    def named_for(words: list[str], bases: list[Path]) -> list[Path]:
        return [base / split for split in _split_folders(words) for base in bases]

    # annotations/instances_val2017.json has its images in val2017/.
    file_words = _split_words(source.stem) if home != source else []
    # Of a folder that is not for labels alone, only the whole name counts: cam_1 is not cam.
    folder_words = _split_words(home.name) if _holds_labels(home.name) else [home.name]
    paths = [
        home,
        *named_for(file_words, [home, *inside, *beside, *root]),
        *inside,
        *named_for(folder_words, [*beside, above]),
        *beside,
        *root,
    ]
    return list(dict.fromkeys(filter(None, (index.find("", path.parts) for path in paths))))


def list_layouts(
    index: FolderIndex, search: Search, xml_folder: str, written_folders: Collection[str]
) -> list[Layout]:
    """List the layouts for names in `written_folders`. Whole names go before shortened ones."""
    bases = _folders_near_xml(index, search, xml_folder) if xml_folder else search.folders
    written = [path_parts(folder) for folder in written_folders]
    # Names lose only the leading folders that all of them have.
    shared = len([*takewhile(lambda level: len(set(level)) == 1, zip(*written, strict=False))])
    shortened = [Layout(base, dropped) for dropped in range(1, shared + 1) for base in bases]
    if shared and is_absolute(written[0]):
        folder = index.find("/", written[0][:shared])
        as_written = [Layout(folder, shared)] if folder else []
        return [*shortened, *as_written] if search.given else [*as_written, *shortened]
    if any(written) and search.folders and not search.given:
        bases = [*bases, os.path.dirname(search.folders[0])]  # paths from the dataset's root
    return [*(Layout(base, 0) for base in bases), *shortened]


def _folders_near_xml(index: FolderIndex, search: Search, xml_folder: str) -> list[str]:
    """For XML files in `a/Annotations/b`, list that folder, `a/JPEGImages/b`, and so on."""
    parts = xml_folder.split("/")
    paths = [parts, *([*parts, name] for name in _IMAGE_FOLDERS)]
    for i, part in enumerate(parts):
        if _holds_labels(part):
            before, after = parts[:i], parts[i + 1 :]
            names = [*_split_folders(_split_words(part)), *_IMAGE_FOLDERS]
            paths += [[*before, *name.split("/"), *after] for name in names]
            paths += [[*before, *name.split("/"), *after[1:]] for name in _split_folders(after[:1])]
            paths += [*([*before, name] for name in _IMAGE_FOLDERS), before, after]
    found = (index.find(base, path) for path in [*paths, []] for base in search.folders)
    return list(dict.fromkeys(filter(None, found)))


def _holds_labels(folder_name: str) -> bool:
    return any(word in _LABEL_FOLDERS for word in re.split(r"[-_. ]", folder_name.lower()))


def _split_words(name: str) -> list[str]:
    """List what labels may be named after: `instances_val2017` gives `val2017` and `val` too."""
    words = [name, *reversed(re.split(r"[-_. ]", name))]
    words += [re.sub(r"(?<=\D)20\d\d$", "", word) for word in words]
    general = {"", *_LABEL_FOLDERS, *map(str.lower, _IMAGE_FOLDERS)}
    return [word for word in dict.fromkeys(words) if word.lower() not in general]


def _split_folders(splits: Sequence[str]) -> list[str]:
    return [pattern.format(split) for split in splits if split for pattern in _SPLIT_FOLDERS]
