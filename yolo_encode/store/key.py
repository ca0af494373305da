"""The key of a store: a hash of everything that its arrays depend on."""

import json
from typing import Any

import msgspec
from xxhash import xxh3_128_hexdigest

from yolo_encode.model.lookups import Lookup
from yolo_encode.store.schema import FORMAT
from yolo_encode.store.settings import Settings
from yolo_encode.support.options import in_use

ENCODER_VERSION = 2
"""Raise this whenever the same inputs would give another store, so that old ones are rebuilt."""
SAME_ROWS_SINCE = 1
"""Stores from this version on get from their boxes the rows that the encoders give today."""


def plain(value: object) -> Any:
    return msgspec.to_builtins(value, str_keys=True)


def digest(value: object) -> str:
    text = json.dumps(plain(value), sort_keys=True, separators=(",", ":"))
    return xxh3_128_hexdigest(text.encode())


def store_key(
    settings: Settings, source_digests: list[str], lookups: list[Lookup], left_out: str
) -> str:
    # Options that are not in use are left out, so that adding one makes no store stale.
    used = {name: value for name, value in vars(settings).items() if in_use(value)}
    return digest([FORMAT, ENCODER_VERSION, used, source_digests, lookups, left_out])
