"""The interface of a store's location, a local folder as one, and the lock on a folder."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

from yolo_encode.support.errors import StoreError
from yolo_encode.support.files import StrPath


class Entry(NamedTuple):
    """A file's size and checksum, as the store lists them."""

    size: int
    digest: str


class Location(Protocol):
    """Gives access to files by their path in a store. `str()` names the store in messages."""

    def open(self, name: str) -> AbstractContextManager[BinaryIO]:
        """Open a file for reading, or raise FileNotFoundError."""

    def sizes(self, names: Collection[str]) -> Mapping[str, int | None]:
        """Return the size of each file that exists, or None where a server does not tell it."""

    def hold(self, files: Mapping[str, Entry]) -> None:
        """Keep the local copies of this version's files, and clear out unused versions."""

    def local(self, files: Mapping[str, Entry], trust_size: bool = False) -> dict[str, Path]:
        """Return a path on this machine for each file, fetching it if need be.

        With `trust_size`, the caller checks what it reads, so an earlier copy is not hashed again.
        """


@contextmanager
def locked(store: Path) -> Iterator[None]:
    """Wait for others who write to this path. The system frees the lock of a killed process."""
    from filelock import FileLock

    store.parent.mkdir(parents=True, exist_ok=True)
    path = beside(store, "lock")
    # One user's lock file, live or left over, must not shut out another user.
    with FileLock(path, mode=0o666, fallback_to_soft=False):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows does not delete an open file
                path.unlink()  # a waiter's FileLock notices, and makes a new one


def local_root() -> Path:
    """Return the cache folder, which may hold the user's files too."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("YOLO_ENCODE_CACHE") or user_cache_path("yolo-encode")).absolute()


def beside(store: Path, purpose: str) -> Path:
    """Return a hidden path next to the store, and so on the same file system."""
    return store.with_name(f".{store.name}.yolo-encode-{purpose}")


class Folder:
    """A store in a folder on this machine."""

    def __init__(self, path: StrPath) -> None:
        self._given, self.path = os.fspath(path), Path(path).resolve()

    def __str__(self) -> str:
        return self._given

    def _current(self) -> Path:
        """Return the folder, or the old store between the two renames that replace it."""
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
        sizes, folder = {}, self._current()
        for name in names:
            try:
                sizes[name] = os.stat(f"{folder}/{name}").st_size
            except (FileNotFoundError, NotADirectoryError):
                continue
            except PermissionError:
                raise self._forbidden(name) from None
        return sizes

    def _forbidden(self, name: str) -> StoreError:
        return StoreError(f"{self} cannot be read: you have no permission to open {name}.")

    def hold(self, files: Mapping[str, Entry]) -> None:
        pass

    def local(self, files: Mapping[str, Entry], trust_size: bool = False) -> dict[str, Path]:
        folder = self._current()
        return {name: folder / name for name in files}
