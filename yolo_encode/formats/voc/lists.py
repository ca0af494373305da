"""Matching the lines of a split list to XML files."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from yolo_encode.formats.splits import distinctive_words, innermost_role
from yolo_encode.images.folders import IMAGE_SUFFIXES
from yolo_encode.support.text import clean_name

XmlFile = tuple[int, str]  # the number of its root, and its path inside that root
_Key = tuple[str, ...]  # the distinctive words of its folders, and last its name

_FLAG_OR_COMMENT = re.compile(r"(\s+[-+]?\d)?(\s+#.*)?$")


class ListMatcher:
    """Finds a line's files in a few look-ups, however many folders repeat its name.

    A line and a file agree if the folders of one end with all the folders of the other.
    """

    def __init__(self, roots: Sequence[Path], files: Iterable[tuple[XmlFile, str]]) -> None:
        """Index `files`, each with the path under which a list would name it."""
        self._whole: dict[_Key, list[XmlFile]] = defaultdict(list)
        self._endings: dict[_Key, list[XmlFile]] = defaultdict(list)
        self._exact: dict[str, XmlFile] = {}
        # A source such as data/test is in that split, though its files' paths do not say so.
        self._roles = [innermost_role(os.path.abspath(root).split(os.sep)) for root in roots]
        words_of = cache(lambda folder: distinctive_words(folder.split("/")))
        for file, path in files:
            folder, _, name = path[:-4].rpartition("/")
            key = (*words_of(folder), _fold_id(name))
            self._whole[key].append(file)
            for start in range(1, len(key)):
                self._endings[key[start:]].append(file)
            self._exact[path[:-4]] = file

    def match(self, line: str) -> list[XmlFile]:
        """Try the line whole, then without a comment or flag, and each without a suffix."""
        if line.startswith("#"):
            return self._find([], line)
        bare = _FLAG_OR_COMMENT.sub("", line, count=1).strip('"')
        second_column = bare.rpartition(" ")[2] if bare.lower().endswith(".xml") else ""
        for text in (line, bare, second_column):
            *folders, name = text.replace("\\", "/").split("/")
            if files := self._find(folders, name):
                return files
            stem, suffix = os.path.splitext(name)
            if suffix.lower() in (".xml", *IMAGE_SUFFIXES) and (files := self._find(folders, stem)):
                return files
        return []

    def _find(self, folders: list[str], name: str) -> list[XmlFile]:
        key = (*distinctive_words(folders), _fold_id(name))
        if files := self._whole.get(key) or self._endings.get(key):
            # Spelling settles it between xml/a and labels/a, or a and A.
            exact = len(self._roles) == 1 and self._exact.get("/".join([*folders, name]))
            return [exact] if exact else files
        line_role = innermost_role(folders)
        for start in range(1, len(key)):  # the file may have fewer folders than the line
            if files := self._whole.get(key[start:]):
                if line_role is None or start < len(key) - 1:
                    return files
                return [file for file in files if self._roles[file[0]] in (None, line_role)]
        return []


def _fold_id(name: str) -> str:
    return name.lower() if name.isascii() and name.isalnum() else clean_name(name).lower()
