"""Writing the arrays' data into a folder, hashing each file as it goes out."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from xxhash import xxh3_128

from yolo_encode.model.annotations import Annotations
from yolo_encode.store import metadata, schema
from yolo_encode.store.locations.location import Entry
from yolo_encode.store.manifest import Manifest
from yolo_encode.store.records import to_lines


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

    def open(self, name: str) -> File:
        """A new file to write bit by bit. Closing it lists it."""
        return File(self, name)

    def file(self, name: str, data: bytes | memoryview) -> None:
        file = self.open(name)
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
        self.column("images/source", data.sources)
        for attribute, name in schema.BOX_COLUMNS.items():
            self.column(name, getattr(data, attribute))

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

    def column(self, name: str, values: NDArray[Any]) -> None:
        if len(values):  # an empty array has no chunk
            self.file(
                schema.chunk_of(name), np.ascontiguousarray(values, schema.column(name).dtype).data
            )
        self.written.arrays[name] = metadata.column(name, len(values))

    def _strings(self, name: str, values: Sequence[str]) -> None:
        """In Zarr's codec vlen-utf8."""
        width = schema.LENGTH_BYTES
        entries = [len(text).to_bytes(width, "little") + text for text in map(str.encode, values)]
        entries.insert(0, len(values).to_bytes(width, "little"))
        if values:
            self.file(schema.chunk_of(name), b"".join(entries))
        self.written.arrays[name] = metadata.column(name, len(values))
        self.column(schema.starts_of(name), np.fromiter(map(len, entries), np.int64).cumsum())


class File:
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
