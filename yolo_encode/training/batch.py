"""The Batch: what one training step takes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from PIL import Image, ImageDraw
from torch import Tensor

from yolo_encode.core.geometry import InputBoxes
from yolo_encode.core.views import View
from yolo_encode.encoders.postprocess import BatchDetections, Detections
from yolo_encode.encoders.rows import Layout, Rows
from yolo_encode.support.arrays import Array
from yolo_encode.support.errors import UsageError
from yolo_encode.support.text import count, printable

_MAX_SHEET_WIDTH = 1920


class Origin(NamedTuple):
    """What a batch needs of its store, and is cheap to send from a worker."""

    sizes: Array  # [B, 2]: the source images' widths and heights
    views: list[View]
    resize: str
    classes: list[str]


class Batch:
    """Images as bytes, with their targets as rows and as boxes, all on one device.

    Attributes:
        images: uint8 `[B, 3, H, W]`, RGB.
        indices: Each image's index in the store. A mosaic has that of one of its tiles.
        views: The name of each image's view.
        boxes: The kept boxes, in input pixels.
    """

    # Not a dataclass or a tuple: Lightning casts every float tensor inside those to its own
    # precision, and bfloat16 cannot tell slot 256 from slot 257.

    def __init__(
        self,
        images: Tensor,
        rows: Rows | Callable[[], Rows],
        indices: list[int],
        views: list[str],
        boxes: InputBoxes,
        origin: Origin | None = None,
    ) -> None:
        self.images, self._rows, self.boxes = images, rows, boxes
        self.indices, self.views, self._origin = indices, views, origin

    @property
    def rows(self) -> Rows:
        """Return the encoded targets. A loop that never asks for them does not pay for them."""
        if not isinstance(self._rows, Rows):
            self._rows = self._rows()
        return self._rows

    @rows.setter
    def rows(self, rows: Rows) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[Tensor]:
        """Yield only the images. This is how Lightning's `log` finds the size of a batch."""
        yield self.images

    def __repr__(self) -> str:
        height, width = self.images.shape[-2:]
        images, boxes = count(len(self), "image"), count(len(self.boxes.label), "box")
        return f"<Batch: {images} of {width}x{height} with {boxes}, on {self.images.device}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # torch would send each of the boxes' small tensors through a new file of shared memory.
        rest = self.rows, self.indices, self.views, self.boxes.numpy(), self._origin
        return _unpickle, (self.images, *rest)

    def to(self, device: Any, non_blocking: bool = False) -> Batch:
        """Return the same batch on `device`. `non_blocking` is as in `Tensor.to`."""
        return self._apply(lambda part: part.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Batch:
        return self._apply(lambda part: part.pin_memory())

    def _apply(self, move: Callable[[Any], Any]) -> Batch:
        rows, boxes = self._rows, InputBoxes(*map(move, self.boxes))
        moved_rows = move(rows) if isinstance(rows, Rows) else lambda: move(rows())
        return Batch(move(self.images), moved_rows, self.indices, self.views, boxes, self._origin)

    def dense(self, layout: Layout | None = None) -> dict[int, Tensor]:
        """Make the targets as `{stride: float32 [B, ...]}`, on the batch's device.

        Args:
            layout: Other channels and axes than the encoder's own.
        """
        return self.rows.dense(layout)

    def targets(self) -> list[dict[str, Tensor]]:
        """Return torchvision's `{"boxes", "labels"}` for each image, in input pixels."""
        image, labels, xyxy = self.boxes
        counts = image.bincount(minlength=len(self)).tolist()
        parts = zip(xyxy.clone().split(counts), labels.clone().split(counts), strict=True)
        return [{"boxes": boxes, "labels": labels} for boxes, labels in parts]

    def to_source(
        self, predictions: Sequence[Mapping[str, Array] | Detections]
    ) -> list[Detections]:
        """Take any detector's boxes from input pixels to those of the source images.

        Args:
            predictions: For each image, `{"boxes", "labels", "scores"}` or `Detections`.
        """
        refuse_moved(self.indices)
        if self._origin is None:
            raise UsageError("This batch's rows were replaced, so its boxes may have been moved.")
        sizes, views, resize, _ = self._origin
        return BatchDetections.of(predictions).to_source(sizes, views, resize)

    def show(self) -> Image.Image:
        """Draw the images and their boxes on one sheet, which a notebook displays."""
        columns, (height, width) = math.ceil(math.sqrt(len(self))), self.images.shape[-2:]
        scale = min(_MAX_SHEET_WIDTH / (columns * width), 1)
        width, height = math.ceil(width * scale), math.ceil(height * scale)
        sheet = Image.new("RGB", (columns * width, math.ceil(len(self) / columns) * height))
        for i, (image, target) in enumerate(zip(self.images.cpu(), self.targets(), strict=True)):
            panel = Image.fromarray(image.permute(1, 2, 0).numpy()).resize((width, height))
            draw, boxes = ImageDraw.Draw(panel), (target["boxes"] * scale).tolist()
            for box, label in zip(boxes, target["labels"].tolist(), strict=True):
                colour = f"hsv({label * 137 % 360}, 90%, 100%)"  # neighbours get far-apart hues
                name = printable(self._origin.classes[label]) if self._origin else str(label)
                draw.rectangle(box, outline=colour, width=2)
                draw.text((box[0] + 3, box[1] + 2), name, colour, stroke_width=1, stroke_fill=0)
            sheet.paste(panel, (i % columns * width, i // columns * height))
        return sheet


def _unpickle(*arguments: Any) -> Batch:
    batch = Batch(*arguments)
    batch.boxes = batch.boxes.to(batch.images.device)
    return batch


# The items are marked and not their lists, so that copies and slices of those are known too.
class MovedIndex(int):
    """One of the `indices` of a batch whose augmentation moved its pixels."""


class MovedView(str):
    """One of the `views` of such a batch."""


def refuse_moved(*indices_and_views: object) -> None:
    """Stop code that would take an augmented batch's boxes back to source pixels."""
    for given in indices_and_views:
        items = given if isinstance(given, list | tuple | dict) else [given]
        if any(isinstance(item, MovedIndex | MovedView) for item in items):
            raise UsageError(
                "These indices are those of an augmented batch, whose boxes have no place in the "
                "source images. Use a Loader without augment or transform, or batch.boxes for "
                "input pixels."
            )
