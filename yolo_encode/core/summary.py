"""What a build records in its store: findings, lookups, and counts that account for every box."""

import os
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from msgspec import Struct

from yolo_encode.core.views import Size
from yolo_encode.support.text import count

FINDING_TITLES = {
    "skipped": "Bad files and image entries, left out",
    "invalid": "Invalid boxes, dropped",
    "clipped": "Boxes clipped by over 1 px",
    "polygons": "Polygons among boxes, read as the box around them",
    "unlisted": "Classes outside the class list, dropped",
    "merged": "Categories of one name, merged",
    "measured": "Sizes read from the images",
    "repeated": "Images that are listed more than once",
    "copies": "Copies of photos that the --like store has too",
    "splits": "Several splits, taken together",
    "background": "Images without labels, kept as background",
}
EXAMPLES = 3
SMALL_SIDE = 6  # in input pixels, for the square root of a box's area
_MANY = 0.25  # COCO, LVIS and TACO stay below this fraction at 416 px


class Finding(Struct, frozen=True):
    """Something a build noticed. `file` is a path inside the source, or empty for the source."""

    kind: str
    source: int | None
    file: str
    text: str

    def describe(self, sources: Sequence[str]) -> str:
        """Put the finding's file before its text, given the paths of the sources."""
        if self.source is None:
            return self.text
        source = sources[self.source]
        if not self.file:
            return f"{source}: {self.text}"
        is_file = os.path.splitext(source)[1] and not os.path.isdir(source)
        if is_file and not self.file.startswith("../"):
            return f"{source}, {self.file}: {self.text}"
        path = os.path.join(os.path.dirname(source) if is_file else source, self.file)
        return f"{os.path.normpath(path)}: {self.text}"


class Lookup(NamedTuple):
    """What a build read from an image file, and so reads again before it reports a hit."""

    source: int
    name: str  # the file's path inside the source's folder of images
    size: Size | None  # None if no file gave it, or it was not asked
    digest: str | None = None  # of the content; empty if no file gave it, None if it was not asked


class BoxCounts(Struct):
    """read = kept + difficult + crowd + unlisted + invalid."""

    read: int
    kept: int
    difficult: int
    crowd: int
    unlisted: int
    invalid: int


class Fate(IntEnum):
    """Whether a box was encoded in a view, or why not. Stores hold these numbers."""

    ENCODED = 0
    TINY = 1
    COLLIDED = 2
    UNMATCHED = 3
    LEFT_OUT = 4  # difficult or crowd


LOST = [Fate.COLLIDED, Fate.UNMATCHED]
"""A box is lost if an encoder took it, and yet it has no slot."""


class ViewCounts(Struct):
    """kept = encoded + tiny + lost. `unmatched` is the part of `lost` that fit no anchor."""

    encoded: int
    tiny: int
    lost: int
    unmatched: int

    @property
    def collided(self) -> int:
        return self.lost - self.unmatched

    @property
    def total(self) -> int:
        return self.encoded + self.tiny + self.lost


def is_lost(fates: Any) -> Any:
    return (fates == Fate.COLLIDED.value) | (fates == Fate.UNMATCHED.value)


def count_fates(fates: Any) -> ViewCounts:
    encoded, tiny, collided, unmatched, _ = (int((fates == fate.value).sum()) for fate in Fate)
    return ViewCounts(encoded, tiny, collided + unmatched, unmatched)


class TileCounts(Struct):
    """The account of `--tile`: kept = whole + cut + missed. A view's counts add up to `pieces`."""

    images: int  # that were cut into tiles; `Summary.images` counts the tiles
    empty: int  # stored tiles without boxes
    empty_dropped: int  # by --empty-tiles
    whole: int  # kept boxes that some tile shows whole
    cut: int  # those that tiles show only in parts
    missed: int  # those of which no tile shows a tenth
    pieces: int  # the kept boxes of all tiles

    def describe(self) -> str:
        seen = {"whole in a tile": self.whole, "only in parts": self.cut, "in no tile": self.missed}
        return f"{count(self.pieces, 'box')} in the tiles, from {nonzero_counts(seen) or 'none'}"


class BoxFit(Struct):
    """The fractions of the kept boxes that are small, or far from every anchor, in one view."""

    view: str
    small: float
    no_anchor: float


class Summary(Struct):
    device: str
    images: int
    boxes: BoxCounts
    views: dict[str, ViewCounts]
    findings: dict[str, int]
    examples: list[Finding]
    fit: BoxFit | None = None  # None without boxes, and in formats 1 and 2
    tiles: TileCounts | None = None

    def warnings(self) -> Iterator[str]:
        """Name the remedy, if many boxes would be hard to learn or tiles cut them up."""
        fit, tiles = self.fit, self.tiles
        if fit and fit.small >= _MANY:
            remedy = "Use" if tiles else "Cut large images up with --tile, or use"
            yield (
                f"{fit.small:.0%} of the boxes are under {SMALL_SIDE} px at {fit.view}. "
                f"{remedy} a larger --size."
            )
        if fit and fit.no_anchor >= _MANY:
            yield (
                f"{fit.no_anchor:.0%} of the boxes fit no anchor within a factor of 4 at "
                f"{fit.view}. Fit the anchors to them with --anchors auto."
            )
        if tiles and (tiles.missed or tiles.cut >= max(_MANY * self.boxes.kept, 1)):
            yield "To have more boxes whole in a tile, use a larger --tile or --tile-overlap."


class ClassChanges(NamedTuple):
    added: list[str]
    removed: list[str]
    renumbered: list[str]  # in both lists, under different labels


def compare_classes(old: Sequence[str], new: Sequence[str]) -> ClassChanges:
    old_labels = {name: label for label, name in enumerate(old)}
    new_labels = {name: label for label, name in enumerate(new)}
    return ClassChanges(
        added=[name for name in new if name not in old_labels],
        removed=[name for name in old if name not in new_labels],
        renumbered=[name for label, name in enumerate(new) if old_labels.get(name, label) != label],
    )


def first_of_each_kind(findings: list[Finding], limit: int = EXAMPLES) -> list[Finding]:
    """Take the first `limit` findings of each kind."""
    return [f for kind in FINDING_TITLES for f in [f for f in findings if f.kind == kind][:limit]]


def format_bytes(size: int) -> str:
    """Write an amount of disk as people do."""
    if size < 1e5:
        return f"{size / 1e3:.0f} kB"
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def nonzero_counts(counts: dict[str, int]) -> str:
    """Write counts as `3 encoded, 1 lost`, without those that are zero."""
    return ", ".join(f"{number:,} {name}" for name, number in counts.items() if number)
