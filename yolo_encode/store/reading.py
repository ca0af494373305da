"""An open store: one version of it, for as long as the object lives."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from yolo_encode.core.annotations import BoxColumns
from yolo_encode.core.summary import Finding
from yolo_encode.core.views import twin_name
from yolo_encode.store import schema
from yolo_encode.store.contents import Contents, with_contents
from yolo_encode.store.locations.folder import Folder, Location
from yolo_encode.store.manifest import from_lines
from yolo_encode.store.mapped import Mapped, Stamp, Strings
from yolo_encode.store.pixels import StoredPixels
from yolo_encode.support.errors import StoreError, UsageError
from yolo_encode.support.text import join_truncated, quote


def open_store(location: Location, views: Sequence[str] | None = None) -> Store:
    def opened(contents: Contents) -> Store:
        contents.check_sizes()
        return Store(contents, views)

    return with_contents(location, opened)


class Store:
    def __init__(
        self,
        contents: Contents,
        views: Sequence[str] | None = None,
        checked: dict[str, Stamp | None] | None = None,
    ) -> None:
        self.contents, self.manifest = contents, contents.manifest
        stored = {view.name: view for view in self.manifest.settings.views}
        for name in views or []:
            if name not in stored:
                raise no_such_view(name, list(stored))
        self.views = stored if views is None else {name: stored[name] for name in views}
        names = schema.column_names(list(self.views))
        if has_pixels := self.manifest.settings.store_images:
            names += schema.PIXEL_COLUMNS
        chunks = [chunk for chunk in map(schema.chunk_of, names) if chunk in contents.files]
        files = {chunk: contents.files[chunk] for chunk in chunks}
        folder = contents.location.local(self.manifest.listing_digest, files)
        self.columns = {
            name: Mapped(contents, folder, name, (checked or {}).get(name)) for name in names
        }
        self.pixels: StoredPixels | None = None
        if has_pixels:
            self.pixels = StoredPixels(contents, self.columns[schema.PIXEL_CHECKSUMS])

    def array(self, name: str) -> NDArray[Any]:
        return self.columns[name].get()

    def strings(self, name: str) -> Strings:
        return Strings(self.columns[name], self.columns[schema.starts_of(name)])

    def boxes(self) -> BoxColumns:
        return BoxColumns(**{field: self.array(name) for field, name in schema.BOX_COLUMNS.items()})

    def findings(self) -> list[Finding]:
        return from_lines(self.strings("meta/findings")[:], Finding)

    @cached_property
    def source_names(self) -> list[str]:
        return [Path(origin.path).name for origin in self.manifest.origins]

    def __reduce__(self) -> tuple[Any, ...]:
        # The stamps spare each worker from hashing again what this process has checked.
        checked = {name: column.checked for name, column in self.columns.items()}
        return _reopen, (self.contents, list(self.views), checked)


def _reopen(contents: Contents, views: list[str], checked: dict[str, Stamp | None]) -> Store:
    def same(current: Contents) -> Store:
        if current.manifest.key != contents.manifest.key:
            raise StoreError(
                f"{contents.location} was rebuilt with another key after it was opened, so this "
                "worker would serve other targets than its parent. Open the store again."
            )
        return Store(current, views, checked)

    if isinstance(contents.location, Folder):
        return with_contents(contents.location, same)
    return same(contents)  # its files were fetched when it was opened, and never change


def no_such_view(name: str, views: list[str]) -> UsageError:
    advice = " Build it with --flip." if twin_name(name, flip=False) in views else ""
    return UsageError(f"The store has no view {quote(name)}, only {join_truncated(views)}.{advice}")
