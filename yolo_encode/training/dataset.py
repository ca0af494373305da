"""Images paired with their rows, for torch's DataLoader."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from yolo_encode.core.geometry import InputBoxes
from yolo_encode.encoders.decoding import distinct, row_boxes
from yolo_encode.encoders.rows import Rows
from yolo_encode.store.cache import Cache, as_cache
from yolo_encode.store.images import Pictures
from yolo_encode.support.errors import UsageError
from yolo_encode.support.files import Paths, StrPath
from yolo_encode.training.batch import Batch


@dataclass(frozen=True, eq=False)
class _StoredRows(Rows):
    """Rows with the boxes that they were made from, so that replacing one drops the other."""

    boxes: InputBoxes

    def __reduce__(self) -> tuple[Any, ...]:
        return _stored_rows, (self.numpy(), self.boxes.numpy())


def _stored_rows(rows: Rows, boxes: InputBoxes) -> Rows:
    rows = rows.torch()
    return _StoredRows(rows.grid, rows.table, rows.offsets, boxes.to("cpu"))


class Sample(NamedTuple):
    """One image of a `Dataset`."""

    image: Tensor  # uint8 [3, H, W], RGB
    rows: Rows
    number: int  # the image's index in the store
    view: str

    @property
    def boxes(self) -> InputBoxes:
        """The image's kept boxes. For rows that are not the store's, the boxes that they encode."""
        if isinstance(self.rows, _StoredRows):
            return self.rows.boxes
        grid = self.rows.grid
        boxes = distinct(row_boxes(self.rows.numpy())[0], grid)
        return InputBoxes.of(boxes, (grid.width, grid.height)).to("cpu")


def collate(samples: Sequence[Sample]) -> Batch:
    """Join `samples` of one size: the `collate_fn` for a DataLoader."""
    if not samples:
        raise UsageError("A batch needs at least one sample, as the samples give it its size.")
    images, rows, indices, views = zip(*samples, strict=True)
    joined = Rows.concat([part.numpy() for part in rows]).torch()
    _, labels, xyxy = zip(*(Sample(*sample).boxes.numpy() for sample in samples), strict=True)
    image = np.repeat(np.arange(len(samples)), [len(part) for part in labels])
    boxes = InputBoxes(image, np.concatenate(labels), np.concatenate(xyxy)).to("cpu")
    # In a worker, torch's own collate stacks straight into shared memory.
    return Batch(data.default_collate(list(images)), joined, list(indices), list(views), boxes)


def checked_pictures(cache: Cache, images: Paths | None) -> Pictures:
    """A damaged store or absent images fail now, and not in a worker."""
    pictures = cache.pictures(images)
    cache.check()
    pictures.check_at_hand()
    return pictures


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
        self.cache = as_cache(cache)
        self.view = self.cache.view(view).name
        self._pictures = checked_pictures(self.cache, images)

    def __len__(self) -> int:
        return len(self.cache)

    def __getitem__(self, key: int | tuple[int, str]) -> Sample:
        index, name = key if isinstance(key, tuple) else (key, self.view)
        cache, index = self.cache, range(len(self))[index]
        picture = self._pictures.load(index, cache.view(name))
        image = torch.from_numpy(picture).permute(2, 0, 1)
        rows = _stored_rows(cache.rows([index], name), cache.input_boxes([index], name))
        return Sample(image, rows, index, name)
