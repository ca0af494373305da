"""Putting a store in place, whole or not at all.

A build works in a hidden folder beside the store while it holds a lock. Wherever it is killed, the
store is the old one or the new one, and the next build clears up.
"""

import ctypes
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from yolo_encode.store import schema
from yolo_encode.store.contents import read_contents
from yolo_encode.store.damage import Damaged, NoStore
from yolo_encode.store.locations.folder import Folder, beside
from yolo_encode.store.manifest import Manifest
from yolo_encode.support.errors import StoreError


def check_replaceable(store: Folder) -> None:
    """Only a store of ours, however damaged, or an empty folder may be replaced."""
    try:
        read_contents(store)
    except Damaged:
        pass
    except NoStore:
        if store.path.exists() and (not store.path.is_dir() or any(store.path.iterdir())):
            raise StoreError(
                f"{store} exists and is not a yolo-encode store, so it is left as it is. "
                "Choose another output path, or move it away."
            ) from None
    if os.path.ismount(store.path):
        raise StoreError(f"{store} is a mount point, which cannot be replaced. Build inside it.")


def has_leftovers(store: Path) -> bool:
    return any(beside(store, purpose).exists() for purpose in ("new", "old", "root", "lock"))


def clear_leftovers(store: Path) -> None:
    """Finish or undo what a killed build left. The lock must be held."""
    if not store.exists() and beside(store, "old").exists():
        beside(store, "old").rename(store)
    for purpose in ("new", "old"):
        if (folder := beside(store, purpose)).exists():
            _dissolve(folder, "", store)
    beside(store, "root").unlink(missing_ok=True)


@contextmanager
def staged(store: Path) -> Iterator[Path]:
    """An empty folder, which becomes the store if the block ends well. The lock must be held."""
    folder = beside(store, "new")
    try:
        folder.mkdir()
        yield folder
        check_replaceable(Folder(store))  # again, as the build took time
        if not store.exists():
            folder.rename(store)
        else:
            folder.chmod(store.stat().st_mode | 0o700)  # a private store stays private
            if not _exchange(folder, store):
                store.rename(beside(store, "old"))
                folder.rename(store)
    finally:
        clear_leftovers(store)


def replace_manifest(store: Path, manifest: Manifest) -> None:
    """Rewrite our attribute alone, atomically. The lock must be held."""
    document = json.loads((store / schema.ROOT).read_bytes())
    document["attributes"][schema.ATTRIBUTE] = manifest.attribute()
    beside(store, "root").write_text(json.dumps(document, indent=2))
    beside(store, "root").replace(store / schema.ROOT)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step, if the system and the file system can."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    at_cwd, exchange = -100, 2
    return renameat2 is not None and not renameat2(
        at_cwd, bytes(first), at_cwd, bytes(second), exchange
    )


def _dissolve(folder: Path, prefix: str, store: Path) -> None:
    """Delete our files in a folder that is done with, and move the user's into the store."""
    for path in list(folder.iterdir()):
        name = prefix + path.name
        if not schema.is_ours(name):
            target = store / name
            target.parent.mkdir(parents=True, exist_ok=True)
            while os.path.lexists(target):
                target = target.with_name(f"{target.name}.old")
            path.rename(target)
        elif path.is_dir() and not path.is_symlink():
            _dissolve(path, f"{name}/", store)
        else:
            path.unlink()
    folder.rmdir()
