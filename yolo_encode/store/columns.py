"""A store's one-chunk arrays, which are never served unless their checksums hold.

Batches read their rows from the files, and only whole arrays are mapped. A process that touches a
map while `cp` truncates its file is killed by SIGBUS, whatever it checked just before.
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
_MAX_READ_BYTES = 1 << 30  # Linux returns under 2 GiB from one call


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
        if size <= _MAX_READ_BYTES:
            return _pread(self.descriptor, size, offset)
        starts = range(0, size, _MAX_READ_BYTES)
        return b"".join(self.read(offset + i, min(size - i, _MAX_READ_BYTES)) for i in starts)


class Column:
    """One array. `checked` is its file's stamp when it was last hashed, by any process."""

    def __init__(
        self, contents: Contents, paths: dict[str, Path], name: str, checked: Stamp | None
    ) -> None:
        dtype, _, self._row_shape = schema.column(name)
        self.checked, chunk = checked, schema.chunk_of(name)
        self._dtype = np.dtype("u1" if dtype == "str" else dtype)
        self._row_bytes = self._dtype.itemsize * math.prod(self._row_shape)
        entry = contents.files.get(chunk)  # an empty array has no file
        self.rows = entry.size // self._row_bytes if entry else 0
        self._file = entry and OpenFile(str(contents.location), paths[chunk], chunk, entry)

    def check(self) -> Stamp:
        """Hash the file if it has changed since it was last hashed, and return its stamp."""
        if not (file := self._file):
            return ()
        if (stamp := file.stamp()) != self.checked:
            digest = xxh3_128()
            for offset in range(0, file.entry.size, schema.HASH_BLOCK_BYTES):
                digest.update(file.read(offset, schema.HASH_BLOCK_BYTES))
            if digest.hexdigest() != file.entry.digest:
                raise Damaged(file.store, f"{file.name} was altered")
            self.checked = stamp
        return stamp

    def read(self, spans: Sequence[Span]) -> list[bytes]:
        """Read each span of rows, all while the file has the right checksum."""
        while file := self._file:
            stamp, step = self.checked or self.check(), self._row_bytes
            parts = [file.read(start * step, (stop - start) * step) for start, stop in spans]
            if self.check() == stamp:
                return parts
        return [b""] * len(spans)

    def take(self, spans: Sequence[Span]) -> NDArray[Any]:
        """Read those rows into one new array."""
        return self._as_array(bytearray().join(self.read(spans)))

    def spans(self, indices: Iterable[int]) -> list[Span]:
        """Read from a column of offsets where each of these items starts and stops."""
        return list(_SPAN.iter_unpack(b"".join(self.read([(i, i + 2) for i in indices]))))

    def map(self) -> NDArray[Any]:
        """Return the whole read-only array, which is not copied."""
        self.check()
        return self._as_array(self._file.mapped if self._file else b"")

    def _as_array(self, buffer: Any) -> NDArray[Any]:
        return np.frombuffer(buffer, self._dtype).reshape(-1, *self._row_shape)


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
        (text,) = self._text.read([(edges[0], edges[-1])])
        return [text[a + prefix : b].decode() for a, b in pairwise((edges - edges[0]).tolist())]
