"""A store behind an fsspec URL, read through checked copies of its files on this machine.

The cache folder has `files/CHECKSUM`, which all stores and versions share, `versions/URL-VERSION`
with the checksums of one version, and `readers/URL-VERSION.ID`, which a reader keeps locked.
"""

import os
import re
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
        self._root, self._url_hash = local_root(), xxh3_64_hexdigest(os.fsencode(str(self)))
        self._reader_lock: Any = None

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

        listed = self._connection.listed_sizes()
        sizes: dict[str, int | None] = {name: listed[name] for name in names if name in listed}
        with ThreadPoolExecutor(_SMALL_REQUESTS) as pool:
            list(pool.map(ask, [name for name in names if name not in listed]))
        return sizes

    def hold(self, files: Mapping[str, Entry]) -> None:
        digests = "\n".join(sorted(entry.digest for entry in files.values())).encode()
        version = f"{self._url_hash}-{xxh3_64_hexdigest(digests)}"
        with locked(self._root / "versions"):
            for folder in ("files", "versions", "readers"):
                (self._root / folder).mkdir(exist_ok=True)
            (self._root / "versions" / version).write_bytes(digests)
            # It is released when this object goes, or its process ends.
            self._reader_lock = _lock(self._root / "readers" / f"{version}.{uuid4().hex}")
            self._clear_unused_versions()

    def _clear_unused_versions(self) -> None:
        """Delete replaced and forgotten versions that have no reader, and then their files."""
        in_use, needed = set(), set()
        for reader in (self._root / "readers").iterdir():
            try:
                _lock(reader).release()
                reader.unlink(missing_ok=True)
            except Timeout:
                in_use.add(reader.stem)
        for version in (self._root / "versions").iterdir():
            is_replaced = version.name.startswith(self._url_hash)
            is_forgotten = time.time() - version.stat().st_mtime > _KEEP_SECONDS
            if version.name in in_use or not (is_replaced or is_forgotten):
                needed.update(version.read_text().split())
            else:
                version.unlink()
        for copy in (self._root / "files").iterdir():
            if re.fullmatch("[0-9a-f]{32}", copy.stem) and copy.stem not in needed:
                copy.unlink(missing_ok=True)

    def local(self, files: Mapping[str, Entry], trust_size: bool = False) -> dict[str, Path]:
        def lacking(entries: Mapping[str, Entry]) -> dict[str, Entry]:
            return {n: e for n, e in entries.items() if not _matches(self._path(e), e, trust_size)}

        if wanted := lacking(files):
            with locked(self._root / self._url_hash):  # the ranks on a machine fetch each file once
                try:
                    self._fetch(lacking(wanted))
                except NoRanges:
                    self._connection.has_ranges = False
                    self._fetch(lacking(wanted))
        return {name: self._path(entry) for name, entry in files.items()}

    def _path(self, entry: Entry, partial: bool = False) -> Path:
        if not re.fullmatch("[0-9a-f]{32}", entry.digest):  # it must not lead out of the folder
            raise Damaged(self, "its list of files was altered")
        return self._root / "files" / (entry.digest + f".{self._url_hash}" * partial)

    def _fetch(self, files: Mapping[str, Entry]) -> None:
        """Download files in parallel ranges, and move each into place once its checksum holds."""
        names = {entry: name for name, entry in files.items()}  # equal files are fetched once
        total = sum(entry.size for entry in names)
        (self._root / "files").mkdir(exist_ok=True)
        if total > (free := shutil.disk_usage(self._root).free):
            raise StoreError(
                f"{self} needs {total:,} bytes in {self._root}, which has {free:,} free. "
                "Set YOLO_ENCODE_CACHE to a folder on a larger disk."
            )
        range_bytes = min(max(total // CONNECTIONS, MIN_RANGE_BYTES), MAX_RANGE_BYTES)
        step = range_bytes if self._connection.has_ranges else total + 1
        ranges = [
            (entry, start, min(start + step, entry.size))
            for entry in names
            for start in range(0, entry.size or 1, step)
        ]

        def download(entry: Entry, start: int, stop: int) -> None:
            with self._path(entry, partial=True).open("r+b") as file:
                try:
                    if stop - start == entry.size:
                        self._connection.copy(names[entry], file)
                    else:
                        file.seek(start)
                        file.write(self._connection.read_range(names[entry], start, stop))
                except FileNotFoundError:
                    raise Damaged(
                        self, f"{names[entry]} is missing or too short, {_OR_NEW}"
                    ) from None

        pool = ThreadPoolExecutor(CONNECTIONS if range_bytes > MIN_RANGE_BYTES else _SMALL_REQUESTS)
        try:
            for entry in names:
                self._path(entry, partial=True).write_bytes(b"")
            with _progress_bar(total, f"Fetching {printable(str(self))}") as bar:
                results = pool.map(lambda task: download(*task), ranges)
                for (entry, start, stop), _ in zip(ranges, results, strict=True):
                    bar.update(stop - start)
                    if stop == entry.size:
                        if not _matches(partial := self._path(entry, partial=True), entry):
                            raise Damaged(self, f"{names[entry]} was altered, {_OR_NEW}")
                        partial.replace(self._path(entry))
        finally:
            pool.shutdown(cancel_futures=True)
            for entry in names:
                self._path(entry, partial=True).unlink(missing_ok=True)


class _Bar(tqdm):  # type: ignore[type-arg]
    # tqdm's own lock would fix the process's start method, and its monitor is a lasting thread.
    _lock, monitor_interval = threading.RLock(), 0


def _progress_bar(total_bytes: int, label: str) -> _Bar:
    seconds = 0.2 if sys.stderr.isatty() else 5  # a log keeps every update
    return _Bar(
        None,
        label,
        total_bytes,
        unit="B",
        unit_scale=True,
        delay=PROGRESS_DELAY,
        mininterval=seconds,
    )


def _lock(path: Path) -> Any:
    """Take a lock at once, or raise Timeout."""
    lock = FileLock(path, timeout=0, thread_local=False, fallback_to_soft=False)
    lock.acquire()
    return lock


def _matches(path: Path, entry: Entry, trust_size: bool = False) -> bool:
    """Tell whether a local copy has the right size and, unless that is trusted, checksum."""
    if not path.exists() or path.stat().st_size != entry.size:
        return False
    with path.open("rb") as file:
        return trust_size or stream_digest(file) == entry.digest
