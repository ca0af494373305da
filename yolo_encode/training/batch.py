"""What one training step takes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from yolo_encode.core.geometry import InputBoxes
from yolo_encode.encoders.layouts import Layout
from yolo_encode.encoders.rows import Rows
from yolo_encode.support.errors import UsageError


class Batch:
    """Pictures as bytes, with their targets as rows and as boxes, all on one device.

    Attributes:
        images: uint8 `[B, 3, H, W]`, RGB.
        rows: The targets.
        indices: Each image's index in the store. A mosaic has that of one of its tiles.
        views: The name of each image's view.
        boxes: The kept boxes, in input pixels.
    """

    # Not a dataclass or a tuple: Lightning casts every float tensor inside those to its own
    # precision, and bfloat16 cannot tell slot 256 from slot 257.

    def __init__(
        self, images: Tensor, rows: Rows, indices: list[int], views: list[str], boxes: InputBoxes
    ) -> None:
        self.images, self.rows, self.boxes = images, rows, boxes
        self.indices, self.views = indices, views

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[Tensor]:
        """Only the images. This is how Lightning's `log` finds the size of a batch."""
        yield self.images

    def __repr__(self) -> str:
        shape, boxes = list(self.images.shape), len(self.boxes.label)
        return f"<Batch of {shape} with {boxes} boxes on {self.images.device}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # torch would send each of the boxes' small tensors through a new file of shared memory.
        return _unpickle, (self.images, self.rows, self.indices, self.views, self.boxes.numpy())

    def to(self, device: Any, non_blocking: bool = False) -> Batch:
        """The same batch on `device`. `non_blocking` is as in `Tensor.to`."""
        images = self.images.to(device, non_blocking=non_blocking)
        rows, boxes = self.rows.to(device, non_blocking), self.boxes.to(device, non_blocking)
        return Batch(images, rows, self.indices, self.views, boxes)

    def pin_memory(self) -> Batch:
        boxes = InputBoxes(*(column.pin_memory() for column in self.boxes))
        images, rows = self.images.pin_memory(), self.rows.pin_memory()
        return Batch(images, rows, self.indices, self.views, boxes)

    def dense(self, layout: Layout | None = None) -> dict[int, Tensor]:
        """`{stride: float32 [B, ...]}`: the targets, made on the batch's device.

        Args:
            layout: Other channels and axes than the encoder's own.
        """
        return self.rows.dense(layout)


def _unpickle(
    images: Tensor, rows: Rows, indices: list[int], views: list[str], boxes: InputBoxes
) -> Batch:
    return Batch(images, rows, indices, views, boxes.to(images.device))


class Moved(list[Any]):
    """The `indices` or `views` of a batch whose augmentation moved its pixels."""


def refuse_moved(*indices_and_views: object) -> None:
    """For code that would take a batch's boxes back to source pixels."""
    if any(isinstance(given, Moved) for given in indices_and_views):
        raise UsageError(
            "These indices are those of an augmented batch, whose boxes have no place in the "
            "source images. Use a Loader without augment, or batch.boxes for input pixels."
        )
