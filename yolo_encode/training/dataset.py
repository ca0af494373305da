"""Images paired with their rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import data

from yolo_encode.encoders.rows import Rows
from yolo_encode.store.cache import Cache, open
from yolo_encode.support.paths import Paths, StrPath


class Sample(NamedTuple):
    """One image of a `Dataset`."""

    image: Tensor  # uint8 [3, H, W], RGB
    rows: Rows
    number: int  # the image's index in the store
    view: str


@dataclass(frozen=True, eq=False)
class Batch:
    """What a worker sends: pictures as bytes, and targets as rows."""

    images: Tensor  # uint8 [B, 3, H, W], RGB
    rows: Rows
    indices: list[int]
    views: list[str]

    def to(self, device: Any, non_blocking: bool = False) -> Batch:
        images = self.images.to(device, non_blocking=non_blocking)
        return replace(self, images=images, rows=self.rows.to(device, non_blocking))

    def pin_memory(self) -> Batch:
        return replace(self, images=self.images.pin_memory(), rows=self.rows.pin_memory())

    def dense(self) -> dict[int, Tensor]:
        """The targets, made on the batch's device."""
        return self.rows.dense()


def collate(samples: Sequence[Sample]) -> Batch:
    """Join `samples` of one size: the `collate_fn` for a DataLoader."""
    images, rows, indices, views = zip(*samples, strict=True)
    joined = Rows.concat([part.numpy() for part in rows]).torch()
    # In a worker, torch's own collate stacks straight into shared memory.
    return Batch(data.default_collate(list(images)), joined, list(indices), list(views))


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
        self.cache = cache if isinstance(cache, Cache) else open(cache)
        self.view = self.cache.view(view).name
        self._pictures = self.cache.pictures(images)
        self.cache.check()
        self._pictures.check_at_hand()

    def __len__(self) -> int:
        return len(self.cache)

    def __getitem__(self, key: int | tuple[int, str]) -> Sample:
        index, name = key if isinstance(key, tuple) else (key, self.view)
        cache, index = self.cache, range(len(self))[index]
        picture = self._pictures.load(index, cache.view(name))
        image = torch.from_numpy(picture).permute(2, 0, 1)
        return Sample(image, cache.sparse([index], name), index, name)
