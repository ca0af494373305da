"""Decoding users' text, and making it safe to print in messages."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import webencodings

from yolo_encode.support import limits
from yolo_encode.support.errors import InputError

# Controls, line separators, direction overrides, and what UTF-8 or XML cannot hold.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_PADDING = re.compile(r"\A[\s\0\u200b\ufeff]+|(?<![\s\0\u200b\ufeff])[\s\0\u200b\ufeff]+\Z")


def clean_name(name: str) -> str:
    return unicodedata.normalize("NFC", _PADDING.sub("", name))


def to_text(data: bytes, errors: str = "strict") -> str:
    """Decode bytes as UTF-8, or as the UTF-16 that their byte order mark names."""
    text, _ = webencodings.decode(data, "utf-8", errors)
    return text.replace("\0", "")  # padding, or the high bytes of UTF-16 without its mark


def read_text(path: Path) -> str:
    """Read a list file, such as one of classes, anchors or image ids."""
    limits.check_file_size(path, path.stat().st_size, limits.LIST_BYTES)
    try:
        return to_text(path.read_bytes())
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8. Save it as UTF-8.") from None


def printable(text: str) -> str:
    """Spell out the characters that would steer a terminal or break a line."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def quote(value: object, max_length: int = 80) -> str:
    """Make a user's value safe and short enough for a message."""
    text = repr(value)
    return text if len(text) <= max_length else f"{text[: max_length - 3]}..."


def join_truncated(items: Sequence[str], max_items: int = 8) -> str:
    rest, shown = len(items) - max_items, map(printable, items[:max_items])
    return ", ".join(shown) + (f" and {rest:,} more" if rest > 0 else "")


def count(number: int, noun: str) -> str:
    """Write a number with its noun, as in "1 box" and "2,000 boxes"."""
    ending = "" if number == 1 else "es" if noun.endswith(("x", "s")) else "s"
    return f"{number:,} {noun}{ending}"
