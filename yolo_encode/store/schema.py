"""The names, types and Zarr v3 metadata of everything in a store.

Importing zarr-python to write these few documents would add a third to a small build. The tests
hold them equal to those that it makes.
"""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from yolo_encode.core.views import FLIP_SUFFIX, View

FORMAT = 3
ATTRIBUTE = "yolo_encode"
ROOT = "zarr.json"
LISTING = "meta/zarr.json"
LISTING_ATTRIBUTE = "yolo_encode_files"
HASH_BLOCK_BYTES = 1 << 18  # small enough to be hashed while it is still in the core's cache


def shard_capacity(images: int) -> int:
    return min(images, 1024)


def pixel_shard_capacity(images: int) -> int:
    """Keep shards small for quick rebuilds, but no more than 64, as a reader holds all open."""
    capacity = 64
    while 64 * capacity < images:
        capacity *= 2
    return capacity


class ColumnType(NamedTuple):
    """The type of an array that is stored as one uncompressed chunk."""

    dtype: str
    dimensions: tuple[str, ...]
    row_shape: tuple[int, ...] = ()


STRINGS = {
    "images/id": "image",
    "images/file_name": "image",
    "images/xml_path": "image",
    "images/path": "image",  # before format 3 it has no file, like any empty column
    "meta/findings": "finding",
    "meta/lookups": "lookup",
}

LENGTH_BYTES = 4
"""A chunk of strings starts with their count, and each string with its length, of this size."""


def starts_of(name: str) -> str:
    """Name the array with each string's offset in the chunk, which gives random access."""
    return f"starts/{name.partition('/')[2]}"


COLUMNS = {
    **{name: ColumnType("str", (dimension,)) for name, dimension in STRINGS.items()},
    **{starts_of(name): ColumnType("<i8", (f"{dim}_edge",)) for name, dim in STRINGS.items()},
    "images/size": ColumnType("<i4", ("image", "side"), (2,)),
    "images/source": ColumnType("<i4", ("image",)),
    "boxes/offsets": ColumnType("<i8", ("image_edge",)),
    "boxes/xyxy": ColumnType("<f8", ("box", "corner"), (4,)),
    "boxes/label": ColumnType("<i4", ("box",)),
    "boxes/kind": ColumnType("u1", ("box",)),
}
BOX_COLUMNS = {
    "sizes": "images/size",
    "offsets": "boxes/offsets",
    "xyxy": "boxes/xyxy",
    "labels": "boxes/label",
    "kinds": "boxes/kind",
}
"""Where each field of `BoxColumns` is stored."""
VIEW_COLUMNS = {
    "offsets": ColumnType("<i8", ("image_edge",)),
    "table": ColumnType("<f4", ("row", "field"), (7,)),
    "fate": ColumnType("u1", ("box",)),
}
PIXEL_KEYS, PIXEL_CHECKSUMS, TILES = "images/pixel_key", "images/pixel_checksum", "images/tile"
_OPTIONAL_COLUMNS = {
    PIXEL_KEYS: ColumnType("u1", ("image", "byte"), (16,)),
    PIXEL_CHECKSUMS: ColumnType("u1", ("image", "byte"), (16,)),
    TILES: ColumnType("<i4", ("image", "tile_field"), (4,)),
}


def image_array(compressed: bool) -> str:
    return "jpeg" if compressed else "pixels"


def column(name: str) -> ColumnType:
    return COLUMNS.get(name) or _OPTIONAL_COLUMNS.get(name) or VIEW_COLUMNS[name.rpartition("/")[2]]


def chunk_of(name: str) -> str:
    return f"{name}/c" + "/0" * len(column(name).dimensions)


_VIEW = rf"\d+x\d+({FLIP_SUFFIX})?"
_ARRAYS = "|".join(
    [
        *COLUMNS,
        *map(image_array, (False, True)),
        *_OPTIONAL_COLUMNS,
        f"rows/{_VIEW}/({'|'.join(VIEW_COLUMNS)})",
        rf"targets/{_VIEW}/stride\d+",
    ]
)
_GROUPS = f"images|boxes|meta|starts|(rows|targets)(/{_VIEW})?"
_OURS = re.compile(rf"zarr\.json|({_GROUPS}|{_ARRAYS})(/zarr\.json)?|({_ARRAYS})/c(/\d+)*")


def is_ours(path: str) -> bool:
    """Tell whether a build could have made this file or folder. Anything else is the user's."""
    return _OURS.fullmatch(path) is not None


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


def to_json(document: Document) -> bytes:
    return json.dumps(document, indent=2).encode()


def group_metadata(attributes: dict[str, Any] | None = None) -> Document:
    return {"attributes": attributes or {}, "zarr_format": 3, "node_type": "group"}


def column_metadata(name: str, length: int) -> Document:
    dtype, dimensions, row_shape = column(name)
    return _array(dtype, (length, *row_shape), dimensions, max(length, 1))


def dense_metadata(count: int, stride: int, axes: dict[str, int], channels: int) -> Document:
    """Describe one stride's targets for `count` images."""
    # xarray needs dimensions of different lengths to have different names.
    dimensions = ["image", *(f"{axis}{stride}" for axis in axes), "channel"]
    shape = (count, *axes.values(), channels)
    document = _array("<f4", shape, dimensions, shard_capacity(count))
    # A lost shard must not read as "no objects".
    return _sharded(document | {"fill_value": "NaN"}, [_ZSTD, _CRC32C])


def images_metadata(count: int, capacity: int, view: View | None) -> Document:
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
