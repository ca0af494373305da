"""One source as it was written, before any cleaning."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray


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

    # The parser's own count, against which every box must later be accounted for.
    boxes_read: int = 0
    # [M, 4] corners x1, y1, x2, y2; NaN where missing.
    numbers: NDArray[np.float64] = field(default_factory=lambda: np.empty((0, 4)))
    # From `[4, n]` of those corners to continuous pixels.
    to_pixels: Callable[[NDArray[np.float64]], NDArray[np.float64]] = np.asarray
    # [M] places in `ids` and in `names`; -1 where there is none.
    image: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    name: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    kind: NDArray[np.uint8] = field(default_factory=lambda: np.empty(0, np.uint8))

    names: list[str] = field(default_factory=list)
    # The id of each name, where the format declares its classes and their order.
    category_ids: Sequence[int | str | None] | None = None

    bad_files: list[tuple[str, str]] = field(default_factory=list)  # path inside, cause
    bad_images: dict[int, str] = field(default_factory=dict)  # place in `ids`: cause
    name_box: Callable[[int], str] = str
    nameless: str = "it has no name"
    name_image: Callable[[int], str] = lambda image: f"image {image + 1}"
    # A box's numbers for messages, where `numbers` are not as written.
    written: Callable[[int], str] | None = None
    notes: list[tuple[str, str, str]] = field(default_factory=list)  # kind, path inside, text
    # Names in files that the split leaves out. Only asked for before a name is called a typo.
    other_names: Callable[[], list[str]] = list
