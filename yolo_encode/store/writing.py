"""Writing a store's files into an empty folder, hashing each as it goes out."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from msgspec.structs import replace
from numcodecs import VLenUTF8
from numpy.typing import NDArray
from xxhash import xxh3_128
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import MemoryStore

from yolo_encode.annotations import Annotations
from yolo_encode.grid import Grid, Level
from yolo_encode.store import layout
from yolo_encode.store.chunks import Chunks, shard_index
from yolo_encode.store.contents import Entry
from yolo_encode.store.manifest import Manifest
from yolo_encode.store.records import to_lines
from yolo_encode.summary import ViewCounts
from yolo_encode.targets import Batch, count_fates


class StoreWriter(ExitStack):
    """zarr-python makes all metadata, in memory. Every file then leaves through `_File`."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.files: dict[str, Entry] = {}
        self._metadata: dict[str, Any] = {}
        self.root = zarr.create_group(MemoryStore(self._metadata), zarr_format=3)

    def annotations(self, data: Annotations) -> None:
        strings = {
            "images/id": data.ids,
            "images/file_name": data.file_names,
            "images/xml_path": data.xml_paths,
            "build/findings": to_lines(data.findings),
            "build/lookups": to_lines(data.lookups),
        }
        for name, values in strings.items():
            self._strings(name, values)
        self._array("images/source", data.sources)
        for field, name in layout.BOX_COLUMNS.items():
            self._array(name, getattr(data, field))

    def view(self, name: str, grid: Grid, images: int, batches: Iterable[Batch]) -> ViewCounts:
        """Write one view from its batches, which come in order."""
        table = _Column(self, f"rows/{name}/table")
        offsets, fates = [np.zeros(1, np.int64)], []
        dense: list[_Shards] = []
        for batch in batches:
            offsets.append(batch.rows.offsets[1:] + table.length)
            table.append(batch.rows.table)
            fates.append(batch.fate)
            if batch.chunks:
                dense = dense or [_Shards(self, name, level, images) for level in grid.levels]
                for number, shards in enumerate(dense):
                    shards.append(batch.chunks, number * len(batch.rows), len(batch.rows))
        table.close()
        self._array(f"rows/{name}/offsets", np.concatenate(offsets))
        self._array(f"rows/{name}/fate", fate := np.concatenate(fates))
        return count_fates(fate)

    def finish(self, manifest: Manifest) -> Manifest:
        """Write the metadata, then the listing of all files, and last the root."""
        for name in sorted(self._metadata.keys() - {layout.ROOT, layout.LISTING}):
            self._copy_out(name)
        listing: Any = dict(sorted(self.files.items()))
        self.root.require_group("build").update_attributes({layout.LISTING_ATTRIBUTE: listing})
        self._copy_out(layout.LISTING)
        manifest = replace(manifest, listing_digest=self.files[layout.LISTING].digest)
        self.root.update_attributes({layout.ATTRIBUTE: manifest.attribute()})
        self._copy_out(layout.ROOT)
        return manifest

    def _copy_out(self, name: str) -> None:
        file = _File(self, name)
        file.write(self._metadata[name].to_bytes())
        file.close()

    def _array(self, name: str, values: NDArray[Any]) -> None:
        column = _Column(self, name)
        column.append(values)
        column.close()

    def _strings(self, name: str, values: Sequence[str]) -> None:
        column = _Column(self, name)
        column.append_bytes(VLenUTF8().encode(np.array(values, object)), len(values))
        column.close()
        # The chunk starts with a count, and each string with its length, of 4 bytes each.
        lengths = np.fromiter(map(len, map(str.encode, values)), np.int64, len(values))
        self._array(
            layout.starts_of(name), 4 + np.cumulative_sum(lengths + 4, include_initial=True)
        )


class _File:
    def __init__(self, store: StoreWriter, name: str) -> None:
        self._store, self._name, self._hash = store, name, xxh3_128()
        path = store.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = store.enter_context(path.open("wb"))

    def write(self, data: bytes | memoryview) -> None:
        self._hash.update(data)
        self._file.write(data)

    def close(self) -> None:
        self._store.files[self._name] = Entry(self._file.tell(), self._hash.hexdigest())
        self._file.close()


class _Column:
    """A one-chunk array that grows, so that it never has to be whole in memory."""

    def __init__(self, store: StoreWriter, name: str) -> None:
        self._store, self._name, self._column = store, name, layout.column(name)
        self._file: _File | None = None  # an empty array has no chunk
        self.length = 0

    def append(self, values: NDArray[Any]) -> None:
        self.append_bytes(np.ascontiguousarray(values, self._column.dtype).data, len(values))

    def append_bytes(self, data: bytes | memoryview, length: int) -> None:
        if length:
            self._file = self._file or _File(self._store, layout.chunk_of(self._name))
            self._file.write(data)
            self.length += length

    def close(self) -> None:
        if self._file:
            self._file.close()
        dtype, dimensions, tail = self._column
        self._store.root.create_array(
            self._name,
            shape=(self.length, *tail),
            chunks=(max(self.length, 1), *tail),
            dtype=dtype,
            compressors=None,
            dimension_names=dimensions,
        )


class _Shards:
    """One stride's dense array, filled image by image."""

    def __init__(self, store: StoreWriter, view: str, level: Level, images: int) -> None:
        self._store, self._images = store, images
        self._name = f"targets/{view}/stride{level.stride}"
        self._capacity = min(images, layout.IMAGES_A_SHARD)
        self._key_end = "/0" * len(level.shape)
        self._done = 0
        self._sizes: list[int] = []
        # xarray needs dimensions of different lengths to have different names.
        axes = ("cell",) if len(level.shape) == 2 else ("row", "col", "anchor")
        store.root.create_array(
            self._name,
            shape=(images, *level.shape),
            chunks=(1, *level.shape),
            shards=(self._capacity, *level.shape),
            dtype="<f4",
            compressors=[ZstdCodec(), Crc32cCodec()],
            fill_value=np.nan,  # a lost shard must not read as "no objects"
            dimension_names=["image", *(f"{axis}{level.stride}" for axis in axes), "channel"],
        )

    def append(self, chunks: Chunks, first: int, count: int) -> None:
        edges = chunks.edges[first : first + count + 1]
        while len(edges) > 1:
            if not self._sizes:
                shard = self._done // self._capacity
                self._file = _File(self._store, f"{self._name}/c/{shard}{self._key_end}")
            fitting = edges[: self._capacity - len(self._sizes) + 1]
            self._file.write(chunks.data[fitting[0] : fitting[-1]])
            self._sizes += np.diff(fitting).tolist()
            self._done += len(fitting) - 1
            edges = edges[len(fitting) - 1 :]
            if len(self._sizes) == self._capacity or self._done == self._images:
                self._file.write(shard_index(self._sizes, self._capacity))
                self._file.close()
                self._sizes = []
