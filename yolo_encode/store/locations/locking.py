"""One process at a time in a folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from yolo_encode.store.locations.folder import beside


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
