"""The BatchSampler: which images, in which views, each rank gets at each step of an epoch."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import distributed
from torch.utils.data import Sampler, Subset

from yolo_encode.store.cache import Cache, Indices, checked_indices
from yolo_encode.support.arrays import Array, to_numpy
from yolo_encode.support.errors import UsageError
from yolo_encode.support.text import count, quote
from yolo_encode.training.dataset import Dataset

Item = TypeVar("Item")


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

    It draws a size for each batch and a flip for each image. All ranks draw the same numbers from
    the seed and the epoch, and each takes its shard. So they have the same number of batches, and
    the same size at each step.

    Attributes:
        indices: The indices in the store of the images that it draws from.
    """

    def __init__(
        self,
        dataset: Dataset | Cache | Subset[Any],
        batch_size: int,
        *,
        indices: Indices | None = None,
        weights: Array | None = None,
        seed: int = 0,
        shuffle: bool = True,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        """Deal the images of a `Dataset`, a torch `Subset` of one, or a `Cache`.

        The other arguments are as for a `Loader`. `indices` and `weights` refer to `dataset`.
        """
        cache, images = _store_and_indices(dataset)
        if isinstance(indices, Sampler):
            raise UsageError(
                "indices is one fixed list, so a torch sampler would be drawn only once. Use "
                "weights= to draw each epoch anew, or list(sampler) to keep one draw."
            )
        chosen = slice(None) if indices is None else checked_indices(indices, len(images))
        self.indices = images[chosen]
        if not len(self.indices):
            raise UsageError("There are no images to make batches of.")
        self._weights = None if weights is None else _check_weights(weights, len(images), chosen)
        by_size: dict[tuple[int, int], list[str]] = {}
        for name in cache.views:
            by_size.setdefault(cache.view(name).size, []).append(name)
        self._views_by_size = list(by_size.values())
        self._seed, self._shuffle, self._drop_last = check_int("seed", seed, 0), shuffle, drop_last
        self._rank, self._world_size = rank, world_size
        self.set_batch_size(batch_size)
        self.set_epoch(0)

    @property
    def sampler(self) -> BatchSampler:
        """Let Lightning and accelerate find `set_epoch`, so that they resume at the right epoch."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that epoch, counted from 0. Later passes go on from there."""
        self._epoch, self._batches_taken = check_int("epoch", epoch, 0), 0

    def set_batch_size(self, batch_size: int) -> None:
        """Give later passes another batch size."""
        batch_size = check_int("batch_size", batch_size, 1)
        self._shard_size(batch_size, self._rank_and_world()[1])  # refuses now what cannot work
        self._batch_size = batch_size

    # It cannot be read: accelerate would fill a last batch up to it, with images of another size.
    batch_size = property(fset=set_batch_size)

    def __len__(self) -> int:
        if ranks := self._ranks_of_accelerate():
            return ranks * self._step_count(ranks)
        return self._step_count(self._rank_and_world()[1])

    def __iter__(self) -> Iterator[list[Key]]:
        ranks = self._ranks_of_accelerate()
        if not ranks:
            return (step.keys for step in self.count_pass(self.steps()))
        together = zip(*(self._steps(rank, ranks) for rank in range(ranks)), strict=True)
        return (step.keys for steps in self.count_pass(together) for step in steps)

    def _ranks_of_accelerate(self) -> int:
        """Return the number of ranks if accelerate is calling this sampler, and otherwise 0.

        It wraps a sampler without telling it, and gives each rank every n-th batch. So it must get
        the batches of all ranks in turn, and only the calling frame shows that it is there.
        """
        caller = sys._getframe(2).f_locals.get("self")
        is_wrapper = type(caller).__module__.startswith("accelerate.")
        return getattr(caller, "num_processes", 0) if is_wrapper else 0

    def count_pass(self, batches: Iterable[Item]) -> Iterator[Item]:
        """Yield one pass's batches, and move on to the next epoch as they are used.

        A batch is used once the loop comes back for more, so a peek at the first does not count.
        Several ranks move on only after an epoch's worth, which keeps them in the same epoch if
        one looks at a few batches. torch also makes iterators that it never starts.
        """
        epoch, length = self._epoch, len(self)
        needed = length if self._rank_and_world()[1] > 1 else 1
        for taken, batch in enumerate(batches, 1):
            if self._epoch == epoch:
                self._batches_taken += 1
                if taken == length > 1:  # a loop that counts its steps does not come back
                    self.set_epoch(epoch + 1)
            yield batch
            if self._epoch == epoch and self._batches_taken >= needed:
                self.set_epoch(epoch + 1)

    def steps(self) -> Iterator[Step]:
        """Yield this rank's steps of the current epoch, without counting the pass."""
        yield from self._steps(*self._rank_and_world())

    def _steps(self, rank: int, world_size: int) -> Iterator[Step]:
        epoch, batch_size = self._epoch, self._batch_size
        rng = np.random.default_rng([self._seed, epoch])
        dealt = np.resize(self._draw(rng), self._shard_size(batch_size, world_size) * world_size)
        shard = dealt[rank::world_size]
        sizes = rng.integers(len(self._views_by_size), size=self._step_count(world_size))
        flips = rng.integers(2, size=len(self.indices))
        # An epoch that is begun again, after more than a peek, must not repeat its first batches.
        restart = [self._batches_taken] if self._batches_taken > 1 else []
        if restart and self._shuffle:
            shard = np.random.default_rng([self._seed, epoch, *restart]).permutation(shard)
        for step, size in enumerate(sizes):
            images, views = shard[step * batch_size :][:batch_size], self._views_by_size[size]
            names = [views[flip % len(views)] for flip in flips[images].tolist()]
            seed = np.random.SeedSequence(self._seed, spawn_key=(epoch, rank, step, *restart))
            yield Step(list(map(Key, self.indices[images].tolist(), names)), seed)

    def _draw(self, rng: np.random.Generator) -> NDArray[np.int64]:
        """Draw an epoch's images for all ranks, as positions in `indices`."""
        total = len(self.indices)
        order = rng.permutation(total) if self._shuffle else np.arange(total)
        if self._weights is None:
            return order
        # Systematic sampling: each image comes as often as is expected, rounded up or down.
        edges, points = np.cumsum(self._weights[order]), (rng.random() + np.arange(total)) / total
        drawn = order[np.searchsorted(edges / edges[-1], points)]
        return rng.permutation(drawn) if self._shuffle else drawn

    def _rank_and_world(self) -> tuple[int, int]:
        """Look up the rank and the world's size anew, as Lightning starts its ranks only later."""
        rank, world_size = self._rank, self._world_size
        running = distributed.is_available() and distributed.is_initialized()
        if world_size is None:
            world_size = distributed.get_world_size() if running else 1
        if rank is None:
            if world_size > 1 and not running:
                raise UsageError("Give rank with world_size, or every process takes one shard.")
            rank = distributed.get_rank() if running and world_size > 1 else 0
        if check_int("rank", rank, 0) >= check_int("world_size", world_size, 1):
            raise UsageError(f"rank is from 0 to world_size - 1, not {rank} of {world_size}.")
        return rank, world_size

    def _step_count(self, world_size: int) -> int:
        return math.ceil(self._shard_size(self._batch_size, world_size) / self._batch_size)

    def _shard_size(self, batch_size: int, world_size: int) -> int:
        """Count the images that each rank takes in an epoch."""
        total = len(self.indices)
        if not self._drop_last:
            return math.ceil(total / world_size)
        if total < world_size * batch_size:
            raise UsageError(
                f"drop_last leaves no batch: {count(total, 'image')} cannot fill one of "
                f"{batch_size} on {count(world_size, 'rank')}. Use a smaller batch_size."
            )
        return total // (world_size * batch_size) * batch_size


def check_int(name: str, value: int, minimum: int) -> int:
    if not isinstance(value, Integral) or value < minimum:
        raise UsageError(f"{name} is a whole number from {minimum}, not {quote(value)}.")
    return int(value)


def _check_weights(given: Array, images: int, chosen: slice | list[int]) -> NDArray[np.float64]:
    weights = to_numpy(given)
    if weights.shape != (images,) or weights.dtype.kind not in "buif":
        raise UsageError(f"weights has one number for each of the {count(images, 'image')}.")
    weights = weights[chosen].astype(np.float64)
    if not (weights >= 0).all() or not 0 < weights.sum() < np.inf:
        raise UsageError("weights are finite and from 0, and at least one in use is above 0.")
    return weights


class _SubsetIndices(list[int]):
    """A Subset's indices, which also let our keys through to its dataset.

    A Subset looks every key up in its indices, and a plain list would refuse one with a view.
    """

    def __getitem__(self, key: Any) -> Any:
        return key if isinstance(key, Key) else super().__getitem__(key)


def _store_and_indices(dataset: object) -> tuple[Cache, NDArray[np.int64]]:
    if isinstance(dataset, Subset):
        cache, indices = _store_and_indices(dataset.dataset)
        chosen = checked_indices(dataset.indices, len(indices))
        dataset.indices = _SubsetIndices(chosen)
        return cache, indices[chosen]
    store = dataset.cache if isinstance(dataset, Dataset) else dataset
    if not isinstance(store, Cache):
        kind = type(dataset).__name__
        raise UsageError(f"Give a Dataset, a Subset of one or a Cache, not a {kind}.")
    return store, np.arange(len(store))
