"""The sharded array of stored images, raw or JPEG: its checked reading, and its writing."""

import json
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, count, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from yolo_encode.store import schema
from yolo_encode.store.chunks import shard_index
from yolo_encode.store.columns import Column, OpenFile, Stamp
from yolo_encode.store.contents import Contents
from yolo_encode.store.locations.folder import Folder, local_root
from yolo_encode.store.options import Settings
from yolo_encode.store.writing import Writer
from yolo_encode.support.errors import Damaged


def _chunk_prefix(image_bytes: int, compressed: bool) -> bytes:
    """Make what precedes an image in its chunk: for vlen-bytes, a count of 1 and the length."""
    return struct.pack("<II", 1, image_bytes) if compressed else b""


class _ShardState(NamedTuple):
    """What is known of a shard for as long as its file has this stamp."""

    stamp: Stamp
    spans: NDArray[np.uint64]  # [capacity, 2]: each chunk's offset and size
    checked: set[int]  # the images whose checksums held


class ImageShards:
    """Reads stored images, each checked when it is first read. Any number of threads may read.

    A folder's shards are opened at once, so that a rebuild cannot take them away. Those behind a
    URL are fetched when they are needed.
    """

    def __init__(self, contents: Contents, columns: dict[str, Column]) -> None:
        self._contents = contents
        self.keys, self._checksums = columns[schema.PIXEL_KEYS], columns[schema.PIXEL_CHECKSUMS]
        self._compressed = contents.manifest.settings.compress_images
        array = schema.image_array(self._compressed)
        document = json.loads(contents.read(f"{array}/zarr.json"))
        self._count: int = document["shape"][0]
        self.capacity: int = document["chunk_grid"]["configuration"]["chunk_shape"][0]
        shards = range(-(-self._count // self.capacity))
        self._names = [schema.shard_name(array, document, shard) for shard in shards]
        self.size = sum(contents.files[name].size for name in self._names)
        self._files: dict[int, OpenFile] = {}
        self._states: dict[int, _ShardState] = {}
        # Only in our cache folder is no file ever overwritten, which a map would not survive.
        self._can_map = True
        if isinstance(location := contents.location, Folder):
            self._can_map = (local_root() / "ultralytics").resolve() in location.path.parents
            self._open(shards)

    def fetch(self, indices: Iterable[int] | None = None) -> None:
        """Bring the shards of these images, or of all, to this machine."""
        indices = range(0, self._count, self.capacity) if indices is None else indices
        shards = {index % self._count // self.capacity for index in indices}
        self._open(sorted(shards - self._files.keys()))

    def read(self, index: int) -> bytes | memoryview:
        """Read an image's JPEG or raw RGB. A damaged copy of a remote shard is replaced."""
        index = range(self._count)[index]
        if (shard := index // self.capacity) not in self._files:
            self._open([shard])
        try:
            return self._read(index)
        except Damaged:
            if isinstance(self._contents.location, Folder):
                raise
        self._open([shard], refresh=True)
        return self._read(index)

    def checksum(self, index: int) -> bytes:
        return self._checksums.read([(index, index + 1)])[0]

    def link(self, shard: int, writer: Writer) -> bool:
        """Hard-link a shard into the writer's store, if it is whole and that can be done."""
        file = self._files[shard]
        with suppress(OSError, Damaged):
            state, indices = self._state(shard), range(self._count)[shard * self.capacity :]
            indices = indices[: self.capacity]
            for index in set(indices) - state.checked:
                self._read(index)
            ending = shard_index(state.spans[: len(indices), 1].astype(np.int64), self.capacity)
            if file.read(file.entry.size - len(ending), len(ending)) == ending:
                (writer.folder / file.name).parent.mkdir(parents=True, exist_ok=True)
                os.link(file.path, writer.folder / file.name)
                writer.files[file.name] = file.entry
                return True
        return False

    def _open(self, shards: Sequence[int], refresh: bool = False) -> None:
        location = self._contents.location
        entries = {self._names[i]: self._contents.files[self._names[i]] for i in shards}
        paths = location.local(entries, trust_size=not refresh)
        for shard, (name, entry) in zip(shards, entries.items(), strict=True):
            self._files[shard] = OpenFile(str(location), paths[name], name, entry)

    def _state(self, shard: int) -> _ShardState:
        file, state = self._files[shard], self._states.get(shard)
        stamp = file.stamp()
        if state is None or state.stamp != stamp:
            size = 16 * self.capacity  # of Zarr's index, which a CRC of 4 bytes follows
            spans = file.read(file.entry.size - size - 4, size).ljust(size, b"\0")
            state = _ShardState(stamp, np.frombuffer(spans, "<u8").reshape(-1, 2), set())
            self._states[shard] = state
        return state

    def _read(self, index: int) -> bytes | memoryview:
        shard, slot = divmod(index, self.capacity)
        file, state = self._files[shard], self._state(shard)
        offset, size = state.spans[slot].tolist()
        if offset + size > file.entry.size:  # the index is damaged, as the checksum will show
            offset = size = 0
        chunk = file.mapped[offset : offset + size] if self._can_map else file.read(offset, size)
        image = chunk[len(_chunk_prefix(0, self._compressed)) :]
        if file.stamp() != state.stamp or index not in state.checked:
            prefix = _chunk_prefix(len(image), self._compressed)
            if chunk[: len(prefix)] != prefix or xxh3_128_digest(image) != self.checksum(index):
                raise Damaged(file.store, f"{file.name} was altered, in image {index}")
            state.checked.add(index)
        return image


class Chunk(NamedTuple):
    """An image to store."""

    key: bytes  # a hash of all that the image depends on
    checksum: bytes
    data: bytes | memoryview | None  # None for one that the old store has

    @classmethod
    def of(cls, key: bytes, data: bytes | memoryview) -> "Chunk":
        return cls(key, xxh3_128_digest(data), data)


class OldImages:
    """The images of the store that a build replaces, if it has any."""

    def __init__(self, shards: ImageShards | None) -> None:
        self.shards, self.size = shards, shards.size if shards else 0
        self._keys = [*map(bytes, shards.keys.array())] if shards else []
        self._indices = {key: index for index, key in enumerate(self._keys)}

    def find(self, key: bytes) -> Chunk | None:
        """Return the chunk of this key, unless there is none or it is damaged."""
        if self.shards and key in self._indices:
            with suppress(Damaged):
                self.read(key)
                return Chunk(key, self.shards.checksum(self._indices[key]), None)
        return None

    def read(self, key: bytes) -> bytes | memoryview:
        assert self.shards
        return self.shards.read(self._indices[key])

    def shard_keys(self, shard: int, capacity: int) -> list[bytes]:
        """List the keys in a shard, if the old shards have that capacity."""
        if self.shards and self.shards.capacity == capacity:
            return self._keys[shard * capacity : (shard + 1) * capacity]
        return []

    def count_linkable(self, keys: Sequence[bytes]) -> int:
        """Count those of a new store's images that lie in shards which would not change."""
        capacity = schema.pixel_shard_capacity(len(keys))
        shards = [keys[start : start + capacity] for start in range(0, len(keys), capacity)]
        return sum(len(new) for i, new in enumerate(shards) if new == self.shard_keys(i, capacity))


def write_image_shards(
    writer: Writer, chunks: Iterable[Chunk], max_count: int, settings: Settings, old: OldImages
) -> None:
    """Write the images and their two columns. A shard that would not change is linked."""
    capacity, compressed = schema.pixel_shard_capacity(max_count), settings.compress_images
    array, keys, checksums = schema.image_array(compressed), bytearray(), bytearray()

    def record(chunk: Chunk) -> Chunk:
        keys.extend(chunk.key)
        checksums.extend(chunk.checksum)
        return chunk

    def describe(images: int) -> schema.Document:
        return schema.images_metadata(images, capacity, None if compressed else settings.pixel_view)

    stream = map(record, chunks)
    for shard in count():
        rest = islice(stream, capacity)
        first, is_unchanged = _take_unchanged(rest, old.shard_keys(shard, capacity))
        if not first:
            break
        if is_unchanged and old.shards and old.shards.link(shard, writer):
            continue
        file, sizes = writer.open(schema.shard_name(array, describe(max_count), shard)), []
        for chunk in chain(first, rest):
            image = old.read(chunk.key) if chunk.data is None else chunk.data
            prefix = _chunk_prefix(len(image), compressed)
            file.write(prefix)
            file.write(image)
            sizes.append(len(prefix) + len(image))
        file.write(shard_index(np.array(sizes), capacity))
        file.close()
    writer.describe(array, describe(len(keys) // 16))
    for name, digests in ((schema.PIXEL_KEYS, keys), (schema.PIXEL_CHECKSUMS, checksums)):
        writer.column(name, np.frombuffer(digests, np.uint8).reshape(-1, 16))


def _take_unchanged(chunks: Iterator[Chunk], old_keys: list[bytes]) -> tuple[list[Chunk], bool]:
    """Take chunks up to the first that differs from the old shard's, and say whether none did."""
    taken = []
    for slot, chunk in enumerate(chunks):
        taken.append(chunk)
        if chunk.data is not None or old_keys[slot : slot + 1] != [chunk.key]:
            return taken, False
    return taken, len(taken) == len(old_keys)
