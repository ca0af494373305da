"""A store's one-chunk arrays, which are never served unless their checksums hold.

The process that opens a store copies its small columns into memory. Large ones, and all of a
worker's, are shared through their files, from which each batch reads its rows. Batches use no map,
as a process that touches one while `cp` truncates the file is killed by SIGBUS.
"""

import math
import mmap
import os
import struct
import weakref
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from yolo_encode.store import schema
from yolo_encode.store.contents import Contents
from yolo_encode.store.locations.folder import Entry
from yolo_encode.support.errors import Damaged

Stamp = tuple[int, ...]
"""Numbers that change whenever a file's bytes may have."""

Span = tuple[int, int]
"""The rows from a start up to a stop."""

_SPAN = struct.Struct("<qq")
_MAX_COPY_BYTES = 32 << 20  # for one column, or for one kind of column in all views together


def _read_mapped(descriptor: int, size: int, offset: int) -> bytes:
    """Stand in for `os.pread` on Windows, which lacks it, and never truncates a mapped file."""
    with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as memory:
        return memory[offset : offset + size]


_pread = getattr(os, "pread", _read_mapped)


class OpenFile:
    """A store's file, held open so that a rebuild cannot take it away. Threads may share it."""

    def __init__(self, store: str, path: Path, name: str, entry: Entry) -> None:
        self.store, self.path, self.name, self.entry = store, path, name, entry
        try:
            self.descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            raise Damaged(store, f"{name} is missing") from None
        weakref.finalize(self, os.close, self.descriptor)

    def stamp(self) -> Stamp:
        status = os.fstat(self.descriptor)
        if status.st_size != self.entry.size:
            raise Damaged(self.store, f"{self.name} has changed its size")
        return status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns

    @cached_property
    def mapped(self) -> memoryview:
        return memoryview(mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_READ))

    def read(self, offset: int, size: int) -> bytes:
        """Read bytes, unchecked. They are fewer if the file ends sooner."""
        return _pread(self.descriptor, size, offset)


class Column:
    """One array. `checked` is its file's stamp when it was last hashed, by any process."""

    def __init__(
        self, name: str, file: OpenFile | None, max_copy_bytes: int, checked: Stamp | None
    ) -> None:
        dtype, _, self._row_shape = schema.column(name)
        self._dtype = np.dtype("u1" if dtype == "str" else dtype)
        self._row_bytes = self._dtype.itemsize * math.prod(self._row_shape)
        size = file.entry.size if file else 0  # an empty array has no file
        self._file, self.rows = file, size // self._row_bytes
        self._shared_file = file if size > max_copy_bytes else None
        self._copy, self.checked = b"", checked

    def check(self) -> Stamp:
        """Hash the file if it has changed since it was last hashed, and return its stamp."""
        if not (file := self._file):
            return ()
        if (stamp := file.stamp()) != self.checked:
            step = schema.HASH_BLOCK_BYTES if self._shared_file else file.entry.size
            digest = xxh3_128()
            for offset in range(0, file.entry.size, step):
                digest.update(block := file.read(offset, step))
            if digest.hexdigest() != file.entry.digest:
                raise Damaged(file.store, f"{file.name} was altered")
            self._copy, self.checked = b"" if self._shared_file else block, stamp
        return stamp

    def read(self, spans: Sequence[Span]) -> list[bytes]:
        """Read each span of rows from the checked copy, or while the file's checksum holds."""
        stamp, step = self.checked or self.check(), self._row_bytes
        if not self._shared_file:
            return [self._copy[start * step : stop * step] for start, stop in spans]
        descriptor = self._shared_file.descriptor
        parts = [_pread(descriptor, (stop - start) * step, start * step) for start, stop in spans]
        return parts if self.check() == stamp else self.read(spans)

    def take(self, spans: Sequence[Span]) -> NDArray[Any]:
        """Read those rows into one new array."""
        return self._as_array(bytearray().join(self.read(spans)))

    def spans(self, indices: Iterable[int]) -> list[Span]:
        """Read from a column of offsets where each of these items starts and stops."""
        return list(_SPAN.iter_unpack(b"".join(self.read([(i, i + 2) for i in indices]))))

    def array(self) -> NDArray[Any]:
        """Return the whole read-only array. One that is not copied is mapped."""
        self.check()
        return self._as_array(self._shared_file.mapped if self._shared_file else self._copy)

    def _as_array(self, buffer: Any) -> NDArray[Any]:
        return np.frombuffer(buffer, self._dtype).reshape(-1, *self._row_shape)


def open_columns(
    contents: Contents, views: list[str], stamps: dict[str, Stamp | None] | None
) -> dict[str, Column]:
    """Open the columns for these views. A worker gives the `stamps` that its parent checked."""
    settings, location = contents.manifest.settings, contents.location
    names = [*schema.COLUMNS, *(f"rows/{view}/{x}" for view in views for x in schema.VIEW_COLUMNS)]
    names += [schema.PIXEL_KEYS, schema.PIXEL_CHECKSUMS] * settings.store_images
    names += [schema.TILES] * bool(settings.tile)
    chunks = {name: schema.chunk_of(name) for name in names}
    entries = {chunk: contents.files[chunk] for chunk in chunks.values() if chunk in contents.files}
    copy_budget = 0  # the many workers share the files
    if stamps is None:
        location.hold(contents.files)
        copy_budget = _MAX_COPY_BYTES
    paths, columns = location.local(entries, trust_size=stamps is not None), {}
    for name, chunk in chunks.items():
        entry = entries.get(chunk)
        file = entry and OpenFile(str(location), paths[chunk], chunk, entry)
        max_copy_bytes = copy_budget // (len(views) if name.startswith("rows/") else 1)
        columns[name] = Column(name, file, max_copy_bytes, (stamps or {}).get(name))
    return columns


class Strings(Sequence[str]):
    """Strings decoded on demand, so that a worker holds no Python object for each image."""

    def __init__(self, text: Column, starts: Column) -> None:
        self._text, self._starts = text, starts

    def __len__(self) -> int:
        return self._starts.rows - 1

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        selected, prefix = range(len(self))[index], schema.LENGTH_BYTES
        if isinstance(selected, int):
            return self._text.read(self._starts.spans([selected]))[0][prefix:].decode()
        if selected.step != 1 or not selected:
            return [self[i] for i in selected]
        edges = self._starts.take([(selected.start, selected.stop + 1)])
        if edges[-1] - edges[0] == prefix * len(selected):
            return [""] * len(selected)
        text = self._text.array()[edges[0] : edges[-1]].tobytes()
        return [text[a + prefix : b].decode() for a, b in pairwise((edges - edges[0]).tolist())]
