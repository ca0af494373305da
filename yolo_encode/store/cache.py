"""`Cache`, which `open` returns: a store's targets, boxes and images, as training reads them."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from yolo_encode.core.annotations import BoxColumns
from yolo_encode.core.geometry import InputBoxes, to_input
from yolo_encode.core.grid import Anchors
from yolo_encode.core.summary import Finding, Summary
from yolo_encode.core.views import Size, View, flipped_name
from yolo_encode.encoders.encoder import Encoder
from yolo_encode.encoders.rows import ROW_WIDTH, Layout, Rows
from yolo_encode.store import schema
from yolo_encode.store.columns import Stamp, Strings, open_columns
from yolo_encode.store.contents import Contents, with_contents
from yolo_encode.store.image_shards import ImageShards
from yolo_encode.store.locations import locate
from yolo_encode.store.locations.folder import Folder, Location
from yolo_encode.store.manifest import from_lines
from yolo_encode.store.options import Settings
from yolo_encode.support.arrays import Array
from yolo_encode.support.errors import StoreError, UsageError
from yolo_encode.support.files import Paths, StrPath, as_list
from yolo_encode.support.text import join_truncated, quote

if TYPE_CHECKING:
    from torch import Tensor

    from yolo_encode.store.images import ImageReader
    from yolo_encode.store.recipe import Recipe

Indices = Sequence[int] | Array
Views = str | Sequence[str] | None
Flips = Sequence[bool] | Array | None

_ROW_COLUMNS = ("offsets", "table")


def open(
    store: StrPath,
    *,
    views: str | Sequence[str] | None = None,
    storage_options: dict[str, Any] | None = None,
) -> Cache:
    """Open a store.

    Args:
        store: Its path, or an fsspec URL.
        views: The names of the views to open, such as `"416x416-flip"`. By default all.
        storage_options: For a URL, what its fsspec file system takes, such as credentials.
    """
    return open_store(locate(store, storage_options), as_list(views) or None)


def open_store(location: Location, views: Sequence[str] | None = None) -> Cache:
    def open_version(contents: Contents) -> Cache:
        contents.check_sizes()
        return Cache(contents, views)

    return with_contents(location, open_version)


def as_cache(store: Cache | StrPath) -> Cache:
    return store if isinstance(store, Cache) else open(store)


class Cache:
    """A store's targets. It keeps serving the version that it opened, and can go to workers."""

    def __init__(
        self,
        contents: Contents,
        views: Sequence[str] | None = None,
        stamps: dict[str, Stamp | None] | None = None,
    ) -> None:
        self.contents, self.manifest = contents, contents.manifest
        self.name, self.key = str(contents.location), self.manifest.key
        self.classes: list[str] = list(self.manifest.classes)
        self.anchors: Anchors = {s: list(level) for s, level in self.manifest.anchors.items()}
        self.category_ids = self.manifest.category_ids
        self.settings: Settings = self.manifest.used_settings
        self.summary: Summary = self.manifest.summary
        self._views = {view.name: view for view in self.settings.views}
        if views is not None:
            self._views = {name: _find_view(name, self._views) for name in views}
        self.views: list[str] = list(self._views)
        self.columns = open_columns(contents, self.views, stamps)
        has_images = self.settings.store_images
        self.image_shards = ImageShards(contents, self.columns) if has_images else None

    def __len__(self) -> int:
        return self.summary.images

    def __repr__(self) -> str:
        return f"<Cache {self.name}: {self.manifest.describe()}, {join_truncated(self.views)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # The stamps spare each worker from hashing again what this process has checked.
        stamps = {name: column.checked for name, column in self.columns.items()}
        return _reopen, (self.contents, self.views, stamps)

    def array(self, name: str) -> Array:
        """Return the whole read-only column at this path in the store."""
        return self.columns[name].array()

    def strings(self, name: str) -> Strings:
        return Strings(self.columns[name], self.columns[schema.starts_of(name)])

    @cached_property
    def encoder(self) -> Encoder:
        """The encoder with this store's settings, for boxes that were augmented."""
        return Encoder(len(self.classes), self.settings)

    @cached_property
    def recipe(self) -> Recipe:
        """What a model that is trained on this store must be saved with."""
        from yolo_encode.store.recipe import Recipe  # spares those who only read targets

        return Recipe.of(self.classes, self.settings, self.boxes)

    @property
    def ids(self) -> Sequence[str]:
        return self.strings("images/id")

    @property
    def file_names(self) -> Sequence[str]:
        return self.strings("images/file_name")

    @property
    def boxes(self) -> BoxColumns:
        """The image sizes and source boxes, as read-only columns."""
        return BoxColumns(**{field: self.array(name) for field, name in schema.BOX_COLUMNS.items()})

    def read_boxes(self, indices: Indices) -> BoxColumns:
        """Copy some images' part of `boxes`. That is safe even while a file is overwritten."""
        images = checked_indices(indices, len(self))
        self.columns["boxes/xyxy"].check()  # so that an overwritten store is reported
        columns = {field: self.columns[name] for field, name in schema.BOX_COLUMNS.items()}
        spans = columns.pop("offsets").spans(images)
        return BoxColumns(
            sizes=columns.pop("sizes").take([(image, image + 1) for image in images]),
            offsets=_offsets([stop - start for start, stop in spans]),
            **{field: column.take(spans) for field, column in columns.items()},
        )

    @property
    def tiles(self) -> Array | None:
        """With `--tile`, int32 `[N, 4]`: each tile's left and top, and its whole image's size."""
        return self.array(schema.TILES) if self.settings.tile else None

    @cached_property
    def source_names(self) -> list[str]:
        return [Path(origin.path).name for origin in self.manifest.origins]

    def findings(self) -> list[Finding]:
        """List all that the build noticed."""
        return from_lines(self.strings("meta/findings")[:], Finding)

    def advice(self, view: str | None = None) -> list[str]:
        """Say what would keep the boxes that a view did not encode."""
        counts = self.summary.views[self.view(view).name]
        return list(self.manifest.settings.advice([counts]))

    def balanced_weights(self, threshold: float = 0.1) -> Array:
        """Return LVIS's repeat factor of each image, for `Loader(weights=)`.

        Args:
            threshold: A class that is in a smaller fraction f of the images gives them the weight
                `sqrt(threshold / f)`. An image takes the greatest of its classes' weights, or 1.
        """
        if not 0 < threshold <= 1:
            raise UsageError(f"threshold is above 0 and at most 1, not {quote(threshold)}.")
        boxes, classes = self.boxes, len(self.classes)
        kept = boxes.kept(self.settings.kept_kinds)
        image, label = np.divmod(np.unique((boxes.image * classes + boxes.labels)[kept]), classes)
        weights = np.ones(len(self))
        np.maximum.at(weights, image, np.sqrt(threshold * len(self) / np.bincount(label)[label]))
        return weights

    def pictures(self, images: Paths | None = None) -> ImageReader:
        """Open the images: the stored ones, or else the files in `images` or where they were."""
        from yolo_encode.store.images import ImageReader  # targets alone are spared Pillow

        return ImageReader(self, images)

    def check(self) -> None:
        """Check every open file now, so that workers need not each do it."""
        for column in self.columns.values():
            column.check()

    def all_rows(self, view: str | None = None) -> Rows:
        """Return the rows of every image in a view, as read-only NumPy arrays."""
        found = self.view(view)
        offsets, table = (self.array(f"rows/{found.name}/{x}") for x in _ROW_COLUMNS)
        return Rows(self.encoder.grid(found.size), table, offsets)

    def view(self, name: str | None = None, flip: bool | None = None) -> View:
        """Return the view of that name, or the first; with `flip`, its mirrored or plain twin."""
        name = name or self.views[0]
        if flip is not None:
            name = flipped_name(name, flip)
        return _find_view(name, self._views)

    def fates(self, view: str | None = None) -> Array:
        """Return uint8 `[M]`: what became of each box in a view, as docs/format.md numbers it."""
        return self.array(f"rows/{self.view(view).name}/fate")

    def __getitem__(self, index: int) -> dict[int, Tensor]:
        """Return `{stride: dense tensor}` for one image, in the first view."""
        return {stride: batch[0] for stride, batch in self.dense([index]).items()}

    def dense(
        self,
        indices: Indices,
        view: Views = None,
        device: Any = None,
        *,
        flip: Flips = None,
        layout: Layout | None = None,
    ) -> dict[int, Tensor]:
        """Make the dense targets `{stride: [B, ...]}` from the rows alone.

        Args:
            indices: The images, in any order. They may repeat, or count from the end.
            view: A name from `views`, or one of one size for each index. By default the first.
            device: The torch device to make the tensors on. By default the CPU.
            flip: For each index, whether to take the mirrored or the plain view of that size.
            layout: Other channels and axes than the encoder's own.
        """
        rows = self.sparse(indices, view, flip=flip)
        return (rows if device is None else rows.to(device)).dense(layout)

    def sparse(self, indices: Indices, view: Views = None, *, flip: Flips = None) -> Rows:
        """Return the rows of these images as torch tensors. The arguments are those of `dense`."""
        return self.rows(indices, view, flip=flip).torch()

    def rows(self, indices: Indices, view: Views = None, *, flip: Flips = None) -> Rows:
        """Return what `sparse` does as NumPy arrays, without importing torch."""
        images, views, size = self._resolve(indices, view, flip)
        parts: dict[View, Iterator[bytes]] = {}
        for group in set(views):
            offsets, table = (self.columns[f"rows/{group.name}/{x}"] for x in _ROW_COLUMNS)
            table.check()  # so that an overwritten store is reported
            members = [i for i, other in zip(images, views, strict=True) if other is group]
            parts[group] = iter(table.read(offsets.spans(members)))
        ordered = [next(parts[group]) for group in views]
        rows = np.frombuffer(bytearray().join(ordered), "<f4").reshape(-1, ROW_WIDTH)
        return Rows(self.encoder.grid(size), rows, _offsets(map(len, ordered)) // (4 * ROW_WIDTH))

    def input_boxes(
        self, indices: Indices, view: Views = None, *, flip: Flips = None
    ) -> InputBoxes:
        """Return the kept boxes of these images in input pixels, as torch tensors on the CPU.

        Tiny boxes and those that lost their slot are among them. The arguments are those of
        `dense`.
        """
        images, views, size = self._resolve(indices, view, flip)
        data = self.read_boxes(images)
        kept = data.kept(self.settings.kept_kinds)
        columns = data.xyxy[kept], data.labels[kept], data.image[kept]
        boxes = to_input(*columns, data.sizes, View(*size), self.settings.resize)
        mirrored = np.array([view.flip for view in views], bool)[boxes.image]
        boxes = boxes._replace(cx=np.where(mirrored, size[0] - boxes.cx, boxes.cx))
        return InputBoxes.of(boxes, size).to("cpu")

    def resolve(
        self, indices: Indices, view: Views = None, flip: Flips = None
    ) -> tuple[list[int], list[View]]:
        """Check the arguments of `dense`, and return each image's index from 0 and its view."""
        return self._resolve(indices, view, flip)[:2]

    def _resolve(
        self, indices: Indices, view: Views, flip: Flips
    ) -> tuple[list[int], list[View], Size]:
        """Also return the views' size, which an empty batch has too."""
        images = checked_indices(indices, len(self))
        is_one = view is None or isinstance(view, str)
        names: list[Any] = [view] * len(images) if is_one else _to_list(view)
        flips = [None] * len(images) if flip is None else [*map(bool, _to_list(flip))]
        if len(flips) != len(images):
            raise UsageError(f"flip has {len(flips)} values for {len(images)} indices.")
        keys = list(zip(names, flips, strict=False))
        views = {key: self.view(*key) for key in set(keys)}
        sizes = {view.size for view in views.values()}
        if len(names) != len(images) or len(sizes) > 1:
            raise UsageError("Give one view, or one of one size for each index.")
        size = sizes.pop() if sizes else self.view(view if isinstance(view, str) else None).size
        return images, [views[key] for key in keys], size


def _reopen(contents: Contents, views: list[str], stamps: dict[str, Stamp | None]) -> Cache:
    def open_same(current: Contents) -> Cache:
        if current.manifest.key != contents.manifest.key:
            raise StoreError(
                f"{contents.location} was rebuilt with another key after it was opened, so this "
                "worker would serve other targets than its parent. Open the store again."
            )
        return Cache(current, views, stamps)

    if isinstance(contents.location, Folder):
        return with_contents(contents.location, open_same)
    return open_same(contents)  # its files were fetched when it was opened, and never change


def _find_view(name: str, views: dict[str, View]) -> View:
    if name not in views:
        advice = " Build it with --flip." if flipped_name(name, flip=False) in views else ""
        names = join_truncated(list(views))
        raise UsageError(f"The store has no view {quote(name)}, only {names}.{advice}")
    return views[name]


def _offsets(counts: Iterable[int]) -> Array:
    return np.fromiter(accumulate(counts, initial=0), np.int64)


def checked_indices(indices: Indices, total: int) -> list[int]:
    """Return `indices` as plain numbers from 0, or raise if one is not among `total` images."""
    values = _to_list(indices)
    if values and isinstance(values[0], bool | np.bool_):
        raise UsageError("Give the images' indices, not a mask.")
    for index in (min(values), max(values)) if values else ():
        if not -total <= index < total:
            raise IndexError(f"There is no image {index} in a store of {total}.")
    return [operator.index(index) % total for index in values]


def _to_list(values: Any) -> list[Any]:
    return values.tolist() if hasattr(values, "tolist") else list(values)
