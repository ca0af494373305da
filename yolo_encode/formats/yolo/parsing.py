"""YOLO label files to columns."""

import math
import re
from contextlib import suppress
from functools import partial

import numpy as np
from numpy.typing import NDArray

from yolo_encode.formats.files import image_ids, storable
from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.parsed import BadFile, Parsed, number
from yolo_encode.formats.yolo.source import YoloSet
from yolo_encode.support import limits
from yolo_encode.support.parallel import Progress, in_processes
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


_FILES_A_TASK = 2000
_STEPS_A_PIXEL = 2.0**30


def parse_yolo(source: YoloSet, reading: ReadOptions, progress: Progress) -> Parsed:
    starts = range(0, len(source.contents), _FILES_A_TASK)
    tables, outcomes = [np.empty((0, 6))], []
    runs = in_processes(partial(_parse_run, source), starts)
    for own_table, own_outcomes in progress(runs, len(starts), "Parsing"):
        tables.append(own_table)
        outcomes += own_outcomes
    table = np.concatenate(tables)
    numbers, fractions, lines = table[:, 0], table[:, 1:5], table[:, 5]

    # The image of a bad label file is left out with it: it is not background.
    taken = [at for at, outcome in enumerate(outcomes) if isinstance(outcome, int)]
    counts = [outcome for outcome in outcomes if isinstance(outcome, int)]
    causes = [(source.label_files[at], x) for at, x in enumerate(outcomes) if isinstance(x, str)]
    image = np.repeat(np.arange(len(taken)), counts)
    file_names = [storable(source.file_names[at]) for at in taken]
    label_files = [storable(source.label_files[at]) for at in taken]
    # The cleaning would look for a size that is missing, so a bad image has one all the same.
    sizes = np.array([source.sizes[at] or (1, 1) for at in taken], np.float64).reshape(-1, 2)
    bad_images = _bad_images(source, taken)

    names = source.names or _numbered_names(source, numbers, reading)
    place = {float(number): at for at, number in enumerate(names)}
    background = (at for at, boxes in enumerate(counts) if not boxes and at not in bad_images)
    return Parsed(
        ids=image_ids(file_names, file_names),
        file_names=file_names,
        label_files=label_files,
        sizes=sizes,
        boxes_read=len(table),
        numbers=_corners(fractions, sizes[image]),
        image=image,
        name=np.array([place.get(number, -1) for number in numbers.tolist()], np.int64),
        kind=np.zeros(len(table), np.uint8),
        names=list(names.values()),
        category_ids=list(names),
        bad_files=source.bad_files + causes,
        bad_images=bad_images,
        notes=source.notes + [_background(file_names[at], label_files[at]) for at in background],
        name_box=lambda box: f"line {lines[box]:.0f}",
        nameless="its first number is none of the dataset's classes",
        written=lambda box: f"[{' '.join(f'{x:.10g}' for x in table[box, :5].tolist())}]",
    )


def _parse_run(source: YoloSet, start: int) -> tuple[NDArray[np.float64], list[int | str]]:
    """The rows of some files, and for each file its number of rows or what is wrong with it."""
    rows: list[Row] = []
    outcomes: list[int | str] = []
    for content in source.contents[start : start + _FILES_A_TASK]:
        try:
            own = parse_labels(content, source.config.keypoint_numbers)
        except BadFile as error:
            outcomes.append(str(error))
        else:
            outcomes.append(len(own))
            rows += own
    return np.array(rows, np.float64).reshape(-1, 6), outcomes


def _corners(fractions: NDArray[np.float64], sizes: NDArray[np.float64]) -> NDArray[np.float64]:
    """`[M, 4]` corners in pixels, whose midpoint is exactly the centre that was written.

    Rounding errors would move a centre across a cell's edge. Sums of these tiny steps have none.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        centre = np.rint(fractions[:, :2] * sizes * _STEPS_A_PIXEL) / _STEPS_A_PIXEL
        half = np.rint(fractions[:, 2:] * sizes / 2 * _STEPS_A_PIXEL) / _STEPS_A_PIXEL
        return np.hstack([centre - half, centre + half])


def _bad_images(source: YoloSet, taken: list[int]) -> dict[int, str]:
    shared, causes = set(source.shared), {}
    for place, at in enumerate(taken):
        if at in shared:
            causes[place] = f"{quote(source.file_names[at], 200)} shares it with another image"
        elif source.sizes[at] is None:
            causes[place] = f"{quote(source.file_names[at], 200)} cannot be read as an image"
    return causes


def _numbered_names(
    source: YoloSet, numbers: NDArray[np.float64], reading: ReadOptions
) -> dict[int, str]:
    """For a dataset without names. A list of classes that holds no number supplies them."""
    if reading.classes and not reading.rename and not any(map(str.isdecimal, reading.classes)):
        return dict(enumerate(reading.classes))
    used = set(np.unique(numbers).tolist())
    for content in source.other_contents:
        with suppress(BadFile):
            used.update(row[0] for row in parse_labels(content, source.config.keypoint_numbers))
    highest = max((x for x in used if x.is_integer() and x < limits.CLASSES), default=-1)
    return {number: str(number) for number in range(source.config.class_count or int(highest) + 1)}


def _background(file_name: str, label_file: str) -> tuple[str, str, str]:
    if label_file:
        return "background", label_file, "it is empty"
    return "background", file_name, "it has no label file"
