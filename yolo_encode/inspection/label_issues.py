"""The report's section on likely label mistakes: near-duplicate boxes and rare classes."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches

import numpy as np

from yolo_encode.core.annotations import BoxColumns, Kind
from yolo_encode.core.overlaps import Overlaps, overlapping
from yolo_encode.inspection import drawing
from yolo_encode.inspection.drawing import BLUE, YELLOW, Mark
from yolo_encode.inspection.html import Node, collapsible, figure, note, table, tag
from yolo_encode.inspection.matching import image_blocks
from yolo_encode.store.cache import Cache
from yolo_encode.support.arrays import groups
from yolo_encode.support.files import Paths
from yolo_encode.support.parallel import in_threads
from yolo_encode.support.text import count, join_truncated, printable

_DUPLICATE_IOU, _FEW_BOXES = 0.8, 10
_MAX_ROWS, _CLOSEUPS, _CLOSEUP_SIDE = 200, 4, 300
_MAX_SUGGESTIONS = 20  # each compares a name with every other


def find_duplicates(boxes: BoxColumns) -> Overlaps:
    """Pair each box that nearly coincides with an earlier one with the closest such, best first."""

    def in_block(images: slice) -> Overlaps:
        offsets = boxes.offsets[images.start : images.stop + 1]
        index = np.arange(offsets[0], offsets[-1])
        is_object = boxes.kinds[index] != Kind.CROWD  # a crowd is meant to lie on other boxes
        index, image = index[is_object], groups(offsets, len(index))[is_object]
        first, second, iou = overlapping(boxes.xyxy[index].T.copy(), image, _DUPLICATE_IOU)
        earlier, later = index[np.minimum(first, second)], index[np.maximum(first, second)]
        order = np.argsort(-iou, stable=True)
        closest = order[np.unique(later[order], return_index=True)[1]]
        return Overlaps(earlier[closest], later[closest], iou[closest])

    blocks = in_threads(in_block, image_blocks(np.diff(boxes.offsets)))
    first, second, iou = map(np.concatenate, zip(*blocks, strict=True))
    order = np.argsort(-iou, stable=True)
    return Overlaps(first[order], second[order], iou[order])


class LabelIssues:
    """Lists each kind of issue, and shows the first few close up. A box is given by its index."""

    def __init__(self, cache: Cache, image_dirs: Paths | None) -> None:
        self._cache, self._boxes = cache, cache.boxes
        self._images, self._font = cache.pictures(image_dirs), drawing.load_font()

    def section(self) -> list[Node]:
        nodes = [*self._duplicates(), *self._rare_classes()]
        none = note("None: no boxes nearly coincide, and no class is nearly empty.")
        return [tag("h2", "Likely label mistakes"), *(nodes or [none])]

    def _duplicates(self) -> Iterator[Node]:
        found, labels = find_duplicates(self._boxes), self._boxes.labels
        same_class = labels[found.first] == labels[found.second]
        for mask, classes, meaning in [
            (same_class, "one class", "Probably one object that was labelled twice."),
            (~same_class, "two classes", "Probably one object, and one of its labels is wrong."),
        ]:
            if not (total := int(mask.sum())):
                continue
            pairs = [*zip(*(column[mask][:_MAX_ROWS].tolist() for column in found), strict=True)]
            yield tag("h3", f"Boxes that nearly coincide, with {classes}: {count(total, 'pair')}")
            yield note(f"{meaning} Their IoU is {_DUPLICATE_IOU} or more.")
            shown = [self._closeup([a, b], f"IoU {iou:.2f}") for a, b, iou in pairs[:_CLOSEUPS]]
            yield tag("div.closeups", *shown)
            rows = [
                [self._image_cell(a), self._box_cell(a), self._box_cell(b), f"{iou:.2f}"]
                for a, b, iou in pairs
            ]
            yield _listing(["Image", "First box (x1 y1 x2 y2)", "Second box", "IoU"], rows, total)

    def _rare_classes(self) -> Iterator[Node]:
        classes, labels = self._cache.classes, self._boxes.labels
        totals = np.bincount(labels, minlength=len(classes))
        few = min(_FEW_BOXES, totals.max(initial=0) / 2)  # in a tiny dataset, few is usual
        if rare := [n for n in np.argsort(totals, stable=True).tolist() if 0 < totals[n] < few]:
            example = np.zeros(len(classes), np.int64)
            np.maximum.at(example, labels, np.arange(len(labels)))
            common = [classes[label] for label in np.flatnonzero(totals >= few)]
            rows = [
                [
                    tag("span.name", classes[label]),
                    totals.item(label),
                    self._image_cell(example[label]),
                    _similar_name(classes[label], common) if i < _MAX_SUGGESTIONS else "",
                ]
                for i, label in enumerate(rare[:_MAX_ROWS])
            ]
            yield tag("h3", f"Classes with very few boxes: {len(rare):,}")
            yield note("A misspelt name, which --rename mends, or too little to learn from.")
            shown = [self._closeup([example[n]], f"one of {totals[n]}") for n in rare[:_CLOSEUPS]]
            yield tag("div.closeups", *shown)
            yield _listing(["Class", "Boxes", "One is in", "Resembles"], rows, len(rare))
        if empty := [classes[label] for label in np.flatnonzero(totals == 0)]:
            yield tag("h3", f"Classes with no boxes: {len(empty):,}")
            yield tag("p.name", join_truncated(empty, _MAX_ROWS))

    def _image_index(self, box: int) -> int:
        return int(self._boxes.offsets.searchsorted(box, "right")) - 1

    def _class_name(self, box: int) -> str:
        return self._cache.classes[self._boxes.labels.item(box)]

    def _image_cell(self, box: int) -> Node:
        index = self._image_index(box)
        name = self._cache.file_names[index] or f"id {self._cache.ids[index]}"
        return tag("span.name", name, tag("small", f" #{index}"))

    def _box_cell(self, box: int) -> Node:
        corners = " ".join(f"{side:.0f}" for side in self._boxes.xyxy[box])
        return tag("span.name", self._class_name(box), tag("small", f" {corners}"))

    def _closeup(self, boxes: list[int], caption: str) -> Node:
        """Draw these boxes of one image, in a square of twice their size."""
        index, xyxy = self._image_index(boxes[0]), self._boxes.xyxy[boxes]
        size = tuple(self._boxes.sizes[index].tolist())
        low, high = xyxy[:, :2].min(axis=0), xyxy[:, 2:].max(axis=0)
        extent = np.minimum(max(2 * (high - low).max(), 48), size)
        corner = np.clip((low + high - extent) / 2, 0, size - extent)
        crop, zoom = (*corner, *np.minimum(corner + extent, size)), _CLOSEUP_SIDE / extent.max()
        marks = [
            Mark("solid", colour, printable(self._class_name(box))[:32], tuple(corners))
            for box, corners, colour in zip(boxes, xyxy, (YELLOW, BLUE), strict=False)
        ]
        image = drawing.load_image(self._images, index, size, zoom)
        closeup = drawing.draw_crop(image, size, crop, zoom, marks, self._font)
        return figure(closeup, self._image_cell(boxes[0]), f": {caption}", blank=image is None)


def _similar_name(name: str, candidates: list[str]) -> Node:
    by_lower_case = {candidate.casefold(): candidate for candidate in candidates}
    matches = get_close_matches(name.casefold(), by_lower_case, n=1, cutoff=0.65)
    return tag("span.name", *(by_lower_case[match] for match in matches))


def _listing(head: Sequence[str], rows: Sequence[Sequence[Node]], total: int) -> Node:
    title = "All of them" if len(rows) == total else f"The first {len(rows):,}"
    return collapsible(title, table(head, rows), len(rows))
