"""YOLO label files to columns."""

from contextlib import suppress
from functools import partial

import numpy as np
from numpy.typing import NDArray

from yolo_encode.formats.files import image_ids, storable
from yolo_encode.formats.parsed import BadFile, Parsed
from yolo_encode.formats.settings import Reading
from yolo_encode.formats.yolo.lines import Row, parse_labels
from yolo_encode.formats.yolo.source import YoloSet
from yolo_encode.support import limits
from yolo_encode.support.parallel import in_processes
from yolo_encode.support.progress import Progress
from yolo_encode.support.text import quote

_FILES_A_TASK = 2000
_STEPS_A_PIXEL = 2.0**30


def parse_yolo(source: YoloSet, reading: Reading, progress: Progress) -> Parsed:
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
    source: YoloSet, numbers: NDArray[np.float64], reading: Reading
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
