"""The file that a name stands for inside a folder, however either is spelled."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from yolo_encode.images.names import IMAGE_SUFFIXES, folded, split_suffix


class Files:
    """A folder is listed only once a name is not in it as it is written."""

    def __init__(self) -> None:
        self._listings: dict[str, dict[str, list[str]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Files, ()  # a worker is spared the listings

    def named(self, folder: str, parts: Sequence[str]) -> str | None:
        """The file at that path. A name without an image suffix may have any."""
        *folders, name = parts
        if os.path.isfile(path := os.path.join(folder, "/".join(parts))):
            return path
        if folders and not folders[0]:
            folder = "/"
        for part in filter(None, folders):
            if not os.path.isdir(os.path.join(folder, part)):
                part = next(iter(self.listing(folder).get(folded(part), [])), part)
            folder = os.path.join(folder, part)
        stem, suffix = split_suffix(folded(name))
        return self._first(folder, stem, [suffix] if suffix else ["", *IMAGE_SUFFIXES])

    def of_stem(self, folder: str, stem: str, likely_suffix: str) -> str | None:
        """The image of that stem, with any suffix."""
        if likely_suffix and os.path.isfile(path := os.path.join(folder, stem + likely_suffix)):
            return path
        return self._first(folder, folded(stem), [*filter(None, [likely_suffix]), *IMAGE_SUFFIXES])

    def listing(self, folder: str) -> dict[str, list[str]]:
        """The names in a folder, by their folded stems."""
        if folder not in self._listings:
            listing: dict[str, list[str]] = {}
            with suppress(OSError, ValueError):  # a written name may hold a null character
                for name in sorted(os.listdir(folder)):
                    listing.setdefault(split_suffix(folded(name))[0], []).append(name)
            self._listings[folder] = listing
        return self._listings[folder]

    def _first(self, folder: str, stem: str, suffixes: Sequence[str]) -> str | None:
        names = self.listing(folder).get(stem, [])
        for suffix in suffixes if names else ():
            for name in names:
                if split_suffix(name)[1] == suffix and os.path.isfile(f"{folder}/{name}"):
                    return os.path.join(folder, name)
        return None
