"""A sheet of panels with a legend: what `show` writes."""

import math
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from yolo_encode.inspection import panel
from yolo_encode.inspection.panel import INK, Mark, Painter, Panel
from yolo_encode.store.cache import Cache
from yolo_encode.support.errors import UsageError
from yolo_encode.support.files import Paths
from yolo_encode.support.text import join_truncated

MOST_PANELS = 100
_GAP, _CAPTION, _HEADER, _LEAST_WIDTH = 12, 24, 62, 640
MUTED = (95, 104, 114)


def load_font(path: str | None, size: int) -> ImageFont.FreeTypeFont:
    """By default matplotlib's DejaVu Sans, found without the time of importing matplotlib."""
    if path is None and (spec := find_spec("matplotlib")) and spec.origin:
        path = str(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf")
    try:
        return ImageFont.truetype(str(path), size)
    except OSError:
        raise UsageError(f"--font {path} is not a TrueType or OpenType font.") from None


def painter(
    cache: Cache,
    view: str | None = None,
    stride: int | None = None,
    images: Paths | None = None,
    font: str | None = None,
    panels: int = 9,
) -> Painter:
    own = cache.view(view)
    strides = cache.encoder.grid(own.size).strides
    if stride is not None and stride not in strides:
        raise UsageError(
            f"--stride {stride}: the store has {join_truncated([*map(str, strides)])}."
        )
    # The fewer the panels, the larger each, so that small boxes can be told apart.
    side = 1024 if panels == 1 else 704 if panels <= 4 else 544 if panels <= 16 else 416
    scale = side / max(own.size)
    return Painter(cache, own, stride, cache.pictures(images), load_font(font, 11), scale)


def check_count(panels: int) -> None:
    if panels > MOST_PANELS:
        raise UsageError(f"A sheet has at most {MOST_PANELS} images, not {panels}.")


def draw_sheet(using: Painter, panels: Sequence[Panel]) -> Image.Image:
    width, height = panels[0].picture.size
    across = min(len(panels), max(3, math.ceil(math.sqrt(len(panels)))))
    across = 2 if len(panels) == 4 else across
    step_x, step_y = width + _GAP, height + _CAPTION + _GAP
    size = (
        max(_GAP + across * step_x, _LEAST_WIDTH),
        _HEADER + math.ceil(len(panels) / across) * step_y,
    )
    sheet = Image.new("RGB", size, "white")
    pen, font = ImageDraw.Draw(sheet, "RGBA"), using.font.font_variant(size=13)
    _header(pen, using, font)
    for place, own in enumerate(panels):
        x, y = _GAP + place % across * step_x, _HEADER + place // across * step_y
        sheet.paste(own.picture, (x, y))
        write_caption(pen, own, (x, y + height + 5), width, font)
    return sheet


def write_caption(
    pen: ImageDraw.ImageDraw,
    own: Panel,
    corner: tuple[int, int],
    width: int,
    font: ImageFont.FreeTypeFont,
) -> None:
    """The title at the left, cut to fit, and the counts at the right."""
    counts, title = f"{own.counts} (no image)" if own.problem else own.counts, own.title[:200]
    while title and font.getlength(f"{title}   {counts}") > width:
        title = title[:-2] + "\N{HORIZONTAL ELLIPSIS}" if len(title) > 2 else ""
    pen.text(corner, title, INK, font)
    pen.text((corner[0] + width, corner[1]), counts, MUTED, font, anchor="ra")


def _header(pen: ImageDraw.ImageDraw, using: Painter, font: ImageFont.FreeTypeFont) -> None:
    settings = using.cache.settings
    only = f", stride {using.stride} only" if using.stride else ""
    title = f"{using.view.name}, {settings.describe()}{only}"
    pen.text((_GAP, 10), title, INK, font)
    legend = [
        ("encoded", panel.class_colour(0), "decoded from the targets"),
        ("cell", panel.CELL, "responsible cell"),
        *([] if settings.ignore_iou is None else [("cell", panel.IGNORED_CELL, "ignored")]),
        ("lost", panel.LOST, "lost"),
        ("dropped", panel.DROPPED, "dropped"),
    ]
    x: float = _GAP + 1
    for style, colour, text in legend:
        box = (x, 35, x + 22, 51)
        if style == "cell":
            pen.rectangle(box, (*colour, 110), colour)
        else:
            panel.outline(pen, Mark(box, style, colour, text))
        pen.text((x + 30, 36), text, MUTED, font)
        x += font.getlength(text) + 50
