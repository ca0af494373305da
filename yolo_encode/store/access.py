"""Who may use a store: kept across rebuilds, and checked before one."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from yolo_encode.store import schema
from yolo_encode.support.paths import StrPath


def check_removable(store: Path, prefix: str = "") -> None:
    """Raise PermissionError unless this user can delete our files and move the user's out."""
    folder = store / prefix
    about = folder.stat()
    # In a sticky folder, only its owner may remove the files of others.
    guarded = about.st_mode & stat.S_ISVTX and os.geteuid() not in (0, about.st_uid)
    as_the_kernel_does = os.access in os.supports_effective_ids
    if guarded or not os.access(
        folder, os.R_OK | os.W_OK | os.X_OK, effective_ids=as_the_kernel_does
    ):
        raise PermissionError(
            f"{folder} is read-only or another user's. Make it writable, or choose another path"
        )
    if prefix and not schema.is_ours(prefix):
        return  # the user's own folder moves whole
    for entry in list(os.scandir(folder)):
        if entry.is_dir(follow_symlinks=False):
            check_removable(store, f"{prefix}/{entry.name}" if prefix else entry.name)


def copy_access(model: StrPath, path: StrPath) -> None:
    """Give `path` the permissions, access lists, group and, if allowed, owner of `model`."""
    wanted, now = os.stat(model), os.stat(path)
    if os.path.samestat(wanted, now):  # a file that the new store shares with the old
        return
    if wanted.st_gid != now.st_gid:
        try:
            os.chown(path, -1, wanted.st_gid)
        except OSError:
            # Another group would get this one's rights. That matters if they are not everyone's.
            if (wanted.st_mode & stat.S_IRWXG) >> 3 != wanted.st_mode & stat.S_IRWXO:
                raise PermissionError(
                    f"{model} belongs to the group {wanted.st_gid}, which you are not in. "
                    "Change its group, or choose another path"
                ) from None
    if wanted.st_uid != now.st_uid:
        with suppress(OSError):  # only root may give a file away
            os.chown(path, wanted.st_uid, -1)
    if wanted.st_mode != now.st_mode or _may_have_access_list(model):
        with suppress(PermissionError):  # some file systems have no permissions to set
            shutil.copystat(model, path)
            os.utime(path)  # or tools that copy by size and time would pass the new file over


def _may_have_access_list(path: StrPath) -> bool:
    try:
        return bool(os.listxattr(path))
    except (AttributeError, OSError):  # not on this system, or not on this file system
        return False


def copy_all_access(old: Path, new: Path, prefix: str = "") -> None:
    """Each file and folder takes after its namesake, or else after the old store's root."""
    for entry in list(os.scandir(f"{new}/{prefix}")):
        name = prefix + entry.name
        if entry.is_dir():
            copy_all_access(old, new, f"{name}/")
        exists, root = (os.path.isdir, "") if entry.is_dir() else (os.path.isfile, schema.ROOT)
        for model in (f"{old}/{name}", f"{old}/{root}"):
            if exists(model):
                copy_access(model, entry.path)
                break
