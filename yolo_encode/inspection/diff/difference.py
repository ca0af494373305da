"""Counting everything that differs between two stores."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from yolo_encode.core.anchors import format_anchors
from yolo_encode.core.annotations import BoxColumns, Kind
from yolo_encode.core.summary import compare_classes
from yolo_encode.inspection.diff import match
from yolo_encode.inspection.diff.match import NONE, Change, Indices
from yolo_encode.store.cache import Cache
from yolo_encode.store.manifest import plain
from yolo_encode.store.options import Settings
from yolo_encode.support.options import declared
from yolo_encode.support.parallel import in_processes

MAX_NAMED = 20
_SETTINGS = ["source_format", *(n for n in declared(Settings) if n not in ("classes", "anchors"))]


class Box(NamedTuple):
    name: str  # its class, and its kind unless that is plain
    xyxy: tuple[float, float, float, float]


class BoxChange(NamedTuple):
    change: Change
    old: Box | None
    new: Box | None


class Version:
    """One of the two stores, with its boxes' labels as indices into the classes of both."""

    def __init__(self, store: Cache, shared_labels: dict[str, int]) -> None:
        self.store, self.manifest = store, store.manifest
        self.name, self.ids = str(store.contents.location), store.strings("images/id")
        names = store.strings("images/file_name")[:]
        if store.tiles is not None:
            tiles = zip(names, store.tiles[:, :2].tolist(), strict=True)
            names = [name and f"{name} at {left},{top}" for name, (left, top) in tiles]
        self.image_names = [name or f"id {self.ids[i]}" for i, name in enumerate(names)]
        self.label_of = {name: label for label, name in enumerate(self.manifest.classes)}
        labels = np.array([shared_labels[name] for name in self.manifest.classes], np.int32)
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
        old_classes, new_classes = old_store.manifest.classes, new_store.manifest.classes
        self.classes = list(dict.fromkeys(new_classes + old_classes))
        self.class_changes = compare_classes(old_classes, new_classes)
        labels = {name: label for label, name in enumerate(self.classes)}
        self.old, self.new = old, new = Version(old_store, labels), Version(new_store, labels)
        self.old_index, self.new_index = old_index, new_index = match.match_images(
            [old.boxes, new.boxes], [old.image_names, new.image_names], [old.ids, new.ids]
        )

        work = np.diff(old.padded.offsets)[old_index] + np.diff(new.padded.offsets)[new_index]
        by_image, self.by_class = [], np.zeros((len(self.classes), len(Change)), np.int64)
        for image_counts, class_counts in in_processes(self._count, match.image_blocks(work)):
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
        anchors = [format_anchors(old.manifest.anchors), format_anchors(new.manifest.anchors)]
        self.anchors = anchors if anchors[0] != anchors[1] else None
        self.settings = _differing(old.manifest.settings, new.manifest.settings, _SETTINGS)
        counts = old.manifest.summary.boxes, new.manifest.summary.boxes
        self.dropped = _differing(*counts, ["invalid", "unlisted"])  # no store holds these boxes
        changes = [self.anchors, self.settings, self.dropped, *self.class_changes]
        self.same = not any(changes) and not self.most_changed(1)

    def boxes(self, images: slice) -> tuple[BoxColumns, BoxColumns]:
        """Take the old and the new boxes of these images."""
        old, new = self.old.padded, self.new.padded
        old_index, new_index = self.old_index[images] % len(old), self.new_index[images] % len(new)
        return old.of_images(old_index), new.of_images(new_index)

    def _count(self, images: slice) -> tuple[Indices, Indices]:
        def count_by(row: Indices, num_rows: int) -> Indices:
            cells = np.bincount(row * len(Change) + found.change, minlength=num_rows * len(Change))
            return cells.reshape(num_rows, len(Change))

        old, new = self.boxes(images)
        found = match.match_boxes(old, new)
        # A change counts for the class that its box had, and an added box for the one that it has.
        labels = np.concatenate([old.labels, new.labels], dtype=np.int64)
        label = labels[np.where(found.old == NONE, len(old.labels) + found.new, found.old)]
        return count_by(found.image, len(old)), count_by(label, len(self.classes))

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
        found = match.match_boxes(old, new)
        return [
            BoxChange(change, box(old, found.old[row]), box(new, found.new[row]))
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
                kind: [self.image_name(image) for image in images[:MAX_NAMED]]
                for kind, images in self.images.items()
            },
            "by_class": dict(list(self.changed_classes().items())[:MAX_NAMED]),
        }


def name_counts(counts: Indices) -> dict[str, int]:
    return {change.name.lower(): counts.item(change) for change in Change}


def _differing(old: object, new: object, names: Iterable[str]) -> dict[str, list[Any]]:
    values = {name: [plain(getattr(old, name)), plain(getattr(new, name))] for name in names}
    return {name: both for name, both in values.items() if both[0] != both[1]}
