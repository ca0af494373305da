"""How one class list differs from another. Classes are matched by name."""

from collections.abc import Sequence
from typing import NamedTuple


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
