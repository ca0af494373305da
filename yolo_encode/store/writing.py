"""Writing a store's files: its columns, each view's rows and dense shards, and its metadata.

Several processes write a view at once. It is cut into parts of whole shards, so that each dense
file has one writer. All parts share the file of rows, where each starts after those before it.
"""

from __future__ import annotations

import mmap
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from xxhash import xxh3_128

from yolo_encode.core.annotations import Annotations
from yolo_encode.core.grid import Level
from yolo_encode.encoders.grid_encoders import GridEncoder
from yolo_encode.store import schema
from yolo_encode.store.chunks import Chunks, shard_index
from yolo_encode.store.locations.folder import Entry
from yolo_encode.store.manifest import Manifest, to_lines


class Writer(ExitStack):
    """Writes files into a new store's folder. Several may at once, on different arrays."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.files: dict[str, Entry] = {}  # those that are complete, for the listing

    def open(self, name: str) -> File:
        """Start a file to write bit by bit. Closing it adds it to the listing."""
        return File(self, name)

    def file(self, name: str, data: bytes | memoryview) -> None:
        file = self.open(name)
        file.write(data)
        file.close()

    def describe(self, node: str, document: schema.Document) -> None:
        """Write the metadata of an array or a group."""
        self.file(str(PurePosixPath(node, "zarr.json")), schema.to_json(document))

    def annotations(self, data: Annotations) -> None:
        strings = {
            "images/id": data.ids,
            "images/file_name": data.file_names,
            "images/xml_path": data.label_files,
            "meta/findings": to_lines(data.findings),
            "meta/lookups": to_lines(data.lookups),
        }
        for name, values in strings.items():
            self.strings(name, values)
        self.column("images/source", data.sources)
        for attribute, name in schema.BOX_COLUMNS.items():
            self.column(name, getattr(data, attribute))

    def finish(self, manifest: Manifest) -> Manifest:
        """Describe the groups, then list all files, and last write the root."""
        files = self.files
        arrays = [PurePosixPath(name).parent for name in files if name.endswith("/zarr.json")]
        for group in {str(parent) for array in arrays for parent in array.parents} - {".", "meta"}:
            self.describe(group, schema.group_metadata())
        listing = {schema.LISTING_ATTRIBUTE: dict(sorted(files.items()))}
        self.describe("meta", schema.group_metadata(listing))
        shards = f"{schema.image_array(compressed=True)}/c/"
        jpeg_bytes = sum(entry.size for name, entry in files.items() if name.startswith(shards))
        digest = files[schema.LISTING].digest
        manifest = replace(manifest, jpeg_bytes=jpeg_bytes, listing_digest=digest)
        self.describe(".", schema.group_metadata({schema.ATTRIBUTE: manifest.attribute()}))
        return manifest

    def column(self, name: str, values: NDArray[Any]) -> None:
        if len(values):  # an empty array has no chunk
            values = np.ascontiguousarray(values, schema.column(name).dtype)
            self.file(schema.chunk_of(name), values.data)
        self.describe(name, schema.column_metadata(name, len(values)))

    def strings(self, name: str, values: Sequence[str]) -> None:
        """Write a column of strings in Zarr's codec vlen-utf8, and where each starts."""
        width = schema.LENGTH_BYTES
        entries = [bytes(width)] * len(values)
        if any(values):
            entries = [len(x).to_bytes(width, "little") + x for x in map(str.encode, values)]
        entries.insert(0, len(values).to_bytes(width, "little"))
        if values:
            self.file(schema.chunk_of(name), b"".join(entries))
        self.describe(name, schema.column_metadata(name, len(values)))
        self.column(schema.starts_of(name), np.fromiter(map(len, entries), np.int64).cumsum())


class File:
    """A file that is hashed as it is written."""

    def __init__(self, writer: Writer, name: str) -> None:
        self._writer, self._name, self._hash = writer, name, xxh3_128()
        path = writer.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = writer.enter_context(path.open("wb"))

    def write(self, data: bytes | memoryview) -> None:
        self._hash.update(data)
        self._file.write(data)

    def close(self) -> None:
        self._writer.files[self._name] = Entry(self._file.tell(), self._hash.hexdigest())
        self._file.close()


_UNKNOWN = -1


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
        """Yield a list to put the part's rows in. They are written when the block ends."""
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
        """Hash a part once it is written. Call this in one process, for each part in order."""
        if not (remaining := int(self._sizes[number])):
            return
        block = memoryview(bytearray(schema.HASH_BLOCK_BYTES))
        with self._path.open("rb", buffering=0) as file:
            file.seek(self._hashed)
            while size := file.readinto(block[:remaining]):
                self._hash.update(block[:size])
                remaining -= size
            self._hashed = file.tell()

    def close(self, writer: Writer, rows: int) -> None:
        if rows:
            writer.files[schema.chunk_of(self._name)] = Entry(self._hashed, self._hash.hexdigest())
        writer.describe(self._name, schema.column_metadata(self._name, rows))


class DenseShards:
    """One stride's dense array of `images` images, filled image by image from a shard's `start`."""

    def __init__(
        self, writer: Writer, view: str, grid: GridEncoder, level: Level, images: int, start: int
    ) -> None:
        self._writer, self._images, self._next_image = writer, images, start
        self._name = f"targets/{view}/stride{level.stride}"
        axes = grid.axes(level)
        self._document = schema.dense_metadata(images, level.stride, axes, grid.channels)
        self._capacity = schema.shard_capacity(images)
        self._sizes = np.empty(0, np.int64)  # of the open shard's chunks
        if start == 0:
            writer.describe(self._name, self._document)

    def append(self, chunks: Chunks, level: int, images: int) -> None:
        edges = chunks.edges[level * images :][: images + 1]
        while len(edges) > 1:
            if not len(self._sizes):
                shard = self._next_image // self._capacity
                name = schema.shard_name(self._name, self._document, shard)
                self._file = self._writer.open(name)
            fitting = edges[: self._capacity - len(self._sizes) + 1]
            self._file.write(chunks.data[fitting[0] : fitting[-1]])
            self._sizes = np.append(self._sizes, np.diff(fitting))
            self._next_image += len(fitting) - 1
            edges = edges[len(fitting) - 1 :]
            if len(self._sizes) == self._capacity or self._next_image == self._images:
                self._file.write(shard_index(self._sizes, self._capacity))
                self._file.close()
                self._sizes = self._sizes[:0]
