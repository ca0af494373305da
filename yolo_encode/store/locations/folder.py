"""A store in a folder on this machine."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

from yolo_encode.support.errors import StoreError
from yolo_encode.support.files import StrPath


class Entry(NamedTuple):
    """A file as the store lists it."""

    size: int
    digest: str


class Location(Protocol):
    """Files by their path inside a store. `str()` names the store in messages."""

    def open(self, name: str) -> AbstractContextManager[BinaryIO]:
        """To read from start to end. Raises FileNotFoundError if there is no such file."""

    def sizes(self, names: Collection[str]) -> Mapping[str, int | None]:
        """Files that are missing are left out. None is a size that a server does not tell."""

    def local(self, version: str, files: Mapping[str, Entry], trust_size: bool = False) -> Path:
        """A folder on this machine that holds these files of that version of the store.

        With `trust_size`, the caller checks what it reads, so an earlier copy is not hashed again.
        """


@contextmanager
def locked(store: Path) -> Iterator[None]:
    """Wait for other builds of this store. The system frees the lock of a killed process."""
    from filelock import FileLock

    store.parent.mkdir(parents=True, exist_ok=True)
    path = beside(store, "lock")
    while True:
        _create_for_everyone(path)
        with path.open("ab") as seen, FileLock(path, fallback_to_soft=False):
            # Each holder deletes the file, so a waiter may have locked one that is gone.
            if _is_at(seen.fileno(), path):
                try:
                    yield
                finally:
                    with suppress(OSError):  # Windows does not delete an open file
                        path.unlink()
                return


def _create_for_everyone(path: Path) -> None:
    """So that the lock file of one user's build, running or killed, does not shut out another."""
    with suppress(OSError), path.open("xb") as file:  # never a file that was there before
        os.chmod(file.fileno(), 0o666)


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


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
