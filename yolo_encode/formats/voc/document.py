"""Reading the texts of VOC XML files, parsing the markup that they share only once.

A tool writes the same tags around different texts. So each file is cut at its texts. Markup that
keeps coming is parsed with a numbered mark in place of each text, which shows where such files
have their names and numbers. That takes half the time of parsing every file.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from operator import itemgetter

from lxml import etree
from lxml.etree import _Element as Element

from yolo_encode.formats.bbox import NO_BOX, enclosing_rotated
from yolo_encode.formats.parsed import BadFile, parse_number
from yolo_encode.support.text import quote, to_text

Texts = Sequence[str]
"""The file name, width and height, and then for each box its name, difficult flag, rotation in
degrees, xmin, ymin, xmax and ymax. What is missing is empty."""
IMAGE_TEXTS, BOX_TEXTS = 3, 7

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


class _TagNames(dict[object, str]):
    """Each tag in lower case and without its namespace, worked out once."""

    def __missing__(self, tag: object) -> str:
        return self.setdefault(tag, str(tag).rpartition("}")[2].lower())


_TAG_NAME = _TagNames()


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

    def read(self, content: bytes | str) -> Texts | BadFile:
        """Return the texts of what `read_label_file` gave, or what is wrong with the file."""
        if isinstance(content, str):
            return BadFile(content)
        # Latin-1 gives each byte a character, so the markup can be turned back into its bytes.
        pieces = _TEXT.split(content.decode("latin-1"))
        markup = tuple(pieces[0::2])
        if template := self._templates.get(markup):
            return template(pieces[1::2])
        self._uses[hash(markup)] += 1
        if self._uses[hash(markup)] == 2:
            self._templates[markup] = _make_template(markup, self._parser)
        try:
            return _extract_texts(content, self._parser)
        except BadFile as error:
            return error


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
    if (tag := _TAG_NAME[root.tag]) != "annotation":
        tool = _OTHER_TOOLS.get(tag, f"another tool's XML, with root {quote(tag)}")
        raise BadFile(_NOT_VOC.format(tool))

    file_name, size, objects = "", ["", ""], []
    for child in root:
        tag = _TAG_NAME[child.tag]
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
    if not objects and any(_TAG_NAME[inner.tag] == "bndbox" for inner in root.iter()):
        raise BadFile("its <bndbox> is not in an <object> directly under <annotation>")
    boxes: list[str] = []
    for element in objects:
        try:
            boxes += _object_texts(element)
        except BadFile as error:
            raise BadFile(f"object {len(boxes) // BOX_TEXTS + 1}: {error}") from None
    return [file_name, *size, *boxes]


def _parse_xml(content: bytes, parser: etree.XMLParser) -> Element:
    try:
        return etree.fromstring(content.lstrip(), parser)
    except etree.XMLSyntaxError as error:
        problem = _describe_syntax_error(content, error)
    # A declaration may be all that is wrong: .NET tools declare UTF-16, and then save UTF-8.
    try:
        return etree.fromstring(re.sub(r"\A\s*<\?xml[^>]*>", "", to_text(content)), parser)
    except (etree.XMLSyntaxError, ValueError):
        raise BadFile(problem) from None


def _object_texts(element: Element) -> list[str]:
    """Return the texts of an object's box, or of each of its boxes if it has several."""
    name, difficult, degrees, boxes, outline = "", "", "", [], None
    for child in element:
        tag = _TAG_NAME[child.tag]
        if tag == "name":
            name = child.text or ""
        elif tag == "bndbox" and len(child):
            boxes.append(_child_texts(child, _CORNERS))
        elif tag == "difficult":
            difficult = child.text or ""
        elif tag in ("polygon", "robndbox"):
            outline = child
        elif tag == "attributes":
            degrees = _rotation(child)
    if not boxes:
        box = NO_BOX if outline is None else _enclosing_box(outline)
        return [name, difficult, "", *map(str, box)]
    return [text for corners in boxes for text in (name, difficult, degrees, *corners)]


def _rotation(attributes: Element) -> str:
    """Find the angle among the attributes that CVAT writes."""
    for attribute in attributes:
        name, value = _child_texts(attribute, ("name", "value"))
        if name.strip().lower() == "rotation":
            return value
    return ""


def _child_texts(element: Element, tags: tuple[str, ...]) -> list[str]:
    texts = {_TAG_NAME[child.tag]: child.text for child in element}
    return [texts.get(tag) or "" for tag in tags]


def _enclosing_box(outline: Element) -> list[float]:
    if _TAG_NAME[outline.tag] == "robndbox":
        return enclosing_rotated(
            *map(parse_number, _child_texts(outline, ("cx", "cy", "w", "h", "angle")))
        )
    # Points are <x1>, <y1>, <x2> ..., or <pt><x/><y/></pt>.
    leaves = [(_TAG_NAME[leaf.tag].rstrip("0123456789"), leaf.text) for leaf in outline.iter()]
    xs, ys = ([parse_number(text) for tag, text in leaves if tag == axis] for axis in "xy")
    if not xs or len(xs) != len(ys) or not all(map(math.isfinite, xs + ys)):
        return NO_BOX
    return [min(xs), min(ys), max(xs), max(ys)]


def _describe_syntax_error(content: bytes, error: etree.XMLSyntaxError) -> str:
    if not content.strip():
        return "the file is empty"
    if "Excessive depth" in error.msg:
        return "its tags are nested deeper than the limit of 256"
    advice = ". Save it as UTF-8" if "encoding" in error.msg else ""
    return f"malformed XML ({' '.join(error.msg.split())}){advice}"
