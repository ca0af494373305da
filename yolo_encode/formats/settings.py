"""The options that decide which images and boxes are read."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from yolo_encode.support import limits
from yolo_encode.support.errors import UsageError
from yolo_encode.support.options import Only, flag, option
from yolo_encode.support.paths import Paths, StrPath, as_list
from yolo_encode.support.text import clean_name, quote, read_text, some


def _only_for(*formats: str) -> Only:
    return Only("source_format", formats, f"{' and '.join(formats)} sources")


def _parse_classes(given: StrPath | Sequence[str]) -> tuple[str, ...]:
    """Names from a sequence, from `a,b,c`, or from a file with a name a line."""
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
        raise UsageError(f"--classes names {some(repeated)} more than once. List each class once.")
    return names


def _split_names(given: Paths) -> tuple[str, ...]:
    """Only a list's name is kept: its folder would tie the store to one machine."""
    return tuple(Path(split).name for split in as_list(given))


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Which images and boxes are read, and what is made of bad ones."""

    source_format: str

    splits: tuple[str, ...] = option(
        "A split's name, the path of a list of images, or `all`.",
        str | list[str],
        keyword="split",
        parse=_split_names,
        unused=(),
        repeatable=True,
        metavar="NAME",
        only=_only_for("voc"),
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
    bbox: str | None = option(
        "What `bbox` holds: a corner and a size, two corners, or a centre and a size.",
        Literal["xywh", "xyxy", "cxcywh"],
        only=_only_for("coco"),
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
    keep_crowd: bool = flag("Also encode crowd regions.", only=_only_for("coco"))
    strict: bool = flag("Fail on a box that is invalid, or over 1 px outside its image.")
    skip_bad: bool = flag("Leave out bad files and image entries, and name them.")
    allow_overlap: bool = flag("Keep images that the --like store has too.")

    @property
    def kept_kinds(self) -> tuple[bool, bool, bool]:
        """For each `Kind`, whether its boxes go to the encoder."""
        return True, self.keep_difficult, self.keep_crowd
