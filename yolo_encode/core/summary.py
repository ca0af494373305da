"""The account that a build gives of every box."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct


class ClassChanges(NamedTuple):
    added: list[str]
    removed: list[str]
    renumbered: list[str]  # in both lists, under different labels


def compare_classes(old: Sequence[str], new: Sequence[str]) -> ClassChanges:
    was = {name: label for label, name in enumerate(old)}
    now = {name: label for label, name in enumerate(new)}
    return ClassChanges(
        added=[name for name in new if name not in was],
        removed=[name for name in old if name not in now],
        renumbered=[name for name in new if name in was and was[name] != now[name]],
    )


FINDING_TITLES = {
    "skipped": "Bad files and image entries, left out",
    "invalid": "Invalid boxes, dropped",
    "clipped": "Boxes clipped by over 1 px",
    "unlisted": "Classes outside the class list, dropped",
    "merged": "Categories of one name, merged",
    "measured": "Sizes read from the images",
    "repeated": "Images that are listed more than once",
    "splits": "Several splits, taken together",
    "background": "Images without labels, kept as background",
}
EXAMPLES = 3


class Finding(Struct, frozen=True):
    """Something a build noticed. `file` is a path inside the source, or empty for the source."""

    kind: str
    source: int | None
    file: str
    text: str

    def describe(self, sources: list[str]) -> str:
        if self.source is None:
            return self.text
        source = sources[self.source]
        if not self.file:
            return f"{source}: {self.text}"
        is_file = os.path.splitext(source)[1] and not os.path.isdir(source)
        return f"{source}{', ' if is_file else '/'}{self.file}: {self.text}"


class BoxCounts(Struct):
    """read = kept + difficult + crowd + unlisted + invalid."""

    read: int
    kept: int
    difficult: int
    crowd: int
    unlisted: int
    invalid: int


class ViewCounts(Struct):
    """kept = encoded + tiny + lost. `unmatched` is the part of `lost` that fit no anchor."""

    encoded: int
    tiny: int
    lost: int
    unmatched: int


class Summary(Struct):
    device: str
    images: int
    boxes: BoxCounts
    views: dict[str, ViewCounts]
    findings: dict[str, int]
    examples: list[Finding]


def first_few(findings: list[Finding], most: int = EXAMPLES) -> list[Finding]:
    return [f for kind in FINDING_TITLES for f in [f for f in findings if f.kind == kind][:most]]


def in_bytes(number: int) -> str:
    """An amount of disk, as people write it."""
    return f"{number / 1e9:,.1f} GB" if number >= 1e9 else f"{number / 1e6:,.1f} MB"
