"""Parsing a Pascal VOC source into columns."""

from collections.abc import Collection, Sequence
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from yolo_encode.formats.bbox import Floats, enclosing_rotated
from yolo_encode.formats.files import image_ids, storable
from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.parsed import BadFile, Parsed, parse_flag, parse_number
from yolo_encode.formats.voc.document import BOX_TEXTS, IMAGE_TEXTS, Texts, XmlReader
from yolo_encode.formats.voc.source import VocFolder
from yolo_encode.support.parallel import Progress, in_processes
from yolo_encode.support.text import clean_name

_FILES_PER_TASK = 1000
# What each value of --pixels subtracts from xmin, ymin, xmax and ymax.
_SHIFTS = {"voc": (1, 1, 0, 0), "exact": (0, 0, 0, 0), "darknet": (1, 1, 1, 1)}


class _Columns(NamedTuple):
    """The content of one task's files, or of all of them."""

    files: list[int]
    file_names: list[str]
    counts: list[int]
    sizes: Floats  # [n, 2]
    names: list[str]
    values: Floats  # [m, 6]: each box's texts after its name, as numbers
    other_names: list[str]
    bad_files: list[tuple[str, str]]


def parse_voc(source: VocFolder, options: ReadOptions, progress: Progress) -> Parsed:
    starts = range(0, len(source.files), _FILES_PER_TASK)
    reader = XmlReader()
    parsed = in_processes(partial(_parse_files, source, reader), starts)
    tasks = [*progress(parsed, len(starts), "Parsing")] or [_parse_files(source, reader, 0)]
    columns = _Columns(*map(_concat, zip(*tasks, strict=True)))

    cleaned = {name: clean_name(name) for name in {*columns.names, *columns.other_names}}
    names = sorted(set(cleaned.values()) - {""})
    index_of = {name: index for index, name in enumerate(names)}
    codes = {written: index_of.get(name, -1) for written, name in cleaned.items()}
    image = np.repeat(np.arange(len(columns.files)), columns.counts)
    paths = [storable(source.files[index]) for index in columns.files]
    (difficult, degrees), numbers = columns.values[:, :2].T, columns.values[:, 2:].copy()
    pixels = options.pixels or "voc"
    # A rotation that is no number is missing, or some attribute of the user's own.
    _enclose_rotated(numbers, np.radians(np.where(np.isnan(degrees), 0, degrees)), pixels)
    return Parsed(
        ids=image_ids(paths, [*map(storable, source.every_file)]),
        file_names=columns.file_names,
        label_files=paths,
        sizes=columns.sizes,
        boxes_read=sum(columns.counts),
        to_pixels=lambda corners: corners - _shift(corners, pixels),
        corners=numbers,
        image=image,
        name_index=np.array([codes[name] for name in columns.names], np.int64),
        kind=difficult.astype(np.uint8),
        names=names,
        other_names=lambda: _names_in(source.read(source.unread), reader),
        bad_files=[("", problem) for problem in source.problems] + columns.bad_files,
        notes=source.notes,
        describe_box=lambda box: f"object {box - np.searchsorted(image, image[box]) + 1}",
    )


def _concat(parts: Sequence[Any]) -> Any:
    return [*chain(*parts)] if isinstance(parts[0], list) else np.concatenate(parts)


def _shift(corners: Floats, pixels: str) -> Floats:
    """Return what `--pixels` subtracts from each of `[4, n]` corners."""
    shift = np.array(_SHIFTS[pixels], np.float64)[:, None]
    if pixels != "voc":
        return shift
    # A box with a fractional corner is continuous already, as CVAT and VoTT write them.
    return np.where((corners == np.floor(corners)).all(axis=0), shift, 0.0)


def _enclose_rotated(numbers: Floats, radians: Floats, pixels: str) -> None:
    """Replace each rotated box by the one that encloses it, written in the same convention."""
    rotated = np.flatnonzero(radians)
    written = numbers[rotated].T
    enclosing = np.empty_like(written)
    corners = (written - _shift(written, pixels)).T.tolist()
    for i, ((x1, y1, x2, y2), angle) in enumerate(zip(corners, radians[rotated], strict=True)):
        enclosing[:, i] = enclosing_rotated((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, angle)
    numbers[rotated] = (enclosing + _shift(enclosing, pixels)).T


def _names_in(contents: list[bytes | str], reader: XmlReader) -> list[str]:
    good = (texts for texts in map(reader.read, contents) if not isinstance(texts, BadFile))
    return [*map(clean_name, {name for texts in good for name in texts[IMAGE_TEXTS::BOX_TEXTS]})]


def _parse_files(source: VocFolder, reader: XmlReader, start: int) -> _Columns:
    stop = start + _FILES_PER_TASK
    contents = source.contents[start : min(stop, source.taken)]
    found = dict(enumerate(map(reader.read, contents), start))
    good = {i: texts for i, texts in found.items() if not isinstance(texts, BadFile)}
    bad = {i: str(error) for i, error in found.items() if isinstance(error, BadFile)}
    try:
        sizes, values = _as_numbers(good.values())
    except BadFile:
        bad |= {i: cause for i, texts in good.items() if (cause := _find_bad_number(texts))}
        good = {i: texts for i, texts in good.items() if i not in bad}
        sizes, values = _as_numbers(good.values())
    return _Columns(
        files=list(good),
        file_names=[texts[0].strip() for texts in good.values()],
        counts=[(len(texts) - IMAGE_TEXTS) // BOX_TEXTS for texts in good.values()],
        sizes=sizes,
        names=[name for texts in good.values() for name in texts[IMAGE_TEXTS::BOX_TEXTS]],
        values=values,
        other_names=_names_in(source.contents[max(start, source.taken) : stop], reader),
        bad_files=[(source.files[index], cause) for index, cause in sorted(bad.items())],
    )


def _as_numbers(files: Collection[Texts]) -> tuple[Floats, Floats]:
    """Convert the texts to the `sizes` and `values` of `_Columns`."""
    as_number = cache(parse_number)  # the same few hundred texts come again and again
    sizes = [as_number(text) for texts in files for text in texts[1:IMAGE_TEXTS]]
    boxes = [*chain.from_iterable(texts[IMAGE_TEXTS:] for texts in files)]
    _, flags, *others = (boxes[column::BOX_TEXTS] for column in range(BOX_TEXTS))
    difficult = [*map(cache(partial(parse_flag, what="<difficult>")), flags)]
    columns = [difficult, *([*map(as_number, texts)] for texts in others)]
    return np.array(sizes, np.float64).reshape(-1, 2), np.array(columns, np.float64).T


def _find_bad_number(texts: Texts) -> str | None:
    """Say which of a file's texts is no number or flag, if any."""
    where = ""
    try:
        _as_numbers([texts[:IMAGE_TEXTS]])
        for position, i in enumerate(range(IMAGE_TEXTS, len(texts), BOX_TEXTS), 1):
            where = f"object {position}: "
            _as_numbers([[*texts[:IMAGE_TEXTS], *texts[i : i + BOX_TEXTS]]])
    except BadFile as error:
        return f"{where}{error}"
    return None
