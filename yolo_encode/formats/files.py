"""Walking and reading the many small files of a format that has one for each image."""

import os
import stat
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from heapq import heappop, heappush
from pathlib import Path

import msgspec
from xxhash import xxh3_128, xxh3_128_digest

from yolo_encode.support import limits

_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)
_USUAL_BYTES = 1 << 15


def listing(folder: Path) -> tuple[list[str], list[str]]:
    """The names of the folders and of the files in a folder, without hidden ones."""
    folders: list[str] = []
    files: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.name.startswith(".") and entry.name != "__MACOSX":
                (folders if entry.is_dir() else files).append(entry.name)
    return folders, files


def walk(
    top: Path, listed: Callable[[Path], tuple[list[str], list[str]]] = listing
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each folder's prefix inside `top`, and its listing. Remove a folder to pass over it.

    A folder comes once, by its plainest path, however many links lead to it.
    """
    todo, seen = [(0, "")], set()  # the number of links on the way to a folder, and its prefix
    while todo:
        links, prefix = heappop(todo)
        if (real := (folder := top / prefix).resolve()) in seen:
            continue
        seen.add(real)
        folders, files = listed(folder)
        yield prefix, folders, files
        for name in folders:
            heappush(todo, (links + (folder / name).is_symlink(), f"{prefix}{name}/"))


def read_label_file(path: str) -> bytes | str:
    """A file's bytes, or why they cannot be had. `open` would take twice the system calls."""
    try:
        descriptor = os.open(path, _FLAGS)
        try:
            if 0 < len(start := os.read(descriptor, _USUAL_BYTES)) < _USUAL_BYTES:
                return start
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                return "it is a pipe or a device, not a file"
            if status.st_size > limits.XML_BYTES:
                return limits.too_large(status.st_size, limits.XML_BYTES)
            return start + os.read(descriptor, status.st_size)
        finally:
            os.close(descriptor)
    except OSError as error:
        return f"it cannot be read ({error.strerror})"


def digest_of(facts: object, names: Sequence[str], contents: Sequence[bytes | str]) -> str:
    """One hash of plain values, of file names, and of what `read_label_file` gave."""
    digest = xxh3_128(msgspec.msgpack.encode([facts, os.fsencode("\0".join(names))]))
    for content in contents:
        digest.update(xxh3_128_digest(content.encode() if isinstance(content, str) else content))
    return digest.hexdigest()


class SeenFiles:
    """Recognises a file that comes again by another path."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, str]] = set()
        self._real_folder = cache(os.path.realpath)

    def add(self, path: str) -> bool:
        """Whether the file is new."""
        folder, name = os.path.split(os.path.realpath(path) if os.path.islink(path) else path)
        real = (self._real_folder(folder), name)
        is_new = real not in self._seen
        self._seen.add(real)
        return is_new


def storable(path: str) -> str:
    """The path, with the bytes that are not Unicode spelled out."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")


def stem(path: str) -> str:
    """A file's name without its folders and its extension."""
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def image_ids(paths: Sequence[str], among: Sequence[str]) -> list[str]:
    """Each file's stem, or its path where several of the files `among` have that stem."""
    uses = Counter(map(stem, among))
    names = zip(map(stem, paths), paths, strict=True)
    return [name if uses[name] < 2 else path.rpartition(".")[0] for name, path in names]
