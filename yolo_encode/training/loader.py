"""Whole batches, augmented and on the training device."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from yolo_encode.core.geometry import InputBoxes, window
from yolo_encode.core.views import Size, View
from yolo_encode.encoders.encoder import encode
from yolo_encode.encoders.rows import Rows
from yolo_encode.images.decoding import Pixels
from yolo_encode.store.cache import Cache, Indices, as_cache
from yolo_encode.store.images import Pictures
from yolo_encode.support.errors import DeviceError, UsageError
from yolo_encode.support.files import Paths, StrPath
from yolo_encode.support.parallel import cores
from yolo_encode.support.text import quote
from yolo_encode.training.augmentation.boxes import moved_boxes
from yolo_encode.training.augmentation.params import Augment, Plan, draw_plan
from yolo_encode.training.augmentation.with_opencv import OpenCVPainter
from yolo_encode.training.augmentation.with_torch import Tall, painted
from yolo_encode.training.batch import Batch, Moved
from yolo_encode.training.dataset import checked_pictures
from yolo_encode.training.prefetching import Threads
from yolo_encode.training.sampler import BatchSampler, Step, check_int
from yolo_encode.training.transfer import Sender, sender_to

# Where torch takes over ten times as long as OpenCV to warp and colour an image.
OPENCV_DEVICES = ("cpu",)

Images = Callable[[], Tensor]
"""What is left for the device to do, once the host's work on the pixels is done."""


@dataclass(frozen=True)
class Maker:
    """Makes one pass's batches, in background threads."""

    cache: Cache
    pictures: Pictures
    augment: Augment | None
    threads: Threads
    sender: Sender

    def batch(self, step: Step) -> Callable[[], Batch]:
        """The thread that uses the batch calls what this returns."""
        cache, augment = self.cache, self.augment
        indices, names = [key.number for key in step.keys], [key.view for key in step.keys]
        views = [cache.view(name) for name in names]
        size = views[0].size
        if augment is None:
            images = self._plain(indices, views)
        else:
            sources = cache.boxes.of_images(np.array(indices))
            windows = window(sources.sizes, views[0], cache.settings.resize)
            mirrored = np.array([view.flip for view in views])
            plan = draw_plan(augment, np.random.default_rng(step.seed), size, windows, mirrored)
            images = self._augmented(indices, plan)

        if augment is None or not augment.moves_boxes:
            rows, boxes = cache.rows(indices, names), cache.input_boxes(indices, names)
        else:
            boxes = moved_boxes(plan, sources, cache.settings.kept_kinds, augment.min_visible)
            rows = encode(cache.encoder.grid(size), boxes.centred(), len(indices))[0]
            indices, names = Moved(indices), Moved(names)

        def on_device() -> Batch:
            copied = self.sender.copied
            own_rows = Rows(rows.grid, copied(rows.table), copied(rows.offsets))
            return Batch(images(), own_rows, indices, names, InputBoxes(*map(copied, boxes)))

        return self.sender.send(on_device)

    def _plain(self, indices: list[int], views: list[View]) -> Images:
        def image(place: int) -> Pixels:
            return self.pictures.load(indices[place], views[place])

        return self._stacked(image, len(indices), views[0].size)

    def _augmented(self, indices: list[int], plan: Plan) -> Images:
        view, count = View(*plan.size), len(indices)
        pictures = self.threads.each(lambda i: self.pictures.unplaced(indices[i], view), count)
        if self.sender.device.type in OPENCV_DEVICES:
            return self._stacked(OpenCVPainter(plan, pictures).image, count, plan.size)
        tall = Tall(pictures, self.sender.empty)
        self.threads.each(tall.fill, count)
        return lambda: painted(plan, tall, self.sender.copied)

    def _stacked(self, image: Callable[[int], Pixels], count: int, size: Size) -> Images:
        """`[B, 3, H, W]` from each place's `[H, W, 3]`."""
        images = self.sender.empty(count, 3, size[1], size[0])
        planes = images.numpy()
        self.threads.each(lambda place: cv2.split(image(place), [*planes[place]]), count)
        return lambda: self.sender.copied(images)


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
        self.cache, self.device, self.augment = as_cache(store), _device(device), augment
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
        self._threads = None if threads is None else check_int("threads", threads, 1)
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
