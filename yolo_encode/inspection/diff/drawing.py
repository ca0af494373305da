"""The most changed images, before and after: what `diff -o` writes."""

import math

from PIL import Image, ImageDraw
from PIL.ImageFont import FreeTypeFont

from yolo_encode.inspection import closeup
from yolo_encode.inspection.diff.boxes import Change
from yolo_encode.inspection.diff.difference import Difference, by_name
from yolo_encode.inspection.diff.pairing import NONE
from yolo_encode.inspection.panel import INK, LOST, Mark, Panel
from yolo_encode.inspection.sheet import MUTED, load_font, write_caption
from yolo_encode.store.images import Pictures
from yolo_encode.support.files import Paths
from yolo_encode.support.text import printable

COLOURS = {
    Change.ADDED: (80, 230, 110),
    Change.REMOVED: LOST,
    Change.MOVED: (255, 214, 0),
    Change.RELABELLED: (110, 200, 255),
}
_SIDE, _GAP, _CAPTION, _HEADER = 448, 8, 30, 36
_PAIR_WIDTH, _MARGIN = 2 * _SIDE + _GAP, 20
_MOST_DRAWN = 2000  # boxes of one kind in an image; more would only cover each other


def draw_changes(
    difference: Difference, most: int, images: Paths | None, font_file: str | None
) -> tuple[Image.Image, list[Panel]]:
    small = load_font(font_file, 11)
    pictures = [Pictures(side.store, images) for side in (difference.old, difference.new)]
    panels = [_pair(difference, n, pictures, small) for n in difference.most_changed(most)]

    across = 1 if len(panels) <= 2 else 2
    step_x = _PAIR_WIDTH + _MARGIN
    step_y = max((own.picture.height for own in panels), default=0) + _CAPTION
    size = _MARGIN + across * step_x, _HEADER + math.ceil(len(panels) / across) * step_y
    sheet = Image.new("RGB", size, "white")
    pen, font = ImageDraw.Draw(sheet), small.font_variant(size=13)
    title = "Before at the left, after at the right. Thin boxes did not change."
    pen.text((_MARGIN, 10), title if panels else "No image or box changed.", INK, font)
    for place, own in enumerate(panels):
        x, y = _MARGIN + place % across * step_x, _HEADER + place // across * step_y
        sheet.paste(own.picture, (x, y))
        write_caption(pen, own, (x, y + own.picture.height + 4), own.picture.width, font)
    return sheet, panels


def _pair(
    difference: Difference, image: int, pictures: list[Pictures], font: FreeTypeFont
) -> Panel:
    indices = difference.old_index.item(image), difference.new_index.item(image)
    boxes = difference.boxes(slice(image, image + 1))
    sizes = [(own.sizes.item(0, 0), own.sizes.item(0, 1)) for own in boxes]
    loaded = [
        None if index == NONE else closeup.load(source, index, size, _SIDE / max(size))
        for source, index, size in zip(pictures, indices, sizes, strict=True)
    ]
    changes, halves = difference.box_changes(image, _MOST_DRAWN), {}
    for side in (0, 1):
        if indices[side] == NONE:
            continue
        marks = [
            Mark(tuple(box), "encoded", (255, 255, 255), "")
            for box in boxes[side].xyxy[:_MOST_DRAWN].tolist()
        ]
        for change, *versions in changes:
            if box := versions[side]:
                style = "lost" if change == Change.REMOVED else "encoded"
                text = f"{change.name.lower()}: {printable(box.name)[:40]}"
                marks.append(Mark(box.xyxy, style, COLOURS[change], text))
        # Often only one of the stores has its images at hand.
        picture, size = loaded[side] or loaded[1 - side], sizes[side]
        halves[side] = closeup.draw(picture, size, (0, 0, *size), _SIDE / max(size), marks, font)

    counts = by_name(difference.by_image[image])
    words = ", ".join(f"{number:,} {kind}" for kind, number in counts.items() if number)
    problem = None if any(loaded) else "no usable image file"
    title = printable(difference.image_name(image))
    return Panel(_side_by_side(halves, font), title, words or "no box changed", problem)


def _side_by_side(halves: dict[int, Image.Image], font: FreeTypeFont) -> Image.Image:
    height = max(half.height for half in halves.values())
    pair = Image.new("RGB", (_PAIR_WIDTH, height), "white")
    pen = ImageDraw.Draw(pair)
    for side, absent in enumerate(("not in the old store", "not in the new store")):
        x = side * (_SIDE + _GAP)
        if half := halves.get(side):
            pair.paste(half, (x + (_SIDE - half.width) * (1 - side), 0))  # both touch the middle
        else:
            pen.rectangle((x, 0, x + _SIDE - 1, height - 1), outline=(220, 224, 228))
            pen.text((x + _SIDE / 2, height / 2), absent, MUTED, font, anchor="mm")
    return pair
