"""The manifest in a store's root attribute: what it holds, what it was made from, and its key."""

import json
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from xxhash import xxh3_128_hexdigest

from yolo_encode.core.grid import Anchors
from yolo_encode.core.summary import Lookup, Summary
from yolo_encode.images.folders import Search
from yolo_encode.images.locate import FoundImages
from yolo_encode.store.options import Settings
from yolo_encode.store.schema import ATTRIBUTE, FORMAT
from yolo_encode.support.errors import Damaged, NoStore, StoreError
from yolo_encode.support.files import StrPath
from yolo_encode.support.options import in_use
from yolo_encode.support.text import count

ENCODER_VERSION = 3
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


Record = TypeVar("Record")


def to_lines(records: Iterable[object]) -> list[str]:
    # Python's JSON can also escape a file name that is not Unicode.
    return [json.dumps(msgspec.to_builtins(record)) for record in records]


def from_lines(lines: Iterable[str], kind: type[Record]) -> list[Record]:
    return msgspec.convert(json.loads(f"[{','.join(lines)}]"), list[kind])  # type: ignore[valid-type]


class Origin(msgspec.Struct):
    """Where a source and its images were last seen, relative to the store. Not in the key."""

    path: str
    image_folders: list[str]  # that were searched
    given_images: str | None = None  # as --images gave it
    image_folder: str | None = None  # in which they were found; `images/path` starts from it
    images_found: int = 0
    written_folders: dict[str, list[str]] = {}  # as in `FoundImages`

    @classmethod
    def of(cls, store: Path, source: Path, search: Search, found: FoundImages) -> "Origin":
        given, folder = (x and relative_to(store, x) for x in (search.given, found.folder))
        searched = [relative_to(store, path) for path in search.folders]
        path = relative_to(store, source)
        return cls(path, searched, given, folder, found.count, found.written_folders)

    def recorded_folder(self, store: Path) -> str | None:
        return seen_from(store, self.image_folder) or None


def relative_to(store: Path, path: StrPath) -> str:
    return os.path.relpath(os.path.realpath(path), store)


def seen_from(store: Path, path: str | None) -> str:
    """Undo `relative_to`. Without a path, the result is empty."""
    return os.path.normpath(store / path) if path else ""


class Manifest(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    key: str
    classes: list[str]
    category_ids: list[list[int | str | None]]
    settings: Settings
    anchors: Anchors  # as used, where the settings may say "auto"
    summary: Summary
    encoder_version: int
    source_digests: list[str]
    lookups: int
    left_out: str = ""  # a digest of the findings that depend on more than the sources
    origins: list[Origin]
    checked_with: str = ""  # a digest of the images' folders and of the --like store
    yolo_names: tuple[tuple[int, str], ...] = ()  # the YOLO sources' own numbers, for --like
    jpeg_bytes: int = 0  # with --compress-images
    listing_digest: str = ""

    @property
    def used_settings(self) -> Settings:
        """The settings with the store's own classes and anchors filled in."""
        return replace(self.settings, classes=tuple(self.classes), anchors=self.anchors or None)

    @property
    def pixel_bytes(self) -> int:
        """The disk that the stored images take."""
        is_raw = self.settings.store_images and not self.settings.compress_images
        return self.summary.images * self.settings.image_bytes if is_raw else self.jpeg_bytes

    def describe(self) -> str:
        images = count(self.summary.images, "tile" if self.settings.tile else "image")
        boxes, classes = count(self.summary.boxes.kept, "box"), count(len(self.classes), "class")
        return f"{images}, {boxes}, {classes}"

    def attribute(self) -> dict[str, Any]:
        fields: dict[str, Any] = plain(self)
        return fields | {"checksum": digest(fields)}


def parse_manifest(root: bytes, store: object) -> Manifest:
    try:
        document = json.loads(root)
        fields = document["attributes"][ATTRIBUTE]
        version = int(fields["format"])
    except (KeyError, TypeError, ValueError, RecursionError):
        raise NoStore(f"{store} is not a yolo-encode store.") from None
    if version > FORMAT:
        raise StoreError(
            f"{store} has format {version}, newer than the format {FORMAT} that this version of "
            "yolo-encode knows. Upgrade yolo-encode, or delete the store and build it again."
        )
    is_group = (document.get("zarr_format"), document.get("node_type")) == (3, "group")
    if fields.pop("checksum", None) != digest(fields) or not is_group:
        raise Damaged(store, "zarr.json was altered")
    return msgspec.convert(fields, Manifest, str_keys=True)
