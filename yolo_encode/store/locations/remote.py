"""A store behind an fsspec URL, read through a checked local copy of its columns."""

import os
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from platformdirs import user_cache_path

from yolo_encode.store.locations.connection import Connection
from yolo_encode.store.locations.folder import Entry, locked
from yolo_encode.support.errors import Damaged
from yolo_encode.support.files import stream_digest

_REQUESTS = 6  # at a time, as browsers make: they wait for the network, not for a core


def local_root() -> Path:
    if chosen := os.environ.get("YOLO_ENCODE_CACHE"):
        return Path(chosen).absolute()
    return user_cache_path("yolo-encode")


def _for_each(request: Callable[[str], None], names: Iterable[str]) -> None:
    with ThreadPoolExecutor(_REQUESTS) as pool:
        list(pool.map(request, names))


class Remote:
    def __init__(self, url: str, storage_options: dict[str, Any] | None = None) -> None:
        self._connection = Connection(url, storage_options or {})
        self._root = local_root()
        self._fetched: set[Path] = set()

    def __str__(self) -> str:
        return self._connection.name

    def open(self, name: str) -> AbstractContextManager[BinaryIO]:
        return self._connection.open(name)

    def sizes(self, names: Collection[str]) -> dict[str, int | None]:
        def ask(name: str) -> None:
            with suppress(FileNotFoundError):
                sizes[name] = self._connection.size(name)

        listed = self._connection.listed_sizes()
        sizes: dict[str, int | None] = {name: listed[name] for name in names if name in listed}
        _for_each(ask, [name for name in names if name not in listed])
        return sizes

    def local(self, version: str, files: Mapping[str, Entry], trust_size: bool = False) -> Path:
        """Fetch what is not here yet. Each version of a store has a folder of its own."""
        folder = self._root / version
        # A worker inherits `_fetched`, and so never comes near the network.
        if wanted := [name for name in files if folder / name not in self._fetched]:
            with locked(folder):  # so that the ranks on a machine fetch each file once
                _for_each(
                    lambda name: self._fetch(name, files[name], folder / name, trust_size), wanted
                )
            self._fetched.update(folder / name for name in wanted)
        return folder

    def _fetch(self, name: str, entry: Entry, target: Path, trust_size: bool) -> None:
        def is_right(path: Path) -> bool:
            with path.open("rb") as file:
                return stream_digest(file) == entry.digest

        is_here = target.exists() and target.stat().st_size == entry.size
        if is_here and (trust_size or is_right(target)):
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
