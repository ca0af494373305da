"""Writing the arrays' data into a folder, hashing each file as it goes out."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numcodecs import VLenUTF8
from numpy.typing import NDArray
from xxhash import xxh3_128

from yolo_encode.encoders.base import GridEncoder
from yolo_encode.encoders.rows import Rows
from yolo_encode.model.annotations import Annotations
from yolo_encode.model.fates import count_fates
from yolo_encode.model.grid import Level
from yolo_encode.model.summary import ViewCounts
from yolo_encode.store import metadata, schema
from yolo_encode.store.chunks import Chunks, shard_index
from yolo_encode.store.locations.location import Entry
from yolo_encode.store.manifest import Manifest
from yolo_encode.store.records import to_lines


class Encoded(NamedTuple):
    """A run of images in one view, on the host."""

    rows: Rows
    fate: NDArray[np.uint8]  # for every box, kept or not
    chunks: Chunks | None


@dataclass
class Written:
    """What the metadata has to describe."""

    files: dict[str, Entry] = field(default_factory=dict)
    arrays: dict[str, metadata.Document] = field(default_factory=dict)

    def add(self, other: Written) -> None:
        self.files |= other.files
        self.arrays |= other.arrays


class Writer(ExitStack):
    """Several may work in one folder at once, on different arrays."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder, self.written = folder, Written()

    def file(self, name: str, data: bytes) -> None:
        file = _File(self, name)
        file.write(data)
        file.close()

    def annotations(self, data: Annotations) -> None:
        strings = {
            "images/id": data.ids,
            "images/file_name": data.file_names,
            "images/xml_path": data.label_files,
            "meta/findings": to_lines(data.findings),
            "meta/lookups": to_lines(data.lookups),
        }
        for name, values in strings.items():
            self._strings(name, values)
        self._array("images/source", data.sources)
        for attribute, name in schema.BOX_COLUMNS.items():
            self._array(name, getattr(data, attribute))

    def view(
        self, name: str, grid: GridEncoder, images: int, batches: Iterable[Encoded]
    ) -> ViewCounts:
        """Write one view from its batches, which come in order."""
        table = _Column(self, f"rows/{name}/table")
        dense = [_Shards(self, name, grid, level, images) for level in grid.levels]
        offsets, fates = [np.zeros(1, np.int64)], []
        for batch in batches:
            offsets.append(batch.rows.offsets[1:] + table.length)
            fates.append(batch.fate)
            table.append(batch.rows.table)
            for number, shards in enumerate(dense):
                if batch.chunks:
                    shards.append(batch.chunks, number, len(batch.rows))
        table.close()
        self._array(f"rows/{name}/offsets", np.concatenate(offsets))
        self._array(f"rows/{name}/fate", fate := np.concatenate(fates))
        return count_fates(fate)

    def finish(self, manifest: Manifest) -> Manifest:
        """Describe what was written, then list all files, and last write the root."""
        arrays = self.written.arrays
        groups = {str(parent) for name in arrays for parent in PurePosixPath(name).parents}
        for node, document in (dict.fromkeys(groups, metadata.group()) | arrays).items():
            if (name := str(PurePosixPath(node, "zarr.json"))) not in (schema.ROOT, schema.LISTING):
                self.file(name, metadata.as_bytes(document))
        listing = {schema.LISTING_ATTRIBUTE: dict(sorted(self.written.files.items()))}
        self.file(schema.LISTING, metadata.as_bytes(metadata.group(listing)))
        manifest = replace(manifest, listing_digest=self.written.files[schema.LISTING].digest)
        root = metadata.group({schema.ATTRIBUTE: manifest.attribute()})
        self.file(schema.ROOT, metadata.as_bytes(root))
        return manifest

    def _array(self, name: str, values: NDArray[Any]) -> None:
        column = _Column(self, name)
        column.append(values)
        column.close()

    def _strings(self, name: str, values: Sequence[str]) -> None:
        if values:
            self.file(schema.chunk_of(name), VLenUTF8().encode(np.array(values, object)))
        self.written.arrays[name] = metadata.column(name, len(values))
        lengths = np.fromiter(map(len, map(str.encode, values)), np.int64, len(values))
        starts = np.cumulative_sum(schema.LENGTH_BYTES + lengths, include_initial=True)
        self._array(schema.starts_of(name), schema.LENGTH_BYTES + starts)


class _File:
    def __init__(self, writer: Writer, name: str) -> None:
        self._writer, self._name, self._hash = writer, name, xxh3_128()
        path = writer.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = writer.enter_context(path.open("wb"))

    def write(self, data: bytes | memoryview) -> None:
        self._hash.update(data)
        self._file.write(data)

    def close(self) -> None:
        self._writer.written.files[self._name] = Entry(self._file.tell(), self._hash.hexdigest())
        self._file.close()


class _Column:
    """A one-chunk array that grows, so that it never has to be whole in memory."""

    def __init__(self, writer: Writer, name: str) -> None:
        self._writer, self._name = writer, name
        self._file: _File | None = None  # an empty array has no chunk
        self.length = 0

    def append(self, values: NDArray[Any]) -> None:
        if len(values):
            self._file = self._file or _File(self._writer, schema.chunk_of(self._name))
            self._file.write(np.ascontiguousarray(values, schema.column(self._name).dtype).data)
            self.length += len(values)

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._writer.written.arrays[self._name] = metadata.column(self._name, self.length)


class _Shards:
    """One stride's dense array, filled image by image."""

    def __init__(
        self, writer: Writer, view: str, grid: GridEncoder, level: Level, images: int
    ) -> None:
        self._writer, self._images = writer, images
        self._document = metadata.dense(images, level.stride, grid.axes(level), grid.channels)
        self._name = f"targets/{view}/stride{level.stride}"
        self._capacity = schema.shard_capacity(images)
        self._done = 0
        self._sizes: list[int] = []

    def append(self, chunks: Chunks, level: int, images: int) -> None:
        self._writer.written.arrays[self._name] = self._document
        edges = chunks.edges[level * images :][: images + 1]
        while len(edges) > 1:
            if not self._sizes:
                self._file = _File(
                    self._writer,
                    metadata.shard_name(self._name, self._document, self._done // self._capacity),
                )
            fitting = edges[: self._capacity - len(self._sizes) + 1]
            self._file.write(chunks.data[fitting[0] : fitting[-1]])
            self._sizes += np.diff(fitting).tolist()
            self._done += len(fitting) - 1
            edges = edges[len(fitting) - 1 :]
            if len(self._sizes) == self._capacity or self._done == self._images:
                self._file.write(shard_index(self._sizes, self._capacity))
                self._file.close()
                self._sizes = []
