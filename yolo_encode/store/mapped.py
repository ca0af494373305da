"""A stored column, memory-mapped and never served unless its checksum holds."""

import mmap
import os
import weakref
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from yolo_encode.store import schema
from yolo_encode.store.contents import Contents
from yolo_encode.store.locations.folder import Entry
from yolo_encode.support.errors import Damaged

Stamp = tuple[int, ...]


class MappedFile:
    """It is opened at once, so that a rebuild cannot take it away, and mapped on first use."""

    def __init__(self, store: str, folder: Path, name: str, entry: Entry) -> None:
        self.store, self.path, self.name, self.entry = store, folder / name, name, entry
        self._bytes: NDArray[np.uint8] | None = None
        try:
            self._descriptor = os.open(self.path, os.O_RDONLY)
        except FileNotFoundError:
            raise Damaged(store, f"{name} is missing") from None
        weakref.finalize(self, os.close, self._descriptor)

    def read(self) -> tuple[NDArray[np.uint8], Stamp]:
        """The read-only bytes, and a stamp that changes when they may have."""
        now = os.fstat(self._descriptor)
        if now.st_size != self.entry.size:  # reading a map past its file's end would crash
            raise Damaged(self.store, f"{self.name} has changed its size")
        if self._bytes is None:
            memory = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)
            self._bytes = np.frombuffer(memory, np.uint8)
        return self._bytes, (now.st_dev, now.st_ino, now.st_mtime_ns, now.st_ctime_ns)


class Mapped:
    def __init__(self, contents: Contents, folder: Path, name: str, checked: Stamp | None) -> None:
        dtype, _, tail = schema.column(name)
        self.checked, chunk = checked, schema.chunk_of(name)
        self._array: NDArray[Any] = np.empty((0, *tail), "u1" if dtype == "str" else dtype)
        entry = contents.files.get(chunk)  # an empty array has no file
        self._file = MappedFile(str(contents.location), folder, chunk, entry) if entry else None

    def get(self) -> NDArray[Any]:
        """The read-only array. A file that changed since it was last hashed is hashed again."""
        if file := self._file:
            data, stamp = file.read()
            if stamp != self.checked:
                if xxh3_128_hexdigest(data.data) != file.entry.digest:
                    raise Damaged(file.store, f"{file.name} was altered")
                self.checked = stamp
            if not len(self._array):
                self._array = data.view(self._array.dtype).reshape(-1, *self._array.shape[1:])
        return self._array


class Strings(Sequence[str]):
    """Strings decoded on demand, so that a worker holds no Python object for each image."""

    def __init__(self, text: Mapped, starts: Mapped) -> None:
        self._text, self._starts = text, starts

    def __len__(self) -> int:
        return len(self._starts.get()) - 1

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        starts, gap = self._starts.get().data, schema.LENGTH_BYTES
        places = range(len(starts) - 1)[index]
        if isinstance(places, int):
            return str(self._text.get().data[starts[places] + gap : starts[places + 1]], "utf-8")
        if places.step != 1 or not places:
            return [self[at] for at in places]
        edges = self._starts.get()[places.start : places.stop + 1]
        if edges[-1] - edges[0] == gap * len(places):
            return [""] * len(places)
        text = self._text.get()[edges[0] : edges[-1]].tobytes()
        return [text[a + gap : b].decode() for a, b in pairwise((edges - edges[0]).tolist())]
