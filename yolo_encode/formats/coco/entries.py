"""The entries of a COCO file, decoded from a piece of it."""

import json
from contextlib import suppress
from typing import Any, Generic, TypeVar

import msgspec

from yolo_encode.formats.parsed import BadFile

LISTS = ("images", "annotations", "categories")
_ABSENT = msgspec.Raw(b"")
Bbox = TypeVar("Bbox")


# Values are `Any`, so that one odd value costs one box and not the file.
class Annotation(msgspec.Struct, Generic[Bbox], gc=False):
    segmentation: msgspec.Raw = _ABSENT  # decoded only for a sample, or where there is no bbox
    iscrowd: Any = 0
    image_id: Any = None
    bbox: Bbox | None = None
    category_id: Any = None
    id: Any = None
    ignore: Any = 0
    attributes: Any = None
    bbox_mode: Any = None
    caption: msgspec.Raw = _ABSENT
    segments_info: msgspec.Raw = _ABSENT


class Image(msgspec.Struct, gc=False):
    file_name: Any = None
    height: Any = None
    width: Any = None
    id: Any = None
    coco_url: msgspec.Raw = _ABSENT


class Category(msgspec.Struct, gc=False):
    id: Any = None
    name: Any = None


class Piece(msgspec.Struct, Generic[Bbox]):
    """The lists that start in a piece, and the rest of one that started before it."""

    images: list[Image] | None = None
    annotations: list[Annotation[Bbox]] | None = None
    categories: list[Category] | None = None
    more_images: list[Image] = msgspec.field(default=[], name="the rest of images")
    more_annotations: list[Annotation[Bbox]] = msgspec.field(
        default=[], name="the rest of annotations"
    )

    @property
    def started(self) -> list[str]:
        return [name for name in LISTS if getattr(self, name) is not None]


# Told that each bbox is four numbers, msgspec takes a third less time.
_USUAL = msgspec.json.Decoder(Piece[tuple[float, float, float, float]])
_ANY = msgspec.json.Decoder(Piece[Any])


def decode(data: bytes | bytearray) -> Piece[Any]:
    """Raises a ValueError, or BadFile, if the data is not a COCO document."""
    with suppress(ValueError):
        try:
            piece: Piece[Any] = _USUAL.decode(data)
        except msgspec.ValidationError:
            piece = _ANY.decode(data)
        # Of a repeated key msgspec keeps the last value, which would lose entries without a word.
        if all(data.count(f'"{name}"'.encode()) == 1 for name in piece.started):
            return piece
    return _ANY.decode(_as_strict_json(data))


def twice(name: str) -> BadFile:
    return BadFile(f'it has the key "{name}" twice. Join the two lists')


def _as_strict_json(data: bytes | bytearray) -> bytes:
    """Python's parser also takes NaN, Infinity, a BOM and UTF-16. NaN comes out as null."""
    keys: list[str] = []

    def remember_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        keys[:] = [key for key, _ in pairs]  # the outermost object ends last
        return dict(pairs)

    document = json.loads(data, object_pairs_hook=remember_keys)
    for name in LISTS:
        if keys.count(name) > 1:
            raise twice(name)
    try:
        return msgspec.json.encode(document)
    except UnicodeEncodeError:
        return msgspec.json.encode(_without_surrogates(document))


def _without_surrogates(value: Any) -> Any:
    """JSON can escape half a character, which UTF-8 cannot hold. It becomes its escape's text."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return dict(map(_without_surrogates, value.items()))
    if isinstance(value, list | tuple):
        return list(map(_without_surrogates, value))
    return value
