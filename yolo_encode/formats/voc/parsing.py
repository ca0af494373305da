"""Pascal VOC XML to columns."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from lxml import etree
from lxml.etree import _Element as Element
from numpy.typing import NDArray

from yolo_encode.formats.files import image_ids, storable
from yolo_encode.formats.parsed import BadFile, Parsed
from yolo_encode.formats.settings import Reading
from yolo_encode.formats.values import enclosing_rotated, flag, number
from yolo_encode.formats.voc.source import VocFolder
from yolo_encode.support.parallel import in_processes
from yolo_encode.support.progress import Progress
from yolo_encode.support.text import clean_name, quote, to_text

_FILES_A_TASK = 1000
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_NO_BOX = [math.nan] * 4
# What each value of --pixels takes from xmin, ymin, xmax and ymax.
_SHIFTS = {"voc": (1, 1, 0, 0), "exact": (0, 0, 0, 0), "darknet": (1, 1, 1, 1)}
_OTHER_TOOLS = {
    "annotations": "CVAT's own XML",
    "dataset": "dlib's imglab XML",
    "doc": "Colabeler's XML",
    "html": "a web page",
}


class _PlainTags(dict[object, str]):
    """Each tag in lower case and without its namespace, worked out once."""

    def __missing__(self, tag: object) -> str:
        return self.setdefault(tag, str(tag).rpartition("}")[2].lower())


_PLAIN = _PlainTags()


@dataclass
class _Columns:
    """What a run of files holds. `files`, `file_names` and `counts` have an entry an image."""

    files: list[int] = field(default_factory=list)
    file_names: list[str] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    sizes: list[float] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    numbers: list[float] = field(default_factory=list)
    difficult: list[bool] = field(default_factory=list)
    degrees: list[float] = field(default_factory=list)
    other_names: list[str] = field(default_factory=list)
    bad_files: list[tuple[str, str]] = field(default_factory=list)


def parse_voc(source: VocFolder, reading: Reading, progress: Progress) -> Parsed:
    starts = range(0, len(source.files), _FILES_A_TASK)
    whole = _Columns(bad_files=[("", problem) for problem in source.selection.problems])
    for part in progress(in_processes(partial(_parse_run, source), starts), len(starts), "Parsing"):
        for column, values in vars(part).items():
            getattr(whole, column).extend(values)

    cleaned = {name: clean_name(name) for name in {*whole.names, *whole.other_names}}
    names = sorted(set(cleaned.values()) - {""})
    places = {name: place for place, name in enumerate(names)}
    code = {written: places.get(name, -1) for written, name in cleaned.items()}
    image = np.repeat(np.arange(len(whole.files)), whole.counts)
    paths = [storable(source.files[index]) for index in whole.files]
    pixels, numbers = reading.pixels or "voc", np.array(whole.numbers).reshape(-1, 4)
    _turn(numbers, np.radians(whole.degrees), pixels)
    return Parsed(
        ids=image_ids(paths, [*map(storable, source.every_file)]),
        file_names=whole.file_names,
        label_files=paths,
        sizes=np.array(whole.sizes).reshape(-1, 2),
        boxes_read=sum(whole.counts),
        to_pixels=lambda corners: corners - _shift(corners, pixels),
        numbers=numbers,
        image=image,
        name=np.array([code[name] for name in whole.names], np.int64),
        kind=np.array(whole.difficult, np.uint8),
        names=names,
        other_names=lambda: _names_in(source.read(source.unread)),
        bad_files=whole.bad_files,
        notes=source.selection.notes,
        name_box=lambda box: f"object {box - np.searchsorted(image, image[box]) + 1}",
    )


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


def _names_in(contents: list[bytes | str]) -> list[str]:
    parser, names = _parser(), set[str]()
    for content in contents:
        with suppress(BadFile):
            names.update(name for name, *_ in _parse_file(content, parser)[2])
    return [*map(clean_name, names)]


def _parser() -> etree.XMLParser:
    return etree.XMLParser(
        resolve_entities="internal",  # never a file's or the network's
        remove_comments=True,
        remove_pis=True,
        remove_blank_text=True,
        collect_ids=False,
    )


def _parse_run(source: VocFolder, start: int) -> _Columns:
    parser, out = _parser(), _Columns()
    for index in range(start, min(start + _FILES_A_TASK, len(source.files))):
        taken = index < source.taken
        try:
            file_name, size, objects = _parse_file(source.contents[index], parser)
        except BadFile as error:
            if taken:
                out.bad_files.append((source.files[index], str(error)))
            continue
        if not taken:
            out.other_names += [name for name, *_ in objects]
            continue
        out.files.append(index)
        out.file_names.append(file_name)
        out.counts.append(len(objects))
        out.sizes += size
        for name, difficult, corners, degrees in objects:
            out.names.append(name)
            out.difficult.append(difficult)
            out.numbers += corners
            out.degrees.append(degrees)
    return out


_Object = tuple[str, bool, list[float], float]  # name, difficult, corners, degrees


def _parse_file(
    content: bytes | str, parser: etree.XMLParser
) -> tuple[str, list[float], list[_Object]]:
    if isinstance(content, str):
        raise BadFile(content)
    root = _document(content, parser)
    if (tag := _PLAIN[root.tag]) != "annotation":
        raise BadFile(
            _not_voc(_OTHER_TOOLS.get(tag, f"another tool's XML, with root {quote(tag)}"))
        )

    file_name, size, elements = "", [math.nan] * 2, []
    for child in root:
        tag = _PLAIN[child.tag]
        if tag == "object":
            elements.append(child)
        elif tag == "size":
            size = _numbers(child, ("width", "height"))
        elif tag == "filename":
            file_name = (child.text or "").strip()
        elif tag == "objects":
            elements += child
        elif tag == "imagesize":
            raise BadFile(_not_voc("MIT LabelMe's XML"))
    if not elements and any(_PLAIN[inner.tag] == "bndbox" for inner in root.iter()):
        raise BadFile("its <bndbox> is not in an <object> directly under <annotation>")
    objects: list[_Object] = []
    for element in elements:
        try:
            objects += _parse_object(element)
        except BadFile as error:
            raise BadFile(f"object {len(objects) + 1}: {error}") from None
    return file_name, size, objects


def _document(content: bytes, parser: etree.XMLParser) -> Element:
    try:
        return etree.fromstring(content.lstrip(), parser)
    except etree.XMLSyntaxError as error:
        problem = _syntax_problem(content, error)
    # A declaration may be all that is wrong: .NET tools declare UTF-16, and then save UTF-8.
    try:
        return etree.fromstring(re.sub(r"\A\s*<\?xml[^>]*>", "", to_text(content)), parser)
    except (etree.XMLSyntaxError, ValueError):
        raise BadFile(problem) from None


def _parse_object(element: Element) -> list[_Object]:
    """One entry, or one for each `<bndbox>` where an object has several."""
    name, difficult, boxes, outline, degrees = "", False, [], None, 0.0
    for child in element:
        tag = _PLAIN[child.tag]
        if tag == "name":
            name = child.text or ""
        elif tag == "bndbox" and len(child):
            boxes.append(_numbers(child, _CORNERS))
        elif tag == "difficult":
            difficult = flag(child.text, "<difficult>")
        elif tag in ("polygon", "robndbox"):
            outline = child
        elif tag == "attributes":
            degrees = _rotation(child)
    if not boxes:
        return [(name, difficult, _NO_BOX if outline is None else _enclosing(outline), 0.0)]
    return [(name, difficult, corners, degrees) for corners in boxes]


def _rotation(attributes: Element) -> float:
    """CVAT's `rotation`, in degrees. One that is no number is the user's own attribute."""
    for attribute in attributes:
        texts = {_PLAIN[child.tag]: (child.text or "").strip() for child in attribute}
        if texts.get("name", "").lower() == "rotation":
            degrees = number(texts.get("value"))
            return 0.0 if math.isnan(degrees) else degrees
    return 0.0


def _numbers(element: Element, tags: tuple[str, ...]) -> list[float]:
    texts = {_PLAIN[child.tag]: child.text for child in element}
    return [number(texts.get(tag)) for tag in tags]


def _enclosing(outline: Element) -> list[float]:
    if _PLAIN[outline.tag] == "robndbox":
        return enclosing_rotated(*_numbers(outline, ("cx", "cy", "w", "h", "angle")))
    # Points are <x1>, <y1>, <x2> ..., or <pt><x/><y/></pt>.
    leaves = [(_PLAIN[leaf.tag].rstrip("0123456789"), leaf.text) for leaf in outline.iter()]
    xs, ys = ([number(text) for tag, text in leaves if tag == axis] for axis in "xy")
    if not xs or len(xs) != len(ys) or not all(map(math.isfinite, xs + ys)):
        return _NO_BOX
    return [min(xs), min(ys), max(xs), max(ys)]


def _not_voc(seems: str) -> str:
    return f"it seems to be {seems}, not Pascal VOC. Export as Pascal VOC or move it away"


def _syntax_problem(content: bytes, error: etree.XMLSyntaxError) -> str:
    if not content.strip():
        return "the file is empty"
    if "Excessive depth" in error.msg:
        return "its tags are nested deeper than the limit of 256"
    advice = ". Save it as UTF-8" if "encoding" in error.msg else ""
    return f"malformed XML ({' '.join(error.msg.split())}){advice}"
