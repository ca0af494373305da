"""The lines of a YOLO label file: boxes, polygons, and boxes that other numbers follow."""

import math
import re
from collections.abc import Iterator

from yolo_encode.formats.bbox import NO_BOX
from yolo_encode.formats.parsed import BadFile, parse_number
from yolo_encode.support.text import quote, to_text

Row = list[float]  # the class, four numbers, the line's number, and 1 for a polygon

_MAX_FRACTION = 2  # a box may overhang its image, but not by the image's own size
_BOX_ADVICE = "give --lines box to ignore what follows the box"


def parse_labels(
    content: bytes | str, lines: str | None, keypoint_numbers: int | None
) -> list[Row]:
    """Parse what `read_label_file` returned. A polygon gives the cx, cy, w, h around it."""
    rows = []
    for line_number, row in split_lines(content, 5 if lines == "box" else None):
        is_polygon = False
        if len(row) != 5 or max(row[1:]) > _MAX_FRACTION:
            try:
                row[1:], is_polygon = _to_box(row[1:], lines, keypoint_numbers)
            except BadFile as error:
                raise BadFile(f"line {line_number}: {error}") from None
        row += line_number, is_polygon
        rows.append(row)
    return rows


def split_lines(
    content: bytes | str, limit: int | None = None
) -> Iterator[tuple[int, list[float]]]:
    """Yield the number of each line that has values, and the first `limit` of them."""
    if isinstance(content, str):
        raise BadFile(content)
    if b"\0\0\0\0" in content:
        raise BadFile("it holds zero bytes, as a file does that was cut off in a crash")
    for line_number, line in enumerate(to_text(content, "replace").splitlines(), 1):
        try:
            values = [*map(float, line.split()[:limit])]
        except ValueError:
            try:
                values = [*map(_parse_word, _split_words(line)[:limit])]
            except BadFile as error:
                raise BadFile(f"line {line_number}: {error}") from None
        if values:
            yield line_number, values


def _split_words(line: str) -> list[str]:
    line = line.partition("#")[0].strip("\ufeff\x1a").replace('"', "")
    # Commas are decimal commas where something else separates the numbers.
    words = [word for token in re.split(r"[\s;]+", line) if (word := token.strip(","))]
    return words[0].split(",") if len(words) == 1 else words


def _parse_word(word: str) -> float:
    if math.isnan(value := parse_number(re.sub(r"\A([-+]?\d),(?=\d)", r"\1.", word))):
        raise BadFile(f"{quote(word)} is not a number. A line is `class cx cy w h`")
    return value


def _to_box(
    values: list[float], lines: str | None, keypoint_numbers: int | None
) -> tuple[list[float], bool]:
    """Reduce the numbers after the class to four, and tell whether they were a polygon."""
    if len(values) != 4 and keypoint_numbers is not None and lines is None:
        if len(values) != 4 + keypoint_numbers:
            raise BadFile(
                f"it has {len(values)} numbers after the class, "
                f"where kpt_shape calls for {4 + keypoint_numbers}"
            )
        values = values[:4]
    if len(values) != 4:
        _check_polygon(values, lines)
    if max(values) > _MAX_FRACTION:
        _refuse_pixels(values)
    if len(values) == 4:
        return values, False
    if not math.isfinite(sum(values)):
        return NO_BOX, True
    xs, ys = values[0::2], values[1::2]
    x1, y1, x2, y2 = min(xs), min(ys), max(xs), max(ys)
    return [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1], True


def _check_polygon(values: list[float], lines: str | None) -> None:
    """Refuse numbers that are no polygon, with advice that loses no part of the shape."""
    # Keypoints are x, y and a visibility. No polygon has 2 among its fractions.
    has_keypoints = lines is None and _has_visibilities(values) and 2 in values[6::3]
    if len(values) > 4 and len(values) % 2 == 0 and not has_keypoints:
        return
    advice = "A line is `class cx cy w h`, or a class and pairs of x and y"
    if len(values) == 5 and _fits_as_box(values):
        advice = "If the last is an angle, write the box's four corners instead"
        if 0 <= values[4] <= 1 or (values[4] % 1 == 0 and values[4] % 15):
            advice += f". If it is a confidence or a track id, {_BOX_ADVICE}"
    elif has_keypoints or (len(values) > 5 and _fits_as_box(values) and looks_like_box(values)):
        advice = f"If they are a box and keypoints, add kpt_shape to the YAML, or {_BOX_ADVICE}"
    raise BadFile(f"it has {len(values)} numbers after the class. {advice}")


def _refuse_pixels(values: list[float]) -> None:
    """Refuse a line of mostly large numbers. A single one only makes an invalid or clipped box."""
    if 2 * sum(_MAX_FRACTION < value < math.inf for value in values) >= len(values):
        raise BadFile(
            "its coordinates seem to be in pixels. YOLO labels are fractions: divide them by the "
            "image's width and height"
        )


def look_like_boxes(long_lines: list[list[float]]) -> bool:
    """Tell whether a sample of a source's supposed polygons are boxes that other numbers follow."""
    # Outlines are hardly ever all triangles, but two scores after a box read as one.
    if len(long_lines) >= 5 and all(len(line) == 6 and _fits_as_box(line) for line in long_lines):
        return True
    return 2 * sum(map(looks_like_box, long_lines)) > len(long_lines)


def looks_like_box(values: list[float]) -> bool:
    """Tell whether over five numbers are a box with a track id or keypoints, and no polygon."""
    if any(value <= -1 or value >= _MAX_FRACTION for value in values):
        return True  # a track id, a visibility, or the mark of a missing keypoint
    if not _fits_as_box(values):
        return False
    if len(values) == 6:
        return 1 in values[4:] or values[5] == 0
    steps = [step for step in (2, 3) if (len(values) - 4) % step == 0]
    return _has_visibilities(values) or any(_has_keypoints(values, step) for step in steps)


def _fits_as_box(values: list[float]) -> bool:
    cx, cy, w, h = values[:4]
    return 0 < w <= 2 * min(cx, 1 - cx) + 0.02 and 0 < h <= 2 * min(cy, 1 - cy) + 0.02


def _has_visibilities(values: list[float]) -> bool:
    return len(values) % 3 == 1 and set(values[6::3]) <= {0, 1, 2}


def _has_keypoints(values: list[float], step: int) -> bool:
    """Tell whether the points after the box, one every `step` numbers, lie as keypoints do."""
    cx, cy, w, h = values[:4]
    points = [(x, y) for x, y in zip(values[4::step], values[5::step], strict=True) if x or y]
    dxs, dys = [(x - cx) / w for x, _ in points], [(y - cy) / h for _, y in points]
    if any(abs(offset) > 0.6 for offset in dxs + dys):
        return False
    # A small polygon lies inside that box too. But its second point is then near the others, and
    # its first is on the outline, so the others do not surround it.
    second_is_apart = max(abs(w - cx) / w, abs(h - cy) / h) > 0.6
    return second_is_apart or not points or all(min(d) < -0.05 < 0.05 < max(d) for d in (dxs, dys))
