"""The Zarr v3 metadata of a store.

Importing zarr-python to write these few documents would add a third to a small build. The tests
hold them equal to those that it makes.
"""

import json
from collections.abc import Sequence
from typing import Any

from yolo_encode.store import schema

Document = dict[str, Any]

_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_CRC32C = {"name": "crc32c"}
_ZSTD = {"name": "zstd", "configuration": {"level": 0, "checksum": False}}
# For each of the schema's types: Zarr's name for it, its fill value and its codec.
_TYPES = {
    "str": ("string", "", {"name": "vlen-utf8", "configuration": {}}),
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


def array(
    dtype: str, shape: Sequence[int], chunk: Sequence[int], dimensions: Sequence[str]
) -> Document:
    """An uncompressed array."""
    data_type, fill_value, codec = _TYPES[dtype]
    return {
        "shape": list(shape),
        "data_type": data_type,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(chunk)}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": fill_value,
        "codecs": [codec],
        "attributes": {},
        "dimension_names": list(dimensions),
        "zarr_format": 3,
        "node_type": "array",
        "storage_transformers": [],
    }


def sharded(document: Document, images_a_shard: int, compressors: Sequence[Any] = ()) -> Document:
    """That array with a chunk for each image, and the chunks gathered in shards."""
    one_image = document["shape"][1:]
    sharding = {
        "chunk_shape": [1, *one_image],
        "codecs": [*document["codecs"], *compressors],
        "index_codecs": [_BYTES, _CRC32C],
        "index_location": "end",
    }
    shard = {"chunk_shape": [images_a_shard, *one_image]}
    return document | {
        "chunk_grid": {"name": "regular", "configuration": shard},
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
    }


def shard_name(array_name: str, document: Document, number: int) -> str:
    other_axes = ["0"] * (len(document["shape"]) - 1)
    return "/".join([array_name, "c", str(number), *other_axes])


def column(name: str, length: int) -> Document:
    dtype, dimensions, tail = schema.column(name)
    return array(dtype, (length, *tail), (max(length, 1), *tail), dimensions)


def dense(images: int, stride: int, axes: dict[str, int], channels: int) -> Document:
    shape = (images, *axes.values(), channels)
    # xarray needs dimensions of different lengths to have different names.
    dimensions = ["image", *(f"{axis}{stride}" for axis in axes), "channel"]
    # A lost shard must not read as "no objects".
    document = array("<f4", shape, shape, dimensions) | {"fill_value": "NaN"}
    return sharded(document, schema.shard_capacity(images), [_ZSTD, _CRC32C])
