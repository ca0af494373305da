"""Everything besides the data that decides what a store holds."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from operator import index
from pathlib import Path
from typing import Any, Literal, TypedDict

from yolo_encode import limits
from yolo_encode.anchors import DEFAULT_ANCHORS, Anchors, AnchorsOption, parse_anchors
from yolo_encode.errors import UsageError
from yolo_encode.grid import Grid
from yolo_encode.text import clean_name, quote, read_text, some
from yolo_encode.views import Size, SizeOption, View, parse_sizes

StrPath = str | os.PathLike[str]

CHOICES = {
    "encoder": ("anchor", "v1"),
    "resize": ("stretch", "letterbox"),
    "assign": ("all", "best", "ratio"),
    "collisions": ("last", "match"),
    "pixels": ("voc", "exact", "darknet"),
}
"""The values of each option that has a fixed set. The first is the default."""

_DEFAULTS: dict[str, Any] = {"size": 416, "stride": 32, "anchors": DEFAULT_ANCHORS}
_DEFAULTS |= {name: values[0] for name, values in CHOICES.items()}

# The options that have a meaning with only one encoder or format.
_ONLY_FOR = {
    "stride": "v1",
    **dict.fromkeys(["anchors", "assign", "collisions", "ignore_iou"], "anchor"),
    **dict.fromkeys(["pixels", "split"], "voc"),
    "keep_crowd": "coco",
}


class ReadOptions(TypedDict, total=False):
    """The command line's options for reading, as keywords. None means not given."""

    classes: StrPath | Sequence[str] | None
    split: StrPath | Sequence[StrPath] | None
    pixels: str | None
    keep_difficult: bool | None
    keep_crowd: bool | None
    strict: bool | None
    skip_bad: bool | None


class Options(ReadOptions, total=False):
    """Those, and the options for encoding."""

    encoder: str | None
    size: SizeOption | None
    flip: bool | None
    resize: str | None
    stride: int | None
    anchors: AnchorsOption | None
    assign: str | None
    collisions: str | None
    ignore_iou: float | None
    dense: bool | None


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Options with defaults filled in and files read. None marks what does not apply."""

    source_format: str
    encoder: str
    sizes: tuple[Size, ...]
    resize: str
    flip: bool = False
    dense: bool = True
    stride: int | None = None
    anchors: Anchors | Literal["auto"] | None = None
    assign: str | None = None
    collisions: str | None = None
    ignore_iou: float | None = None
    classes: tuple[str, ...] | None = None
    splits: tuple[str, ...] = ()
    pixels: str | None = None
    keep_difficult: bool = False
    keep_crowd: bool = False
    strict: bool = False
    skip_bad: bool = False

    @property
    def views(self) -> list[View]:
        flips = (False, True) if self.flip else (False,)
        return [View(*size, flip) for size in self.sizes for flip in flips]

    def describe(self) -> str:
        rules = f"assign {self.assign}, collisions {self.collisions}"
        details = rules if self.assign else f"stride {self.stride}"
        return f"{self.encoder} encoder, {details}, {self.resize}"

    def grid(self, size: Size, classes: int) -> Grid:
        if self.stride is not None:
            return Grid(*size, (self.stride,), None, classes)
        # Fitted anchors come in the same numbers as the default ones.
        anchors = self.anchors if isinstance(self.anchors, dict) else parse_anchors(DEFAULT_ANCHORS)
        return Grid(*size, tuple(anchors), tuple(map(tuple, anchors.values())), classes)


def resolve(source_format: str, options: Options, like: Settings | None = None) -> Settings:
    """Check the options, and fill the gaps from `like` and then from the defaults."""
    if source_format not in ("voc", "coco"):
        raise UsageError(f"The format is 'voc' or 'coco', not {quote(source_format)}.")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if unknown := sorted(given.keys() - Options.__optional_keys__):
        raise UsageError(f"There is no option {some(unknown)}.")
    merged = _DEFAULTS | _inherited(like) | given
    for name, values in CHOICES.items():
        if merged[name] not in values:
            raise UsageError(f"--{name} is one of {some(values)}, not {quote(merged[name])}.")

    for name, owner in _ONLY_FOR.items():
        if owner not in (merged["encoder"], source_format):
            if given.get(name, False) is not False:
                what = f"--encoder {owner}" if owner in CHOICES["encoder"] else f"{owner} sources"
                raise UsageError(f"--{name.replace('_', '-')} applies only to {what}.")
            merged.pop(name, None)
    if merged.get("assign") != "best":
        if "ignore_iou" in given:
            raise UsageError("--ignore-iou applies only to --assign best.")
        merged.pop("ignore_iou", None)

    if "anchors" in merged:
        auto = str(merged["anchors"]).strip().lower() == "auto"
        merged["anchors"] = "auto" if auto else parse_anchors(merged["anchors"])
    if "classes" in merged:
        merged["classes"] = parse_classes(merged["classes"])
    # Plain types, so that `flip=1` or a NumPy number is stored and hashed like the usual value.
    flags = ["flip", "dense", "keep_difficult", "keep_crowd", "strict", "skip_bad"]
    types: dict[str, Any] = {"stride": index, "ignore_iou": float} | dict.fromkeys(flags, bool)
    merged |= {name: plain(merged[name]) for name, plain in types.items() if name in merged}
    # Only a list's name is kept: its folder would tie the store to one machine.
    splits = tuple(Path(split).name for split in as_list(merged.pop("split", None)))
    sizes = parse_sizes(merged.pop("size"))
    settings = Settings(source_format=source_format, sizes=sizes, splits=splits, **merged)
    _check_ranges(settings)
    return settings


def as_list(value: StrPath | Sequence[StrPath] | None) -> list[str]:
    values = [value] if isinstance(value, str | os.PathLike) else value or []
    return [os.fspath(item) for item in values]


def parse_classes(option: StrPath | Sequence[str]) -> tuple[str, ...]:
    """Names from a sequence, from `a,b,c`, or from a file with a name a line."""
    if not isinstance(option, str | os.PathLike):
        words = option
    elif os.path.isfile(option):
        words = read_text(Path(option)).splitlines()
    elif not isinstance(option, str) or option.lower().endswith((".txt", ".names")):
        raise UsageError(f"--classes: there is no file {quote(os.fspath(option), 300)}.")
    else:
        words = option.split(",")
    names = tuple(filter(None, map(clean_name, words)))
    if not 1 <= len(names) <= limits.CLASSES:
        raise UsageError(
            f"--classes has {len(names):,} names; the limits are 1 and {limits.CLASSES:,}."
        )
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise UsageError(f"--classes names {some(repeated)} more than once. List each class once.")
    return names


def _inherited(like: Settings | None) -> dict[str, Any]:
    if like is None:
        return {}
    names = [*CHOICES, "stride", "anchors", "ignore_iou", "classes"]
    values = {name: getattr(like, name) for name in names} | {"size": list(like.sizes)}
    return {name: value for name, value in values.items() if value is not None}


def _check_ranges(settings: Settings) -> None:
    if settings.stride is not None and settings.stride < 1:
        raise UsageError(f"--stride is at least 1, not {settings.stride}.")
    if settings.ignore_iou is not None and not 0 <= settings.ignore_iou <= 1:
        raise UsageError(f"--ignore-iou is between 0 and 1, not {settings.ignore_iou}.")
    if not 1 <= len(settings.views) <= limits.VIEWS:
        raise UsageError(
            f"--size and --flip give {len(settings.views):,} views; "
            f"the limits are 1 and {limits.VIEWS}."
        )
    for size in settings.sizes:
        settings.grid(size, 1)  # refuses a size that the strides do not divide
