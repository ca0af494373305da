"""Writing one view's targets, from several processes at once.

A view is cut into parts of whole shards, so that each dense file has one writer. All parts share
the file of rows, and each writes at the place where the rows of the parts before it end.
"""

import mmap
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from yolo_encode.encoders.base import GridEncoder
from yolo_encode.model.grid import Level
from yolo_encode.store import metadata, schema
from yolo_encode.store.chunks import Chunks, shard_index
from yolo_encode.store.locations.location import Entry
from yolo_encode.store.writing import Writer

_UNKNOWN = -1
_READ_BYTES = 1 << 18  # small enough to be hashed while it is still in the core's cache


class SharedTable:
    """The file of a view's rows. Make it before the workers are forked."""

    def __init__(self, folder: Path, view: str, parts: int) -> None:
        self._name = f"rows/{view}/table"
        self._path = folder / schema.chunk_of(self._name)
        # The bytes of each part, in memory that forked workers share.
        self._sizes = np.frombuffer(mmap.mmap(-1, 8 * parts), np.int64)
        self._sizes[:] = _UNKNOWN
        self._hash, self._hashed = xxh3_128(), 0

    @contextmanager
    def part(self, number: int) -> Iterator[list[NDArray[np.float32]]]:
        """A list to put the part's rows in. They are written when the block ends."""
        tables: list[NDArray[np.float32]] = []
        try:
            yield tables
        finally:  # also on an error, or the later parts would wait for ever
            self._sizes[number] = sum(table.nbytes for table in tables)
        if not self._sizes[number]:  # an empty array has no file
            return
        # Parts are handed out in order, so the earlier ones are all under way.
        while (self._sizes[:number] == _UNKNOWN).any():
            time.sleep(0.0002)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.touch()
        with self._path.open("r+b") as file:
            file.seek(int(self._sizes[:number].sum()))
            file.writelines(table.data for table in tables)

    def hash_part(self, number: int) -> None:
        """Call it in one process, for each part in order, once that is written."""
        if not (left := int(self._sizes[number])):
            return
        block = memoryview(bytearray(_READ_BYTES))
        with self._path.open("rb", buffering=0) as file:
            file.seek(self._hashed)
            while size := file.readinto(block[:left]):
                self._hash.update(block[:size])
                left -= size
            self._hashed = file.tell()

    def close(self, writer: Writer, rows: int) -> None:
        if rows:
            entry = Entry(self._hashed, self._hash.hexdigest())
            writer.written.files[schema.chunk_of(self._name)] = entry
        writer.written.arrays[self._name] = metadata.column(self._name, rows)


class Shards:
    """One stride's dense array of `images` images, filled image by image from a shard's `start`."""

    def __init__(
        self, writer: Writer, view: str, grid: GridEncoder, level: Level, images: int, start: int
    ) -> None:
        self._writer, self._images, self._done = writer, images, start
        self._name = f"targets/{view}/stride{level.stride}"
        self._document = metadata.dense(images, level.stride, grid.axes(level), grid.channels)
        self._capacity = schema.shard_capacity(images)
        self._sizes = np.empty(0, np.int64)  # of the open shard's chunks
        writer.written.arrays[self._name] = self._document

    def append(self, chunks: Chunks, level: int, images: int) -> None:
        edges = chunks.edges[level * images :][: images + 1]
        while len(edges) > 1:
            if not len(self._sizes):
                shard = self._done // self._capacity
                self._file = self._writer.open(
                    metadata.shard_name(self._name, self._document, shard)
                )
            fitting = edges[: self._capacity - len(self._sizes) + 1]
            self._file.write(chunks.data[fitting[0] : fitting[-1]])
            self._sizes = np.append(self._sizes, np.diff(fitting))
            self._done += len(fitting) - 1
            edges = edges[len(fitting) - 1 :]
            if len(self._sizes) == self._capacity or self._done == self._images:
                self._file.write(shard_index(self._sizes, self._capacity))
                self._file.close()
                self._sizes = self._sizes[:0]
