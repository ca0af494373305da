"""The folder index: what is on disk, listed once, under every spelling that people write."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from heapq import heappop, heappush
from typing import NamedTuple
from unicodedata import normalize
from urllib.parse import unquote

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
