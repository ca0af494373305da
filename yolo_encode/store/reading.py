"""`Store`: the open files of one version of a store, which `Cache` and the commands read."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_encode.core.annotations import BoxColumns
from yolo_encode.core.summary import Finding
from yolo_encode.core.views import flipped_name
from yolo_encode.store import schema
from yolo_encode.store.columns import Column, Stamp, Strings
from yolo_encode.store.contents import Contents, with_contents
from yolo_encode.store.image_shards import ImageShards
from yolo_encode.store.locations.folder import Folder, Location
from yolo_encode.store.manifest import from_lines
from yolo_encode.support.errors import StoreError, UsageError
from yolo_encode.support.text import join_truncated, quote


def open_store(location: Location, views: Sequence[str] | None = None) -> Store:
    def open_version(contents: Contents) -> Store:
        contents.check_sizes()
        return Store(contents, views)

    return with_contents(location, open_version)


class Store:
    """An open store, which keeps its version even after a rebuild, and can go to workers."""

    def __init__(
        self,
        contents: Contents,
        views: Sequence[str] | None = None,
        checked: dict[str, Stamp | None] | None = None,
    ) -> None:
        self.contents, self.manifest = contents, contents.manifest
        settings = self.manifest.settings
        stored = {view.name: view for view in settings.views}
        for name in views or []:
            if name not in stored:
                raise no_such_view(name, list(stored))
        self.views = stored if views is None else {name: stored[name] for name in views}
        names = schema.column_names(list(self.views))
        if settings.store_images:
            names += [schema.PIXEL_KEYS, schema.PIXEL_CHECKSUMS]
        if settings.tile:
            names.append(schema.TILES)
        chunks = [chunk for chunk in map(schema.chunk_of, names) if chunk in contents.files]
        files = {chunk: contents.files[chunk] for chunk in chunks}
        if checked is None:  # a worker relies on its parent's hold and checks
            contents.location.hold(contents.files)
        paths = contents.location.local(files, trust_size=checked is not None)
        self.columns = {
            name: Column(contents, paths, name, (checked or {}).get(name)) for name in names
        }
        self.pixels: ImageShards | None = None
        if settings.store_images:
            keys, checksums = self.columns[schema.PIXEL_KEYS], self.columns[schema.PIXEL_CHECKSUMS]
            self.pixels = ImageShards(contents, keys, checksums)

    def array(self, name: str) -> NDArray[Any]:
        """Map a whole column."""
        return self.columns[name].map()

    def row(self, name: str, index: int) -> NDArray[Any]:
        """Read one row of a column."""
        index = range(self.columns[name].rows)[index]
        row: NDArray[Any] = self.columns[name].take([(index, index + 1)])[0]
        return row

    def strings(self, name: str) -> Strings:
        return Strings(self.columns[name], self.columns[schema.starts_of(name)])

    def boxes(self) -> BoxColumns:
        return BoxColumns(**{field: self.array(name) for field, name in schema.BOX_COLUMNS.items()})

    def read_boxes(self, images: Sequence[int]) -> BoxColumns:
        """Read the sizes and boxes of these images, which count from 0."""
        columns = {field: self.columns[name] for field, name in schema.BOX_COLUMNS.items()}
        spans = columns.pop("offsets").spans(images)
        return BoxColumns(
            sizes=columns.pop("sizes").take([(image, image + 1) for image in images]),
            offsets=np.cumsum([0, *(stop - start for start, stop in spans)], dtype=np.int64),
            **{field: column.take(spans) for field, column in columns.items()},
        )

    def findings(self) -> list[Finding]:
        return from_lines(self.strings("meta/findings")[:], Finding)

    @property
    def tiles(self) -> NDArray[Any] | None:
        return self.array(schema.TILES) if self.manifest.settings.tile else None

    @cached_property
    def source_names(self) -> list[str]:
        return [Path(origin.path).name for origin in self.manifest.origins]

    def __reduce__(self) -> tuple[Any, ...]:
        # The stamps spare each worker from hashing again what this process has checked.
        checked = {name: column.checked for name, column in self.columns.items()}
        return _reopen, (self.contents, list(self.views), checked)


def _reopen(contents: Contents, views: list[str], checked: dict[str, Stamp | None]) -> Store:
    def open_same(current: Contents) -> Store:
        if current.manifest.key != contents.manifest.key:
            raise StoreError(
                f"{contents.location} was rebuilt with another key after it was opened, so this "
                "worker would serve other targets than its parent. Open the store again."
            )
        return Store(current, views, checked)

    if isinstance(contents.location, Folder):
        return with_contents(contents.location, open_same)
    return open_same(contents)  # its files were fetched when it was opened, and never change


def no_such_view(name: str, views: list[str]) -> UsageError:
    advice = " Build it with --flip." if flipped_name(name, flip=False) in views else ""
    return UsageError(f"The store has no view {quote(name)}, only {join_truncated(views)}.{advice}")
