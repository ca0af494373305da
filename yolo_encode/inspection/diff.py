"""What `diff` does: count everything that differs between two stores, and write that as text."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from yolo_encode.core.annotations import BoxColumns, Kind
from yolo_encode.core.grid import format_anchors
from yolo_encode.core.summary import compare_classes
from yolo_encode.inspection import matching
from yolo_encode.inspection.matching import NONE, Change, Indices
from yolo_encode.store.cache import Cache
from yolo_encode.store.manifest import plain
from yolo_encode.store.options import Settings
from yolo_encode.support.arrays import crosstab
from yolo_encode.support.options import declared, format_setting
from yolo_encode.support.parallel import in_processes
from yolo_encode.support.text import count, join_truncated, printable

_MAX_NAMED, _MAX_LISTED = 20, 8
_NAME_LENGTH, _VALUE_LENGTH = 80, 240
_SETTINGS = ["source_format", *(n for n in declared(Settings) if n not in ("classes", "anchors"))]
Escape = Callable[[str], str]  # keeps users' text from becoming markup


class Box(NamedTuple):
    name: str  # its class, and its kind unless that is plain
    xyxy: tuple[float, float, float, float]


BoxChange = tuple[Change, Box | None, Box | None]  # with the old and the new box


class Version:
    """One of the two stores, with its boxes' labels as indices into the classes of both."""

    def __init__(self, store: Cache, shared_labels: dict[str, int]) -> None:
        self.store, self.ids, names = store, store.ids, store.file_names[:]
        if store.tiles is not None:
            tiles = zip(names, store.tiles[:, :2].tolist(), strict=True)
            names = [name and f"{name} at {left},{top}" for name, (left, top) in tiles]
        self.image_names = [name or f"id {self.ids[i]}" for i, name in enumerate(names)]
        self.label_of = {name: label for label, name in enumerate(store.classes)}
        labels = np.array([shared_labels[name] for name in store.classes], np.int32)
        boxes = store.boxes
        self.boxes = replace(boxes, labels=labels[boxes.labels])
        # One more image, with no boxes, stands at the index NONE for any that this store lacks.
        self.padded = replace(
            self.boxes,
            sizes=np.concatenate([boxes.sizes, np.ones((1, 2), np.int32)]),
            offsets=np.append(boxes.offsets, boxes.offsets[-1]),
        )


class Difference:
    """The changes between two stores. Image i is `old_index[i]` in one and `new_index[i]`."""

    def __init__(self, old_store: Cache, new_store: Cache) -> None:
        self.classes = list(dict.fromkeys(new_store.classes + old_store.classes))
        self.class_changes = compare_classes(old_store.classes, new_store.classes)
        labels = {name: label for label, name in enumerate(self.classes)}
        self.old, self.new = old, new = Version(old_store, labels), Version(new_store, labels)
        self.old_index, self.new_index = old_index, new_index = matching.match_images(
            [old.boxes, new.boxes], [old.image_names, new.image_names], [old.ids, new.ids]
        )

        work = np.diff(old.padded.offsets)[old_index] + np.diff(new.padded.offsets)[new_index]
        by_image, self.by_class = [], np.zeros((len(self.classes), len(Change)), np.int64)
        for image_counts, class_counts in in_processes(self._count, matching.image_blocks(work)):
            by_image.append(image_counts)
            self.by_class += class_counts
        self.by_image = np.concatenate(by_image)  # like `by_class`, a column for each `Change`

        in_both, totals = (old_index != NONE) & (new_index != NONE), self.by_image.sum(axis=1)
        resized = (old.boxes.sizes[old_index] != new.boxes.sizes[new_index]).any(axis=1)
        order = np.argsort(-totals, stable=True)
        self.images: dict[str, Indices] = {
            "added": order[old_index[order] == NONE],
            "removed": order[new_index[order] == NONE],
            "edited": order[(in_both & (totals > 0))[order]],
            "resized": np.flatnonzero(in_both & resized),
        }
        self.box_totals = name_counts(self.by_class.sum(axis=0))

        # The rest are `[old, new]`, where those differ. Classes and anchors count as used.
        anchors = [format_anchors(old_store.anchors), format_anchors(new_store.anchors)]
        self.anchors = anchors if anchors[0] != anchors[1] else None
        self.settings = _differing(old_store.settings, new_store.settings, _SETTINGS)
        counts = old_store.summary.boxes, new_store.summary.boxes
        self.dropped = _differing(*counts, ["invalid", "unlisted"])  # no store holds these boxes
        changes = [self.anchors, self.settings, self.dropped, *self.class_changes]
        self.same = not any(changes) and not self.most_changed(1)

    def boxes(self, images: slice) -> tuple[BoxColumns, BoxColumns]:
        """Take the old and the new boxes of these images."""
        old, new = self.old.padded, self.new.padded
        old_index, new_index = self.old_index[images] % len(old), self.new_index[images] % len(new)
        return old.of_images(old_index), new.of_images(new_index)

    def _count(self, images: slice) -> tuple[Indices, Indices]:
        old, new = self.boxes(images)
        found = matching.match_boxes(old, new)
        # A change counts for the class that its box had, and an added box for the one that it has.
        labels = np.concatenate([old.labels, new.labels], dtype=np.int64)
        label = labels[np.where(found.old == NONE, len(old.labels) + found.new, found.old)]
        by_image = crosstab(found.image, found.change, len(old), len(Change))
        return by_image, crosstab(label, found.change, len(self.classes), len(Change))

    def most_changed(self, limit: int) -> list[int]:
        """List edited images first, as edits are harder to see than an image that came or went."""
        kinds = ("edited", "added", "removed", "resized")
        images = (image for kind in kinds for image in self.images[kind][:limit].tolist())
        return list(dict.fromkeys(images))[:limit]

    def image_name(self, image: int) -> str:
        if (index := self.new_index.item(image)) != NONE:
            return self.new.image_names[index]
        return self.old.image_names[self.old_index.item(image)]

    def box_changes(self, image: int, limit: int | None = None) -> list[BoxChange]:
        """List an image's changes, at most `limit` of each kind."""

        def box(boxes: BoxColumns, i: int) -> Box | None:
            if i == NONE:
                return None
            name, kind = self.classes[boxes.labels[i]], Kind(boxes.kinds[i])
            flag = "" if kind == Kind.PLAIN else f" ({kind.name.lower()})"
            return Box(name + flag, tuple(boxes.xyxy[i].tolist()))

        old, new = self.boxes(slice(image, image + 1))
        found = matching.match_boxes(old, new)
        return [
            (change, box(old, found.old[row]), box(new, found.new[row]))
            for change in Change
            for row in np.flatnonzero(found.change == change)[:limit]
        ]

    def changed_classes(self) -> dict[str, dict[str, int]]:
        """Count the changes of each class that has any, the most changed first."""
        totals = self.by_class.sum(axis=1)
        order = np.argsort(-totals, stable=True)[: np.count_nonzero(totals)]
        return {self.classes[label]: name_counts(self.by_class[label]) for label in order}

    def as_json(self) -> dict[str, Any]:
        return {
            "same": self.same,
            "images": {kind: len(self.images[kind]) for kind in ("added", "removed")},
            "boxes": self.box_totals,
            "classes": self.class_changes._asdict(),
            "anchors": self.anchors,
            "settings": self.settings,
            "dropped": self.dropped,
            "edited_images": len(self.images["edited"]),
            "resized_images": len(self.images["resized"]),
            "names": {
                kind: [self.image_name(image) for image in images[:_MAX_NAMED]]
                for kind, images in self.images.items()
            },
            "by_class": dict(list(self.changed_classes().items())[:_MAX_NAMED]),
        }


def name_counts(counts: Indices) -> dict[str, int]:
    return {change.name.lower(): counts.item(change) for change in Change}


def _differing(old: object, new: object, names: Iterable[str]) -> dict[str, list[Any]]:
    values = {name: [plain(getattr(old, name)), plain(getattr(new, name))] for name in names}
    return {name: both for name, both in values.items() if both[0] != both[1]}


def as_text(difference: Difference) -> Iterator[str]:
    yield f"From {difference.old.store.name} to {difference.new.store.name}"
    yield from (f"  {line}" for line in _summary_lines(difference, printable))
    for rows, numeric, footer in _tables(difference, printable):
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        yield ""
        for first, *others in rows:
            cells = map(str.rjust if numeric else str.ljust, others, widths[1:])
            yield "  ".join(["", first.ljust(widths[0]), *cells]).rstrip()
        if footer:
            yield f"  {footer}"


def as_markdown(difference: Difference) -> Iterator[str]:
    yield f"### From {_code(difference.old.store.name)} to {_code(difference.new.store.name)}"
    yield ""
    yield from (f"- {line}" for line in _summary_lines(difference, _code))
    for (head, *rows), numeric, footer in _tables(difference, _code):
        rule = ["---", *["---:" if numeric else "---"] * (len(head) - 1)]
        yield ""
        for row in (head, rule, *rows):
            # A pipe ends a cell even inside a code span.
            yield "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |"
        if footer:
            yield from ("", footer)
    yield ""  # so that several can be appended to one file


def _code(text: str) -> str:
    """Make a code span, in which GitHub reads no markup, HTML, link, @mention or #reference."""
    text = printable(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padded = f" {text} " if "`" in text or text != text.strip() or not text else text
    return fence + padded + fence


def _shorten(text: str, limit: int = _NAME_LENGTH) -> str:
    """Keep both ends, as a path's last part tells most."""
    half = (limit - 3) // 2
    return text if len(text) <= limit else f"{text[:half]}...{text[-half:]}"


def _summary_lines(difference: Difference, escape: Escape) -> Iterator[str]:
    def name(text: str) -> str:
        return escape(_shorten(text))

    def from_to(both: Sequence[Any]) -> str:
        return " -> ".join(escape(_shorten(format_setting(value), _VALUE_LENGTH)) for value in both)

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


def _tables(difference: Difference, escape: Escape) -> Iterator[tuple[list[list[str]], bool, str]]:
    """Yield each table's rows with their head, whether they hold numbers, and a footer."""
    if not (classes := difference.changed_classes()):
        return
    rows = [
        [escape(_shorten(name)), *(f"{number:,}" for number in counts.values())]
        for name, counts in islice(classes.items(), _MAX_LISTED)
    ]
    head = ["Class", *(change.name.capitalize() for change in Change)]
    yield [head, *rows], True, _not_shown(len(classes) - len(rows), "class")

    # A few changes are all named. Of many, each image gets its turn.
    total = sum(difference.box_totals.values())
    per_image = None if total <= _MAX_NAMED else 2
    changes = (
        [escape(_shorten(difference.image_name(image))), *_cells(*change, escape)]
        for image in difference.most_changed(len(difference.by_image))
        if difference.by_image[image].any()
        for change in difference.box_changes(image, per_image)
    )
    rows = list(islice(changes, _MAX_NAMED))
    head = ["Image", "Change", "Class", "Box (x1 y1 x2 y2)"]
    yield [head, *rows], False, _not_shown(total - len(rows), "box")


def _cells(change: Change, old: Box | None, new: Box | None, escape: Escape) -> list[str]:
    boxes = [box for box in (old, new) if box]
    names = dict.fromkeys(escape(_shorten(box.name)) for box in boxes)
    corners = dict.fromkeys(" ".join(f"{round(x, 3):.10g}" for x in box.xyxy) for box in boxes)
    return [change.name.lower(), " -> ".join(names), " -> ".join(corners)]


def _not_shown(number: int, noun: str) -> str:
    return f"Not shown: {count(number, noun)}." if number else ""
