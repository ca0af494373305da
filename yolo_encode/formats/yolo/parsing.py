"""Parsing a YOLO source into columns, with each class number given its name."""

import re
from contextlib import suppress
from functools import partial
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from yolo_encode.formats.bbox import Floats, refuse_other_form, to_corners
from yolo_encode.formats.files import storable
from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.parsed import BadFile, Parsed
from yolo_encode.formats.yolo.lines import (
    look_like_boxes,
    looks_like_box,
    parse_labels,
    split_lines,
)
from yolo_encode.formats.yolo.source import YoloSet
from yolo_encode.support import limits
from yolo_encode.support.errors import InputError
from yolo_encode.support.parallel import Progress, in_processes
from yolo_encode.support.text import printable, quote

_FILES_PER_TASK = 2000
_PLAIN = re.compile(rb"(?:\d++(?: [01](?:\.\d++)?+){4} ?(?:\r?\n|\Z))*+")  # a file of only boxes
_SAMPLED_BOXES, _SAMPLED_FILES, _SAMPLED_LINES = 10_000, 64, 8
# Rounding errors would move a centre across a cell's edge. Sums of these tiny steps have none.
_STEPS_PER_PIXEL = np.array([2.0**30, 2.0**30, 2.0**29, 2.0**29])


def parse_yolo(source: YoloSet, options: ReadOptions, progress: Progress) -> Parsed:
    starts = range(0, len(source.contents), _FILES_PER_TASK)
    tables, outcomes = [np.empty((0, 7))], []
    tasks = in_processes(partial(_parse_files, source, options), starts)
    for task_table, task_outcomes in progress(tasks, len(starts), "Parsing"):
        tables.append(task_table)
        outcomes += task_outcomes
    table = np.concatenate(tables)
    class_ids, line_numbers, is_polygon = table[:, 0], table[:, 5], table[:, 6] > 0

    # The image of a bad label file is left out with it: it is not background.
    good = [i for i, outcome in enumerate(outcomes) if isinstance(outcome, int)]
    counts = [outcome for outcome in outcomes if isinstance(outcome, int)]
    bad_files = [(source.label_files[i], x) for i, x in enumerate(outcomes) if isinstance(x, str)]
    image = np.repeat(np.arange(len(good)), counts)
    file_names = [storable(source.file_names[i]) for i in good]
    label_files = [storable(source.label_files[i]) for i in good]
    # The cleaning would look for a size that is missing, so a bad image has one all the same.
    sizes = np.array([source.sizes[i] or (1, 1) for i in good], np.float64).reshape(-1, 2)
    bad_images = {k: source.bad_images[i] for k, i in enumerate(good) if i in source.bad_images}

    notes = list(source.notes)
    for i in (i for i, boxes in enumerate(counts) if not boxes and i not in bad_images):
        cause = "it is empty" if label_files[i] else "it has no label file"
        notes.append(("background", label_files[i] or file_names[i], cause))
    if options.lines is None and is_polygon.any():
        _refuse_long_boxes(source, [good[i] for i in np.unique(image[is_polygon])])
        if is_polygon.mean() <= 0.9:  # otherwise these are a few boxes among polygons
            for box in np.flatnonzero(is_polygon):
                text = f"line {line_numbers[box]:.0f} is a polygon, or boxes that lack a line break"
                notes.append(("polygons", label_files[image[box]], text))

    names = _tell_apart(source.names or _find_names(source, class_ids, options), options)
    _refuse_one_based(source, class_ids, names)
    index_of = {float(class_id): index for index, class_id in enumerate(names)}
    return Parsed(
        ids=[source.ids[i] for i in good],
        file_names=file_names,
        label_files=label_files,
        sizes=sizes,
        boxes_read=len(table),
        corners=_pixel_corners(source, table[:, 1:5], is_polygon, sizes[image], options.bbox),
        image=image,
        name_index=np.array(
            [index_of.get(class_id, -1) for class_id in class_ids.tolist()], np.int64
        ),
        kind=np.zeros(len(table), np.uint8),
        names=list(names.values()),
        category_ids=list(names),
        yolo_names=tuple(names.items()),
        has_no_names=not source.names,
        bad_files=source.bad_files + bad_files,
        bad_images=bad_images,
        notes=notes,
        describe_box=lambda box: f"line {line_numbers[box]:.0f}",
        nameless="its first number is none of the dataset's classes",
        written=lambda box: f"[{' '.join(f'{x:.10g}' for x in table[box, :5].tolist())}]",
    )


def _parse_files(
    source: YoloSet, options: ReadOptions, start: int
) -> tuple[Floats, list[int | str]]:
    """Return one task's rows, and for each file its number of rows or what is wrong with it."""
    contents = source.contents[start : start + _FILES_PER_TASK]
    files = [x.splitlines() for x in contents if isinstance(x, bytes) and _PLAIN.fullmatch(x)]
    if len(files) == len(contents) and any(files):  # the usual case, at three times the speed
        line_numbers = [n for lines in files for n in range(1, len(lines) + 1)]
        table = np.loadtxt([line for lines in files for line in lines], ndmin=2)
        return np.c_[table, line_numbers, np.zeros(len(table))], [*map(len, files)]
    values: list[float] = []
    outcomes: list[int | str] = []
    for content in contents:
        try:
            file_rows = parse_labels(content, options.lines, source.config.keypoint_numbers)
        except BadFile as error:
            outcomes.append(str(error))
        else:
            outcomes.append(len(file_rows))
            for row in file_rows:
                values += row
    return np.array(values, np.float64).reshape(-1, 7), outcomes


def _refuse_long_boxes(source: YoloSet, files: list[int]) -> None:
    """Refuse a source whose polygons, in a sample of these files, seem to be boxes."""
    sample = {}
    for i in files[:: len(files) // _SAMPLED_FILES + 1]:
        long_lines = ((n, line[1:]) for n, line in split_lines(source.contents[i]) if len(line) > 5)
        for line_number, values in islice(long_lines, _SAMPLED_LINES):
            sample[f"line {line_number} of {printable(source.label_files[i])}"] = values
    if look_like_boxes(list(sample.values())):
        example = max(sample, key=lambda line: looks_like_box(sample[line]))
        raise InputError(
            f"{source.path}: its long lines do not look like polygons. After the class, {example} "
            f"has {quote(sample[example])}. If a box is followed by a confidence, a track id or "
            "keypoints, give --lines box. If they are polygons, give --lines polygon."
        )


def _pixel_corners(
    source: YoloSet,
    fractions: Floats,
    is_polygon: NDArray[np.bool_],
    sizes: Floats,
    form: str | None,
) -> Floats:
    """Return `[M, 4]` corners, whose midpoint is exactly the centre that was written."""
    with np.errstate(invalid="ignore", over="ignore"):
        pixels = np.rint(fractions * np.tile(sizes, 2) * _STEPS_PER_PIXEL) / _STEPS_PER_PIXEL
    corners, boxes = to_corners(pixels, "cxcywh"), np.flatnonzero(~is_polygon)
    if form:
        corners[boxes] = to_corners(pixels[boxes], form)
    else:
        sample = boxes[:: len(boxes) // _SAMPLED_BOXES + 1]
        refuse_other_form(str(source.path), pixels[sample], sizes[sample], "cxcywh")
    return corners


def _find_names(source: YoloSet, class_ids: Floats, options: ReadOptions) -> dict[int, str]:
    """Name the classes of a dataset without names: by --like, by --classes, or by their numbers."""
    used = set(np.unique(class_ids).tolist())
    for content in source.other_contents:
        with suppress(BadFile):
            rows = parse_labels(content, options.lines, source.config.keypoint_numbers)
            used.update(row[0] for row in rows)
    highest = max((x for x in used if x.is_integer() and x < limits.CLASSES), default=-1)
    numbered = {n: str(n) for n in range(source.config.class_count or int(highest) + 1)}

    like_names = dict(options.like_names)
    for class_id, name in options.like_names:
        if name != like_names[class_id]:
            raise InputError(
                f"{source.path} names no classes, and in the --like store's sources {class_id} is "
                f"both {quote(name)} and {quote(like_names[class_id])}. Give it a classes.txt."
            )
    if any(name != str(class_id) for class_id, name in like_names.items()):
        return like_names
    if like_names or options.rename or not options.classes:
        return numbered
    # Digits choose among the numbers if they all are such, or are too few to name each of them.
    chooses = all(map(str.isdecimal, options.classes)) and (
        len(options.classes) < len(numbered) or set(options.classes) <= set(numbered.values())
    )
    return numbered if chooses else dict(enumerate(options.classes))


def _tell_apart(names: dict[int, str], options: ReadOptions) -> dict[int, str]:
    """Append its number to a repeated name, unless the class list has only the plain name."""
    chosen = {*(options.classes or ()), *dict(options.rename)}
    distinct, seen = {}, set()
    for class_id, name in names.items():
        while name in seen and (not options.classes or f"{name} ({class_id})" in chosen):
            name = f"{name} ({class_id})"
        distinct[class_id] = name
        seen.add(name)
    return distinct


def _refuse_one_based(source: YoloSet, class_ids: Floats, names: dict[int, str]) -> None:
    """Refuse labels that never use class 0, but do use the number after the last class."""
    end = len(names)
    if 0 not in names or end in names or len(class_ids) <= 2 or (class_ids == 0).any():
        return
    if (class_ids == end).sum() > (class_ids > end).sum():
        raise InputError(
            f"{source.path}: the class numbers seem to start at 1. No box has 0 "
            f"({quote(names[0])}), and some have {end}, which has no name. If so, number the names "
            "from 1, with `names: {1: cat, 2: dog}` in a YAML, or for a dataset without names with "
            f"--rename 1=cat --rename 2=dog. If not, add a name for {end}."
        )
