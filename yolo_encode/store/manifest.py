"""The root attribute: what a store is, and what it was made from."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from yolo_encode.images.finding import Search
from yolo_encode.model.anchors import Anchors
from yolo_encode.model.summary import Summary
from yolo_encode.store.damage import Damaged, NoStore
from yolo_encode.store.key import digest, plain
from yolo_encode.store.schema import ATTRIBUTE, FORMAT
from yolo_encode.store.settings import Settings
from yolo_encode.support.errors import StoreError


class Origin(msgspec.Struct):
    """Where a source and its images were last seen, relative to the store. Not in the key."""

    path: str
    image_folders: list[str]
    given_images: str | None = None  # as --images gave it

    @classmethod
    def of(cls, source: Path, search: Search, store: Path) -> "Origin":
        def relative(path: Path) -> str:
            path = path.resolve()
            same_drive = path.anchor == store.anchor
            return Path(os.path.relpath(path, store) if same_drive else path).as_posix()

        given = relative(search.given) if search.given else None
        return cls(relative(source), [*map(relative, search.folders)], given)

    def source(self, store: Path) -> Path:
        return _seen_from(store, self.path)

    def search(self, store: Path) -> Search:
        given = _seen_from(store, self.given_images) if self.given_images else None
        return Search([_seen_from(store, folder) for folder in self.image_folders], given)


def _seen_from(store: Path, path: str) -> Path:
    return Path(os.path.normpath(store / path))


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
    left_out: str = (
        ""  # a digest of the bad entries, which for some depend on more than the sources
    )
    origins: list[Origin]
    checked_with: str = ""  # a digest of the folders and the --like store that the images suit
    listing_digest: str = ""

    @property
    def used_settings(self) -> Settings:
        """The settings with the store's own classes and anchors filled in."""
        return replace(self.settings, classes=tuple(self.classes), anchors=self.anchors or None)

    @property
    def pixel_bytes(self) -> int:
        """The disk that the stored images take."""
        return self.summary.images * self.settings.image_bytes if self.settings.store_images else 0

    def attribute(self) -> dict[str, Any]:
        fields: dict[str, Any] = plain(self)
        return fields | {"checksum": digest(fields)}


def parse_manifest(root: bytes, store: object) -> Manifest:
    try:
        document = json.loads(root)
    except (ValueError, RecursionError):
        raise NoStore(f"{store} is not a yolo-encode store.") from None
    try:
        fields = document["attributes"][ATTRIBUTE]
        version = int(fields["format"])
    except (KeyError, TypeError, ValueError):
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
