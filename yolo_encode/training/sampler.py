"""The classic YOLO recipe over cached views: a size for each batch, a flip for each image."""

import math
from collections.abc import Iterator

import numpy as np
from torch import distributed
from torch.utils.data import Sampler

from yolo_encode.store.cache import Cache
from yolo_encode.support.errors import UsageError
from yolo_encode.training.dataset import Dataset


class BatchSampler(Sampler[list[tuple[int, str]]]):
    """Lists of `(index, view)` for a DataLoader's `batch_sampler`.

    All ranks draw the same numbers from the seed and the epoch, and each takes its share. So they
    have the same number of batches, and the same size at each step. `rank` and `world_size`
    default to those of `torch.distributed`.
    """

    def __init__(
        self,
        dataset: Dataset | Cache,
        batch_size: int,
        *,
        seed: int = 0,
        shuffle: bool = True,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        running = distributed.is_available() and distributed.is_initialized()
        if world_size is None:
            world_size = distributed.get_world_size() if running else 1
        if rank is None:
            if world_size > 1 and not running:
                raise UsageError("Give rank with world_size, or every process takes one share.")
            rank = distributed.get_rank() if running and world_size > 1 else 0
        if batch_size < 1 or not 0 <= rank < world_size:
            raise UsageError("batch_size is at least 1, and rank is from 0 to world_size - 1.")
        cache = dataset.cache if isinstance(dataset, Dataset) else dataset
        by_size: dict[tuple[int, int], list[str]] = {}
        for name in cache.views:
            by_size.setdefault(cache.view(name).size, []).append(name)
        self._views, self._images = list(by_size.values()), len(cache)
        self._batch_size, self._seed, self._shuffle = batch_size, seed, shuffle
        self._rank, self._world_size, self._epoch = rank, world_size, 0
        # Without drop_last, the first images come again so that the shares are equal.
        self._share = math.ceil(self._images / world_size)
        if drop_last:
            self._share = self._images // (world_size * batch_size) * batch_size

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return math.ceil(self._share / self._batch_size)

    def __iter__(self) -> Iterator[list[tuple[int, str]]]:
        rng = np.random.default_rng([self._seed, self._epoch])
        order = rng.permutation(self._images) if self._shuffle else np.arange(self._images)
        own = np.resize(order, self._share * self._world_size)[self._rank :: self._world_size]
        sizes = rng.integers(len(self._views), size=len(self))
        flips = rng.integers(2, size=self._images)
        for step, size in enumerate(sizes):
            indices, views = own[step * self._batch_size :][: self._batch_size], self._views[size]
            yield [(index, views[flips[index] % len(views)]) for index in indices.tolist()]
