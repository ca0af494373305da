"""The key of a store: a hash of everything that its arrays depend on."""

import json
from typing import Any, NamedTuple

import msgspec
from xxhash import xxh3_128_hexdigest

from yolo_encode.images import ImageFinder, header_size
from yolo_encode.settings import Settings
from yolo_encode.store.layout import FORMAT
from yolo_encode.views import Size

ENCODER_VERSION = 1
"""Raise this whenever the same inputs would give another store, so that old ones are rebuilt."""


class Lookup(NamedTuple):
    """A size that the annotations lacked. It is None if no image gave it either."""

    source: int
    xml_path: str
    file_name: str
    size: Size | None


def look_up(finder: ImageFinder, source: int, xml_path: str, file_name: str) -> Lookup:
    size = header_size(finder.find(source, xml_path, file_name))
    return Lookup(source, xml_path, file_name, size)


def plain(value: object) -> Any:
    return msgspec.to_builtins(value, str_keys=True)


def digest(value: object) -> str:
    text = json.dumps(plain(value), sort_keys=True, separators=(",", ":"))
    return xxh3_128_hexdigest(text.encode())


def store_key(settings: Settings, source_digests: list[str], lookups: list[Lookup]) -> str:
    return digest([FORMAT, ENCODER_VERSION, settings, source_digests, lookups])
