"""Writing the array of stored images. A shard that would not change is linked, not written."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, count, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_encode.core.views import View
from yolo_encode.store import metadata, schema
from yolo_encode.store.chunks import shard_index
from yolo_encode.store.locations.folder import Location
from yolo_encode.store.pixels import StoredPixels
from yolo_encode.store.reading import open_store
from yolo_encode.store.writing import Writer
from yolo_encode.support.errors import Damaged, NoStore


class Chunk(NamedTuple):
    pixels: NDArray[np.uint8]
    key: bytes  # stands for all that the pixels depend on
    checksum: bytes
    is_earlier: bool = False


class EarlierPixels:
    """The images of the store that is being replaced, if it has any."""

    def __init__(self, location: Location | None) -> None:
        self._pixels: StoredPixels | None = None
        self._keys: list[bytes] = []
        with suppress(NoStore, Damaged):
            if location and (store := open_store(location, views=[])).pixels:
                self._checksums = store.array(schema.PIXEL_CHECKSUMS).copy()
                self._keys = [*map(bytes, store.array(schema.PIXEL_KEYS))]
                self._pixels = store.pixels
        self._places = {key: index for index, key in enumerate(self._keys)}
        self.bytes = len(self._keys) * self._pixels.chunk_bytes if self._pixels else 0

    def chunk(self, key: bytes) -> Chunk | None:
        """None if there is none, or if it is damaged."""
        if self._pixels and (index := self._places.get(key)) is not None:
            with suppress(Damaged):
                return Chunk(self._pixels.chunk(index), key, bytes(self._checksums[index]), True)
        return None

    def keys(self, shard: int, capacity: int) -> list[bytes]:
        """Of the images in a shard, if shards were of that capacity."""
        if self._pixels and self._pixels.capacity == capacity:
            return self._keys[shard * capacity : (shard + 1) * capacity]
        return []

    def kept(self, keys: Sequence[bytes]) -> int:
        """How many of these images lie in shards that would not change."""
        capacity = schema.pixel_shard_capacity(len(keys))
        shards = [keys[start : start + capacity] for start in range(0, len(keys), capacity)]
        return sum(len(own) for at, own in enumerate(shards) if own == self.keys(at, capacity))

    def link(self, shard: int, index: bytes, writer: Writer) -> bool:
        """Give the writer's store this shard, if it is whole and the file system has links."""
        assert self._pixels
        with suppress(OSError, Damaged):
            for image in range(shard * self._pixels.capacity, len(self._keys))[
                : self._pixels.capacity
            ]:
                self._pixels.chunk(image)  # an image that is there twice was read in one place only
            file = self._pixels.file(shard)
            if file.read()[0][-len(index) :].tobytes() == index:
                (writer.folder / file.name).parent.mkdir(parents=True, exist_ok=True)
                os.link(file.path, writer.folder / file.name)
                writer.written.files[file.name] = file.entry
                return True
        return False


def write_shards(
    writer: Writer, chunks: Iterable[Chunk], most: int, view: View, earlier: EarlierPixels
) -> None:
    """Write the array `pixels` and its two columns, from at most `most` chunks."""
    capacity, chunk_bytes = schema.pixel_shard_capacity(most), view.width * view.height * 3
    keys, checksums = [], []

    def noted(chunk: Chunk) -> Chunk:
        keys.append(chunk.key)
        checksums.append(chunk.checksum)
        return chunk

    def index(shard: int) -> bytes:
        return shard_index(np.full(len(keys) - shard * capacity, chunk_bytes), capacity)

    stream = map(noted, chunks)
    for shard in count():
        own, old_keys = islice(stream, capacity), earlier.keys(shard, capacity)
        waiting, is_same = _while_same(own, old_keys)
        if not waiting:
            break
        if is_same and earlier.link(shard, index(shard), writer):
            continue
        file = writer.open(
            metadata.shard_name(schema.PIXELS, _document(most, view, capacity), shard)
        )
        for chunk in chain(waiting, own):
            file.write(chunk.pixels.data)
        file.write(index(shard))
        file.close()
    writer.written.arrays[schema.PIXELS] = _document(len(keys), view, capacity)
    for name, digests in ((schema.PIXEL_KEYS, keys), (schema.PIXEL_CHECKSUMS, checksums)):
        writer.column(name, np.frombuffer(b"".join(digests), np.uint8).reshape(-1, 16))


def _while_same(chunks: Iterator[Chunk], old_keys: list[bytes]) -> tuple[list[Chunk], bool]:
    """The chunks up to the first that the old shard does not have in its place, and whether the
    shard is as it was. Chunks of the old store are mapped, so holding them takes no memory."""
    taken = []
    for at, chunk in enumerate(chunks):
        taken.append(chunk)
        if not chunk.is_earlier or old_keys[at : at + 1] != [chunk.key]:
            return taken, False
    return taken, len(taken) == len(old_keys)


def _document(images: int, view: View, capacity: int) -> metadata.Document:
    shape = (images, view.height, view.width, 3)
    return metadata.sharded(
        metadata.array("u1", shape, shape, ("image", "y", "x", "rgb")), capacity
    )
