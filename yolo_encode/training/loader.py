"""The Loader: whole batches from a store, augmented and on the training device."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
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
from yolo_encode.images.resizing import resized, suits_bilinear, window_of
from yolo_encode.store.cache import Cache, Indices
from yolo_encode.store.images import ImageReader
from yolo_encode.support.arrays import Array
from yolo_encode.support.errors import DeviceError, UsageError
from yolo_encode.support.files import Paths, StrPath
from yolo_encode.support.parallel import cores
from yolo_encode.support.text import count, quote
from yolo_encode.training.augmentation.boxes import augment_boxes, relative_boxes
from yolo_encode.training.augmentation.params import NO_CHANGE, Augment, Floats, draw_params
from yolo_encode.training.augmentation.pixels import OpenCVRenderer, render_batch
from yolo_encode.training.augmentation.transform import Transform, apply_transform
from yolo_encode.training.batch import Batch, MovedIndex, MovedView, Origin
from yolo_encode.training.dataset import open_images, open_one
from yolo_encode.training.prefetching import CudaTransfer, DeviceTransfer, Prefetcher
from yolo_encode.training.sampler import BatchSampler, Key, Step, check_int

# Where torch takes over ten times as long as OpenCV to warp and colour an image.
OPENCV_DEVICES = ("cpu",)
# Mosaic and mixup draw from the latest batches, which are loaded anyway, up to these limits.
MAX_POOL_IMAGES, MAX_POOL_BATCHES = 64, 8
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
        sampler, device = self.batch_sampler, self.device
        transfer = CudaTransfer(device) if device.type == "cuda" else DeviceTransfer(device)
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


ImageWork = Callable[[], Tensor]
"""What is left for the device to do, once the host has done its work on the pixels."""


@dataclass
class Source:
    """An image that was loaded for augmentation."""

    image: Array  # [h, w, 3]: NumPy for OpenCV, or else a tensor that moves to the device once
    size: Size  # that it was labelled at
    boxes: Floats  # as `relative_boxes` gives them
    mirrored: bool


Pool = list[Callable[[], list[Source]]]
"""Calls that wait for the images of a step, and then for those of the steps before it."""


@dataclass
class BatchBuilder:
    """Builds the batches of one pass."""

    cache: Cache
    reader: ImageReader
    augment: Augment | None
    transform: Transform | None
    prefetcher: Prefetcher
    transfer: DeviceTransfer
    rows_wanted: bool = False  # once a loop has asked for rows, they are encoded ahead

    def jobs(self, steps: Iterable[Step], batch_size: int) -> Iterator[tuple[Step, Pool]]:
        """Start loading each step's images. Doing so in order makes the pools reproducible."""
        mixes = self.augment and (self.augment.mosaic or self.augment.mixup)
        batches = min(max(MAX_POOL_IMAGES // batch_size, 1), MAX_POOL_BATCHES) if mixes else 1
        recent = deque[tuple[Size, Callable[[], list[Source]]]](maxlen=batches)
        for step in steps:
            size = self.cache.view(step.keys[0].view).size
            if self.augment or self.transform:
                recent.appendleft((size, self._start_loading(step.keys)))
            # Images that were loaded for another size could be too coarse for this one.
            yield step, [wait for loaded_size, wait in recent if loaded_size == size]

    def _start_loading(self, keys: list[Key]) -> Callable[[], list[Source]]:
        cache, settings = self.cache, self.cache.settings

        def read_boxes() -> list[tuple[Size, Floats]]:
            boxes = cache.read_boxes([key.number for key in keys])
            tables = relative_boxes(boxes, settings.kept_kinds)
            return list(zip(boxes.sizes.tolist(), tables, strict=True))

        def load(i: int) -> Source:
            index, view, (size, table) = keys[i].number, cache.view(keys[i].view), step_boxes()[i]
            image: Array = self.reader.unplaced(index, View(*size) if self.transform else view)
            if self.transform:
                image, boxes = apply_transform(self.transform, cache, index, resized(image, size))
                size, (table,) = image.shape[1::-1], relative_boxes(boxes, settings.kept_kinds)
                shown_size = window_of(size, view, settings.resize)[2:]
                image = image if suits_bilinear(image, shown_size) else resized(image, shown_size)
            if self.transfer.device.type not in OPENCV_DEVICES:
                image, pixels = self.transfer.empty(*image.shape), image
                np.copyto(image.numpy(), pixels)
            return Source(image, size, table, view.flip)

        step_boxes = self.prefetcher.submit(read_boxes)
        return self.prefetcher.map(load, len(keys))

    def build(self, job: tuple[Step, Pool]) -> Callable[[], Batch]:
        """Do the host's work for a batch. The thread that takes it calls the result."""
        (step, waits), cache, transfer = job, self.cache, self.transfer
        indices, names = map(list, zip(*step.keys, strict=True))
        views = [cache.view(name) for name in names]
        grid = cache.encoder.grid(views[0].size)

        def render_plain(i: int, out: Pixels) -> None:
            cv2.split(self.reader.load(indices[i], views[i]), [*out])

        if pool := [source for wait in waits for source in wait()]:
            sizes = np.array([source.size for source in pool])
            images, moved = self._augment(step, views[0], pool, sizes)
        else:
            sizes = cache.read_boxes(indices).sizes
            images, moved = self._render_on_host(render_plain, len(indices), views[0].size), None
        origin = Origin(sizes[: len(indices)], views, cache.settings.resize, cache.classes)
        boxes = cache.input_boxes(indices, names) if moved is None else moved
        arrays = [np.array(column) for column in boxes.numpy()]  # a loop may change them in place

        def encode_rows() -> Rows:
            if moved is None:
                return cache.rows(indices, names)
            return encode(grid, moved.centred(), len(indices))[0]

        def encode_late() -> Rows:
            self.rows_wanted = True
            return encode_rows().to(transfer.device)

        if self.rows_wanted:
            rows = encode_rows()
            arrays += [rows.table, rows.offsets]
        receive = transfer.schedule(lambda: [images(), *map(transfer.upload, arrays)])

        def finish() -> Batch:
            pixels, image, label, xyxy, *row_tensors = receive()
            return Batch(
                pixels,
                Rows(grid, *row_tensors) if row_tensors else encode_late,
                [*map(int if moved is None else MovedIndex, indices)],
                [*map(str if moved is None else MovedView, names)],
                InputBoxes(image, label, xyxy),
                origin,
            )

        return finish

    def _augment(
        self, step: Step, view: View, pool: list[Source], sizes: Array
    ) -> tuple[ImageWork, InputBoxes | None]:
        """Draw the changes and apply them. The boxes are None if they stay the store's."""
        augment, upload = self.augment or NO_CHANGE, self.transfer.upload
        windows = window(sizes, view, self.cache.settings.resize)
        mirrored = np.array([source.mirrored for source in pool])
        rng, batch_size = np.random.default_rng(step.seed), len(step.keys)
        params = draw_params(augment, rng, view.size, batch_size, windows, mirrored)
        moves = self.transform or augment.moves_boxes
        moved = augment_boxes(augment, params, [source.boxes for source in pool]) if moves else None

        def on_device(i: int) -> Array:
            if pool[i].image.is_cpu:
                pool[i].image = upload(pool[i].image)
            return pool[i].image

        if self.transfer.device.type not in OPENCV_DEVICES:
            return partial(render_batch, params, on_device, upload), moved
        renderer = OpenCVRenderer(params, [source.image for source in pool])
        return self._render_on_host(renderer.render, batch_size, view.size), moved

    def _render_on_host(
        self, render: Callable[[int, Pixels], None], batch_size: int, size: Size
    ) -> ImageWork:
        """Have `render(i, out)` write each image's `[3, H, W]`."""
        images = self.transfer.empty(batch_size, 3, size[1], size[0])
        planes = images.numpy()
        self.prefetcher.map(lambda i: render(i, planes[i]), batch_size)()
        return partial(self.transfer.upload, images)
