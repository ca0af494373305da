"""What the parsers have in common: `Parsed`, and numbers and flags as tools write them."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_encode.support.parallel import Progress, in_processes
from yolo_encode.support.text import quote


class BadFile(Exception):
    """A whole file is unusable. The text is the cause, without the file's name."""


@dataclass(kw_only=True)
class Parsed:
    """N images and M boxes in file order. The defaults are a source that gave nothing."""

    ids: list[str] = field(default_factory=list)
    file_names: list[str] = field(default_factory=list)
    label_files: list[str] = field(default_factory=list)  # empty where an image has none
    # [N, 2]; NaN or 0 where missing.
    sizes: NDArray[np.float64] = field(default_factory=lambda: np.empty((0, 2)))

    # The parser's count, against which every box must later be accounted for.
    boxes_read: int = 0
    # [M, 4] corners x1, y1, x2, y2; NaN where missing.
    corners: NDArray[np.float64] = field(default_factory=lambda: np.empty((0, 4)))
    # From `[4, n]` of those corners to continuous pixels.
    to_pixels: Callable[[NDArray[np.float64]], NDArray[np.float64]] = np.asarray
    # [M] indices into `ids` and into `names`; -1 where there is none.
    image: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    name_index: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    kind: NDArray[np.uint8] = field(default_factory=lambda: np.empty(0, np.uint8))

    names: list[str] = field(default_factory=list)
    # The id of each name, where the format declares its classes and their order.
    category_ids: Sequence[int | str | None] | None = None
    yolo_names: tuple[tuple[int, str], ...] = ()  # with their numbers, before --rename
    has_no_names: bool = False  # a YOLO dataset, whose names then came from the options

    bad_files: list[tuple[str, str]] = field(default_factory=list)  # path inside, cause
    bad_images: dict[int, str] = field(default_factory=dict)  # index in `ids`: cause
    # For messages: what a box and an image are called, and why a box has no class.
    describe_box: Callable[[int], str] = str
    describe_image: Callable[[int], str] = lambda image: f"image {image + 1}"
    nameless: str = "it has no name"
    # A box's numbers for messages, where `corners` are not as written.
    written: Callable[[int], str] | None = None
    notes: list[tuple[str, str, str]] = field(default_factory=list)  # kind, path inside, text
    # Names in files that the split leaves out. Only asked for before a name is called a typo.
    other_names: Callable[[], list[str]] = list


_FALSE = {"", "0", "false", "no", "n", "none", "null", "unspecified"}
_TRUE = {"1", "true", "yes", "y"}


def parse_number(value: Any) -> float:
    """Parse a number, also with a decimal comma or separators of thousands, or return NaN."""
    try:
        return float(value)
    except (TypeError, OverflowError):
        return math.nan
    except ValueError:
        text = value.strip().replace("\N{MINUS SIGN}", "-")
    text = re.sub(r"(?<=\d)\s(?=\d{3}\b)", "", text)  # a space between thousands
    if re.fullmatch(r"[-+]?\d+(\.\d*)?", text):
        return float(text)
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        raise BadFile(
            f"the number {quote(text)} is ambiguous: "
            f"write {text.replace(',', '')} or {text.replace(',', '.')}"
        )
    if re.fullmatch(r"[-+]?\d{1,3}(,\d{3})+\.\d+", text):
        return float(text.replace(",", ""))
    if re.fullmatch(r"[-+]?(\d+|\d{1,3}(\.\d{3})+),\d+([eE][-+]?\d+)?", text):
        return float(text.replace(".", "").replace(",", "."))
    return math.nan


def parse_flag(value: Any, what: str) -> bool:
    """Parse a yes or a no. `what` names the value in a message."""
    word = str(value).strip().lower()
    if word in _FALSE or word in _TRUE:
        return word in _TRUE
    if math.isnan(amount := parse_number(value)):
        raise BadFile(f"{what} is {quote(value)}: write 0 or 1")
    return amount != 0


def convert_each(values: Iterable[Any], describe: Callable[[int], str]) -> list[Any]:
    """List a lazy conversion's values. If one is refused, name it by `describe` of its index."""
    converted: list[Any] = []
    try:
        converted.extend(values)
    except BadFile as error:
        raise BadFile(f"{describe(len(converted))}: {error}") from None
    return converted


def parse_in_tasks(parse: Callable[[slice], Any], files: int, step: int, progress: Progress) -> Any:
    """Parse each `step` files in a worker process, and join the results."""
    tasks = [slice(start, start + step) for start in range(0, max(files, 1), step)]
    return join_columns([*progress(in_processes(parse, tasks), len(tasks), "Parsing")])


def join_columns(parts: Sequence[Any]) -> Any:
    """Join the workers' results, which are named tuples of lists and arrays, field by field."""
    return parts[0]._make(
        [*chain(*column)] if isinstance(column[0], list) else np.concatenate(column)
        for column in zip(*parts, strict=True)
    )
