"""The Loader: whole batches from a store, augmented and on the training device."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from typing import Any

import torch

from yolo_encode.store.cache import Cache, Indices
from yolo_encode.support.arrays import Array
from yolo_encode.support.errors import DeviceError, UsageError
from yolo_encode.support.files import Paths, StrPath
from yolo_encode.support.parallel import cores
from yolo_encode.support.text import count, quote
from yolo_encode.training.augmentation.params import Augment
from yolo_encode.training.augmentation.transform import Transform
from yolo_encode.training.batch import Batch
from yolo_encode.training.builder import BatchBuilder
from yolo_encode.training.dataset import open_images, open_one
from yolo_encode.training.prefetching import Prefetcher
from yolo_encode.training.sampler import BatchSampler, check_int
from yolo_encode.training.transfer import transfer_to

_FIXED = {"images", "indices", "weights", "seed", "shuffle", "drop_last", "rank", "world_size"}


class Loader:
    """Each pass is a new epoch of `Batch`es, which depend only on the seed, epoch and rank.

    `batch_size`, `device`, `augment`, `transform` and `threads` may be changed between passes.

    Attributes:
        cache: The open store.
        batch_sampler: Deals the images. Lightning looks here for the epoch to set.
    """

    def __init__(
        self,
        store: Cache | StrPath,
        batch_size: int = 16,
        *,
        device: Any = None,
        augment: Augment | None = None,
        transform: Transform | None = None,
        seed: int = 0,
        images: Paths | None = None,
        indices: Indices | None = None,
        weights: Array | None = None,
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
            transform: `f(image, boxes, labels)`, which returns the same three in NumPy and in that
                image's pixels. Several threads call it at once, before `augment`.
            seed: From 0. Give every rank the same.
            images: The images' folder, or one for each source. By default those remembered.
            indices: Only these of the store's images. They may repeat.
            weights: One for each of the store's images, which is drawn in proportion to it.
            shuffle: False keeps the images in order.
            drop_last: Leave out a last, smaller batch.
            rank: This process's number, from 0. By default that of `torch.distributed`.
            world_size: The number of processes. By default that of `torch.distributed`.
            threads: How many work on images. By default one for each core.
        """
        self.cache, self.device, self.threads = open_one(store), device, threads
        self.augment, self.transform = augment, transform
        self.batch_sampler = BatchSampler(
            self.cache,
            batch_size,
            indices=indices,
            weights=weights,
            seed=seed,
            shuffle=shuffle,
            drop_last=drop_last,
            rank=rank,
            world_size=world_size,
        )
        self.batch_size = batch_size
        self._reader = open_images(self.cache, images, self.batch_sampler.indices.tolist())

    def __setattr__(self, name: str, value: Any) -> None:
        """Check a setting as it is given, so that none is ignored."""
        if name in _FIXED:
            raise UsageError(f"A Loader's {name} cannot be changed. Make a new Loader.")
        if name == "augment" and not isinstance(value, Augment | None):
            raise UsageError(f"augment is an Augment(...) or None, not {quote(value)}.")
        if name == "transform" and not (value is None or callable(value)):
            raise UsageError(f"transform is a function or None, not {quote(value)}.")
        if name == "threads" and value is not None:
            check_int(name, value, 1)
        if name == "batch_size":
            self.batch_sampler.set_batch_size(value)
        super().__setattr__(name, _check_device(value) if name == "device" else value)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that epoch, counted from 0. Later passes go on from there."""
        self.batch_sampler.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self.batch_sampler)

    def __repr__(self) -> str:
        images = count(len(self.batch_sampler.indices), "image")
        kind = "augmented " if self.augment or self.transform else ""
        batches = f"{kind}batches of {self.batch_size}, on {self.device}"
        return f"<Loader of {self.cache.name}: {images} in {batches}>"

    def __iter__(self) -> Generator[Batch]:
        sampler, transfer = self.batch_sampler, transfer_to(self.device)
        prefetcher = Prefetcher(self.threads or cores(), self.batch_size)
        builder = BatchBuilder(
            self.cache, self._reader, self.augment, self.transform, prefetcher, transfer
        )
        jobs = builder.jobs(sampler.steps(), self.batch_size)
        with closing(prefetcher.prefetch(builder.build, jobs)) as batches:
            for finish in sampler.count_pass(batches):
                yield finish()


def _check_device(given: Any) -> torch.device:
    try:
        device = torch.device("cpu" if given is None else given)
    except (RuntimeError, TypeError):
        raise UsageError(f'device {quote(given)} is not like "cpu" or "cuda:0".') from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise DeviceError(f'torch finds no GPU {device}. Use device="cpu".')
    return device
