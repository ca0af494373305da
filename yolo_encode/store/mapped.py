"""A stored column, memory-mapped and never served unless its checksum holds."""

import mmap
import os
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from yolo_encode.store import schema
from yolo_encode.store.contents import Contents
from yolo_encode.store.damage import Damaged

Stamp = tuple[int, ...]


class Mapped:
    """The file is opened at once, so that a rebuild cannot take it away, and read on first use."""

    def __init__(self, contents: Contents, folder: Path, name: str, checked: Stamp | None) -> None:
        self._store, self._column = str(contents.location), schema.column(name)
        self._name = schema.chunk_of(name)
        self._entry = contents.files.get(self._name)
        self.checked = checked
        self._array: NDArray[Any] | None = None
        if self._entry is None:  # an empty array has no file
            return
        try:
            self._descriptor = os.open(folder / self._name, os.O_RDONLY)
        except FileNotFoundError:
            raise Damaged(self._store, f"{self._name} is missing") from None
        weakref.finalize(self, os.close, self._descriptor)

    @property
    def _dtype(self) -> str:
        return "u1" if self._column.dtype == "str" else self._column.dtype

    def get(self) -> NDArray[Any]:
        """The read-only array. A file that changed since it was last hashed is hashed again."""
        if self._entry is None:
            return np.empty((0, *self._column.tail), self._dtype)
        now = os.fstat(self._descriptor)
        if now.st_size != self._entry.size:  # reading a map past its file's end would crash
            raise Damaged(self._store, f"{self._name} has changed its size")
        if self._array is None:
            memory = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)
            self._array = np.frombuffer(memory, self._dtype).reshape(-1, *self._column.tail)
        if (stamp := (now.st_dev, now.st_ino, now.st_mtime_ns, now.st_ctime_ns)) != self.checked:
            if xxh3_128_hexdigest(self._array.data) != self._entry.digest:
                raise Damaged(self._store, f"{self._name} was altered")
            self.checked = stamp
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
        text, starts = self._text.get().data, self._starts.get().data
        places = range(len(starts) - 1)[index]
        if isinstance(places, int):
            return self[places : places + 1][0]
        return [
            str(text[starts[at] + schema.LENGTH_BYTES : starts[at + 1]], "utf-8") for at in places
        ]
