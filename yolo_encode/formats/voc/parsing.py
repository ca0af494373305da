"""Pascal VOC XML to columns."""

from collections.abc import Collection, Sequence
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_encode.formats.bbox import enclosing_rotated
from yolo_encode.formats.files import image_ids, storable
from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.parsed import BadFile, Parsed, flag, number
from yolo_encode.formats.voc.document import BOX_TEXTS, IMAGE_TEXTS, Reader, Texts
from yolo_encode.formats.voc.source import VocFolder
from yolo_encode.support.parallel import Progress, in_processes
from yolo_encode.support.text import clean_name

_FILES_A_TASK = 1000
# What each value of --pixels takes from xmin, ymin, xmax and ymax.
_SHIFTS = {"voc": (1, 1, 0, 0), "exact": (0, 0, 0, 0), "darknet": (1, 1, 1, 1)}


class _Run(NamedTuple):
    """What some files hold."""

    files: list[int]
    file_names: list[str]
    counts: list[int]
    sizes: NDArray[np.float64]  # [n, 2]
    names: list[str]
    values: NDArray[np.float64]  # [m, 6]: each box's texts after its name, as numbers
    other_names: list[str]
    bad_files: list[tuple[str, str]]


def parse_voc(source: VocFolder, reading: ReadOptions, progress: Progress) -> Parsed:
    starts = range(0, len(source.files), _FILES_A_TASK)
    reader = Reader()
    parsed = in_processes(partial(_parse_run, source, reader), starts)
    runs = [*progress(parsed, len(starts), "Parsing")] or [_parse_run(source, reader, 0)]
    whole = _Run(*map(_joined, zip(*runs, strict=True)))

    cleaned = {name: clean_name(name) for name in {*whole.names, *whole.other_names}}
    names = sorted(set(cleaned.values()) - {""})
    places = {name: place for place, name in enumerate(names)}
    code = {written: places.get(name, -1) for written, name in cleaned.items()}
    image = np.repeat(np.arange(len(whole.files)), whole.counts)
    paths = [storable(source.files[index]) for index in whole.files]
    difficult, degrees, numbers = whole.values[:, 0], whole.values[:, 1], whole.values[:, 2:].copy()
    pixels = reading.pixels or "voc"
    # A rotation that is no number is missing, or some attribute of the user's own.
    _turn(numbers, np.radians(np.where(np.isnan(degrees), 0, degrees)), pixels)
    return Parsed(
        ids=image_ids(paths, [*map(storable, source.every_file)]),
        file_names=whole.file_names,
        label_files=paths,
        sizes=whole.sizes,
        boxes_read=sum(whole.counts),
        to_pixels=lambda corners: corners - _shift(corners, pixels),
        numbers=numbers,
        image=image,
        name=np.array([code[name] for name in whole.names], np.int64),
        kind=difficult.astype(np.uint8),
        names=names,
        other_names=lambda: _names_in(source.read(source.unread), reader),
        bad_files=[("", problem) for problem in source.selection.problems] + whole.bad_files,
        notes=source.selection.notes,
        name_box=lambda box: f"object {box - np.searchsorted(image, image[box]) + 1}",
    )


def _joined(parts: Sequence[Any]) -> Any:
    return [*chain(*parts)] if isinstance(parts[0], list) else np.concatenate(parts)


def _shift(corners: NDArray[np.float64], pixels: str) -> NDArray[np.float64]:
    """What `--pixels` takes from each of `[4, n]` corners."""
    shift = np.array(_SHIFTS[pixels], np.float64)[:, None]
    if pixels != "voc":
        return shift
    # A box with a fractional corner is continuous already, as CVAT and VoTT write them.
    return np.where((corners == np.floor(corners)).all(axis=0), shift, 0.0)


def _turn(numbers: NDArray[np.float64], radians: NDArray[np.float64], pixels: str) -> None:
    """Replace each rotated box by the one that encloses it, written in the same convention."""
    turned = np.flatnonzero(radians)
    written = numbers[turned].T
    enclosing = np.empty_like(written)
    corners = (written - _shift(written, pixels)).T.tolist()
    for at, ((x1, y1, x2, y2), angle) in enumerate(zip(corners, radians[turned], strict=True)):
        enclosing[:, at] = enclosing_rotated((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, angle)
    numbers[turned] = (enclosing + _shift(enclosing, pixels)).T


def _names_in(contents: list[bytes | str], reader: Reader) -> list[str]:
    good = (texts for texts in map(reader.read, contents) if not isinstance(texts, BadFile))
    return [*map(clean_name, {name for texts in good for name in texts[IMAGE_TEXTS::BOX_TEXTS]})]


def _parse_run(source: VocFolder, reader: Reader, start: int) -> _Run:
    stop = start + _FILES_A_TASK
    found = dict(
        enumerate(map(reader.read, source.contents[start : min(stop, source.taken)]), start)
    )
    good = {index: own for index, own in found.items() if not isinstance(own, BadFile)}
    bad = {index: str(own) for index, own in found.items() if isinstance(own, BadFile)}
    try:
        sizes, values = _as_numbers(good.values())
    except BadFile:
        bad |= {index: cause for index, own in good.items() if (cause := _bad_number(own))}
        good = {index: own for index, own in good.items() if index not in bad}
        sizes, values = _as_numbers(good.values())
    return _Run(
        files=list(good),
        file_names=[own[0].strip() for own in good.values()],
        counts=[(len(own) - IMAGE_TEXTS) // BOX_TEXTS for own in good.values()],
        sizes=sizes,
        names=[name for own in good.values() for name in own[IMAGE_TEXTS::BOX_TEXTS]],
        values=values,
        other_names=_names_in(source.contents[max(start, source.taken) : stop], reader),
        bad_files=[(source.files[index], cause) for index, cause in sorted(bad.items())],
    )


def _as_numbers(files: Collection[Texts]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The `sizes` and `values` of a `_Run`."""
    as_number = cache(number)  # the same few hundred texts come again and again
    sizes = [as_number(text) for own in files for text in own[1:IMAGE_TEXTS]]
    boxes = [*chain.from_iterable(own[IMAGE_TEXTS:] for own in files)]
    _, flags, *others = (boxes[column::BOX_TEXTS] for column in range(BOX_TEXTS))
    difficult = [*map(cache(partial(flag, what="<difficult>")), flags)]
    columns = [difficult, *([*map(as_number, texts)] for texts in others)]
    return np.array(sizes, np.float64).reshape(-1, 2), np.array(columns, np.float64).T


def _bad_number(texts: Texts) -> str | None:
    """Why a file's texts are not all numbers and flags, if they are not."""
    where = ""
    try:
        _as_numbers([texts[:IMAGE_TEXTS]])
        for place, at in enumerate(range(IMAGE_TEXTS, len(texts), BOX_TEXTS), 1):
            where = f"object {place}: "
            _as_numbers([[*texts[:IMAGE_TEXTS], *texts[at : at + BOX_TEXTS]]])
    except BadFile as error:
        return f"{where}{error}"
    return None
