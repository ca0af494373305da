"""One batch, from its indices to its device."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from torch import Tensor

from yolo_encode.encoders.encoder import encode
from yolo_encode.encoders.rows import Rows
from yolo_encode.images.pixels import Pixels
from yolo_encode.model.geometry import InputBoxes, window
from yolo_encode.model.views import Size, View
from yolo_encode.store.cache import Cache
from yolo_encode.store.pictures import Pictures
from yolo_encode.training.augmentation.boxes import moved_boxes
from yolo_encode.training.augmentation.plan import Plan, draw_plan
from yolo_encode.training.augmentation.settings import Augment
from yolo_encode.training.augmentation.with_opencv import OpenCVPainter
from yolo_encode.training.augmentation.with_torch import Tall, painted
from yolo_encode.training.batch import Batch, Moved
from yolo_encode.training.prefetching import Threads
from yolo_encode.training.sampler import Step
from yolo_encode.training.sending import Sender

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
