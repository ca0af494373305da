"""One label file's lines, as classes and boxes in fractions of the image."""

import math
import re

from yolo_encode.formats.parsed import BadFile
from yolo_encode.formats.values import number
from yolo_encode.support.text import quote, to_text

Row = list[float]  # class, cx, cy, w, h, and the number of its line

_BEYOND_FRACTIONS = 2  # a box may overhang its image, but not by the image's own size
_VISIBILITIES = {0, 1, 2}


def parse_labels(content: bytes | str, keypoint_numbers: int | None) -> list[Row]:
    """`content` is what `read_label_file` gave."""
    if isinstance(content, str):
        raise BadFile(content)
    if b"\0\0\0\0" in content:
        raise BadFile("it holds zero bytes, as a file does that was cut off in a crash")
    rows = []
    for line_number, line in enumerate(to_text(content, "replace").splitlines(), 1):
        try:
            if values := _values(line):
                rows.append([values[0], *_box(values[1:], keypoint_numbers), line_number])
        except BadFile as error:
            raise BadFile(f"line {line_number}: {error}") from None
    return rows


def _values(line: str) -> list[float]:
    try:
        return [*map(float, line.split())]
    except ValueError:
        line = line.partition("#")[0].strip("\ufeff\x1a").replace('"', "")
    # Commas are decimal commas where something else parts the numbers.
    words = [word for own in re.split(r"[\s;]+", line) if (word := own.strip(","))]
    if len(words) == 1:
        words = words[0].split(",")
    values = [number(re.sub(r"\A([-+]?\d),(?=\d)", r"\1.", word)) for word in words]
    if wrong := [word for word, value in zip(words, values, strict=True) if math.isnan(value)]:
        raise BadFile(f"{quote(wrong[0])} is not a number. A line is `class cx cy w h`")
    return values


def _box(values: list[float], keypoint_numbers: int | None) -> list[float]:
    if keypoint_numbers is not None and len(values) == 4 + keypoint_numbers:
        values = values[:4]
    if len(values) != 4:
        _check_polygon(values, keypoint_numbers)
    if max(values) > _BEYOND_FRACTIONS:
        _refuse_pixels(values)
    if len(values) == 4:
        return values
    if not all(map(math.isfinite, values)):
        return [math.nan] * 4
    xs, ys = values[0::2], values[1::2]
    x1, y1, x2, y2 = min(xs), min(ys), max(xs), max(ys)
    return [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]


def _check_polygon(values: list[float], keypoint_numbers: int | None) -> None:
    has = f"it has {len(values)} numbers after the class"
    if keypoint_numbers is not None:
        raise BadFile(f"{has}, where kpt_shape calls for {4 + keypoint_numbers}")
    if len(values) < 4:
        raise BadFile(f"{has}. A line is `class cx cy w h`")
    if len(values) == 5:
        raise BadFile(f"{has}. If the last is a confidence or a track, remove it")
    # Keypoints are x, y and a visibility. No polygon has 2 among its fractions.
    flags = set(values[6::3]) if len(values) % 3 == 1 else set()
    if len(values) % 2 or (2 in flags and flags <= _VISIBILITIES):
        raise BadFile(f"{has}, which is no box or polygon. For keypoints, the YAML needs kpt_shape")


def _refuse_pixels(values: list[float]) -> None:
    """One wild number is only an invalid or clipped box."""
    if 2 * sum(_BEYOND_FRACTIONS < value < math.inf for value in values) >= len(values):
        raise BadFile(
            "its coordinates seem to be in pixels. YOLO labels are fractions: divide them by the "
            "image's width and height"
        )
