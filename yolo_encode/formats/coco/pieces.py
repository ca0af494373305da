"""Decoding a COCO file in pieces, for all cores and little memory.

The file is cut where one image or annotation seems to end and the next to begin, and each piece is
closed into a document of its own. A cut is only a guess until the piece before it has decoded with
that list still open. That proves it, so the result is always the whole file's.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import islice, pairwise
from typing import Any, NamedTuple, TypeVar

import msgspec

from yolo_encode.formats.coco.entries import Piece, decode
from yolo_encode.formats.coco.source import JsonFile
from yolo_encode.formats.parsed import BadFile
from yolo_encode.support.parallel import Progress, in_processes

Result = TypeVar("Result")

PIECE_BYTES = 4 << 20
_SEARCH_BYTES = 1 << 17
_BETWEEN_OBJECTS = re.compile(r"\}\s*(,)\s*(?=\{)")
_MARK = "\0 the list goes on"
_CLOSING = b',{"id":%b}]}' % msgspec.json.encode(_MARK)


class _Cut(NamedTuple):
    at: int  # the place of a comma
    inside: str | None  # the name of its list; None for the file's two ends


class _WrongCut(Exception):
    pass


def map_pieces(
    file: JsonFile, work: Callable[[Piece[Any]], Result], progress: Progress
) -> Iterator[Result]:
    """`work` on each piece, in file order."""

    def decoded(span: tuple[_Cut, _Cut]) -> Result:
        return work(_decode(file, *span))

    cuts = [_cut_after(file, at) for at in range(PIECE_BYTES, file.size, PIECE_BYTES)]
    end = _Cut(file.size, None)
    spans = list(pairwise([_Cut(-1, None), *filter(None, cuts), end]))
    proven = 0
    try:
        with closing(in_processes(decoded, spans)) as results:
            for result in progress(results, len(spans), "Parsing"):
                yield result
                proven += 1
    except _WrongCut:
        yield decoded((spans[proven][0], end))


def _cut_after(file: JsonFile, start: int) -> _Cut | None:
    """A comma before what looks like an annotation or an image, if one is near."""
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


def _decode(file: JsonFile, first: _Cut, last: _Cut) -> Piece[Any]:
    start = first.at + 1
    before = b'{"the rest of %b":[' % first.inside.encode() if first.inside else b""
    after = _CLOSING if last.inside else b""
    try:
        piece = decode(file.read(start, last.at, before, after))
    except json.JSONDecodeError as error:
        if after and error.pos >= len(error.doc) - len(after):
            raise _WrongCut from None
        raise _malformed(file, start, error) from None
    except UnicodeError:
        raise BadFile("its text is not valid UTF-8. Save it as UTF-8") from None
    except RecursionError:
        raise BadFile("its JSON is nested deeper than the limit") from None
    except ValueError as error:
        where = f", counting from byte {start:,}" if start else ""
        raise BadFile(f"it is not laid out as COCO: {error}{where}") from None
    if last.inside:
        still_open = getattr(piece, last.inside) or getattr(piece, f"more_{last.inside}")
        if not still_open or still_open.pop().id != _MARK:
            raise _WrongCut
    return piece


def _malformed(file: JsonFile, start: int, error: json.JSONDecodeError) -> BadFile:
    starts = range(0, start, PIECE_BYTES)
    above = sum(file.read(at, min(at + PIECE_BYTES, start)).count(b"\n") for at in starts)
    near = error.doc[max(error.pos - 30, 0) : error.pos + 10]
    cause = "it ends too early" if error.pos >= len(error.doc.rstrip()) else error.msg
    return BadFile(f"malformed JSON in line {above + error.lineno}, at {near!r}: {cause}")
