"""Decoding a COCO file in pieces, for all cores and little memory.

The file is cut where one annotation seems to end and the next to begin, and each piece is closed
into a document of its own. A cut is only a guess until the piece before it has decoded with its
`annotations` list still open. That proves it, so the result is always the whole file's.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import islice
from typing import Any, TypeVar

import msgspec

from yolo_encode.formats.coco.source import JsonFile
from yolo_encode.formats.parsed import BadFile
from yolo_encode.support.parallel import in_processes
from yolo_encode.support.progress import Progress

Result = TypeVar("Result")

PIECE_BYTES = 4 << 20
_SEARCH_BYTES = 1 << 17
_BETWEEN_OBJECTS = re.compile(r"\}\s*(,)\s*(?=\{)")
_OPENING = b'{"annotations":['
_MARK = "\0 the list goes on"
_CLOSING = b',{"id":%b}]}' % msgspec.json.encode(_MARK)
_ABSENT = msgspec.Raw(b"")


# Values are `Any`, so that one odd value costs one box and not the file.
class Annotation(msgspec.Struct, gc=False):
    segmentation: msgspec.Raw = _ABSENT  # never decoded while there is a bbox
    iscrowd: Any = 0
    image_id: Any = None
    bbox: Any = None
    category_id: Any = None
    id: Any = None
    ignore: Any = 0
    caption: msgspec.Raw = _ABSENT
    segments_info: msgspec.Raw = _ABSENT


class Image(msgspec.Struct, gc=False):
    file_name: Any = None
    height: Any = None
    width: Any = None
    id: Any = None
    coco_url: msgspec.Raw = _ABSENT


class Category(msgspec.Struct, gc=False):
    id: Any = None
    name: Any = None


class Piece(msgspec.Struct):
    images: list[Image] | None = None
    annotations: list[Annotation] | None = None
    categories: list[Category] | None = None


_DECODER = msgspec.json.Decoder(Piece)


class _WrongCut(Exception):
    pass


def map_pieces(
    file: JsonFile, work: Callable[[Piece], Result], progress: Progress
) -> Iterator[Result]:
    """`work` on each piece, in file order."""

    def decoded(span: tuple[int, int]) -> Result:
        return work(_decode(file, *span))

    commas = [c for at in range(PIECE_BYTES, file.size, PIECE_BYTES) for c in _cut_after(file, at)]
    spans = list(zip([0, *(comma + 1 for comma in commas)], [*commas, file.size], strict=True))
    proven = 0
    try:
        with closing(in_processes(decoded, spans)) as results:
            for result in progress(results, len(spans), "Parsing"):
                yield result
                proven += 1
    except _WrongCut:
        yield decoded((spans[proven][0], file.size))


def _cut_after(file: JsonFile, start: int) -> list[int]:
    """The place of a comma before what looks like an annotation, if one is near."""
    # Latin-1 keeps one character for each byte.
    text = file.read(start, start + min(_SEARCH_BYTES, PIECE_BYTES)).decode("latin-1")
    for match in islice(_BETWEEN_OBJECTS.finditer(text), 64):
        with suppress(ValueError, RecursionError):
            keys = json.JSONDecoder().raw_decode(text, match.end())[0].keys()
            if {"image_id", "category_id"} <= keys:
                return [start + match.start(1)]
    return []


def _piece(data: bytearray) -> Piece:
    # Of a repeated key msgspec keeps the last value, which would lose boxes without a word.
    if data.count(b'"annotations"') < 2:
        with suppress(ValueError):
            return _DECODER.decode(data)
    # Python's parser also takes NaN, Infinity, a BOM and UTF-16. NaN comes out as null.
    document = json.loads(data, object_pairs_hook=_with_one_annotations_key)
    return _DECODER.decode(msgspec.json.encode(document))


def _with_one_annotations_key(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs) and [key for key, _ in pairs].count("annotations") > 1:
        raise BadFile('it has the key "annotations" twice. Join the two lists')
    return fields


def _decode(file: JsonFile, start: int, stop: int) -> Piece:
    before, after = _OPENING if start else b"", _CLOSING if stop < file.size else b""
    data = file.read(start, stop, before, after)
    try:
        piece = _piece(data)
    except json.JSONDecodeError as error:
        if after and error.pos >= len(error.doc) - len(after):
            raise _WrongCut from None
        starts = range(0, start, PIECE_BYTES)
        above = sum(file.read(at, min(at + PIECE_BYTES, start)).count(b"\n") for at in starts)
        near = error.doc[max(error.pos - 30, 0) : error.pos + 10]
        cause = "it ends too early" if error.pos >= len(error.doc.rstrip()) else error.msg
        raise BadFile(
            f"malformed JSON in line {above + error.lineno}, at {near!r}: {cause}"
        ) from None
    except UnicodeError:
        raise BadFile("its text is not valid UTF-8. Save it as UTF-8") from None
    except RecursionError:
        raise BadFile("its JSON is nested deeper than the limit") from None
    except ValueError as error:
        where = f", counting from byte {start:,}" if start else ""
        raise BadFile(f"it is not laid out as COCO: {error}{where}") from None
    if after and not (piece.annotations and piece.annotations.pop().id == _MARK):
        raise _WrongCut
    return piece
