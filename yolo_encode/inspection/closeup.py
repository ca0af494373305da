"""A picture in its own shape, whole or in part, with boxes in source pixels drawn on it."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw
from PIL.ImageFont import FreeTypeFont

from yolo_encode.core.views import Size, View
from yolo_encode.inspection.panel import Mark, Rectangle, outline, write_labels
from yolo_encode.store.images import Pictures
from yolo_encode.support.errors import InputError

_LARGEST_SIDE = 2048
_BLANK = (245, 245, 245)


def load(pictures: Pictures, index: int, size: Size, zoom: float) -> Image.Image | None:
    """The picture of that source `size`, sharp enough to show at `zoom`. None if there is none."""
    zoom = min(zoom, 1, _LARGEST_SIDE / max(size))
    width, height = (max(round(side * zoom), 1) for side in size)
    try:
        return Image.fromarray(np.ascontiguousarray(pictures.unplaced(index, View(width, height))))
    except InputError:
        return None


def draw(
    picture: Image.Image | None,
    size: Size,
    part: Rectangle,
    zoom: float,
    marks: Sequence[Mark],
    font: FreeTypeFont,
) -> Image.Image:
    """A `part` of the picture. A mark without text is only context, and is drawn faintly."""
    left, top, right, bottom = part
    shown = max(round((right - left) * zoom), 1), max(round((bottom - top) * zoom), 1)
    if picture is None:
        canvas = Image.new("RGB", shown, _BLANK)
    else:
        x1, y1, x2, y2 = np.array(part) / np.tile(size, 2) * np.tile(picture.size, 2)
        canvas = picture.resize(shown, Image.Resampling.BILINEAR, (x1, y1, x2, y2))
    pen, labelled = ImageDraw.Draw(canvas, "RGBA"), []
    for mark in marks:
        x1, y1, x2, y2 = (np.array(mark.box) - (left, top, left, top)) * zoom
        if mark.text:
            labelled.append(mark._replace(box=(x1, y1, x2, y2)))
            outline(pen, labelled[-1])
        else:
            pen.rectangle((x1 - 1, y1 - 1, x2 + 1, y2 + 1), outline=(0, 0, 0, 70))
            pen.rectangle((x1, y1, x2, y2), outline=(*mark.colour, 170))
    write_labels(pen, labelled, shown, font)
    return canvas
