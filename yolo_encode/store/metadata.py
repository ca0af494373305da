"""The Zarr v3 metadata documents of a store's groups and arrays.

Importing zarr-python to write these few would add a third to a small build. The tests hold them
equal to those that it makes.
"""

import json
from collections.abc import Sequence
from typing import Any

from yolo_encode.core.views import View
from yolo_encode.store import schema

Document = dict[str, Any]

_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_CRC32C = {"name": "crc32c"}
_ZSTD = {"name": "zstd", "configuration": {"level": 0, "checksum": False}}
# For each of the schema's types: Zarr's name for it, its fill value and its codec.
_TYPES = {
    "str": ("string", "", {"name": "vlen-utf8", "configuration": {}}),
    "bytes": ("bytes", "", {"name": "vlen-bytes", "configuration": {}}),
    "u1": ("uint8", 0, {"name": "bytes"}),
    "<i4": ("int32", 0, _BYTES),
    "<i8": ("int64", 0, _BYTES),
    "<f4": ("float32", 0.0, _BYTES),
    "<f8": ("float64", 0.0, _BYTES),
}


def as_bytes(document: Document) -> bytes:
    return json.dumps(document, indent=2).encode()


def group(attributes: dict[str, Any] | None = None) -> Document:
    return {"attributes": attributes or {}, "zarr_format": 3, "node_type": "group"}


def column(name: str, length: int) -> Document:
    dtype, dimensions, row_shape = schema.column(name)
    return _array(dtype, (length, *row_shape), dimensions, max(length, 1))


def dense(count: int, stride: int, axes: dict[str, int], channels: int) -> Document:
    """Describe one stride's targets for `count` images."""
    # xarray needs dimensions of different lengths to have different names.
    dimensions = ["image", *(f"{axis}{stride}" for axis in axes), "channel"]
    shape = (count, *axes.values(), channels)
    document = _array("<f4", shape, dimensions, schema.shard_capacity(count))
    # A lost shard must not read as "no objects".
    return _sharded(document | {"fill_value": "NaN"}, [_ZSTD, _CRC32C])


def images(count: int, capacity: int, view: View | None) -> Document:
    """Describe the stored images: raw ones of a view's size, or else JPEGs."""
    if view is None:
        return _sharded(_array("bytes", [count], ["image"], capacity))
    shape = (count, view.height, view.width, 3)
    return _sharded(_array("u1", shape, ("image", "y", "x", "rgb"), capacity))


def shard_name(array_name: str, document: Document, shard: int) -> str:
    other_axes = ["0"] * (len(document["shape"]) - 1)
    return "/".join([array_name, "c", str(shard), *other_axes])


def _array(dtype: str, shape: Sequence[int], dimensions: Sequence[str], rows: int) -> Document:
    """Describe an uncompressed array, with that many `rows` of its first axis in each file."""
    data_type, fill_value, codec = _TYPES[dtype]
    return {
        "shape": list(shape),
        "data_type": data_type,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [rows, *shape[1:]]}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": fill_value,
        "codecs": [codec],
        "attributes": {},
        "dimension_names": list(dimensions),
        "zarr_format": 3,
        "node_type": "array",
        "storage_transformers": [],
    }


def _sharded(document: Document, compressors: Sequence[Any] = ()) -> Document:
    """Make each of an array's files a shard, with a chunk for each image."""
    sharding = {
        "chunk_shape": [1, *document["shape"][1:]],
        "codecs": [*document["codecs"], *compressors],
        "index_codecs": [_BYTES, _CRC32C],
        "index_location": "end",
    }
    return document | {"codecs": [{"name": "sharding_indexed", "configuration": sharding}]}
