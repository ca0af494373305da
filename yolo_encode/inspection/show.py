"""The sheet that `show` writes: images as the network sees them, with their targets on top."""

import colorsys
import math
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageDraw

from yolo_encode.core.annotations import Kind
from yolo_encode.core.geometry import Boxes, corners, to_input
from yolo_encode.core.summary import Fate, is_lost, nonzero_counts
from yolo_encode.encoders.decoding import distinct, row_boxes
from yolo_encode.encoders.encoder import encode
from yolo_encode.encoders.rows import IGNORED, Rows
from yolo_encode.encoders.tables import tables
from yolo_encode.inspection import drawing
from yolo_encode.inspection.drawing import GREY, RED, WHITE, YELLOW, Colour, Mark, Panel
from yolo_encode.store.cache import Cache
from yolo_encode.support.arrays import Array
from yolo_encode.support.errors import InputError, UsageError
from yolo_encode.support.files import Paths
from yolo_encode.support.text import join_truncated, printable, quote

_MAX_PANELS = 100


def find_images(cache: Cache, ids: Sequence[str], indices: Sequence[int]) -> list[int]:
    """Turn `--id` and `--index` into indices. An id that several sources share names them all."""
    all_ids, found = cache.ids[:] if ids else [], []
    for wanted in ids:
        if wanted not in all_ids:
            example = quote(all_ids[0])
            raise UsageError(f"--id {quote(wanted)} is not in the store, whose first is {example}.")
        found += [index for index, image_id in enumerate(all_ids) if image_id == wanted]
    for index in indices:
        if not -len(cache) <= index < len(cache):
            raise UsageError(f"--index {index}: the store's indices are 0 to {len(cache) - 1}.")
    return found + [index % len(cache) for index in indices]


def worst_images(cache: Cache, limit: int) -> list[int]:
    """Pick the images that lose most boxes, and only those that lose some."""
    lost_boxes = np.flatnonzero(is_lost(cache.fates()))
    image = cache.boxes.offsets.searchsorted(lost_boxes, "right") - 1
    images, losses = np.unique(image, return_counts=True)
    return [int(index) for index in images[np.argsort(-losses, stable=True)[:limit]]]


def spread_images(cache: Cache, limit: int) -> list[int]:
    """Pick images from all through the store, as its first few are often much alike."""
    count = min(limit, len(cache))
    return [i * len(cache) // count for i in range(count)]


def class_colour(label: int) -> Colour:
    """Pick a hue from green to violet, which leaves red for lost boxes and yellow for cells."""
    red, green, blue = colorsys.hsv_to_rgb(0.27 + label * 0.618 % 1 * 0.53, 0.52, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


class Visualizer:
    """Draws a cache's first view, at a scale that suits a sheet of `num_panels` images.

    Without a `stride`, it draws the cells and boxes of every stride, on the coarsest grid.
    """

    def __init__(
        self,
        cache: Cache,
        num_panels: int,
        image_dirs: Paths | None = None,
        stride: int | None = None,
        font: str | None = None,
    ) -> None:
        self.cache, self.view, self.stride = cache, cache.view(), stride
        self.strides = cache.encoder.grid(self.view.size).strides
        if stride is not None and stride not in self.strides:
            strides = join_truncated([*map(str, self.strides)])
            raise UsageError(f"--stride {stride}: the store has {strides}.")
        if num_panels > _MAX_PANELS:
            raise UsageError(f"A sheet has at most {_MAX_PANELS} images, not {num_panels}.")
        # The fewer the panels, the larger each, so that small boxes can be told apart.
        side = {1: 1024, 2: 704, 3: 704, 4: 704}.get(num_panels, 544 if num_panels <= 16 else 416)
        self.scale = side / max(self.view.size)
        self.image_dirs, self.images = image_dirs, cache.pictures(image_dirs)
        self.font = drawing.load_font(font)

    def panel(self, index: int) -> Panel:
        """Draw one image with its stored targets."""
        cache = self.cache
        try:
            image, problem = self.images.load(index, self.view), None
        except InputError as error:
            image, problem = self.images.blank(index, self.view), str(error)
        data, resize = cache.boxes.of_images(np.array([index])), cache.settings.resize
        boxes = to_input(data.xyxy, data.labels, data.image, data.sizes, self.view, resize)
        fates = cache.fates()[slice(*cache.boxes.offsets[index : index + 2])]
        canvas, counts = self._draw(image, cache.rows([index]), boxes, fates, data.kinds)
        return Panel(canvas, self._title(index), counts, problem)

    def augmented_panels(self, indices: Sequence[int], seed: int) -> Iterator[Panel]:
        """Draw the images as one batch of the Loader, with the default augmentation."""
        from yolo_encode.training.augmentation.params import Augment
        from yolo_encode.training.loader import Loader  # imports torch

        (batch,) = Loader(
            self.cache,
            len(indices),
            augment=Augment(),
            seed=seed,
            images=self.image_dirs,
            indices=indices,
            shuffle=False,
        )
        batch_boxes, grid = batch.boxes.numpy().centred(), batch.rows.grid
        for i, index in enumerate(indices):
            boxes = batch_boxes.take(batch_boxes.image == i)
            rows, fates = encode(grid, boxes._replace(image=np.zeros_like(boxes.image)), 1)
            image, kinds = batch.images[i].permute(1, 2, 0).numpy(), np.full_like(fates, Kind.PLAIN)
            canvas, counts = self._draw(image, rows, boxes, fates, kinds)
            yield Panel(canvas, f"with {self._title(index)}", counts)

    def sheet(self, panels: Sequence[Panel]) -> Image.Image:
        settings = self.cache.settings
        only = f", stride {self.stride} only" if self.stride else ""
        legend = [
            Mark("solid", class_colour(0), "decoded from the targets"),
            Mark("filled", YELLOW, "responsible cell"),
            *([] if settings.ignore_iou is None else [Mark("filled", GREY, "ignored")]),
            Mark("crossed", RED, "lost"),
            Mark("dashed", WHITE, "dropped"),
        ]
        columns = len(panels) if len(panels) <= 3 else math.ceil(math.sqrt(len(panels)))
        title = f"{self.view.name}, {settings.describe()}{only}"
        return drawing.draw_sheet(panels, columns, title, legend, self.font)

    def _title(self, index: int) -> str:
        image_id, file_name = self.cache.ids[index], self.cache.file_names[index]
        name = image_id if file_name.startswith(f"{image_id}.") else f"id {image_id}  {file_name}"
        return printable(f"#{index}  {name}")

    def _draw(
        self, image: Array, rows: Rows, boxes: Boxes, fates: Array, kinds: Array
    ) -> tuple[Image.Image, str]:
        """Draw one input with its rows and the boxes that own none, and count both."""
        size = [max(round(side * self.scale), 1) for side in self.view.size]
        canvas = Image.fromarray(image).resize(size, Image.Resampling.BILINEAR)
        self._draw_grid(canvas)
        lost, dropped = [], []
        xyxy, box_is_lost = corners(boxes) * self.scale, is_lost(fates)
        for i in np.flatnonzero(fates != Fate.ENCODED):
            box, name = tuple(xyxy[i]), self._class_name(boxes.label[i])
            if box_is_lost[i]:
                lost.append(Mark("crossed", RED, f"lost: {name}", box))
            else:
                cause = "tiny" if fates[i] == Fate.TINY else Kind(kinds[i]).name.lower()
                dropped.append(Mark("dashed", WHITE, f"{cause}: {name}", box))
        marks = [*self._cell_marks(rows), *self._decoded_marks(rows), *dropped, *lost]
        drawing.draw_marks(canvas, marks, self.font)
        encoded = len(fates) - len(lost) - len(dropped)
        counts = {"encoded": encoded, "lost": len(lost), "dropped": len(dropped)}
        return canvas, nonzero_counts(counts) or "no boxes"

    def _draw_grid(self, canvas: Image.Image) -> None:
        pen, step = ImageDraw.Draw(canvas, "RGBA"), (self.stride or self.strides[-1]) * self.scale
        for colour, shift in (((0, 0, 0, 48), 0), ((*WHITE, 48), 1)):  # seen on any background
            for x in np.arange(step, canvas.width - 1, step).round() + shift:
                pen.line((x, 0, x, canvas.height), colour)
            for y in np.arange(step, canvas.height - 1, step).round() + shift:
                pen.line((0, y, canvas.width, y), colour)

    def _cell_marks(self, rows: Rows) -> Iterator[Mark]:
        slots = tables(rows.grid, None).slots
        columns = [column[rows.slot] for column in (slots.stride, slots.col, slots.row)]
        # Owned slots come last, and so decide a cell that also has an ignored one.
        cells = sorted(zip(rows.label != IGNORED, *columns, strict=True))
        for (stride, col, row), owned in {cell[1:]: cell[0] for cell in cells}.items():
            if self.stride in (None, stride):
                box = np.round(np.array([col, row, col + 1, row + 1]) * stride * self.scale)
                yield Mark("filled", YELLOW if owned else GREY, box=tuple(box))

    def _decoded_marks(self, rows: Rows) -> Iterator[Mark]:
        boxes, slot = row_boxes(rows)
        if self.stride:
            boxes = boxes.take(tables(rows.grid, None).slots.stride[slot] == self.stride)
        boxes = distinct(boxes, rows.grid)
        for box, label in zip(corners(boxes) * self.scale, boxes.label.tolist(), strict=True):
            yield Mark("solid", class_colour(label), self._class_name(label), tuple(box))

    def _class_name(self, label: int) -> str:
        name = printable(self.cache.classes[label])[:32]
        # The font may lack a script's letters, and the number still tells the classes apart.
        return name if name.isascii() else f"{label} {name}"
