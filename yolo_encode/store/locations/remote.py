"""A store behind an fsspec URL, read through checked copies of its files on this machine.

All stores share one folder, which has `CHECKSUM.copy` for each file. Each reader lists its
version's checksums in `URL-ID.version`, and keeps `URL-ID.reader` locked.
"""

import os
import shutil
import sys
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, BinaryIO
from uuid import uuid4

from filelock import FileLock, Timeout
from tqdm import tqdm
from xxhash import xxh3_64_hexdigest

from yolo_encode.store import schema
from yolo_encode.store.locations.connection import Connection, NoRanges
from yolo_encode.store.locations.folder import Entry, local_root, locked
from yolo_encode.support.errors import Damaged, StoreError
from yolo_encode.support.files import stream_digest
from yolo_encode.support.text import printable

CONNECTIONS = 8
_SMALL_REQUESTS = 6  # at once, as browsers send. More of them overflow a small server's queue
MIN_RANGE_BYTES, MAX_RANGE_BYTES = 1 << 20, 8 << 20
PROGRESS_DELAY = 1  # second
_KEEP_SECONDS = 30 * 24 * 3600  # for the last version of a store that is no longer opened
_OR_NEW = "or the store is being replaced (if so, open it again once the copy is complete)"


class Remote:
    """The `Location` of a store behind a URL."""

    def __init__(self, url: str, storage_options: dict[str, Any] | None = None) -> None:
        self._connection = Connection(url, storage_options or {})
        self._copies = local_root() / "yolo-encode-copies"
        self._url_hash = xxh3_64_hexdigest(os.fsencode(str(self)))

    def __str__(self) -> str:
        return self._connection.name

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_reader_lock": None}

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        # Fetched whole before it is read, so that a cut connection can start again.
        file: Any
        with SpooledTemporaryFile(MAX_RANGE_BYTES) as file:
            self._connection.copy(name, file)
            file.seek(0)
            yield file

    def sizes(self, names: Collection[str]) -> dict[str, int | None]:
        def ask(name: str) -> None:
            with suppress(FileNotFoundError):
                sizes[name] = self._connection.size(name)

        sizes = self._connection.listed_sizes()
        with ThreadPoolExecutor(_SMALL_REQUESTS) as pool:
            list(pool.map(ask, [name for name in names if name not in sizes]))
        return sizes

    def hold(self, files: Mapping[str, Entry]) -> None:
        version = self._copies / f"{self._url_hash}-{uuid4().hex}.version"
        with locked(self._copies / "versions"):
            version.write_text("\n".join(entry.digest for entry in files.values()))
            self._reader_lock = _lock(version)  # until this object goes, or its process ends
            _clear_unused_copies(self._copies, self._url_hash)
            _clear_version_folders(self._copies.parent)

    def local(self, files: Mapping[str, Entry], trust_size: bool = False) -> dict[str, Path]:
        def lacking(entries: Mapping[str, Entry]) -> dict[str, Entry]:
            return {n: e for n, e in entries.items() if not _matches(self._path(e), e, trust_size)}

        if wanted := lacking(files):
            with locked(self._copies / self._url_hash):  # ranks fetch each file once
                try:
                    self._fetch(lacking(wanted))
                except NoRanges:
                    self._connection.has_ranges = False
                    self._fetch(lacking(wanted))
        return {name: self._path(entry) for name, entry in files.items()}

    def _path(self, entry: Entry) -> Path:
        if not entry.digest.isalnum():  # it must not lead out of the folder
            raise Damaged(self, "its list of files was altered")
        return self._copies / f"{entry.digest}.copy"

    def _fetch(self, files: Mapping[str, Entry]) -> None:
        """Download files in parallel ranges, and move each into place once its checksum holds."""
        names = {entry: name for name, entry in files.items()}  # equal files are fetched once
        total = sum(entry.size for entry in names)
        if total > (free := shutil.disk_usage(self._copies).free):
            raise StoreError(
                f"{self} needs {total:,} bytes in {self._copies}, which has {free:,} free. "
                "Set YOLO_ENCODE_CACHE to a folder on a larger disk."
            )
        range_bytes = min(max(total // CONNECTIONS, MIN_RANGE_BYTES), MAX_RANGE_BYTES)
        step = range_bytes if self._connection.has_ranges else total + 1
        tasks = [(entry, start) for entry in names for start in range(0, entry.size, step)]
        drafts = {e: self._path(e).with_suffix(f".{self._url_hash}.copy") for e in names}

        def download(task: tuple[Entry, int]) -> tuple[Entry, int, int]:
            entry, start = task
            stop = min(start + step, entry.size)
            with drafts[entry].open("r+b") as file:
                if entry.size <= step:
                    self._connection.copy(names[entry], file)
                else:
                    file.seek(start)
                    file.write(self._connection.read_range(names[entry], start, stop))
            return entry, start, stop

        pool = ThreadPoolExecutor(CONNECTIONS if range_bytes > MIN_RANGE_BYTES else _SMALL_REQUESTS)
        try:
            for draft in drafts.values():
                draft.write_bytes(b"")
            with _ProgressBar(f"Fetching {printable(str(self))}", total) as bar:
                for entry, start, stop in pool.map(download, tasks):
                    bar.update(stop - start)
                    if stop == entry.size:
                        if not _matches(drafts[entry], entry):
                            raise Damaged(self, f"{names[entry]} was altered, {_OR_NEW}")
                        drafts[entry].replace(self._path(entry))
        except FileNotFoundError as missing:
            raise Damaged(self, f"{missing} is missing or too short, {_OR_NEW}") from None
        finally:
            pool.shutdown(cancel_futures=True)
            for draft in drafts.values():
                draft.unlink(missing_ok=True)


class _ProgressBar(tqdm):  # type: ignore[type-arg]
    # tqdm's own lock would fix the process's start method, and its monitor is a lasting thread.
    _lock, monitor_interval = threading.RLock(), 0

    def __init__(self, label: str, total_bytes: int) -> None:
        seconds = 0.2 if sys.stderr.isatty() else 5  # a log keeps every update
        timing: Any = {"delay": PROGRESS_DELAY, "mininterval": seconds}
        super().__init__(None, label, total_bytes, unit="B", unit_scale=True, **timing)


def _matches(path: Path, entry: Entry, trust_size: bool = False) -> bool:
    """Tell whether a local copy has the right size and, unless that is trusted, checksum."""
    if not path.exists() or path.stat().st_size != entry.size:
        return False
    with path.open("rb") as file:
        return trust_size or stream_digest(file) == entry.digest


def _lock(version: Path) -> Any:
    """Become a version's reader, or raise Timeout if it has one."""
    reader = version.with_suffix(".reader")
    return FileLock(reader, timeout=0, thread_local=False, fallback_to_soft=False).acquire().lock


def _clear_unused_copies(folder: Path, url_hash: str) -> None:
    """Delete this URL's versions and forgotten ones, unless they have a reader, and their files."""
    needed = set()
    for version in folder.glob("*.version"):
        is_forgotten = version.stat().st_mtime < time.time() - _KEEP_SECONDS
        if is_forgotten or version.name.startswith(url_hash):
            with suppress(Timeout):
                _lock(version).release()
                version.with_suffix(".reader").unlink(missing_ok=True)
                version.unlink()
                continue
        needed.update(version.read_text().split())
    for copy in folder.glob("*.copy"):
        if copy.name.partition(".")[0] not in needed:
            copy.unlink(missing_ok=True)


def _clear_version_folders(root: Path) -> None:
    """Delete the forgotten folders in which releases up to 0.2.0 kept the chunks of a version."""

    def is_forgotten_chunk(path: Path, folder: Path) -> bool:
        name = path.relative_to(folder).as_posix().removesuffix(".partial")
        is_chunk = "/c/" in name and schema.is_ours(name)
        return is_chunk and path.lstat().st_atime < time.time() - _KEEP_SECONDS

    for folder in root.glob("[0-9a-f]" * 32):
        files = (path for path in folder.rglob("*") if not path.is_dir() or path.is_symlink())
        # A store of the user's that is named for its key has a zarr.json, and so stays.
        if all(is_forgotten_chunk(path, folder) for path in files) and any(folder.glob("**/c")):
            shutil.rmtree(folder, ignore_errors=True)
