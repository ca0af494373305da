"""Writing a difference for the terminal or as Markdown, briefly however much changed."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from yolo_encode.inspection.diff.difference import MAX_NAMED, BoxChange, Difference
from yolo_encode.inspection.diff.match import Change
from yolo_encode.inspection.info import format_setting
from yolo_encode.support.text import count, join_truncated, printable

_MAX_LISTED, _MAX_NAME, _MAX_VALUE = 8, 80, 240
Escape = Callable[[str], str]  # keeps users' text from becoming markup


class Table(NamedTuple):
    rows: list[list[str]]  # the first is the head
    numeric: bool  # in every column but the first
    rest: str  # what was left out


def as_text(difference: Difference) -> Iterator[str]:
    yield f"From {difference.old.name} to {difference.new.name}"
    yield from (f"  {line}" for line in _summary_lines(difference, printable))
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
    yield from (f"- {line}" for line in _summary_lines(difference, _code))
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
    """Make a code span, in which GitHub reads no markup, HTML, link, @mention or #reference."""
    text = printable(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padded = f" {text} " if "`" in text or text != text.strip() or not text else text
    return fence + padded + fence


def _shorten(text: str, limit: int = _MAX_NAME) -> str:
    """Keep both ends, as a path's last part tells most."""
    half = (limit - 3) // 2
    return text if len(text) <= limit else f"{text[:half]}...{text[-half:]}"


def _summary_lines(difference: Difference, escape: Escape) -> Iterator[str]:
    def name(text: str) -> str:
        return escape(_shorten(text))

    def from_to(both: Sequence[Any]) -> str:
        return " -> ".join(escape(_shorten(format_setting(value), _MAX_VALUE)) for value in both)

    old, new, images = difference.old.boxes, difference.new.boxes, difference.images
    if difference.same:
        yield f"No changes: {count(len(new), 'image')}, {count(len(new.labels), 'box')}."
        return
    counted = [kind for kind in images if len(images[kind]) or kind != "resized"]
    image_counts = ", ".join(f"{len(images[kind]):,} {kind}" for kind in counted)
    box_counts = ", ".join(f"{number:,} {kind}" for kind, number in difference.box_totals.items())
    yield f"Images: {image_counts} ({len(old):,} -> {len(new):,})"
    yield f"Boxes: {box_counts} ({len(old.labels):,} -> {len(new.labels):,})"
    for kind, (before, after) in difference.dropped.items():
        yield f"Boxes dropped as {kind}: {before:,} -> {after:,}"

    added, removed, renumbered = difference.class_changes
    old_label, new_label = difference.old.label_of, difference.new.label_of
    labels = [f"{name(c)} {old_label[c]} -> {new_label[c]}" for c in renumbered]
    classes = {"added": [*map(name, added)], "removed": [*map(name, removed)], "renumbered": labels}
    for kind, listed in classes.items():
        if listed:
            yield f"Classes {kind}: {join_truncated(listed, _MAX_LISTED)}"
    if anchors := difference.anchors:
        yield f"Anchors: {from_to(anchors)}"
    if renumbered or anchors:
        yield "Weights trained on the old store do not fit the new one."
    for setting, both in difference.settings.items():
        yield f"Setting {escape(setting)}: {from_to(both)}"

    for kind in ("added", "removed", "resized"):
        if names := [name(difference.image_name(image)) for image in images[kind][:_MAX_LISTED]]:
            rest = len(images[kind]) - len(names)
            yield f"Images {kind}: {', '.join(names)}" + (f" and {rest:,} more" if rest else "")


def _tables(difference: Difference, escape: Escape) -> Iterator[Table]:
    if not (classes := difference.changed_classes()):
        return
    rows = [
        [escape(_shorten(name)), *(f"{number:,}" for number in counts.values())]
        for name, counts in islice(classes.items(), _MAX_LISTED)
    ]
    head = ["Class", *(change.name.capitalize() for change in Change)]
    yield Table([head, *rows], True, _not_shown(len(classes) - len(rows), "class"))

    # A few changes are all named. Of many, each image gets its turn.
    total = sum(difference.box_totals.values())
    per_image = None if total <= MAX_NAMED else 2
    changes = (
        [escape(_shorten(difference.image_name(image))), *_cells(change, escape)]
        for image in difference.most_changed(len(difference.by_image))
        if difference.by_image[image].any()
        for change in difference.box_changes(image, per_image)
    )
    rows = list(islice(changes, MAX_NAMED))
    head = ["Image", "Change", "Class", "Box (x1 y1 x2 y2)"]
    yield Table([head, *rows], False, _not_shown(total - len(rows), "box"))


def _cells(change: BoxChange, escape: Escape) -> list[str]:
    boxes = [box for box in (change.old, change.new) if box]
    names = dict.fromkeys(escape(_shorten(box.name)) for box in boxes)
    corners = dict.fromkeys(" ".join(f"{round(x, 3):.10g}" for x in box.xyxy) for box in boxes)
    return [change.change.name.lower(), " -> ".join(names), " -> ".join(corners)]


def _not_shown(number: int, noun: str) -> str:
    return f"Not shown: {count(number, noun)}." if number else ""
