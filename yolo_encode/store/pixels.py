"""The stored images, memory-mapped. A chunk is checked when it is first read."""

import json

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from yolo_encode.store import metadata, schema
from yolo_encode.store.contents import Contents
from yolo_encode.store.locations.folder import Folder
from yolo_encode.store.mapped import Mapped, MappedFile, Stamp
from yolo_encode.support.errors import Damaged


class StoredPixels:
    """A folder's shards are opened at once, so that a rebuild cannot take them away. Those behind
    a URL are fetched when they are needed."""

    def __init__(self, contents: Contents, checksums: Mapped) -> None:
        self._contents, self._checksums = contents, checksums
        document = json.loads(contents.read(f"{schema.PIXELS}/zarr.json"))
        self.images, *self._shape = document["shape"]
        self.capacity: int = document["chunk_grid"]["configuration"]["chunk_shape"][0]
        self.chunk_bytes = int(np.prod(self._shape))
        shards = range(-(-self.images // self.capacity))
        self.names = [metadata.shard_name(schema.PIXELS, document, number) for number in shards]
        self._files: dict[int, MappedFile] = {}
        # For each shard: its state when its chunks were checked, and which of them were.
        self._checked: dict[int, tuple[Stamp, bytearray]] = {}
        if isinstance(contents.location, Folder):
            self.fetch()

    def fetch(self) -> None:
        """Have every shard on this machine."""
        for shard in range(len(self.names)):
            self.file(shard)

    def file(self, shard: int) -> MappedFile:
        if shard not in self._files:
            name, location = self.names[shard], self._contents.location
            entry = self._contents.files[name]
            # Kept under its own checksum, a copy serves every version that has this shard.
            folder = location.local(entry.digest, {name: entry}, trust_size=True)
            self._files[shard] = MappedFile(str(location), folder, name, entry)
        return self._files[shard]

    def chunk(self, index: int) -> NDArray[np.uint8]:
        """Read-only RGB `[H, W, 3]`. Any number of threads may read."""
        index = range(self.images)[index]
        shard, place = divmod(index, self.capacity)
        data, stamp = self.file(shard).read()
        checked_as, checked = self._checked.get(shard, (None, bytearray()))
        if checked_as != stamp:
            checked = bytearray(self.capacity)
            self._checked[shard] = stamp, checked
        chunk = data[place * self.chunk_bytes :][: self.chunk_bytes]
        if not checked[place]:
            if xxh3_128_digest(chunk.data) != self._checksums.get()[index].tobytes():
                where = f"{self.names[shard]} was altered, in image {index}"
                raise Damaged(self._contents.location, where)
            checked[place] = True
        return chunk.reshape(self._shape)
