"""The names, types and dimensions of everything in a store."""

import re
from typing import NamedTuple

from yolo_encode.core.views import FLIP_SUFFIX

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


def column_names(views: list[str]) -> list[str]:
    return [*COLUMNS, *(f"rows/{view}/{name}" for view in views for name in VIEW_COLUMNS)]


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
