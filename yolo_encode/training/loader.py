"""Whole batches, augmented and on the training device."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from typing import Any

import torch

from yolo_encode.store.cache import Cache, Indices, opened
from yolo_encode.support.cores import cores
from yolo_encode.support.errors import DeviceError, UsageError
from yolo_encode.support.paths import Paths, StrPath
from yolo_encode.support.text import quote
from yolo_encode.training.augmentation.settings import Augment
from yolo_encode.training.batch import Batch
from yolo_encode.training.dataset import checked_pictures
from yolo_encode.training.making import Maker
from yolo_encode.training.prefetching import Threads
from yolo_encode.training.sampler import BatchSampler, whole
from yolo_encode.training.sending import sender_to


class Loader:
    """Each pass is a new epoch of `Batch`es, which depend only on the seed, epoch and rank.

    Attributes:
        cache: The open store.
        batch_sampler: Deals the images. Lightning looks here for the epoch to set.
        augment: It may be replaced between epochs.
        device: Where the batches are.
    """

    def __init__(
        self,
        store: Cache | StrPath,
        batch_size: int = 16,
        *,
        device: Any = None,
        augment: Augment | None = None,
        seed: int = 0,
        images: Paths | None = None,
        indices: Indices | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
    ) -> None:
        """Choose what the batches hold, and where.

        Args:
            store: An open store, or its path. Sizes and flips are drawn from all open views.
            batch_size: The images in a batch, on each rank.
            device: The torch device that works the pixels and gets the batch. By default the CPU.
            augment: The random changes to make. Without it, the rows are the store's own.
            seed: From 0. Give every rank the same.
            images: The images' folder, or one for each source. By default those remembered.
            indices: Only these of the store's images. They may repeat.
            shuffle: False keeps the images in order.
            drop_last: Leave out a last, smaller batch.
            rank: This process's number, from 0. By default that of `torch.distributed`.
            world_size: The number of processes. By default that of `torch.distributed`.
            threads: How many work on images. By default one for each core.
        """
        self.cache, self.device, self.augment = opened(store), _device(device), augment
        self.batch_sampler = BatchSampler(
            self.cache,
            batch_size,
            indices=indices,
            seed=seed,
            shuffle=shuffle,
            drop_last=drop_last,
            rank=rank,
            world_size=world_size,
        )
        self.batch_size = batch_size
        self._threads = None if threads is None else whole("threads", threads, 1)
        self._pictures = checked_pictures(self.cache, images)

    @property
    def augment(self) -> Augment | None:
        return self._augment

    @augment.setter
    def augment(self, augment: Augment | None) -> None:
        if augment is not None and not isinstance(augment, Augment):
            raise UsageError(f"augment is an Augment(...) or None, not {quote(augment)}.")
        self._augment = augment

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that epoch, counted from 0. Later passes go on from there."""
        self.batch_sampler.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self.batch_sampler)

    def __iter__(self) -> Generator[Batch]:
        threads = Threads(self._threads or cores(), self.batch_size)
        maker = Maker(self.cache, self._pictures, self.augment, threads, sender_to(self.device))
        with closing(threads.ahead(maker.batch, self.batch_sampler.steps())) as batches:
            for receive in batches:
                yield receive()


def _device(given: Any) -> torch.device:
    try:
        device = torch.device("cpu" if given is None else given)
    except (RuntimeError, TypeError):
        raise UsageError(f'device {quote(given)} is not like "cpu" or "cuda:0".') from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise DeviceError(f'torch finds no GPU {device}. Use device="cpu".')
    return device
