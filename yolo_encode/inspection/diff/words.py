"""A difference in words: for the terminal, or as Markdown. It is short however much changed."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from yolo_encode.inspection.diff.boxes import Change
from yolo_encode.inspection.diff.difference import MOST_NAMED, BoxChange, Difference
from yolo_encode.support.text import count, join_truncated, printable

_LISTED, _LONGEST_NAME, _LONGEST_VALUE = 8, 80, 240
Mark = Callable[[str], str]
"""Sets off users' text, so that it stays text."""


class Table(NamedTuple):
    rows: list[list[str]]  # the first is the head
    numeric: bool  # in every column but the first
    rest: str  # what was left out


def as_text(difference: Difference) -> Iterator[str]:
    yield f"From {difference.old.name} to {difference.new.name}"
    yield from (f"  {line}" for line in _facts(difference, printable))
    for rows, numeric, rest in _tables(difference, printable):
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        yield ""
        for first, *others in rows:
            align = str.rjust if numeric else str.ljust
            cells = [first.ljust(widths[0]), *map(align, others, widths[1:])]
            yield f"  {'  '.join(cells)}".rstrip()
        if rest:
            yield f"  {rest}"


def as_markdown(difference: Difference) -> Iterator[str]:
    yield f"### From {_code(difference.old.name)} to {_code(difference.new.name)}"
    yield ""
    yield from (f"- {line}" for line in _facts(difference, _code))
    for (head, *rows), numeric, rest in _tables(difference, _code):
        rule = ["---", *["---:" if numeric else "---"] * (len(head) - 1)]
        yield ""
        for row in (head, rule, *rows):
            # A pipe ends a cell even inside a code span.
            yield "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |"
        if rest:
            yield from ("", rest)
    yield ""  # so that several can be appended to one file


def _code(text: str) -> str:
    """In a code span, GitHub reads no markup, HTML, link, @mention or #reference."""
    text = printable(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padded = f" {text} " if "`" in text or text != text.strip() or not text else text
    return fence + padded + fence


def _short(text: str, most: int = _LONGEST_NAME) -> str:
    """Both ends, as a path's last part tells most."""
    half = (most - 3) // 2
    return text if len(text) <= most else f"{text[:half]}...{text[-half:]}"


def _facts(difference: Difference, mark: Mark) -> Iterator[str]:
    def name(text: str) -> str:
        return mark(_short(text))

    def from_to(both: Sequence[Any]) -> str:
        return " -> ".join(mark(_short(_value(value), _LONGEST_VALUE)) for value in both)

    old, new, images = difference.old.boxes, difference.new.boxes, difference.images
    if difference.same:
        yield f"No changes: {count(len(new), 'image')}, {count(len(new.labels), 'box')}."
        return
    counted = [kind for kind in images if len(images[kind]) or kind != "resized"]
    of_images = ", ".join(f"{len(images[kind]):,} {kind}" for kind in counted)
    of_boxes = ", ".join(f"{number:,} {kind}" for kind, number in difference.box_totals().items())
    yield f"Images: {of_images} ({len(old):,} -> {len(new):,})"
    yield f"Boxes: {of_boxes} ({len(old.labels):,} -> {len(new.labels):,})"
    for kind, (was, now) in difference.dropped().items():
        yield f"Boxes dropped as {kind}: {was:,} -> {now:,}"

    added, removed, renumbered = difference.class_changes
    old_label, new_label = difference.old.label_of, difference.new.label_of
    labels = [f"{name(own)} {old_label[own]} -> {new_label[own]}" for own in renumbered]
    classes = {"added": [*map(name, added)], "removed": [*map(name, removed)], "renumbered": labels}
    for kind, listed in classes.items():
        if listed:
            yield f"Classes {kind}: {join_truncated(listed, _LISTED)}"
    if anchors := difference.anchors():
        yield f"Anchors: {from_to(anchors)}"
    if renumbered or anchors:
        yield "Weights trained on the old store do not fit the new one."
    for setting, both in difference.settings().items():
        yield f"Setting {mark(setting)}: {from_to(both)}"

    for kind in ("added", "removed", "resized"):
        if names := [name(difference.image_name(image)) for image in images[kind][:_LISTED]]:
            rest = len(images[kind]) - len(names)
            yield f"Images {kind}: {', '.join(names)}" + (f" and {rest:,} more" if rest else "")


def _value(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        value = " ".join(map(_item, value))
    return "none" if value in (None, "") else str(value)


def _item(item: Any) -> str:
    """A pair is a size, as 640x384, or a renaming, as OLD=NEW."""
    if not isinstance(item, list | tuple):
        return str(item)
    return ("x" if isinstance(item[0], int) else "=").join(map(str, item))


def _tables(difference: Difference, mark: Mark) -> Iterator[Table]:
    if not (classes := difference.changed_classes()):
        return
    rows = [
        [mark(_short(name)), *(f"{number:,}" for number in counts.values())]
        for name, counts in islice(classes.items(), _LISTED)
    ]
    head = ["Class", *(change.name.capitalize() for change in Change)]
    yield Table([head, *rows], True, _more(len(classes) - len(rows), "class"))

    # A few changes are all named. Of many, each image gets its turn.
    total = sum(difference.box_totals().values())
    each = None if total <= MOST_NAMED else 2
    changes = (
        [mark(_short(difference.image_name(image))), *_cells(change, mark)]
        for image in difference.most_changed(len(difference.by_image))
        if difference.by_image[image].any()
        for change in difference.box_changes(image, each)
    )
    rows = list(islice(changes, MOST_NAMED))
    head = ["Image", "Change", "Class", "Box (x1 y1 x2 y2)"]
    yield Table([head, *rows], False, _more(total - len(rows), "box"))


def _cells(change: BoxChange, mark: Mark) -> list[str]:
    boxes = [box for box in (change.old, change.new) if box]
    names = dict.fromkeys(mark(_short(box.name)) for box in boxes)
    places = dict.fromkeys(" ".join(f"{round(x, 3):.10g}" for x in box.xyxy) for box in boxes)
    return [change.change.name.lower(), " -> ".join(names), " -> ".join(places)]


def _more(number: int, noun: str) -> str:
    return f"Not shown: {count(number, noun)}." if number else ""
