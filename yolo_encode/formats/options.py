"""The options that decide which images and boxes are read."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from yolo_encode.support import limits
from yolo_encode.support.errors import UsageError
from yolo_encode.support.files import Paths, StrPath, as_list
from yolo_encode.support.options import Only, flag, option
from yolo_encode.support.text import clean_name, join_truncated, quote, read_text


def _only_for(*formats: str) -> Only:
    return Only("source_format", formats, f"{' and '.join(formats)} sources")


def _parse_classes(given: StrPath | Sequence[str]) -> tuple[str, ...]:
    """Take the names from a sequence, from `a,b,c`, or from a file with a name a line."""
    if not isinstance(given, str | os.PathLike):
        words = given
    elif os.path.isfile(given):
        words = read_text(Path(given)).splitlines()
    elif not isinstance(given, str) or given.lower().endswith((".txt", ".names")):
        raise UsageError(f"--classes: there is no file {quote(os.fspath(given), 300)}.")
    else:
        words = given.split(",")
    names = tuple(filter(None, map(clean_name, words)))
    if not 1 <= len(names) <= limits.CLASSES:
        raise UsageError(
            f"--classes has {len(names):,} names; the limits are 1 and {limits.CLASSES:,}."
        )
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise UsageError(
            f"--classes names {join_truncated(repeated)} more than once. List each class once."
        )
    return names


def _parse_renames(given: Paths | Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """Return sorted pairs of old and new names, from a mapping, `OLD=NEW` or files of those."""
    if isinstance(given, Mapping):
        pairs = [[str(old), str(new)] for old, new in given.items()]
    else:
        pairs = [pair for item in as_list(given) for pair in _read_renames(item)]
    renames: dict[str, str] = {}
    for old, new in ((clean_name(old), clean_name(new)) for old, new in pairs):
        if not old or not new:
            raise UsageError(f"--rename {quote(f'{old}={new}')} needs a name on each side.")
        if renames.setdefault(old, new) != new:
            raise UsageError(
                f"--rename turns {quote(old)} into both {quote(renames[old])} and {quote(new)}."
            )
    return tuple(sorted(renames.items()))


def _read_renames(given: str) -> list[list[str]]:
    lines = [given]
    if os.path.isfile(given):
        written = map(clean_name, read_text(Path(given)).splitlines())
        lines = [line for line in written if line and not line.startswith("#")]
    for line in (line for line in lines if line.count("=") != 1):
        raise UsageError(f"--rename takes OLD=NEW or a file of such lines, not {quote(line, 300)}.")
    return [line.split("=") for line in lines]


def _parse_part(given: str | Sequence[float]) -> tuple[float, float]:
    text = given if isinstance(given, str) else ":".join(map(str, given))
    percent = r"\s*(\d*\.?\d+)\s*%?\s*"
    match = re.fullmatch(f"{percent}:{percent}", text)
    if not match or not float(match[1]) < float(match[2]) <= 100:
        raise UsageError(f"--part is A:B with 0 <= A < B <= 100, such as 0:80, not {quote(given)}.")
    return float(match[1]), float(match[2])


def _check_regex(pattern: str) -> str:
    try:
        return re.compile(pattern).pattern
    except (re.error, OverflowError) as error:
        raise UsageError(f"--group-by {quote(pattern)} is no regex: {error}.") from None


def _split_names(given: Paths) -> tuple[str, ...]:
    """Keep only a list's name, as its folder would tie the store to one machine."""
    return tuple(Path(split).name for split in as_list(given))


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Which images and boxes are read, and what is made of bad ones."""

    source_format: str
    # The `yolo_names` of the --like store, for a YOLO dataset that has no names.
    like_names: tuple[tuple[int, str], ...] = ()

    splits: tuple[str, ...] = option(
        "A split's name, the path of a list of images, or `all`.",
        str | list[str],
        keyword="split",
        parse=_split_names,
        unused=(),
        repeatable=True,
        metavar="NAME",
        only=_only_for("voc", "yolo"),
    )
    part: tuple[float, float] | None = option(
        "Only the images whose name hashes into A to B percent, such as 0:80 or 80:100.",
        str | tuple[float, float],
        parse=_parse_part,
        metavar="A:B",
    )
    group_by: str | None = option(
        "Keep images whose paths give the same match in one part, such as a video's frames.",
        str,
        parse=_check_regex,
        inherited=True,
        metavar="REGEX",
        only=Only("part", (), "builds with --part"),
    )
    rename: tuple[tuple[str, str], ...] = option(
        "Rename or merge classes, before --classes. Or a file of such lines.",
        str | list[str] | dict[Any, str],
        parse=_parse_renames,
        unused=(),
        inherited=True,
        repeatable=True,
        metavar="OLD=NEW",
    )
    classes: tuple[str, ...] | None = option(
        "a,b,c or a file with a name a line: fixes the list and its order.",
        str | list[str],
        parse=_parse_classes,
        inherited=True,
        metavar="NAMES",
    )
    pixels: str | None = option(
        "voc takes 1 from xmin and ymin, exact nothing, darknet 1 from all four.",
        Literal["voc", "exact", "darknet"],
        default="voc",
        inherited=True,
        only=_only_for("voc"),
    )
    pair_by: str | None = option(
        "Whether an XML's own name or its <filename> names the image. By default, the one that "
        "finds more images.",
        Literal["name", "filename"],
        inherited=True,
        only=_only_for("voc", "Annotations"),
    )
    bbox: str | None = option(
        "What a box's four numbers are: a corner and a size, two corners, or a centre and a size.",
        Literal["xywh", "xyxy", "cxcywh"],
        only=_only_for("coco", "yolo"),
    )
    lines: str | None = option(
        "What follows the class on a long line. box ignores a confidence, track id or keypoints.",
        Literal["box", "polygon"],
        only=_only_for("yolo"),
    )
    exif: str = option(
        "Whether the boxes were drawn on the pixels as EXIF turns them, or on the raw ones.",
        Literal["apply", "ignore"],
        default="apply",
        unused="apply",
        inherited=True,
    )
    sizes_from_images: bool = flag("Take every image's size from its file.")
    keep_difficult: bool = flag("Also encode difficult objects.")
    keep_crowd: bool = flag("Also encode crowd regions.", only=_only_for("coco", "Annotations"))
    strict: bool = flag("Fail on an invalid box, one over 1 px outside its image, or a class typo.")
    skip_bad: bool = flag("Leave out bad files and image entries, and name them.")
    allow_overlap: bool = flag("Keep images that the --like store has too.")

    @property
    def kept_kinds(self) -> tuple[bool, bool, bool]:
        """Tell for each `Kind` whether its boxes go to the encoder."""
        return True, self.keep_difficult, self.keep_crowd
