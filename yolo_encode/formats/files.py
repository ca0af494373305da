"""Reading and hashing the many small files of a format that has one for each image."""

import os
import stat
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache

import msgspec
from xxhash import xxh3_128, xxh3_128_digest

from yolo_encode.images.checksums import PASSING_FAILURES
from yolo_encode.images.folders import stem
from yolo_encode.support import limits

_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)
_USUAL_BYTES = 1 << 15
_COMMANDS = {
    "voc": ((".xml",), "For Pascal VOC XML, give its folder to `yolo-encode voc`."),
    "coco": ((".json",), "For COCO JSON, use `yolo-encode coco FILE`."),
    "yolo": ((".txt", ".yaml", ".yml", ".data"), "For YOLO labels, use `yolo-encode yolo`."),
    "": ((".zip", ".tar", ".tgz", ".gz", ".7z", ".rar"), "Unpack the archive first."),
}


def suggest_command(names: Iterable[str], tried: str) -> str:
    """Say what reads files like these, where the command `tried` does not. It may be nothing."""
    suffixes = {os.path.splitext(name)[1].lower() for name in names}
    return "".join(
        f" {advice}"
        for command, (known, advice) in _COMMANDS.items()
        if command != tried and suffixes.intersection(known)
    )


def read_label_file(path: str) -> bytes | str:
    """Return a file's bytes, or why they cannot be had. `open` takes twice the system calls."""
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
        if error.errno in PASSING_FAILURES:
            raise
        return f"it cannot be read ({error.strerror})"


def digest_of(facts: object, names: Sequence[str], contents: Sequence[bytes | str]) -> str:
    """Hash plain values, file names, and what `read_label_file` gave."""
    digest = xxh3_128(
        msgspec.msgpack.encode([facts, "\0".join(names).encode(errors="surrogateescape")])
    )
    for content in contents:
        digest.update(xxh3_128_digest(content.encode() if isinstance(content, str) else content))
    return digest.hexdigest()


class SeenFiles:
    """Recognises a file that comes again by another path."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, str]] = set()
        self._real_folder = cache(os.path.realpath)

    def add(self, path: str) -> bool:
        """Note a file, and tell whether it is new."""
        folder, name = os.path.split(os.path.realpath(path) if os.path.islink(path) else path)
        real = (self._real_folder(folder), name)
        is_new = real not in self._seen
        self._seen.add(real)
        return is_new


def storable(path: str) -> str:
    """Spell out the bytes of a path that are not Unicode."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")


def image_ids(paths: Sequence[str], among: Iterable[str]) -> list[str]:
    """Give each file its stem as its id, or its path if several files `among` have that stem."""
    uses = Counter(map(stem, among))
    names = zip(map(stem, paths), paths, strict=True)
    return [name if uses[name] < 2 else path.rpartition(".")[0] for name, path in names]
