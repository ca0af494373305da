"""The layouts in which datasets keep their images, in the order in which they are tried.

docs/images.md draws them as folder trees.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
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

Parts = tuple[str, ...]


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def split_suffix(name: str) -> tuple[str, str]:
    """Split a name into its stem and its image suffix, which is empty if it has none."""
    stem, dot, suffix = name.rpartition(".")
    return (stem, dot + suffix) if is_image(dot + suffix) else (name, "")


def stem(path: str) -> str:
    """Return a file's name without its folders and its extension."""
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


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


class FolderIndex:
    """Lists each folder once, and finds written names in those listings."""

    def __init__(self) -> None:
        self._listings: dict[str, Listing] = {}
        self._files: dict[str, set[str]] = {}
        self._by_stem: dict[str, dict[str, list[str]]] = {}
        self._folded: dict[str, dict[str, str]] = {}

    def listing(self, folder: str) -> Listing:
        """List a folder. One that is missing or unreadable is empty."""
        if folder in self._listings or os.path.isdir(folder):
            with suppress(PermissionError):
                return self._scan(folder)
        return Listing([], [])

    def _scan(self, folder: str) -> Listing:
        if folder not in self._listings:
            listing = Listing([], [])
            with os.scandir(folder) as entries:
                for entry in entries:
                    (listing.folders if entry.is_dir() else listing.files).append(entry.name)
            self._listings[folder] = listing
        return self._listings[folder]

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

    def find(self, base: str, parts: Sequence[str]) -> str | None:
        """Find the file or folder at a path below `base`, in any spelling."""
        path = base
        for part in parts:
            if part == "..":
                path = os.path.dirname(os.path.realpath(path))
            elif os.path.exists(exact := os.path.join(path, part)):
                path = exact
            else:
                names = self._folded_names(path)
                found = [names[name] for name in spellings(fold_name(part)) if name in names]
                if not found:
                    return None
                path = os.path.join(path, found[0])
        return path

    def find_folder(self, base: str, parts: Sequence[str]) -> str | None:
        path = self.find(base, parts)
        return path if path and os.path.isdir(path) else None

    def _folded_names(self, folder: str) -> dict[str, str]:
        if folder not in self._folded:
            folders, files = self.listing(folder)
            # Images are left to `find_images`, and may be very many.
            names = [name for name in files if not name.endswith(IMAGE_SUFFIXES)] + folders
            self._folded[folder] = {fold_name(name): name for name in sorted(names, reverse=True)}
        return self._folded[folder]

    def find_images(self, folder: str, names: list[str], any_suffix: bool = False) -> list[str]:
        """Return each name as the folder spells it, or an empty string if it is not there.

        A name without an image suffix may have any. With `any_suffix`, so may every name.
        """
        if folder not in self._files:
            self._files[folder] = set(self.listing(folder).files)
        files = self._files[folder]
        if files.issuperset(names):
            return names
        by_stem = self._images_by_stem(folder)
        if not by_stem:
            return [name if name in files else "" for name in names]

        def respell(name: str) -> str:
            written_stem, suffix = split_suffix(name)
            images = by_stem.get(fold_name(written_stem), [])
            images = [image for image in images if image.startswith(written_stem)] or images
            same_suffix = [image for image in images if image.lower().endswith(suffix.lower())]
            return next(iter(same_suffix or (images if any_suffix else [])), "")

        return [name if name in files else respell(name) for name in names]

    def _images_by_stem(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._by_stem:
            by_stem = self._by_stem[folder] = {}
            images = sorted(filter(is_image, self.listing(folder).files))
            images.sort(key=lambda name: IMAGE_SUFFIXES.index(split_suffix(name)[1].lower()))
            for name in images:
                by_stem.setdefault(fold_name(name.rpartition(".")[0]), []).append(name)
        return self._by_stem[folder]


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
