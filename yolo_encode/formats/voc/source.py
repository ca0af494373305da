"""A VOC source's XML files, held in memory so that the bytes hashed are the bytes parsed."""

import os
import stat
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from xxhash import xxh3_128, xxh3_128_digest

from yolo_encode.formats.settings import Reading
from yolo_encode.formats.voc.splits import Selection, select
from yolo_encode.formats.voc.tree import Root, find_roots
from yolo_encode.support import limits
from yolo_encode.support.progress import Progress

if TYPE_CHECKING:
    from yolo_encode.formats.parsed import Parsed

_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)


class VocFolder:
    """The first `taken` of `files` are the split. The rest only add class names."""

    def __init__(self, path: Path, roots: list[Root], selection: Selection, whole: bool) -> None:
        self.path, self.problems, self.taken = path, selection.problems, len(selection.files)
        self.every_file = [name for root in roots for name in root.files]
        rest = [name for name in self.every_file if name not in selection.files] if whole else []
        self.files = [*selection.files, *rest]
        self.contents = [_read(f"{path}/{name}") for name in self.files]
        names = os.fsencode("\0".join([*self.files, "", *self.every_file]))
        digest = xxh3_128(msgspec.msgpack.encode([self.taken, selection.lists, names]))
        for content in self.contents:
            digest.update(
                xxh3_128_digest(content.encode() if isinstance(content, str) else content)
            )
        self.digest = digest.hexdigest()

    def parse(self, reading: Reading, progress: Progress) -> "Parsed":
        from yolo_encode.formats.voc.parsing import parse_voc

        return parse_voc(self, reading, progress)


def voc_folders(paths: list[Path], splits: list[str], reading: Reading) -> list[VocFolder]:
    # The class list comes from the whole source, whatever the split, unless it is given.
    whole = reading.classes is None
    trees = [find_roots(path) for path in paths]
    parts = zip(paths, trees, select(trees, splits), strict=True)
    return [VocFolder(path, roots, selection, whole) for path, roots, selection in parts]


def _read(path: str) -> bytes | str:
    """A file's bytes, or why they cannot be had. `open` would take twice the system calls."""
    try:
        descriptor = os.open(path, _FLAGS)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                return "it is a pipe or a device, not a file"
            if status.st_size > limits.XML_BYTES:
                return limits.too_large(status.st_size, limits.XML_BYTES)
            return os.read(descriptor, status.st_size)
        finally:
            os.close(descriptor)
    except OSError as error:
        return f"it cannot be read ({error.strerror})"
