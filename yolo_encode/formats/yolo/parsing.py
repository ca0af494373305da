"""Parsing YOLO labels: boxes, polygons and boxes that other numbers follow, and their classes."""

import math
import re
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_encode.formats.bbox import NO_BOX, Floats, refuse_other_form, to_corners
from yolo_encode.formats.files import storable
from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.parsed import BadFile, Parsed, parse_in_tasks, parse_number
from yolo_encode.formats.yolo.source import YoloSet
from yolo_encode.support import limits
from yolo_encode.support.errors import InputError
from yolo_encode.support.parallel import Progress
from yolo_encode.support.text import printable, quote, to_text

_TASK_FILES = 2000
_PLAIN = re.compile(rb"(?:\d++(?: [01](?:\.\d++)?+){4} ?(?:\r?\n|\Z))*+")  # a file of only boxes
_SAMPLED_BOXES, _SAMPLED_FILES, _SAMPLED_LINES = 10_000, 64, 8
# Rounding errors would move a centre across a cell's edge. Sums of these tiny steps have none.
_STEPS_PER_PIXEL = np.array([2.0**30, 2.0**30, 2.0**29, 2.0**29])
_MAX_FRACTION = 2  # a box may overhang its image, but not by a whole image
_BOX_ADVICE = "give --lines box to ignore what follows the box"


class _Rows(NamedTuple):
    """The content of one task's files, or of all of them."""

    table: Floats  # [M, 7]: the class, four numbers, the line's number, and 1 for a polygon
    files: list[int]  # the good ones: a bad file's image is left out, as it is not background
    counts: list[int]  # of their rows
    bad_files: list[tuple[str, str]]


def parse_yolo(source: YoloSet, options: ReadOptions, progress: Progress) -> Parsed:
    parse = partial(_parse_files, source, options)
    table, good, counts, bad_files = parse_in_tasks(parse, len(source.ids), _TASK_FILES, progress)
    class_ids, fractions = table[:, 0], table[:, 1:5]
    line_numbers, is_polygon = table[:, 5], table[:, 6] > 0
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
        corners=_pixel_corners(str(source.path), fractions, is_polygon, sizes[image], options.bbox),
        image=image,
        name_index=np.array([index_of.get(x, -1) for x in class_ids.tolist()], np.int64),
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


def _parse_files(source: YoloSet, options: ReadOptions, task: slice) -> _Rows:
    indices = range(len(source.contents))[task]
    contents = source.contents[task]
    files = [x.splitlines() for x in contents if isinstance(x, bytes) and _PLAIN.fullmatch(x)]
    if len(files) == len(contents) and any(files):  # the usual case, at three times the speed
        line_numbers = [n for lines in files for n in range(1, len(lines) + 1)]
        table = np.loadtxt([line for lines in files for line in lines], ndmin=2)
        table = np.c_[table, line_numbers, np.zeros(len(table))]
        return _Rows(table, [*indices], [*map(len, files)], [])
    parsed, bad_files = {}, []
    for index, content in zip(indices, contents, strict=True):
        try:
            parsed[index] = _parse_labels(content, options.lines, source.config.keypoint_numbers)
        except BadFile as error:
            bad_files.append((source.label_files[index], str(error)))
    values = [value for rows in parsed.values() for row in rows for value in row]
    return _Rows(np.reshape(values, (-1, 7)), [*parsed], [*map(len, parsed.values())], bad_files)


def _refuse_long_boxes(source: YoloSet, files: list[int]) -> None:
    """Refuse a source whose polygons, in a sample of these files, seem to be boxes."""
    sample = {}
    for i in files[:: len(files) // _SAMPLED_FILES + 1]:
        lines = enumerate(map(_parse_line, _text_lines(source.contents[i])), 1)
        long_lines = ((line_number, line[1:]) for line_number, line in lines if len(line) > 5)
        for line_number, values in islice(long_lines, _SAMPLED_LINES):
            sample[f"line {line_number} of {printable(source.label_files[i])}"] = values
    # Outlines are hardly ever all triangles, but two scores after a box read as one.
    has_scores = len(sample) >= 5 and all(len(x) == 6 and _fits_as_box(x) for x in sample.values())
    if has_scores or 2 * sum(map(_looks_like_box, sample.values())) > len(sample):
        example = max(sample, key=lambda line: _looks_like_box(sample[line]))
        raise InputError(
            f"{source.path}: its long lines do not look like polygons. After the class, {example} "
            f"has {quote(sample[example])}. If a box is followed by a confidence, a track id or "
            "keypoints, give --lines box. If they are polygons, give --lines polygon."
        )


def _pixel_corners(
    path: str, fractions: Floats, is_polygon: NDArray[np.bool_], sizes: Floats, form: str | None
) -> Floats:
    """Return `[M, 4]` corners, whose midpoint is exactly the centre that was written."""
    with np.errstate(invalid="ignore", over="ignore"):
        pixels = np.rint(fractions * np.tile(sizes, 2) * _STEPS_PER_PIXEL) / _STEPS_PER_PIXEL
    corners, boxes = to_corners(pixels, "cxcywh"), np.flatnonzero(~is_polygon)
    if form:
        corners[boxes] = to_corners(pixels[boxes], form)
    else:
        sample = boxes[:: len(boxes) // _SAMPLED_BOXES + 1]
        refuse_other_form(path, pixels[sample], sizes[sample], "cxcywh")
    return corners


def _find_names(source: YoloSet, class_ids: Floats, options: ReadOptions) -> dict[int, str]:
    """Name the classes of a dataset without names: by --like, by --classes, or by their numbers."""
    used = set(np.unique(class_ids).tolist())
    for content in source.other_contents:
        with suppress(BadFile):
            rows = _parse_labels(content, options.lines, source.config.keypoint_numbers)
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


def _parse_labels(
    content: bytes | str, lines: str | None, keypoint_numbers: int | None
) -> list[list[float]]:
    """Parse what `read_label_file` returned. A polygon gives the cx, cy, w, h around it."""
    rows = []
    for line_number, line in enumerate(_text_lines(content), 1):
        try:
            if row := _parse_line(line, 5 if lines == "box" else None):
                is_polygon = False
                if len(row) != 5 or max(row[1:]) > _MAX_FRACTION:
                    row[1:], is_polygon = _to_box(row[1:], lines, keypoint_numbers)
                rows.append([*row, line_number, is_polygon])
        except BadFile as error:
            raise BadFile(f"line {line_number}: {error}") from None
    return rows


def _text_lines(content: bytes | str) -> list[str]:
    if isinstance(content, str):
        raise BadFile(content)
    if b"\0\0\0\0" in content:
        raise BadFile("it holds zero bytes, as a file does that was cut off in a crash")
    return to_text(content, "replace").splitlines()


def _parse_line(line: str, limit: int | None = None) -> list[float]:
    """Return the first `limit` numbers of a line, or none of a blank line or a comment."""
    try:
        return [*map(float, line.split()[:limit])]
    except ValueError:
        line = line.partition("#")[0].strip("\ufeff\x1a").replace('"', "")
    # Commas are decimal commas where something else separates the numbers.
    words = [word for token in re.split(r"[\s;]+", line) if (word := token.strip(","))]
    return [*map(_parse_word, (words[0].split(",") if len(words) == 1 else words)[:limit])]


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
    # A single large number only makes an invalid or clipped box.
    is_large = max(values) > _MAX_FRACTION
    if is_large and 2 * sum(_MAX_FRACTION < x < math.inf for x in values) >= len(values):
        raise BadFile(
            "its coordinates seem to be in pixels. YOLO labels are fractions: divide them by the "
            "image's width and height"
        )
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
    elif has_keypoints or (len(values) > 5 and _fits_as_box(values) and _looks_like_box(values)):
        advice = f"If they are a box and keypoints, add kpt_shape to the YAML, or {_BOX_ADVICE}"
    raise BadFile(f"it has {len(values)} numbers after the class. {advice}")


def _looks_like_box(values: list[float]) -> bool:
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
