"""The classic YOLO recipe over cached views: a size for each batch, a flip for each image."""

from __future__ import annotations

import math
from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import distributed
from torch.utils.data import Sampler, Subset

from yolo_encode.store.cache import Cache, Indices, checked_indices
from yolo_encode.support.errors import UsageError
from yolo_encode.support.text import count, quote
from yolo_encode.training.dataset import Dataset


class Key(NamedTuple):
    """One image in one view."""

    number: int  # its index in the store, also for a Subset
    view: str


class Step(NamedTuple):
    """One batch of one rank."""

    keys: list[Key]
    seed: np.random.SeedSequence  # for whatever else is drawn for this batch


class BatchSampler(Sampler[list[Key]]):
    """Lists of `(index, view)` for a DataLoader's `batch_sampler`. Each pass is a new epoch.

    All ranks draw the same numbers from the seed and the epoch, and each takes its share. So they
    have the same number of batches, and the same size at each step.
    """

    def __init__(
        self,
        dataset: Dataset | Cache | Subset[Any],
        batch_size: int,
        *,
        indices: Indices | None = None,
        seed: int = 0,
        shuffle: bool = True,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        """Choose how images are dealt into batches.

        Args:
            dataset: A `Dataset`, a torch `Subset` of one, or a `Cache`. All open views are drawn.
            batch_size: The images in a batch, on each rank.
            indices: Only these of the dataset's images. They may repeat.
            seed: From 0. Give every rank the same.
            shuffle: False keeps the images in order.
            drop_last: Leave out a last, smaller batch. Otherwise a few images come twice, where
                that gives the ranks equal shares.
            rank: This process's number, from 0. By default that of `torch.distributed`.
            world_size: The number of processes. By default that of `torch.distributed`.
        """
        cache, self._images = _store_and_images(dataset)
        if indices is not None:
            self._images = self._images[checked_indices(indices, len(self._images))]
        if not len(self._images):
            raise UsageError("There are no images to make batches of.")
        by_size: dict[tuple[int, int], list[str]] = {}
        for name in cache.views:
            by_size.setdefault(cache.view(name).size, []).append(name)
        self._views = list(by_size.values())
        self._batch_size, self._seed = (
            check_int("batch_size", batch_size, 1),
            check_int("seed", seed, 0),
        )
        self._shuffle, self._drop_last, self._epoch = shuffle, drop_last, 0
        self._rank, self._world_size = rank, world_size
        self._share()  # refuses now what cannot work

    @property
    def sampler(self) -> BatchSampler:
        """Lightning looks here for `set_epoch`, which lets it resume at the right epoch."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that epoch, counted from 0. Later passes go on from there."""
        self._epoch = check_int("epoch", epoch, 0)

    def __len__(self) -> int:
        return math.ceil(self._share() / self._batch_size)

    def __iter__(self) -> Iterator[list[Key]]:
        for step in self.steps():
            yield step.keys

    def steps(self) -> Iterator[Step]:
        """One epoch. It counts from its first step, as torch also makes iterators it never uses."""
        epoch, self._epoch = self._epoch, self._epoch + 1
        (rank, world_size), total = self._place(), len(self._images)
        rng = np.random.default_rng([self._seed, epoch])
        order = rng.permutation(total) if self._shuffle else np.arange(total)
        own = np.resize(order, self._share() * world_size)[rank::world_size]
        sizes = rng.integers(len(self._views), size=len(self))
        flips = rng.integers(2, size=total)
        for step, size in enumerate(sizes):
            places, views = own[step * self._batch_size :][: self._batch_size], self._views[size]
            names = [views[flip % len(views)] for flip in flips[places].tolist()]
            keys = list(map(Key, self._images[places].tolist(), names))
            yield Step(keys, np.random.SeedSequence(self._seed, spawn_key=(epoch, rank, step)))

    def _place(self) -> tuple[int, int]:
        """The rank and the world's size. Asked anew, as Lightning starts its ranks only later."""
        rank, world_size = self._rank, self._world_size
        running = distributed.is_available() and distributed.is_initialized()
        if world_size is None:
            world_size = distributed.get_world_size() if running else 1
        if rank is None:
            if world_size > 1 and not running:
                raise UsageError("Give rank with world_size, or every process takes one share.")
            rank = distributed.get_rank() if running and world_size > 1 else 0
        if check_int("rank", rank, 0) >= check_int("world_size", world_size, 1):
            raise UsageError(f"rank is from 0 to world_size - 1, not {rank} of {world_size}.")
        return rank, world_size

    def _share(self) -> int:
        """How many images each rank takes in an epoch."""
        total, world_size = len(self._images), self._place()[1]
        if not self._drop_last:
            return math.ceil(total / world_size)
        batches = total // (world_size * self._batch_size)
        if not batches:
            raise UsageError(
                f"drop_last leaves no batch: {count(total, 'image')} cannot fill one of "
                f"{self._batch_size} on {count(world_size, 'rank')}. Use a smaller batch_size."
            )
        return batches * self._batch_size


def check_int(name: str, value: int, least: int) -> int:
    if not isinstance(value, Integral) or value < least:
        raise UsageError(f"{name} is a whole number from {least}, not {quote(value)}.")
    return int(value)


class _SubsetIndices(list[int]):
    """A Subset's indices, which also let our keys through to its dataset.

    A Subset looks every key up in its indices, and a plain list would refuse one with a view.
    """

    def __getitem__(self, key: Any) -> Any:
        return key if isinstance(key, Key) else super().__getitem__(key)


def _store_and_images(dataset: object) -> tuple[Cache, NDArray[np.int64]]:
    if isinstance(dataset, Subset):
        cache, images = _store_and_images(dataset.dataset)
        places = checked_indices(dataset.indices, len(images))
        dataset.indices = _SubsetIndices(places)
        return cache, images[places]
    store = dataset.cache if isinstance(dataset, Dataset) else dataset
    if not isinstance(store, Cache):
        kind = type(dataset).__name__
        raise UsageError(f"Give a Dataset, a Subset of one or a Cache, not a {kind}.")
    return store, np.arange(len(store))
