"""A store in a folder on this machine."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import BinaryIO

from yolo_encode.store.locations.location import Entry
from yolo_encode.support.errors import StoreError
from yolo_encode.support.paths import StrPath


def beside(store: Path, purpose: str) -> Path:
    """A hidden path next to the store, and so on the same file system."""
    return store.with_name(f".{store.name}.yolo-encode-{purpose}")


class Folder:
    def __init__(self, path: StrPath) -> None:
        self._given, self.path = os.fspath(path), Path(path).resolve()

    def __str__(self) -> str:
        return self._given

    def _current(self) -> Path:
        """Between the two renames that replace a store, the old one still counts."""
        if not self.path.exists() and (previous := beside(self.path, "old")).exists():
            return previous
        return self.path

    def open(self, name: str) -> BinaryIO:
        try:
            return (self._current() / name).open("rb")
        except (NotADirectoryError, IsADirectoryError):
            raise FileNotFoundError(name) from None
        except PermissionError:
            raise self._forbidden(name) from None

    def sizes(self, names: Iterable[str]) -> dict[str, int]:
        found, folder = {}, self._current()
        for name in names:
            try:
                found[name] = os.stat(f"{folder}/{name}").st_size
            except (FileNotFoundError, NotADirectoryError):
                continue
            except PermissionError:
                raise self._forbidden(name) from None
        return found

    def _forbidden(self, name: str) -> StoreError:
        return StoreError(f"{self} cannot be read: you have no permission to open {name}.")

    def local(self, version: str, files: Mapping[str, Entry], trust_size: bool = False) -> Path:
        return self._current()
