"""A store behind an fsspec URL, read through a checked local copy of its columns."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from platformdirs import user_cache_path

from yolo_encode.store.damage import Damaged
from yolo_encode.store.locations.location import Entry, stream_digest
from yolo_encode.store.locations.locking import locked
from yolo_encode.support.errors import Error, StoreError
from yolo_encode.support.parallel import in_threads


def local_root() -> Path:
    if chosen := os.environ.get("YOLO_ENCODE_CACHE"):
        return Path(chosen).absolute()
    return user_cache_path("yolo-encode")


class Remote:
    def __init__(self, url: str, storage_options: dict[str, Any] | None = None) -> None:
        self._url, self._options = url.rstrip("/"), storage_options or {}
        self._root = local_root()
        self._fetched: set[Path] = set()

    def __str__(self) -> str:
        return re.sub(r"(?<=://)[^/]*@|\?.*", "", self._url)  # without any secret in it

    @contextmanager
    def _connected(self) -> Iterator[tuple[Any, str]]:
        try:
            from fsspec import url_to_fs

            filesystem, path = url_to_fs(self._url, **self._options)
            filesystem.invalidate_cache()  # a listing kept from before a new copy would be stale
            yield filesystem, path
        except ImportError as error:
            raise StoreError(f"{self}: {error}. Install yolo-encode's `remote` extra.") from None
        except (FileNotFoundError, Error):
            raise
        except Exception as error:  # each back end has its own family of errors
            cause = str(error).replace(self._url, str(self))
            raise StoreError(f"{self} cannot be read: {type(error).__name__}: {cause}") from error

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        with self._connected() as (filesystem, path), filesystem.open(f"{path}/{name}") as file:
            yield file

    def sizes(self, names: Iterable[str]) -> dict[str, int]:
        with self._connected() as (filesystem, path):
            found = filesystem.find(path, detail=True)
        return {
            name: found[f"{path}/{name}"]["size"] for name in names if f"{path}/{name}" in found
        }

    def local(self, version: str, files: Mapping[str, Entry]) -> Path:
        """Fetch what is not here yet. Each version of a store has a folder of its own."""
        folder = self._root / version
        # A worker inherits `_fetched`, and so never comes near the network.
        if wanted := [name for name in files if folder / name not in self._fetched]:
            with locked(folder):  # so that the ranks on a machine fetch each file once
                list(in_threads(lambda name: self._fetch(name, files[name], folder / name), wanted))
            self._fetched.update(folder / name for name in wanted)
        return folder

    def _fetch(self, name: str, entry: Entry, target: Path) -> None:
        def is_right(path: Path) -> bool:
            with path.open("rb") as file:
                return stream_digest(file) == entry.digest

        if target.exists() and is_right(target):
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_suffix(".partial")
        try:
            with self.open(name) as source, partial.open("wb") as copy:
                shutil.copyfileobj(source, copy, 16 << 20)
            if not is_right(partial):
                raise Damaged(self, f"{name} was altered, or a copy is still under way")
            partial.replace(target)
        except FileNotFoundError:
            raise Damaged(self, f"{name} is missing") from None
        finally:
            partial.unlink(missing_ok=True)
