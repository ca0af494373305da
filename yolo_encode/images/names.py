"""Images' names as annotations write them, and the spellings that stand for one file."""

import re
from collections.abc import Sequence
from unicodedata import normalize
from urllib.parse import unquote

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".jfif"),
    *(".avif", ".jp2", ".mpo", ".pgm", ".pnm", ".ppm"),
)
_ANY_SUFFIX = re.compile(rf"\.(?:{'|'.join(suffix[1:] for suffix in IMAGE_SUFFIXES)})\0")


def folded(name: str) -> str:
    """Without percent-escapes, and in one Unicode form."""
    if name.isascii() and "%" not in name:
        return name
    return normalize("NFC", unquote(name, errors="surrogateescape"))


def parts_of(file_name: str) -> list[str]:
    return file_name.replace("\\", "/").split("/")


def has_folders(file_names: Sequence[str]) -> bool:
    text = "".join(file_names)
    return "/" in text or "\\" in text


def split_suffix(name: str) -> tuple[str, str]:
    """A name's stem, and its image suffix in lower case or else nothing."""
    stem, dot, suffix = name.rpartition(".")
    suffix = dot + suffix.lower()
    return (stem, suffix) if suffix in IMAGE_SUFFIXES else (name, "")


def goes_by_label(label_file: str) -> bool:
    """Whether the image may be named after this file. The name inside an XML is often stale."""
    return label_file[-4:].lower() == ".xml"


def label_stem(label_file: str) -> str:
    return label_file.rpartition("/")[2].rpartition(".")[0]


def rough_names(names: Sequence[str], with_folders: bool = False) -> Sequence[str]:
    """A text for each name. Names whose texts differ cannot be the same file's.

    With folders, that holds only among names that are looked for in one way. All names are worked
    on as one text, which is many times faster than one by one.
    """
    text = "\0".join([*names, ""])
    if text.count("\0") != len(names) or "%00" in text:
        return rough_names([re.sub("\0|%00", "?", name) for name in names], with_folders)
    is_plain = text.isascii() and "%" not in text and "\\" not in text
    if not is_plain:
        text = folded(text).replace("\\", "/")
    if "/" in text and not (with_folders and _has_plain_folders(text)):
        text, is_plain = "\0".join([n.rpartition("/")[2] for n in text.split("\0")]), False
    first_suffix = split_suffix(text[: text.find("\0")])[1] or ".jpg"
    if is_plain and with_folders and text.count(f"{first_suffix}\0") == len(names):
        return names
    # The one suffix that most names have goes first, as a plain replacement is the faster.
    text = text.lower().replace(f"{first_suffix}\0", "\0")
    return _ANY_SUFFIX.sub("\0", text).split("\0")[:-1]


def _has_plain_folders(text: str) -> bool:
    """False if two paths may lead to one folder, as `a/../b` and `b` do, or `/a/b` and `b`."""
    absolute = text.count("\0/") + text.startswith("/")
    return "./" not in text and "//" not in text and absolute in (0, text.count("\0"))


def rough_stems(label_files: Sequence[str], file_names: Sequence[str]) -> list[Sequence[str]]:
    """The `rough_names` of the entries' files, and of their label files where those differ."""
    written = rough_names(file_names)
    if not any(label_files):
        return [written]
    own = rough_names([name[:-4] if goes_by_label(name) else "" for name in label_files])
    if own == written:
        return [written]
    return [written, ["" if a == b else a for a, b in zip(own, written, strict=True)]]
