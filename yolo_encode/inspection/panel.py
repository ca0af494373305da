"""One image as the network sees it, with its stored targets drawn on top."""

import colorsys
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from PIL.ImageFont import FreeTypeFont

from yolo_encode.core.annotations import Kind
from yolo_encode.core.fates import Fate, is_lost
from yolo_encode.core.geometry import Boxes, corners, to_input
from yolo_encode.core.views import View
from yolo_encode.encoders.decoding import distinct, row_boxes
from yolo_encode.encoders.rows import IGNORED, Rows
from yolo_encode.encoders.tables import tables
from yolo_encode.images.decoding import Pixels
from yolo_encode.store.cache import Cache
from yolo_encode.store.images import Pictures
from yolo_encode.support.arrays import Array
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import printable

Colour = tuple[int, int, int]
Rectangle = tuple[float, float, float, float]
LOST, DROPPED, CELL, IGNORED_CELL = (230, 25, 40), (255, 255, 255), (255, 214, 0), (90, 90, 90)
INK = (20, 24, 28)


class Mark(NamedTuple):
    box: Rectangle
    style: str  # encoded, lost or dropped
    colour: Colour
    text: str


@dataclass(frozen=True)
class Panel:
    picture: Image.Image
    title: str
    counts: str
    problem: str | None  # why the canvas is blank


def class_colour(label: int) -> Colour:
    """From green to violet, which leaves red for lost boxes and yellow for cells."""
    red, green, blue = colorsys.hsv_to_rgb(0.27 + label * 0.618 % 1 * 0.53, 0.52, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


@dataclass(frozen=True)
class Painter:
    cache: Cache
    view: View
    stride: int | None  # None: the cells of every stride, on the coarsest grid
    pictures: Pictures
    font: FreeTypeFont
    scale: float

    def panel(self, index: int) -> Panel:
        try:
            pixels, problem = self.pictures.load(index, self.view), None
        except InputError as error:
            pixels, problem = self.pictures.blank(index, self.view), str(error)
        data = self.cache.boxes.of_images(np.array([index]))
        frame = data.sizes, self.view, self.cache.settings.resize
        boxes = to_input(data.xyxy, data.labels, data.image, *frame)
        first, last = self.cache.boxes.offsets[index : index + 2]
        fates = self.cache.fates(self.view.name)[first:last]
        rows = self.cache.rows([index], self.view.name)
        picture, counts = self.drawn(pixels, rows, boxes, fates, data.kinds)
        return Panel(picture, self.title(index), counts, problem)

    def title(self, index: int) -> str:
        own_id, file_name = self.cache.ids[index], self.cache.file_names[index]
        named = own_id if file_name.startswith(f"{own_id}.") else f"id {own_id}  {file_name}"
        return printable(f"#{index}  {named}")

    def drawn(
        self, pixels: Pixels, rows: Rows, boxes: Boxes, fates: Array, kinds: Array
    ) -> tuple[Image.Image, str]:
        """One input with its rows and those of its boxes that own none, and their counts."""
        size = [max(round(side * self.scale), 1) for side in self.view.size]
        picture = Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR)
        pen = ImageDraw.Draw(picture, "RGBA")
        self._cells(pen, rows)
        left_out = self._not_encoded(boxes, fates, kinds)
        marks = [*self._decoded(rows), *sorted(left_out, key=lambda mark: mark.style == "lost")]
        for mark in marks:
            outline(pen, mark)
        write_labels(pen, marks[::-1], picture.size, self.font)

        lost = sum(mark.style == "lost" for mark in left_out)
        counts = {"encoded": len(fates) - len(left_out), "lost": lost}
        counts["dropped"] = len(left_out) - lost
        words = ", ".join(f"{number} {what}" for what, number in counts.items() if number)
        return picture, words or "no boxes"

    def _cells(self, pen: ImageDraw.ImageDraw, rows: Rows) -> None:
        step = (self.stride or rows.grid.strides[-1]) * self.scale
        width, height = (side * self.scale for side in self.view.size)
        for line, shift in (((0, 0, 0, 48), 0), ((255, 255, 255, 48), 1)):  # seen on any ground
            for x in np.arange(step, width - 1, step).round() + shift:
                pen.line((x, 0, x, height), line)
            for y in np.arange(step, height - 1, step).round() + shift:
                pen.line((0, y, width, y), line)
        slots = tables(rows.grid, None).slots
        columns = [column[rows.slot] for column in (slots.stride, slots.col, slots.row)]
        # Owned slots come last, and so decide a cell that also has an ignored one.
        found = sorted(zip(rows.label != IGNORED, *columns, strict=True))
        for (stride, col, row), owned in {cell[1:]: cell[0] for cell in found}.items():
            if self.stride in (None, stride):
                box = [round(n * stride * self.scale) for n in (col, row, col + 1, row + 1)]
                colour = CELL if owned else IGNORED_CELL
                pen.rectangle(box, (*colour, 56), (*colour, 210))

    def _decoded(self, rows: Rows) -> list[Mark]:
        boxes, slot = row_boxes(rows)
        if self.stride:
            boxes = boxes.take(tables(rows.grid, None).slots.stride[slot] == self.stride)
        boxes = distinct(boxes, rows.grid)
        return [
            Mark(tuple(box), "encoded", class_colour(label), self._name(label))
            for box, label in zip(
                (corners(boxes) * self.scale).tolist(), boxes.label.tolist(), strict=True
            )
        ]

    def _not_encoded(self, boxes: Boxes, fates: Array, kinds: Array) -> list[Mark]:
        own, marks = np.flatnonzero(fates != Fate.ENCODED), []
        for at, box in zip(own, (corners(boxes)[own] * self.scale).tolist(), strict=True):
            name = self._name(boxes.label[at])
            if is_lost(fates[at]):
                marks.append(Mark(tuple(box), "lost", LOST, f"lost: {name}"))
            else:
                why = "tiny" if fates[at] == Fate.TINY else Kind(kinds[at]).name.lower()
                marks.append(Mark(tuple(box), "dropped", DROPPED, f"{why}: {name}"))
        return marks

    def _name(self, label: int) -> str:
        name = printable(self.cache.classes[label])[:32]
        # The font may lack a script's letters, and the number still tells the classes apart.
        return name if name.isascii() else f"{label} {name}"


def write_labels(
    pen: ImageDraw.ImageDraw, marks: list[Mark], size: tuple[int, int], font: FreeTypeFont
) -> None:
    """Each label at its box's first free corner. One with no room is left out."""
    height, taken = round(font.size) + 4, np.zeros(size[::-1], bool)
    for mark in marks:  # no label may hide a small box that was lost
        x1, y1, x2, y2 = (max(round(side), 0) for side in mark.box)
        taken[y1:y2, x1:x2] |= mark.style == "lost" and y2 - y1 < 3 * height
    widths = {text: round(font.getlength(text)) + 6 for text in {m.text for m in marks}}
    for mark in marks:
        (x1, y1, x2, y2), width = map(round, mark.box), widths[mark.text]
        inside = [(x1, y1)] if y2 - y1 > 3 * height else []
        for x, y in [(x1, y1 - height), *inside, (x1, y2), (x2, y1), (x1 - width, y1)]:
            x, y = max(min(x, size[0] - width), 0), max(min(y, size[1] - height), 0)
            if not (room := taken[y : y + height, x : x + width]).any():
                room[:] = True
                pen.rectangle((x, y, x + width, y + height), (*mark.colour, 225))
                ink = "white" if mark.style == "lost" else INK
                pen.text((x + 3, y + 1), mark.text, ink, font)
                break


def outline(pen: ImageDraw.ImageDraw, mark: Mark) -> None:
    """The styles differ in shape as well as in colour: solid, crossed out, and dashed."""
    x1, y1, x2, y2 = mark.box
    pen.rectangle((x1 - 1, y1 - 1, x2 + 1, y2 + 1), outline=(*INK, 200), width=4)
    if mark.style == "dropped":
        for start, end in pairwise(np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2), (x1, y1)])):
            points = np.linspace(start, end, int(np.abs(end - start).max() // 10) * 2 + 2)
            for dash in points.reshape(-1, 4).tolist():
                pen.line(dash, mark.colour, 2)
        return
    pen.rectangle(mark.box, outline=mark.colour, width=2)
    if mark.style == "lost":
        pen.line((x1, y1, x2, y2), mark.colour, 2)
        pen.line((x1, y2, x2, y1), mark.colour, 2)
