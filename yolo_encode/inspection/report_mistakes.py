"""The report's section on likely label mistakes."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches

import numpy as np

from yolo_encode.inspection import closeup, mistakes
from yolo_encode.inspection.page import Node, figure, folded, table, tag
from yolo_encode.inspection.panel import Mark
from yolo_encode.inspection.sheet import load_font
from yolo_encode.store.cache import Cache
from yolo_encode.support.files import Paths
from yolo_encode.support.text import count, join_truncated, printable

_ROWS, _PICTURES, _SIDE = 200, 4, 300
_MOST_SUGGESTIONS = 20  # each compares a name with every other
_COLOURS = (255, 214, 0), (110, 200, 255)


class Mistakes:
    def __init__(self, cache: Cache, images: Paths | None) -> None:
        self._cache, self._boxes = cache, cache.boxes
        self._pictures, self._font = cache.pictures(images), load_font(None, 12)

    def section(self) -> Iterator[Node]:
        yield tag("h2", "Likely label mistakes")
        nodes = [*self._doubles(), *self._classes()]
        yield from nodes
        if not nodes:
            yield tag("p.note", "None: no boxes nearly coincide, and no class is nearly empty.")

    def _doubles(self) -> Iterator[Node]:
        found, labels = mistakes.doubles(self._boxes), self._boxes.labels
        one_class = labels[found.first] == labels[found.second]
        kinds = [
            (one_class, "one class", "Probably one object that was labelled twice."),
            (~one_class, "two classes", "Probably one object, and one of its labels is wrong."),
        ]
        for chosen, words, meaning in kinds:
            if not (total := int(chosen.sum())):
                continue
            pairs = list(zip(*(column[chosen][:_ROWS].tolist() for column in found), strict=True))
            yield tag("h3", f"Boxes that nearly coincide, with {words}: {count(total, 'pair')}")
            yield tag("p.note", f"{meaning} Their IoU is {mistakes.DOUBLE_IOU} or more.")
            shown = [self._figure([a, b], f"IoU {iou:.2f}") for a, b, iou in pairs[:_PICTURES]]
            yield tag("div.closeups", *shown)
            rows = [
                [self._image_name(a), self._box(a), self._box(b), f"{iou:.2f}"]
                for a, b, iou in pairs
            ]
            listing = table(["Image", "First box (x1 y1 x2 y2)", "Second box", "IoU"], rows)
            yield _listed(listing, len(rows), total)

    def _classes(self) -> Iterator[Node]:
        classes, labels = self._cache.classes, self._boxes.labels
        totals = np.bincount(labels, minlength=len(classes))
        if rare := mistakes.rare_classes(totals):
            examples = np.zeros(len(classes), np.int64)
            np.maximum.at(examples, labels, np.arange(len(labels)))
            usual = [classes[label] for label in np.setdiff1d(np.flatnonzero(totals), rare)]
            rows = [
                [
                    tag("span.name", classes[label]),
                    totals.item(label),
                    self._image_name(examples.item(label)),
                    _resembled(classes[label], usual) if place < _MOST_SUGGESTIONS else "",
                ]
                for place, label in enumerate(rare[:_ROWS])
            ]
            yield tag("h3", f"Classes with very few boxes: {len(rare):,}")
            yield tag(
                "p.note", "A misspelt name, which --rename mends, or too little to learn from."
            )
            shown = [
                self._figure([examples.item(label)], f"one of {totals[label]}")
                for label in rare[:_PICTURES]
            ]
            yield tag("div.closeups", *shown)
            yield _listed(
                table(["Class", "Boxes", "One is in", "Resembles"], rows), len(rows), len(rare)
            )
        if empty := [classes[label] for label in np.flatnonzero(totals == 0)]:
            yield tag("h3", f"Classes with no boxes: {len(empty):,}")
            yield tag("p.name", join_truncated(empty, _ROWS))

    def _image(self, box: int) -> int:
        return int(self._boxes.offsets.searchsorted(box, "right")) - 1

    def _image_name(self, box: int) -> Node:
        index = self._image(box)
        name = self._cache.file_names[index] or f"id {self._cache.ids[index]}"
        return tag("span.name", name, tag("small", f" #{index}"))

    def _class(self, box: int) -> str:
        return self._cache.classes[self._boxes.labels.item(box)]

    def _box(self, box: int) -> Node:
        corners = " ".join(f"{side:.0f}" for side in self._boxes.xyxy[box])
        return tag("span.name", self._class(box), tag("small", f" {corners}"))

    def _figure(self, boxes: Sequence[int], words: str) -> Node:
        """These boxes of one image, in a square of twice their size."""
        index, xyxy = self._image(boxes[0]), self._boxes.xyxy[list(boxes)]
        size = self._boxes.sizes[index]
        low, high = xyxy[:, :2].min(axis=0), xyxy[:, 2:].max(axis=0)
        extent = np.minimum(max(2 * (high - low).max(), 48), size)
        corner = np.clip((low + high - extent) / 2, 0, size - extent)
        part, zoom = (*corner, *np.minimum(corner + extent, size)), _SIDE / extent.max()
        marks = [
            Mark(tuple(place), "encoded", colour, printable(self._class(box))[:32])
            for box, place, colour in zip(boxes, xyxy.tolist(), _COLOURS, strict=False)
        ]
        whole = size.item(0), size.item(1)
        picture = closeup.load(self._pictures, index, whole, zoom)
        drawn = closeup.draw(picture, whole, part, zoom, marks, self._font)
        return figure(drawn, self._image_name(boxes[0]), f": {words}", blank=picture is None)


def _resembled(name: str, usual: list[str]) -> Node:
    folded_names = {own.casefold(): own for own in usual}
    close = get_close_matches(name.casefold(), folded_names, n=1, cutoff=0.65)
    return tag("span.name", *(folded_names[own] for own in close))


def _listed(listing: Node, shown: int, total: int) -> Node:
    return folded("All of them" if shown == total else f"The first {shown:,}", listing, shown)
