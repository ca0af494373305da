"""The BatchBuilder: from the sampler's steps to batches, in background threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
from torch import Tensor

from yolo_encode.core.annotations import BoxColumns
from yolo_encode.core.geometry import InputBoxes, window
from yolo_encode.core.views import Size, View
from yolo_encode.encoders.encoder import encode
from yolo_encode.encoders.rows import Rows
from yolo_encode.images.decoding import Pixels
from yolo_encode.images.resizing import resized, suits_bilinear, window_of
from yolo_encode.store.cache import Cache
from yolo_encode.store.images import ImageReader
from yolo_encode.support.arrays import Array
from yolo_encode.training.augmentation.boxes import augment_boxes
from yolo_encode.training.augmentation.params import NO_CHANGE, Augment, AugmentParams, draw_params
from yolo_encode.training.augmentation.transform import Transform, apply_transform
from yolo_encode.training.augmentation.with_opencv import OpenCVRenderer
from yolo_encode.training.augmentation.with_torch import Atlas, render_batch
from yolo_encode.training.batch import Batch, MovedIndex, MovedView, Origin
from yolo_encode.training.prefetching import Prefetcher
from yolo_encode.training.sampler import Key, Step
from yolo_encode.training.transfer import DeviceTransfer

# Where torch takes over ten times as long as OpenCV to warp and colour an image.
OPENCV_DEVICES = ("cpu",)
# Mosaic and mixup draw from the latest batches, which are loaded anyway, up to these limits.
MAX_POOL_IMAGES, MAX_POOL_BATCHES = 64, 8

ImageWork = Callable[[], Tensor]
"""What is left for the device to do, once the host's work on the pixels is done."""


@dataclass
class Source:
    """An image that was loaded for augmentation."""

    image: Array  # [h, w, 3]: NumPy for OpenCV, or else a tensor that moves to the device once
    boxes: BoxColumns
    mirrored: bool


class Job(NamedTuple):
    """A step, and the calls that wait for what is being loaded for it."""

    step: Step
    boxes: Callable[[], BoxColumns]  # of its images
    pool: list[Callable[[], list[Source]]]  # for augmentation: its images, then earlier steps'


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

    def jobs(self, steps: Iterable[Step], batch_size: int) -> Iterator[Job]:
        """Start loading each step's images. Doing so in order makes the pools reproducible."""
        mixes = self.augment and (self.augment.mosaic or self.augment.mixup)
        batches = min(max(MAX_POOL_IMAGES // batch_size, 1), MAX_POOL_BATCHES) if mixes else 1
        recent = deque[tuple[Size, Callable[[], list[Source]]]](maxlen=batches)
        for step in steps:
            size = self.cache.view(step.keys[0].view).size
            indices = [key.number for key in step.keys]
            boxes = self.prefetcher.submit(partial(self.cache.read_boxes, indices))
            if self.augment or self.transform:
                load = partial(self._load_source, step.keys, boxes)
                recent.appendleft((size, self.prefetcher.map(load, len(indices))))
            # Images that were loaded for another size could be too coarse for this one.
            yield Job(step, boxes, [wait for loaded_size, wait in recent if loaded_size == size])

    def build(self, job: Job) -> Callable[[], Batch]:
        """Do the host's work for a batch. The thread that takes it calls the result."""
        cache, transfer, keys = self.cache, self.transfer, job.step.keys
        indices, names = [key.number for key in keys], [key.view for key in keys]
        views = [cache.view(name) for name in names]
        origin = Origin(job.boxes().sizes, views, cache.settings.resize, cache.classes)
        grid = cache.encoder.grid(views[0].size)
        images, moved = self._augment(job, views[0]) if job.pool else self._place(indices, views)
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

    def _place(self, indices: list[int], views: list[View]) -> tuple[ImageWork, None]:
        """Resize, pad and mirror the images as the store's rows expect."""

        def render(i: int, out: Pixels) -> None:
            cv2.split(self.reader.load(indices[i], views[i]), [*out])

        return self._render_on_host(render, len(indices), views[0].size), None

    def _load_source(self, keys: list[Key], step_boxes: Callable[[], BoxColumns], i: int) -> Source:
        cache, index, view = self.cache, keys[i].number, self.cache.view(keys[i].view)
        image: Array
        boxes = _boxes_of_image(step_boxes(), i)
        if self.transform is None:
            image = self.reader.unplaced(index, view)
        else:
            full = View(*boxes.sizes[0].tolist())
            image = resized(self.reader.unplaced(index, full), full.size)
            image, boxes = apply_transform(self.transform, cache, index, image, boxes)
            size = window_of(image.shape[1::-1], view, cache.settings.resize)[2:]
            image = image if suits_bilinear(image, size) else resized(image, size)
        if self.transfer.device.type not in OPENCV_DEVICES:
            image, pixels = self.transfer.empty(*image.shape), image
            np.copyto(image.numpy(), pixels)
        return Source(image, boxes, view.flip)

    def _augment(self, job: Job, view: View) -> tuple[ImageWork, InputBoxes | None]:
        """Draw the changes and apply them. The boxes are None if they stay the store's."""
        augment, settings = self.augment or NO_CHANGE, self.cache.settings
        pool = [source for wait in job.pool for source in wait()]
        boxes = [source.boxes for source in pool]
        windows = window(np.concatenate([part.sizes for part in boxes]), view, settings.resize)
        mirrored = np.array([source.mirrored for source in pool])
        rng, batch_size = np.random.default_rng(job.step.seed), len(job.step.keys)
        params = draw_params(augment, rng, view.size, batch_size, windows, mirrored)

        if self.transfer.device.type in OPENCV_DEVICES:
            renderer = OpenCVRenderer(params, [source.image for source in pool])
            images = self._render_on_host(renderer.render, batch_size, view.size)
        else:
            images = partial(self._render_on_device, params, pool)
        if self.transform is None and not augment.moves_boxes:
            return images, None
        return images, augment_boxes(augment, params, boxes, settings.kept_kinds)

    def _render_on_host(
        self, render: Callable[[int, Pixels], None], batch_size: int, size: Size
    ) -> ImageWork:
        """Have `render(i, out)` write each image's `[3, H, W]`."""
        images = self.transfer.empty(batch_size, 3, size[1], size[0])
        planes = images.numpy()
        self.prefetcher.map(lambda i: render(i, planes[i]), batch_size)()
        return lambda: self.transfer.upload(images)

    def _render_on_device(self, params: AugmentParams, pool: list[Source]) -> Tensor:
        def on_device(i: int) -> Array:
            if pool[i].image.is_cpu:
                pool[i].image = self.transfer.upload(pool[i].image)
            return pool[i].image

        return render_batch(params, Atlas(params, on_device), self.transfer.upload)


def _boxes_of_image(boxes: BoxColumns, i: int) -> BoxColumns:
    """Do what `of_images([i])` does, several times as fast."""
    offsets = boxes.offsets[i : i + 2]
    columns = {name: getattr(boxes, name)[slice(*offsets)] for name in ("xyxy", "labels", "kinds")}
    return BoxColumns(sizes=boxes.sizes[i : i + 1], offsets=offsets - offsets[0], **columns)
