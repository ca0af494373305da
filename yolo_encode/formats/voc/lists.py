"""Which XML files the lines of a split list name."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

from yolo_encode.formats.splits import last_role, telling
from yolo_encode.formats.voc.tree import Root
from yolo_encode.images.names import IMAGE_SUFFIXES
from yolo_encode.support.text import clean_name

File = tuple[int, str]  # the place of its root, and its path inside the source
_Key = tuple[str, ...]  # telling folders, and last a name

_FLAG_OR_COMMENT = re.compile(r"(\s+[-+]?\d)?(\s+#.*)?$")


class FileIndex:
    """Finds a line's files in a few look-ups, however many folders repeat its name.

    A line and a file agree if the folders of one end with all the folders of the other.
    """

    def __init__(self, roots: Sequence[Root], files: Iterable[File]) -> None:
        self._whole: dict[_Key, list[File]] = defaultdict(list)
        self._endings: dict[_Key, list[File]] = defaultdict(list)
        self._written: dict[str, File] = {}
        # A source such as data/test is in that split, though its files' paths do not say so.
        self._roles = [last_role(os.path.abspath(root.path).split(os.sep)) for root in roots]
        # With one root, its own name need not be the one that the list was written under.
        start = len(roots[0].prefix) if len(roots) == 1 else 0
        folders_of = cache(lambda folder: telling(folder.split("/")))
        for file in files:
            path = file[1][start:-4]
            folder, _, name = path.rpartition("/")
            key = (*folders_of(folder), _fold(name))
            self._whole[key].append(file)
            for at in range(1, len(key)):
                self._endings[key[at:]].append(file)
            self._written[path] = file

    def matches(self, line: str) -> list[File]:
        """Tries the line whole, then without a comment or flag, then without a suffix."""
        if line.startswith("#"):
            return self._find([], line)
        bare = _FLAG_OR_COMMENT.sub("", line, count=1).strip('"')
        second_column = bare.rpartition(" ")[2] if bare.lower().endswith(".xml") else ""
        for reading in (line, bare, second_column):
            *folders, name = reading.replace("\\", "/").split("/")
            if files := self._find(folders, name):
                return files
            stem, suffix = os.path.splitext(name)
            if suffix.lower() in (".xml", *IMAGE_SUFFIXES) and (files := self._find(folders, stem)):
                return files
        return []

    def _find(self, folders: list[str], name: str) -> list[File]:
        key = (*telling(folders), _fold(name))
        files = self._whole.get(key) or self._endings.get(key)
        if not files:
            return self._in_fewer_folders(key, last_role(folders))
        if len(files) > 1 and len(self._roles) == 1:  # as xml/a and labels/a, or a and A
            exact = self._written.get("/".join([*folders, name]))
            return [exact] if exact else files
        return files

    def _in_fewer_folders(self, key: _Key, line_role: str | None) -> list[File]:
        for at in range(1, len(key)):
            if files := self._whole.get(key[at:]):
                if line_role is None or at < len(key) - 1:
                    return files
                return [file for file in files if self._roles[file[0]] in (None, line_role)]
        return []


def _fold(name: str) -> str:
    return name.lower() if name.isascii() and name.isalnum() else clean_name(name).lower()
