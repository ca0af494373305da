"""Putting a store in place, whole or not at all.

A build works in a hidden folder beside the store while it holds a lock. Wherever it is killed, the
store is the old one or the new one, and the next build clears up.
"""

import ctypes
import json
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from yolo_encode.store import schema
from yolo_encode.store.contents import read_contents
from yolo_encode.store.locations.folder import Folder, beside
from yolo_encode.store.manifest import Manifest
from yolo_encode.support.errors import Damaged, NoStore, StoreError
from yolo_encode.support.files import StrPath
from yolo_encode.support.text import printable, quote


def check_replaceable(store: Folder) -> None:
    """Refuse to replace anything but an empty folder or a store of ours, however damaged."""
    with suppress(FileNotFoundError):  # the current folder may have been deleted
        if Path.cwd().is_relative_to(store.path):
            raise StoreError(
                f"The output {quote(str(store))} is or holds the current folder, which a build "
                "would replace under your shell. Name a folder for the store, as in -o train.zarr."
            )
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
            try:
                _remove_build_folder(folder, "", store)
            except OSError as error:
                _set_aside(folder, store, error)
    beside(store, "root").unlink(missing_ok=True)


@contextmanager
def staged(store: Path) -> Iterator[Path]:
    """Yield an empty folder, which becomes the store if the block ends well. Hold the lock."""
    folder = beside(store, "new")
    try:
        folder.mkdir()
        if store.is_dir():
            _check_removable(store)
            _copy_access(store, folder)  # a private store is private while it is written, too
        yield folder
        check_replaceable(Folder(store))  # again, as the build took time
        if not store.exists():
            folder.rename(store)
        else:
            _check_removable(store)
            _keep_attributes(store / schema.ROOT, folder / schema.ROOT)
            _copy_all_access(store, folder)
            if not _exchange(folder, store):
                store.rename(beside(store, "old"))
                folder.rename(store)
    finally:
        clear_leftovers(store)


def replace_manifest(store: Path, manifest: Manifest) -> None:
    """Rewrite our attribute alone, atomically. The lock must be held."""
    root, draft = store / schema.ROOT, beside(store, "root")
    document = json.loads(root.read_bytes())
    document["attributes"][schema.ATTRIBUTE] = manifest.attribute()
    try:
        draft.touch(0o600)
        draft.write_bytes(schema.to_json(document))
        _copy_access(root, draft)
        draft.replace(root)
    finally:
        draft.unlink(missing_ok=True)


def _keep_attributes(old_root: Path, new_root: Path) -> None:
    """Carry over the root attributes that the user added. No checksum covers them."""
    try:
        attributes = dict(json.loads(old_root.read_bytes())["attributes"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):  # an empty or damaged store
        return
    if attributes.keys() - {schema.ATTRIBUTE}:
        document = json.loads(new_root.read_bytes())
        document["attributes"] = attributes | document["attributes"]
        new_root.write_bytes(schema.to_json(document))


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step, if the system and the file system can."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    at_cwd, exchange = -100, 2
    return renameat2 is not None and not renameat2(
        at_cwd, bytes(first), at_cwd, bytes(second), exchange
    )


def _remove_build_folder(folder: Path, prefix: str, store: Path) -> None:
    """Delete our files in a folder that is done with, and move the user's into the store."""
    with suppress(PermissionError):  # another user's may be writable as it is
        folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
    for path in list(folder.iterdir()):
        name = prefix + path.name
        if not schema.is_ours(name):
            (store / name).parent.mkdir(parents=True, exist_ok=True)
            path.rename(_free_name(store / name))
        elif path.is_dir() and not path.is_symlink():
            _remove_build_folder(path, f"{name}/", store)
        else:
            path.unlink()
    folder.rmdir()


def _set_aside(folder: Path, store: Path, error: OSError) -> None:
    """Rename a folder that cannot be emptied, so that it is seen and blocks no later build."""
    import logging

    visible = folder.rename(_free_name(store.with_name(f"{store.name}.old")))
    logging.getLogger(__name__).warning(
        "What is left of an earlier store could not be cleared (%s). It is now in %s: take any "
        "files of yours from it, and delete it.",
        error.strerror,
        printable(str(visible)),
    )


def _free_name(path: Path) -> Path:
    while os.path.lexists(path):
        path = path.with_name(f"{path.name}.old")
    return path


def _check_removable(store: Path, prefix: str = "") -> None:
    """Raise PermissionError unless this user can delete our files and move the user's out."""
    folder = store / prefix
    status = folder.stat()
    # In a sticky folder, only its owner may remove the files of others.
    is_sticky = status.st_mode & stat.S_ISVTX and os.geteuid() not in (0, status.st_uid)
    effective_ids = os.access in os.supports_effective_ids
    if is_sticky or not os.access(folder, os.R_OK | os.W_OK | os.X_OK, effective_ids=effective_ids):
        raise PermissionError(
            f"{folder} is read-only or another user's. Make it writable, or choose another path"
        )
    if prefix and not schema.is_ours(prefix):
        return  # the user's own folder moves whole
    for entry in list(os.scandir(folder)):
        if entry.is_dir(follow_symlinks=False):
            _check_removable(store, f"{prefix}/{entry.name}" if prefix else entry.name)


def _copy_access(template: StrPath, path: StrPath) -> None:
    """Give `path` the permissions, access lists, group and, if allowed, owner of `template`."""
    wanted, actual = os.stat(template), os.stat(path)
    if os.path.samestat(wanted, actual):  # a file that the new store shares with the old
        return
    if wanted.st_gid != actual.st_gid:
        try:
            os.chown(path, -1, wanted.st_gid)
        except OSError:
            # Another group would get this one's rights. That matters if they are not everyone's.
            if (wanted.st_mode & stat.S_IRWXG) >> 3 != wanted.st_mode & stat.S_IRWXO:
                raise PermissionError(
                    f"{template} belongs to the group {wanted.st_gid}, which you are not in. "
                    "Change its group, or choose another path"
                ) from None
    if wanted.st_uid != actual.st_uid:
        with suppress(OSError):  # only root may give a file away
            os.chown(path, wanted.st_uid, -1)
    if wanted.st_mode != actual.st_mode or _may_have_access_list(template):
        with suppress(PermissionError):  # some file systems have no permissions to set
            shutil.copystat(template, path)
            os.utime(path)  # or tools that copy by size and time would pass the new file over


def _may_have_access_list(path: StrPath) -> bool:
    try:
        return bool(os.listxattr(path))
    except (AttributeError, OSError):  # not on this system, or not on this file system
        return False


def _copy_all_access(old: Path, new: Path, prefix: str = "") -> None:
    """Give each file and folder the access of the old one of its name, or of the old root."""
    for entry in list(os.scandir(f"{new}/{prefix}")):
        name = prefix + entry.name
        if entry.is_dir():
            _copy_all_access(old, new, f"{name}/")
        exists, root = (os.path.isdir, "") if entry.is_dir() else (os.path.isfile, schema.ROOT)
        for template in (f"{old}/{name}", f"{old}/{root}"):
            if exists(template):
                _copy_access(template, entry.path)
                break
