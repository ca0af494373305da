"""The Dataset and `collate`: images paired with their rows, for torch's DataLoader."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from yolo_encode.core.geometry import Boxes, InputBoxes
from yolo_encode.encoders.decoding import distinct, row_boxes
from yolo_encode.encoders.rows import Rows
from yolo_encode.store.cache import Cache, as_cache
from yolo_encode.store.images import ImageReader
from yolo_encode.support.arrays import to_numpy
from yolo_encode.support.errors import UsageError
from yolo_encode.support.files import Paths, StrPath
from yolo_encode.training.batch import Batch, Origin


@dataclass(frozen=True, eq=False)
class _StoredRows(Rows):
    """Rows with what else the store knows of their image, which replacing them drops."""

    input_boxes: InputBoxes  # NumPy
    origin: Origin

    def __reduce__(self) -> tuple[Any, ...]:
        return _stored_rows, (self.numpy(), self.input_boxes, self.origin)


def _stored_rows(rows: Rows, boxes: InputBoxes, origin: Origin) -> Rows:
    rows = rows.torch()
    return _StoredRows(rows.grid, rows.table, rows.offsets, boxes, origin)


class Sample(NamedTuple):
    """One image of a `Dataset`."""

    image: Tensor  # uint8 [3, H, W], RGB
    rows: Rows
    number: int  # the image's index in the store
    view: str

    @property
    def boxes(self) -> InputBoxes:
        """Return the boxes that the rows were made from, in input pixels."""
        return _boxes_of(self.rows).to("cpu")


def _boxes_of(rows: Rows) -> InputBoxes:
    if isinstance(rows, _StoredRows):
        return rows.input_boxes
    if rows.boxes is None:  # which loses those that had no slot
        boxes = distinct(row_boxes(rows.numpy())[0], rows.grid)
    else:
        boxes = Boxes(*map(to_numpy, rows.boxes))
        boxes = boxes.take((boxes.w > 0) & (boxes.h > 0))  # an encoder takes zeros as padding
    return InputBoxes.of(boxes, (rows.grid.width, rows.grid.height))


def collate(samples: Sequence[Sample]) -> Batch:
    """Join `samples` of one size. This is the `collate_fn` for a DataLoader."""
    if not samples:
        raise UsageError("A batch needs at least one sample, as the samples give it its size.")
    images, rows, indices, views = map(list, zip(*samples, strict=True))
    joined = Rows.concat([part.numpy() for part in rows]).torch()
    _, labels, xyxy = zip(*map(_boxes_of, rows), strict=True)
    image = np.repeat(np.arange(len(samples)), [len(part) for part in labels])
    boxes = InputBoxes(image, np.concatenate(labels), np.concatenate(xyxy)).to("cpu")
    origin = None
    if all(isinstance(part, _StoredRows) for part in rows):
        sizes, shown, *_ = zip(*(part.origin for part in rows), strict=True)
        origin = rows[0].origin._replace(sizes=np.concatenate(sizes), views=[*chain(*shown)])
    # In a worker, torch's collate stacks straight into shared memory.
    return Batch(data.default_collate(images), joined, indices, views, boxes, origin)


def open_one(store: Cache | StrPath) -> Cache:
    """Open the store that is trained on."""
    if not isinstance(store, Cache | str | os.PathLike):
        raise UsageError(
            f"Give one store, as a path, a URL or a Cache, not a {type(store).__name__}. "
            "To train on several datasets, build one store from all their sources."
        )
    return as_cache(store)


def open_images(
    cache: Cache, images: Paths | None, indices: Iterable[int] | None = None
) -> ImageReader:
    """Open a store's images. A damaged store or absent images fail now, and not in a worker."""
    reader = cache.pictures(images)
    cache.check()
    reader.check_at_hand(indices)
    return reader


class Dataset(data.Dataset[Sample]):
    """`dataset[i]` is an image in `view`, and `dataset[i, name]` that image in another view."""

    def __init__(
        self, cache: Cache | StrPath, *, images: Paths | None = None, view: str | None = None
    ) -> None:
        """Pair a store's images with its rows.

        Args:
            cache: An open store, or its path.
            images: The images' folder, or one for each source. By default those remembered.
            view: The name of the view that `dataset[i]` gives. By default the first.
        """
        self.cache = open_one(cache)
        self.view = self.cache.view(view).name
        self._reader = open_images(self.cache, images)

    def __len__(self) -> int:
        return len(self.cache)

    def __getitem__(self, key: int | tuple[int, str]) -> Sample:
        index, name = key if isinstance(key, tuple) else (key, self.view)
        cache, index, view = self.cache, range(len(self))[index], self.cache.view(name)
        image = torch.from_numpy(self._reader.load(index, view)).permute(2, 0, 1)
        boxes, sizes = cache.input_boxes([index], name).numpy(), cache.read_boxes([index]).sizes
        origin = Origin(sizes, [view], cache.settings.resize, cache.classes)
        return Sample(image, _stored_rows(cache.rows([index], name), boxes, origin), index, name)
