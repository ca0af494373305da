"""Where a path that a dataset wrote, perhaps on another machine, leads on this one."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path
from unicodedata import normalize

from yolo_encode.formats.files import listing
from yolo_encode.formats.splits import role, spellings

Parts = tuple[str, ...]

_LONGEST_TAIL = 64  # folders


def parts_of(written: str) -> Parts:
    """The folders of a path with either kind of slash. An absolute one starts with `/`."""
    path = written.replace("\\", "/")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    return ("/", *parts) if path.startswith("/") else tuple(parts)


def is_absolute(parts: Parts) -> bool:
    return bool(parts) and (parts[0] == "/" or parts[0].endswith(":"))


def folded(name: str) -> str:
    """The name as Windows and macOS compare it."""
    return (name if name.isascii() else normalize("NFC", name)).lower()


def tails(parts: Parts, split: str, most: int) -> Iterator[Parts]:
    """The path whole, and then without up to `most` leading folders, but never its split's."""
    own = role(split)
    named = [at for at, part in enumerate(parts) if own and role(part) == own]
    last = min([most, *named[-1:]])
    yield parts
    for start in range(max(1, len(parts) - _LONGEST_TAIL), last + 1):
        yield parts[start:]


def shared_start(paths: Iterable[Parts]) -> int:
    """How many leading folders all of these paths have in common."""
    return len([*takewhile(lambda level: len(set(level)) == 1, zip(*paths, strict=False))])


class Disk:
    """Lists each folder once."""

    def __init__(self) -> None:
        self.listing = cache(self._listing)
        self._by_folded = cache(self._folded_names)

    def _listing(self, folder: Path) -> tuple[list[str], list[str]]:
        return listing(folder) if os.path.isdir(folder) else ([], [])

    def _folded_names(self, folder: Path) -> dict[str, str]:
        """Each name in a folder by itself, and by its folded form unless two share that."""
        folders, files = self.listing(folder)
        names: dict[str, str] = {}
        for name in (*folders, *files):
            names[folded(name)] = "" if folded(name) in names else name
        return names | {name: name for name in (*folders, *files)}

    def name_in(self, folder: Path, name: str) -> str:
        """The name as the folder spells it, or an empty string."""
        names = self._by_folded(folder)
        return names.get(name) or names.get(folded(name), "")

    def find(self, base: Path, parts: Sequence[str]) -> Path | None:
        """What exists at that path, in any letter case and with `val` for `valid`."""
        path = base
        for part in parts:
            if part == "..":
                path = path.resolve().parent
            elif os.path.exists(path / part):
                path = path / part
            elif found := [own for x in spellings(part) if (own := self.name_in(path, x))]:
                path = path / found[0]
            else:
                return None
        return path

    def first(self, ways: Iterable[tuple[Path, Parts]]) -> Path | None:
        return next(filter(None, (self.find(base, parts) for base, parts in ways)), None)
