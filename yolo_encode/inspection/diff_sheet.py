"""The sheet that `diff -o` writes: the most changed images, before and after."""

from PIL import Image, ImageDraw
from PIL.ImageFont import FreeTypeFont

from yolo_encode.core.summary import nonzero_counts
from yolo_encode.inspection import drawing
from yolo_encode.inspection.diff import Difference, name_counts
from yolo_encode.inspection.drawing import BLUE, GREEN, GREY, RED, WHITE, YELLOW, Mark, Panel
from yolo_encode.inspection.matching import NONE, Change
from yolo_encode.store.images import ImageReader
from yolo_encode.support.files import Paths
from yolo_encode.support.text import printable

_MARKS = {
    Change.ADDED: Mark("solid", GREEN, "added"),
    Change.REMOVED: Mark("crossed", RED, "removed"),
    Change.MOVED: Mark("solid", YELLOW, "moved"),
    Change.RELABELLED: Mark("solid", BLUE, "relabelled"),
}
_UNCHANGED = Mark("faint", WHITE)
_SIDE, _GAP = 448, 4
_MAX_BOXES = 2000  # of one kind in an image; more would only cover each other


def draw_changes(
    difference: Difference, limit: int, image_dirs: Paths | None, font_file: str | None
) -> tuple[Image.Image, list[Panel]]:
    font = drawing.load_font(font_file)
    readers = [version.store.pictures(image_dirs) for version in (difference.old, difference.new)]
    panels = [_draw_pair(difference, i, readers, font) for i in difference.most_changed(limit)]
    title = "Before at the left, after at the right." if panels else "No image or box changed."
    legend = [*_MARKS.values(), _UNCHANGED._replace(text="unchanged")]
    return drawing.draw_sheet(panels, 1 if len(panels) <= 2 else 2, title, legend, font), panels


def _draw_pair(
    difference: Difference, image: int, readers: list[ImageReader], font: FreeTypeFont
) -> Panel:
    indices = difference.old_index.item(image), difference.new_index.item(image)
    boxes = difference.boxes(slice(image, image + 1))
    sizes = {side: tuple(boxes[side].sizes[0].tolist()) for side in (0, 1) if indices[side] != NONE}
    loaded = {
        side: drawing.load_image(readers[side], indices[side], size, _SIDE / max(size))
        for side, size in sizes.items()
    }
    changes, halves = difference.box_changes(image, _MAX_BOXES), {}
    for side, (w, h) in sizes.items():
        marks = [_UNCHANGED._replace(box=tuple(box)) for box in boxes[side].xyxy[:_MAX_BOXES]]
        for change, *versions in changes:
            if box := versions[side]:
                text = f"{_MARKS[change].text}: {printable(box.name)[:40]}"
                marks.append(_MARKS[change]._replace(text=text, box=box.xyxy))
        # Often only one of the stores has its images at hand.
        source, zoom = loaded[side] or loaded.get(1 - side), _SIDE / max(w, h)
        halves[side] = drawing.draw_crop(source, (w, h), (0, 0, w, h), zoom, marks, font)

    counts = nonzero_counts(name_counts(difference.by_image[image])) or "no box changed"
    problem = None if any(loaded.values()) else "no usable image file"
    title = printable(difference.image_name(image))
    return Panel(_side_by_side(halves, font), title, counts, problem)


def _side_by_side(halves: dict[int, Image.Image], font: FreeTypeFont) -> Image.Image:
    height = max(half.height for half in halves.values())
    pair = Image.new("RGB", (2 * _SIDE + _GAP, height), WHITE)
    pen = ImageDraw.Draw(pair)
    for side, absent in enumerate(("not in the old store", "not in the new store")):
        x = side * (_SIDE + _GAP)
        if half := halves.get(side):
            pair.paste(half, (x + (_SIDE - half.width) * (1 - side), 0))  # both touch the middle
        else:
            pen.rectangle((x, 0, x + _SIDE - 1, height - 1), outline=(220, 224, 228))
            pen.text((x + _SIDE / 2, height / 2), absent, GREY, font, anchor="mm")
    return pair
