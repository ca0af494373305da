"""Decoding a COCO file's JSON in pieces, for all cores and little memory.

The file is cut where one image or annotation seems to end and the next to begin, and each piece is
closed into a whole document. A cut is only a guess until the piece before it has decoded with
that list still open. That proves it, so the result is always the whole file's.
"""

import json
import re
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import islice, pairwise
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import msgspec

from yolo_encode.formats.coco.source import LISTS, JsonFile
from yolo_encode.formats.parsed import BadFile
from yolo_encode.support.parallel import Progress, in_processes

Entry = TypeVar("Entry")
Result = TypeVar("Result")

PIECE_BYTES = 4 << 20
_SEARCH_BYTES = 1 << 17
_BETWEEN_OBJECTS = re.compile(r"\}\s*(,)\s*(?=\{)")
_SENTINEL_ID = "\0 the list goes on"
_CLOSING = b',{"id":%b,"bbox":[0,0,0,0]}]}' % msgspec.json.encode(_SENTINEL_ID)
_ABSENT = msgspec.Raw(b"")


# Values are `Any`, so that one odd value costs one box and not the file.
class Annotation(msgspec.Struct, gc=False, kw_only=True):
    segmentation: msgspec.Raw = _ABSENT  # decoded only for a sample, or where there is no bbox
    iscrowd: Any = 0
    image_id: Any = None
    bbox: Any = None
    category_id: Any = None
    id: Any = None
    ignore: Any = 0
    attributes: Any = None
    bbox_mode: Any = None
    caption: msgspec.Raw = _ABSENT
    segments_info: msgspec.Raw = _ABSENT


class PlainAnnotation(Annotation, kw_only=True):
    """The usual annotation, whose types spare a third of the decoding and all checks after it."""

    bbox: tuple[float, float, float, float]
    ignore: Literal[0] = 0
    attributes: None = None
    bbox_mode: None = None


class Image(msgspec.Struct, gc=False):
    file_name: Any = None
    height: Any = None
    width: Any = None
    id: Any = None
    coco_url: msgspec.Raw = _ABSENT


class Category(msgspec.Struct, gc=False):
    id: Any = None
    name: Any = None


class Piece(msgspec.Struct, Generic[Entry]):
    """The lists that start in a piece, and the rest of one that started before it."""

    images: list[Image] | None = None
    annotations: list[Entry] | None = None
    categories: list[Category] | None = None
    more_images: list[Image] = msgspec.field(default=[], name="the rest of images")
    more_annotations: list[Entry] = msgspec.field(default=[], name="the rest of annotations")

    @property
    def started(self) -> list[str]:
        return [name for name in LISTS if getattr(self, name) is not None]


_FAST_DECODER = msgspec.json.Decoder(Piece[PlainAnnotation])
_LENIENT_DECODER = msgspec.json.Decoder(Piece[Annotation])


class _Cut(NamedTuple):
    offset: int  # of a comma
    inside: str | None  # the name of its list; None for the file's two ends


class _WrongCut(Exception):
    pass


def map_pieces(
    file: JsonFile, function: Callable[[Piece[Any]], Result], progress: Progress
) -> list[Result]:
    """Apply `function` to each piece in worker processes, and list the results in file order."""
    if not file.size:
        raise BadFile("the file is empty")

    def process(span: tuple[_Cut, _Cut]) -> tuple[list[str], Result]:
        piece = _read_piece(file, *span)
        return piece.started, function(piece)

    cuts = [_find_cut(file, offset) for offset in range(PIECE_BYTES, file.size, PIECE_BYTES)]
    end = _Cut(file.size, None)
    spans = list(pairwise([_Cut(-1, None), *filter(None, cuts), end]))
    proven: list[tuple[list[str], Result]] = []
    try:
        with closing(in_processes(process, spans)) as results:
            proven.extend(progress(results, len(spans), "Parsing"))
    except _WrongCut:
        proven.append(process((spans[len(proven)][0], end)))
    keys = [key for started, _ in proven for key in started]
    file.check_lists(keys)
    _refuse_repeated_lists(keys)
    return [result for _, result in proven]


def _refuse_repeated_lists(keys: list[str]) -> None:
    for name in LISTS:
        if keys.count(name) > 1:
            raise BadFile(f'it has the key "{name}" twice. Join the two lists')


def _find_cut(file: JsonFile, start: int) -> _Cut | None:
    """Find a comma before what looks like an annotation or an image, soon after `start`."""
    # Latin-1 keeps one character for each byte.
    text = file.read(start, start + min(_SEARCH_BYTES, PIECE_BYTES)).decode("latin-1")
    for match in islice(_BETWEEN_OBJECTS.finditer(text), 64):
        with suppress(ValueError, RecursionError):
            keys = json.JSONDecoder().raw_decode(text, match.end())[0].keys()
            if {"image_id", "category_id"} <= keys:
                return _Cut(start + match.start(1), "annotations")
            if {"id", "file_name"} <= keys or {"id", "coco_url"} <= keys:
                return _Cut(start + match.start(1), "images")
    return None


def _read_piece(file: JsonFile, first: _Cut, last: _Cut) -> Piece[Any]:
    start = first.offset + 1
    before = b'{"the rest of %b":[' % first.inside.encode() if first.inside else b""
    after = _CLOSING if last.inside else b""
    try:
        piece = _decode(file.read(start, last.offset, before, after))
    except json.JSONDecodeError as error:
        if after and error.pos >= len(error.doc) - len(after):
            raise _WrongCut from None
        raise _syntax_error(file, start, error) from None
    except UnicodeError:
        raise BadFile("its text is not valid UTF-8. Save it as UTF-8") from None
    except RecursionError:
        raise BadFile("its JSON is nested deeper than the limit") from None
    except ValueError as error:
        where = f", counting from byte {start:,}" if start else ""
        raise BadFile(f"it is not laid out as COCO: {error}{where}") from None
    if last.inside:
        still_open = getattr(piece, last.inside) or getattr(piece, f"more_{last.inside}")
        if not still_open or still_open.pop().id != _SENTINEL_ID:
            raise _WrongCut
    if piece.annotations and not (first := piece.annotations[0]).bbox:
        if first.segments_info:
            file.refuse(
                "a panoptic file. Give the instances file, or convert it to detection format"
            )
        if first.caption and not first.segmentation:
            file.refuse("a captions file, which has no boxes. Give the instances file")
    return piece


def _syntax_error(file: JsonFile, start: int, error: json.JSONDecodeError) -> BadFile:
    offsets = range(0, start, PIECE_BYTES)
    lines_above = sum(file.read(i, min(i + PIECE_BYTES, start)).count(b"\n") for i in offsets)
    near = error.doc[max(error.pos - 30, 0) : error.pos + 10]
    cause = "it ends too early" if error.pos >= len(error.doc.rstrip()) else error.msg
    return BadFile(f"malformed JSON in line {lines_above + error.lineno}, at {near!r}: {cause}")


def _decode(data: bytearray) -> Piece[Any]:
    """Decode a COCO document, or raise ValueError or BadFile."""
    with suppress(ValueError):
        try:
            piece: Piece[Any] = _FAST_DECODER.decode(data)
        except msgspec.ValidationError:
            piece = _LENIENT_DECODER.decode(data)
        # Of a repeated key msgspec keeps the last value, which would lose entries without a word.
        if all(data.count(f'"{name}"'.encode()) == 1 for name in piece.started):
            return piece
    return _LENIENT_DECODER.decode(_to_strict_json(data))


def _to_strict_json(data: bytearray) -> bytes:
    """Re-encode with Python's parser, which takes a BOM, UTF-16, NaN and Infinity (as null)."""
    keys: list[str] = []

    def remember_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        keys[:] = [key for key, _ in pairs]  # the outermost object ends last
        return dict(pairs)

    document = json.loads(data, object_pairs_hook=remember_keys, parse_constant=lambda _: None)
    _refuse_repeated_lists(keys)
    try:
        return msgspec.json.encode(document)
    except UnicodeEncodeError:
        # Half a character, which JSON can hold and UTF-8 cannot, becomes the text of its escape.
        text = json.dumps(document, ensure_ascii=False)
        return re.sub(r"[\ud800-\udfff]", lambda half: rf"\\u{ord(half[0]):x}", text).encode()
