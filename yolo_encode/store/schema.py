"""The names, types and dimensions of everything in a store."""

import re
from typing import NamedTuple

from yolo_encode.core.views import FLIP_SUFFIX

FORMAT = 2
ATTRIBUTE = "yolo_encode"
ROOT = "zarr.json"
LISTING = "meta/zarr.json"
LISTING_ATTRIBUTE = "yolo_encode_files"


def shard_capacity(images: int) -> int:
    return min(images, 1024)


def pixel_shard_capacity(images: int) -> int:
    """Small shards make a rebuild quick, but an open store holds each one open: 64 at most."""
    capacity = 64
    while 64 * capacity < images:
        capacity *= 2
    return capacity


class Column(NamedTuple):
    """An array stored as one uncompressed chunk, so that it can be memory-mapped."""

    dtype: str
    dimensions: tuple[str, ...]
    tail: tuple[int, ...] = ()  # the shape after the first dimension


STRINGS = {
    "images/id": "image",
    "images/file_name": "image",
    "images/xml_path": "image",
    "meta/findings": "finding",
    "meta/lookups": "lookup",
}

LENGTH_BYTES = 4
"""A chunk of strings starts with their count, and each string with its length, of this size."""


def starts_of(name: str) -> str:
    """The array with each string's place in the chunk, which gives random access."""
    return f"starts/{name.partition('/')[2]}"


COLUMNS = {
    **{name: Column("str", (dimension,)) for name, dimension in STRINGS.items()},
    **{starts_of(name): Column("<i8", (f"{dim}_edge",)) for name, dim in STRINGS.items()},
    "images/size": Column("<i4", ("image", "side"), (2,)),
    "images/source": Column("<i4", ("image",)),
    "boxes/offsets": Column("<i8", ("image_edge",)),
    "boxes/xyxy": Column("<f8", ("box", "corner"), (4,)),
    "boxes/label": Column("<i4", ("box",)),
    "boxes/kind": Column("u1", ("box",)),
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
    "offsets": Column("<i8", ("image_edge",)),
    "table": Column("<f4", ("row", "field"), (7,)),
    "fate": Column("u1", ("box",)),
}
PIXELS, PIXEL_KEYS, PIXEL_CHECKSUMS = "pixels", "images/pixel_key", "images/pixel_checksum"
PIXEL_COLUMNS = dict.fromkeys([PIXEL_KEYS, PIXEL_CHECKSUMS], Column("u1", ("image", "byte"), (16,)))


def column(name: str) -> Column:
    return COLUMNS.get(name) or PIXEL_COLUMNS.get(name) or VIEW_COLUMNS[name.rpartition("/")[2]]


def chunk_of(name: str) -> str:
    return f"{name}/c" + "/0" * len(column(name).dimensions)


def column_names(views: list[str]) -> list[str]:
    return [*COLUMNS, *(f"rows/{view}/{name}" for view in views for name in VIEW_COLUMNS)]


_VIEW = rf"\d+x\d+({FLIP_SUFFIX})?"
_ARRAYS = "|".join(
    [
        *COLUMNS,
        PIXELS,
        *PIXEL_COLUMNS,
        f"rows/{_VIEW}/({'|'.join(VIEW_COLUMNS)})",
        rf"targets/{_VIEW}/stride\d+",
    ]
)
_GROUPS = f"images|boxes|meta|starts|(rows|targets)(/{_VIEW})?"
_OURS = re.compile(rf"zarr\.json|({_GROUPS}|{_ARRAYS})(/zarr\.json)?|({_ARRAYS})/c(/\d+)*")


def is_ours(path: str) -> bool:
    """Whether a build could have made this file or folder. Anything else is the user's."""
    return _OURS.fullmatch(path) is not None
