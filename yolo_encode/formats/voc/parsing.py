"""Parsing Pascal VOC XML files into columns, with their common markup parsed only once.

A tool writes the same tags around different texts. So each file is cut at its texts. Markup that
keeps coming is parsed with a numbered mark for each text, which shows where such files
have their names and numbers. That takes half the time of parsing every file.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import chain, cycle
from operator import call, itemgetter
from typing import Any, NamedTuple

import numpy as np
from lxml import etree
from lxml.etree import _Element as Element

from yolo_encode.formats.bbox import NO_BOX, Floats, enclosing_rotated
from yolo_encode.formats.files import image_ids, storable
from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.parsed import (
    BadFile,
    Parsed,
    convert_each,
    parse_flag,
    parse_in_tasks,
    parse_number,
)
from yolo_encode.formats.voc.source import VocFolder
from yolo_encode.support.parallel import Progress
from yolo_encode.support.text import clean_name, quote, to_text

_TASK_FILES = 1000
# What each value of --pixels subtracts from xmin, ymin, xmax and ymax.
_SHIFTS = {"voc": (1, 1, 0, 0), "exact": (0, 0, 0, 0), "darknet": (1, 1, 1, 1)}

Texts = Sequence[str]
"""The file name, width and height, and then for each box its name, difficult flag, rotation in
degrees, xmin, ymin, xmax and ymax. What is missing is empty."""
_IMAGE_TEXTS, _BOX_TEXTS = 3, 7

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_OTHER_TOOLS = {
    "annotations": "CVAT's own XML",
    "dataset": "dlib's imglab XML",
    "doc": "Colabeler's XML",
    "html": "a web page",
}
_NOT_VOC = "it seems to be {}, not Pascal VOC. Export as Pascal VOC or move it away"

# Only texts that any XML parser would pass on unchanged: printable ASCII, without & < > or ].
_TEXT = re.compile(r">([!-%'-;=?-\\^-~][ -%'-;=?-\\^-~]*+)<")
# Here the texts steer the reading, or `>` and `<` may not be the ends of tags.
_NO_TEMPLATE = re.compile(r"<!|\0|\x1b|polygon|robndbox|attributes", re.I)
_MARK = "\ue000"  # of Unicode's private use area
_Template = Callable[[list[str]], Texts]
# A tag in lower case and without its namespace.
_tag_name: Callable[[object], str] = cache(lambda tag: str(tag).rpartition("}")[2].lower())


class _Columns(NamedTuple):
    """The content of one task's files, or of all of them."""

    label_files: list[str]
    file_names: list[str]
    counts: list[int]
    sizes: Floats  # [n, 2]
    names: list[str]
    values: Floats  # [m, 6]: each box's texts after its name, as numbers
    other_names: list[str]  # in the files outside the split
    bad_files: list[tuple[str, str]]


class XmlReader:
    """Reads files, and keeps a template of any markup that comes twice."""

    def __init__(self) -> None:
        self._parser = etree.XMLParser(
            resolve_entities="internal",  # never a file's or the network's
            remove_comments=True,
            remove_pis=True,
            remove_blank_text=True,
            collect_ids=False,
        )
        self._uses: Counter[int] = Counter()  # by hash, so that markup used once is not kept
        self._templates: dict[tuple[str, ...], _Template | None] = {}

    def read(self, content: bytes | str) -> Texts:
        """Return the texts of what `read_label_file` gave, or raise BadFile."""
        if isinstance(content, str):
            raise BadFile(content)
        # Latin-1 gives each byte a character, so the markup can be turned back into its bytes.
        pieces = _TEXT.split(content.decode("latin-1"))
        markup = tuple(pieces[0::2])
        if template := self._templates.get(markup):
            return template(pieces[1::2])
        self._uses[hash(markup)] += 1
        if self._uses[hash(markup)] == 2:
            self._templates[markup] = _make_template(markup, self._parser)
        return _extract_texts(content, self._parser)


def parse_voc(source: VocFolder, options: ReadOptions, progress: Progress) -> Parsed:
    reader = XmlReader()
    parse = partial(_parse_files, source, reader)
    columns: _Columns = parse_in_tasks(parse, len(source.files), _TASK_FILES, progress)
    names = sorted({*columns.names, *columns.other_names} - {""})
    index_of = {name: index for index, name in enumerate(names)}
    image = np.repeat(np.arange(len(columns.counts)), columns.counts)
    (difficult, degrees), corners = columns.values[:, :2].T, columns.values[:, 2:].copy()
    pixels = options.pixels or "voc"
    # A rotation that is no number is missing, or some attribute that the user defined.
    _enclose_rotated(corners, np.radians(np.where(np.isnan(degrees), 0, degrees)), pixels)
    return Parsed(
        ids=image_ids(columns.label_files, [*map(storable, source.every_file)]),
        file_names=columns.file_names,
        label_files=columns.label_files,
        sizes=columns.sizes,
        boxes_read=sum(columns.counts),
        to_pixels=lambda written: written - _shift(written, pixels),
        corners=corners,
        image=image,
        name_index=np.array([index_of.get(name, -1) for name in columns.names], np.int64),
        kind=difficult.astype(np.uint8),
        names=names,
        other_names=lambda: _names_in(source.read(source.unread), reader),
        bad_files=[("", problem) for problem in source.problems] + columns.bad_files,
        notes=source.notes,
        describe_box=lambda box: f"object {box - np.searchsorted(image, image[box]) + 1}",
    )


def _parse_files(source: VocFolder, reader: XmlReader, task: slice) -> _Columns:
    as_number = cache(parse_number)  # the same few hundred texts come again and again
    as_difficult = cache(partial(parse_flag, what="<difficult>"))
    converters: list[Any] = [cache(clean_name), as_difficult, *[as_number] * 5]  # of a box's texts
    label_files, file_names, counts, sizes, values, bad_files = [], [], [], [], [], []
    for index in range(source.taken)[task]:
        try:
            texts = reader.read(source.contents[index])
            size = as_number(texts[1]), as_number(texts[2])
            converted = map(call, cycle(converters), texts[_IMAGE_TEXTS:])
            values += convert_each(converted, lambda i: f"object {i // _BOX_TEXTS + 1}")
        except BadFile as error:
            bad_files.append((source.files[index], str(error)))
            continue
        label_files.append(storable(source.files[index]))
        file_names.append(texts[0].strip())
        counts.append(len(texts) // _BOX_TEXTS)
        sizes.append(size)
    names, *numbers = (values[column::_BOX_TEXTS] for column in range(_BOX_TEXTS))
    other_names = _names_in(source.contents[max(task.start, source.taken) : task.stop], reader)
    size_table, table = np.reshape(sizes, (-1, 2)), np.array(numbers, np.float64).T
    return _Columns(
        label_files, file_names, counts, size_table, names, table, other_names, bad_files
    )


def _names_in(contents: list[bytes | str], reader: XmlReader) -> list[str]:
    names: set[str] = set()
    for content in contents:
        with suppress(BadFile):
            names.update(reader.read(content)[_IMAGE_TEXTS::_BOX_TEXTS])
    return [*map(clean_name, names)]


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


def _make_template(markup: tuple[str, ...], parser: etree.XMLParser) -> _Template | None:
    """Make a function from the texts between this markup to their file's `Texts`, if possible."""
    if _NO_TEMPLATE.search("".join(markup)):
        return None
    gaps = len(markup) - 1
    marked = "".join(f"{markup[gap]}>&#{ord(_MARK)};{gap}<" for gap in range(gaps)) + markup[-1]
    try:
        found = _extract_texts(marked.encode("latin-1"), parser)
    except BadFile:
        return None
    index_of = {f"{_MARK}{gap}": gap for gap in range(gaps)}
    # Other texts are part of the markup, and so the same in all files that have it.
    fixed = [text for text in dict.fromkeys(found) if text not in index_of]
    if any(_MARK in text for text in fixed):  # a text that has `>` in it was cut in two
        return None
    index_of |= {text: gaps + i for i, text in enumerate(fixed)}
    pick = itemgetter(*(index_of[text] for text in found))
    return lambda texts: pick(texts + fixed)


def _extract_texts(content: bytes, parser: etree.XMLParser) -> Texts:
    root = _parse_xml(content, parser)
    if (tag := _tag_name(root.tag)) != "annotation":
        tool = _OTHER_TOOLS.get(tag, f"another tool's XML, with root {quote(tag)}")
        raise BadFile(_NOT_VOC.format(tool))

    file_name, size, objects = "", ["", ""], []
    for child in root:
        tag = _tag_name(child.tag)
        if tag == "object":
            objects.append(child)
        elif tag == "size":
            size = _child_texts(child, ("width", "height"))
        elif tag == "filename":
            file_name = child.text or ""
        elif tag == "objects":
            objects += child
        elif tag == "imagesize":
            raise BadFile(_NOT_VOC.format("MIT LabelMe's XML"))
    is_nested = len([*root.iter("{*}object")]) > len(objects)
    if is_nested or (not objects and any(_tag_name(x.tag) == "bndbox" for x in root.iter())):
        raise BadFile("it has a <bndbox> that is not in an <object> directly under <annotation>")
    boxes = convert_each(map(_object_texts, objects), lambda index: f"object {index + 1}")
    return [file_name, *size, *chain(*boxes)]


def _parse_xml(content: bytes, parser: etree.XMLParser) -> Element:
    try:
        return etree.fromstring(content.lstrip(), parser)
    except etree.XMLSyntaxError as error:
        problem = " ".join(error.msg.split())
    # A declaration may be all that is wrong: .NET tools declare UTF-16, and then save UTF-8.
    with suppress(etree.XMLSyntaxError, ValueError):
        return etree.fromstring(re.sub(r"\A\s*<\?xml[^>]*>", "", to_text(content)), parser)
    if not content.strip():
        raise BadFile("the file is empty")
    if "Excessive depth" in problem:
        raise BadFile("its tags are nested deeper than the limit of 256")
    advice = ". Save it as UTF-8" if "encoding" in problem else ""
    raise BadFile(f"malformed XML ({problem}){advice}")


def _object_texts(element: Element) -> list[str]:
    """Return the texts of an object's box, or of each of its boxes if it has several."""
    name, difficult, degrees, boxes, outline = "", "", "", [], None
    for child in element:
        tag = _tag_name(child.tag)
        if tag == "name":
            name = child.text or ""
        elif tag == "bndbox" and len(child):
            boxes.append(_child_texts(child, _CORNERS))
        elif tag == "difficult":
            difficult = child.text or ""
        elif tag in ("polygon", "robndbox"):
            outline = child
        elif tag == "attributes":
            pairs = (_child_texts(attribute, ("name", "value")) for attribute in child)  # CVAT's
            degrees = next((value for key, value in pairs if key.strip().lower() == "rotation"), "")
    if not boxes:
        box = NO_BOX if outline is None else _enclosing_box(outline)
        return [name, difficult, "", *map(str, box)]
    return [text for corners in boxes for text in (name, difficult, degrees, *corners)]


def _child_texts(element: Element, tags: tuple[str, ...]) -> list[str]:
    texts = {_tag_name(child.tag): child.text for child in element}
    return [texts.get(tag) or "" for tag in tags]


def _enclosing_box(outline: Element) -> list[float]:
    if _tag_name(outline.tag) == "robndbox":
        texts = _child_texts(outline, ("cx", "cy", "w", "h", "angle"))
        return enclosing_rotated(*map(parse_number, texts))
    # Points are <x1>, <y1>, <x2> ..., or <pt><x/><y/></pt>.
    leaves = [(_tag_name(leaf.tag).rstrip("0123456789"), leaf.text) for leaf in outline.iter()]
    xs, ys = ([parse_number(text) for tag, text in leaves if tag == axis] for axis in "xy")
    if not xs or len(xs) != len(ys) or not all(map(math.isfinite, xs + ys)):
        return NO_BOX
    return [min(xs), min(ys), max(xs), max(ys)]
