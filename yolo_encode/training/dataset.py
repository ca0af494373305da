"""Images paired with their rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from yolo_encode.cache import Cache, open
from yolo_encode.encoders.rows import Rows
from yolo_encode.errors import InputError
from yolo_encode.images import ImagesOption
from yolo_encode.pictures import network_input
from yolo_encode.settings import StrPath
from yolo_encode.text import quote, some


class Sample(NamedTuple):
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
    images, rows, indices, views = zip(*samples, strict=True)
    joined = Rows.concat([part.numpy() for part in rows]).torch()
    # In a worker, torch's own collate stacks straight into shared memory.
    return Batch(data.default_collate(list(images)), joined, list(indices), list(views))


class Dataset(data.Dataset[Sample]):
    """`dataset[i]` is an image in `view`, and `dataset[i, name]` that image in another view."""

    def __init__(
        self, cache: Cache | StrPath, *, images: ImagesOption = None, view: str | None = None
    ) -> None:
        self.cache = cache if isinstance(cache, Cache) else open(cache)
        self.view = self.cache.view(view).name
        self._finder = self.cache.store.finder(images)
        # Checked once here, and not again by each worker in each epoch.
        for column in self.cache.store.columns.values():
            column.get()
        self._path(0)  # a wrong folder shows now, and not inside a worker

    def __len__(self) -> int:
        return len(self.cache)

    def __getitem__(self, key: int | tuple[int, str]) -> Sample:
        index, name = key if isinstance(key, tuple) else (key, self.view)
        cache, index = self.cache, range(len(self))[index]
        width, height = cache.store.array("images/size")[index].tolist()
        view, resize = cache.view(name), cache.settings.resize
        picture = network_input(self._path(index), (width, height), view, resize)
        image = torch.from_numpy(np.array(picture)).permute(2, 0, 1)
        return Sample(image, cache.sparse([index], name), index, name)

    def _path(self, index: int) -> str:
        if path := self.cache.store.image_path(self._finder, index):
            return path
        folders = self._finder.folders[self.cache.store.array("images/source")[index]]
        raise InputError(
            f"The image {quote(self.cache.ids[index])} ({quote(self.cache.file_names[index])}) "
            f"was not found{' in ' * bool(folders)}{some([str(folder) for folder in folders])}. "
            "Give its folder with images=."
        )
