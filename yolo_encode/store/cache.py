"""What training reads."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from yolo_encode.core.anchors import Anchors
from yolo_encode.core.annotations import BoxColumns
from yolo_encode.core.geometry import InputBoxes, to_input
from yolo_encode.core.summary import Finding, Summary
from yolo_encode.core.views import View, twin_name
from yolo_encode.encoders.encoder import Encoder
from yolo_encode.encoders.layouts import Layout
from yolo_encode.encoders.rows import ROW_WIDTH, Rows
from yolo_encode.store.locations import locate
from yolo_encode.store.options import Settings
from yolo_encode.store.reading import Store, no_such_view, open_store
from yolo_encode.support.arrays import Array
from yolo_encode.support.errors import UsageError
from yolo_encode.support.files import Paths, StrPath, as_list

if TYPE_CHECKING:
    from torch import Tensor

    from yolo_encode.store.images import Pictures
    from yolo_encode.store.recipe import Recipe

Indices = Sequence[int] | Array
Views = str | Sequence[str] | None
Flips = Sequence[bool] | Array | None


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
    return Cache(open_store(locate(store, storage_options), as_list(views) or None))


def as_cache(store: Cache | StrPath) -> Cache:
    return store if isinstance(store, Cache) else open(store)


class Cache:
    """A store's targets. It keeps serving the version that it as_cache, and can go to workers."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.key: str = store.manifest.key
        self.classes: list[str] = list(store.manifest.classes)
        self.views: list[str] = list(store.views)
        self.anchors: Anchors = {s: list(level) for s, level in store.manifest.anchors.items()}
        self.category_ids = store.manifest.category_ids
        self.settings: Settings = store.manifest.used_settings
        self.summary: Summary = store.manifest.summary
        self.name = str(store.contents.location)

    def __len__(self) -> int:
        return self.summary.images

    def __repr__(self) -> str:
        return f"<Cache {self.name}: {len(self)} images, views {self.views}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self._store,)

    @cached_property
    def encoder(self) -> Encoder:
        """The encoder with this store's settings, for boxes that were augmented."""
        return Encoder(len(self.classes), self.settings)

    @cached_property
    def recipe(self) -> Recipe:
        """What a model that is trained on this store must be saved with."""
        from yolo_encode.store.recipe import Recipe  # spares those who only read targets

        return Recipe.of(self.classes, self.settings)

    @property
    def ids(self) -> Sequence[str]:
        return self._store.strings("images/id")

    @property
    def file_names(self) -> Sequence[str]:
        return self._store.strings("images/file_name")

    @property
    def boxes(self) -> BoxColumns:
        """The image sizes and source boxes, as read-only columns."""
        return self._store.boxes()

    @property
    def source_names(self) -> list[str]:
        return self._store.source_names

    def findings(self) -> list[Finding]:
        """All that the build noticed."""
        return self._store.findings()

    def advice(self, view: str | None = None) -> list[str]:
        """What would keep the boxes that a view did not encode."""
        counts = self.summary.views[self.view(view).name]
        return list(self._store.manifest.settings.advice([counts]))

    def pictures(self, images: Paths | None = None) -> Pictures:
        """The images, from the folders `images` or else from those that the store remembers."""
        from yolo_encode.store.images import Pictures  # targets alone are spared Pillow

        return Pictures(self._store, images)

    def check(self) -> None:
        """Check every open file now, so that workers need not each do it on first use."""
        for column in self._store.columns.values():
            column.get()

    def all_rows(self, view: str | None = None) -> Rows:
        """The rows of every image in a view, as read-only NumPy arrays that are not copied."""
        own = self.view(view)
        table, offsets = (self._store.array(f"rows/{own.name}/{x}") for x in ("table", "offsets"))
        return Rows(self.encoder.grid(own.size), table, offsets)

    def view(self, name: str | None = None, flip: bool | None = None) -> View:
        """The view of that name, or the first; with `flip`, its mirrored or plain twin."""
        name = name or self.views[0]
        if flip is not None:
            name = twin_name(name, flip)
        if name not in self._store.views:
            raise no_such_view(name, self.views)
        return self._store.views[name]

    def fates(self, view: str | None = None) -> Array:
        """uint8 `[M]`: what became of each of `boxes` in a view, as docs/format.md numbers it."""
        return self._store.array(f"rows/{self.view(view).name}/fate")

    def __getitem__(self, index: int) -> dict[int, Tensor]:
        """`{stride: dense tensor}` of one image, in the first view."""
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
        """`{stride: [B, ...]}`, made from the rows alone.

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
        """The rows of these images, as torch tensors. The arguments are those of `dense`."""
        return self.rows(indices, view, flip=flip).torch()

    def rows(self, indices: Indices, view: Views = None, *, flip: Flips = None) -> Rows:
        """`sparse` as NumPy arrays, without importing torch."""
        wanted, own, flips = self._request(indices, view, flip)
        columns = {mirrored: self._columns(own.name, mirrored) for mirrored in set(flips)}
        parts = []
        for index, mirrored in zip(wanted, flips, strict=True):
            offsets, table = columns[mirrored]
            parts.append(table[offsets[index] : offsets[index + 1]])
        joined = np.concatenate(parts) if parts else np.empty((0, ROW_WIDTH), np.float32)
        edges = np.array([*accumulate(map(len, parts), initial=0)], np.int64)
        return Rows(self.encoder.grid(own.size), joined, edges)

    def input_boxes(
        self, indices: Indices, view: Views = None, *, flip: Flips = None
    ) -> InputBoxes:
        """The kept boxes of these images in input pixels, as torch tensors on the CPU.

        Tiny boxes and those that lost their slot are among them. The arguments are those of
        `dense`.
        """
        wanted, own, flips = self._request(indices, view, flip)
        data = self.boxes.of_images(np.array(wanted, np.int64))
        kept = data.kept(self.settings.kept_kinds)
        columns = data.xyxy[kept], data.labels[kept], data.image[kept]
        boxes = to_input(*columns, data.sizes, View(*own.size), self.settings.resize)
        mirrored = np.array(flips, bool)[boxes.image]
        boxes = boxes._replace(cx=np.where(mirrored, own.width - boxes.cx, boxes.cx))
        return InputBoxes.of(boxes, own.size).to("cpu")

    def _request(
        self, indices: Indices, view: Views, flip: Flips
    ) -> tuple[list[int], View, list[bool]]:
        """The images, a view of the size that is asked for, and whether each is mirrored."""
        wanted = checked_indices(indices, len(self))
        if view is not None and not isinstance(view, str):
            views = [self.view(name) for name in view]
            if len(views) != len(wanted) or len({own.size for own in views}) > 1:
                raise UsageError("Give one view, or one of one size for each index.")
            view = views[0].name if views else None
            flip = [own.flip for own in views] if flip is None else flip
        if flip is None:
            own = self.view(view)
            return wanted, own, [own.flip] * len(wanted)
        flips = [*map(bool, _plain(flip))]
        if len(flips) != len(wanted):
            raise UsageError(f"flip has {len(flips)} values for {len(wanted)} indices.")
        return wanted, self.view(view, flips[0] if flips else None), flips

    def _columns(self, view: str, flip: bool) -> tuple[memoryview, Array]:
        name = self.view(view, flip).name
        offsets, table = (self._store.array(f"rows/{name}/{x}") for x in ("offsets", "table"))
        return offsets.data, table  # a memoryview gives plain integers much faster than an array


def checked_indices(indices: Indices, images: int) -> list[int]:
    """`indices` as plain numbers from 0, once each is known to be one of so many `images`."""
    wanted = _plain(indices)
    if wanted and isinstance(wanted[0], bool | np.bool_):
        raise UsageError("Give the images' indices, not a mask.")
    for index in wanted:
        if not -images <= index < images:
            raise IndexError(f"There is no image {index} in a store of {images}.")
    return [operator.index(index) % images for index in wanted]


def _plain(values: Any) -> list[Any]:
    return values.tolist() if hasattr(values, "tolist") else list(values)
