"""Drawing labelled boxes on images, and laying images out on a sheet."""

import math
from collections.abc import Sequence
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from PIL.ImageFont import FreeTypeFont, truetype

from yolo_encode.core.views import Size, View
from yolo_encode.store.images import ImageReader
from yolo_encode.support.errors import InputError, UsageError

Colour = tuple[int, int, int]
Rectangle = tuple[float, float, float, float]
RED, YELLOW, GREEN, BLUE = (230, 25, 40), (255, 214, 0), (80, 230, 110), (110, 200, 255)
WHITE, GREY, INK, BLANK = (255, 255, 255), (95, 104, 114), (20, 24, 28), (245, 245, 245)
_GAP, _LINE_HEIGHT, _MIN_SHEET_WIDTH = 16, 26, 640
_MAX_LOADED_SIDE = 2048


class Mark(NamedTuple):
    """A box to draw. The styles differ in shape, so that they are told apart without colour."""

    style: Literal["solid", "crossed", "dashed", "faint", "filled"]
    colour: Colour
    text: str = ""
    box: Rectangle = (0, 0, 0, 0)  # a legend places its own


class Panel(NamedTuple):
    """One image of a sheet, with its caption."""

    image: Image.Image
    title: str
    counts: str
    problem: str | None = None  # why the canvas is blank


def load_font(path: str | None = None) -> FreeTypeFont:
    """Load a font: by default matplotlib's DejaVu Sans, without the time of importing it."""
    if path is None and (spec := find_spec("matplotlib")) and spec.origin:
        path = str(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf")
    try:
        return truetype(str(path), 11)
    except OSError:
        raise UsageError(f"--font {path} is not a TrueType or OpenType font.") from None


def draw_marks(image: Image.Image, marks: Sequence[Mark], font: FreeTypeFont) -> None:
    """Draw the boxes in order. The last are on top, and their labels get the first free corners."""
    pen = ImageDraw.Draw(image, "RGBA")
    height, taken = round(font.size) + 4, np.zeros((image.height, image.width), bool)
    for mark in marks:
        _draw_box(pen, mark)
        x1, y1, x2, y2 = (max(round(side), 0) for side in mark.box)
        if mark.style == "crossed" and y2 - y1 < 3 * height:  # no label may hide a small lost box
            taken[y1:y2, x1:x2] = True
    widths = {text: round(font.getlength(text)) + 6 for text in {mark.text for mark in marks}}
    for mark in (mark for mark in reversed(marks) if mark.text):
        (x1, y1, x2, y2), width = map(round, mark.box), widths[mark.text]
        inside = [(x1, y1)] if y2 - y1 > 3 * height else []
        for x, y in [(x1, y1 - height), *inside, (x1, y2), (x2, y1), (x1 - width, y1)]:
            x, y = max(min(x, image.width - width), 0), max(min(y, image.height - height), 0)
            if not (room := taken[y : y + height, x : x + width]).any():
                room[:] = True
                pen.rectangle((x, y, x + width, y + height), (*mark.colour, 225))
                pen.text((x + 3, y + 1), mark.text, WHITE if mark.colour == RED else INK, font)
                break


def _draw_box(pen: ImageDraw.ImageDraw, mark: Mark) -> None:
    x1, y1, x2, y2 = mark.box
    border = x1 - 1, y1 - 1, x2 + 1, y2 + 1
    if mark.style == "filled":
        pen.rectangle(mark.box, (*mark.colour, 56), (*mark.colour, 210))
    elif mark.style == "faint":
        pen.rectangle(border, outline=(*INK, 70))
        pen.rectangle(mark.box, outline=(*mark.colour, 170))
    elif mark.style == "dashed":
        pen.rectangle(border, outline=(*INK, 200), width=4)
        for start, end in pairwise(np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2), (x1, y1)])):
            points = np.linspace(start, end, int(np.abs(end - start).max() // 10) * 2 + 2)
            for dash in points.reshape(-1, 4).tolist():
                pen.line(dash, mark.colour, 2)
    else:
        pen.rectangle(border, outline=(*INK, 200), width=4)
        pen.rectangle(mark.box, outline=mark.colour, width=2)
    if mark.style == "crossed":
        pen.line((x1, y1, x2, y2), mark.colour, 2)
        pen.line((x1, y2, x2, y1), mark.colour, 2)


def load_image(images: ImageReader, index: int, size: Size, zoom: float) -> Image.Image | None:
    """Load an image of that source `size`, sharp enough to show at `zoom`, if there is one."""
    zoom = min(zoom, 1, _MAX_LOADED_SIDE / max(size))
    width, height = (max(round(side * zoom), 1) for side in size)
    try:
        return Image.fromarray(np.ascontiguousarray(images.unplaced(index, View(width, height))))
    except InputError:
        return None


def draw_crop(
    image: Image.Image | None,
    size: Size,
    crop: Rectangle,
    zoom: float,
    marks: Sequence[Mark],
    font: FreeTypeFont,
) -> Image.Image:
    """Draw a crop of a loaded image. The crop and the marks are in pixels of its source `size`."""
    left, top, right, bottom = crop
    canvas_size = max(round((right - left) * zoom), 1), max(round((bottom - top) * zoom), 1)
    if image is None:
        canvas = Image.new("RGB", canvas_size, BLANK)
    else:
        x1, y1, x2, y2 = np.array(crop) / np.tile(size, 2) * np.tile(image.size, 2)
        canvas = image.resize(canvas_size, Image.Resampling.BILINEAR, (x1, y1, x2, y2))
    origin = np.array([left, top, left, top])
    draw_marks(canvas, [m._replace(box=tuple((m.box - origin) * zoom)) for m in marks], font)
    return canvas


def draw_sheet(
    panels: Sequence[Panel], columns: int, title: str, legend: Sequence[Mark], font: FreeTypeFont
) -> Image.Image:
    """Lay panels out in rows, below a title and a legend that shows how each mark is drawn."""
    step_x = max((panel.image.width for panel in panels), default=0) + _GAP
    step_y = max((panel.image.height for panel in panels), default=0) + _LINE_HEIGHT + 8
    top, rows = 10 + 2 * _LINE_HEIGHT, math.ceil(len(panels) / columns)
    size = max(_GAP + columns * step_x, _MIN_SHEET_WIDTH), top + rows * step_y
    sheet = Image.new("RGB", size, WHITE)
    pen, font = ImageDraw.Draw(sheet, "RGBA"), font.font_variant(size=13)
    pen.text((_GAP, 10), title, INK, font)
    x: float = _GAP + 1
    for mark in legend:
        _draw_box(pen, mark._replace(box=(x, 35, x + 22, 51)))
        pen.text((x + 30, 36), mark.text, GREY, font)
        x += font.getlength(mark.text) + 50
    for i, (image, caption, counts, problem) in enumerate(panels):
        x, y = _GAP + i % columns * step_x, top + i // columns * step_y
        sheet.paste(image, (x, y))
        caption, counts = caption[:200], f"{counts} (no image)" if problem else counts
        while caption and font.getlength(f"{caption}   {counts}") > image.width:
            caption = caption[:-2] + "\N{HORIZONTAL ELLIPSIS}" if len(caption) > 2 else ""
        pen.text((x, y + image.height + 5), caption, INK, font)
        pen.text((x + image.width, y + image.height + 5), counts, GREY, font, anchor="ra")
    return sheet
