"""The Zarr metadata of a store, made by zarr-python."""

from typing import Any

import numpy as np
import zarr
from msgspec.structs import replace
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import MemoryStore

from yolo_encode.grid import Level
from yolo_encode.store import layout
from yolo_encode.store.manifest import Manifest
from yolo_encode.store.writing import Writer


def write_metadata(writer: Writer, manifest: Manifest) -> Manifest:
    """Describe what was written, then list all files, and last write the root."""
    documents: dict[str, Any] = {}  # made in memory, so that the writer hashes them too
    root = zarr.create_group(MemoryStore(documents), zarr_format=3)
    for name, length in writer.written.columns.items():
        _column(root, name, length)
    for name, level in writer.written.dense.items():
        _dense(root, name, level, manifest.summary.images)

    def copy_out(name: str) -> None:
        writer.file(name, documents[name].to_bytes())

    for name in sorted(documents.keys() - {layout.ROOT, layout.LISTING}):
        copy_out(name)
    listing: Any = dict(sorted(writer.written.files.items()))
    root.require_group("meta").update_attributes({layout.LISTING_ATTRIBUTE: listing})
    copy_out(layout.LISTING)
    manifest = replace(manifest, listing_digest=writer.written.files[layout.LISTING].digest)
    root.update_attributes({layout.ATTRIBUTE: manifest.attribute()})
    copy_out(layout.ROOT)
    return manifest


def _column(root: zarr.Group, name: str, length: int) -> None:
    dtype, dimensions, tail = layout.column(name)
    root.create_array(
        name,
        shape=(length, *tail),
        chunks=(max(length, 1), *tail),
        dtype=dtype,
        compressors=None,
        dimension_names=dimensions,
    )


def _dense(root: zarr.Group, name: str, level: Level, images: int) -> None:
    axes = ("cell",) if len(level.shape) == 2 else ("row", "col", "anchor")
    root.create_array(
        name,
        shape=(images, *level.shape),
        chunks=(1, *level.shape),
        shards=(layout.shard_capacity(images), *level.shape),
        dtype="<f4",
        compressors=[ZstdCodec(), Crc32cCodec()],
        fill_value=np.nan,  # a lost shard must not read as "no objects"
        # xarray needs dimensions of different lengths to have different names.
        dimension_names=["image", *(f"{axis}{level.stride}" for axis in axes), "channel"],
    )
