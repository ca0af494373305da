"""Everything that differs between two stores."""

from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from yolo_encode.core.anchors import format_anchors
from yolo_encode.core.annotations import BoxColumns, Kind
from yolo_encode.core.summary import compare_classes
from yolo_encode.inspection.diff.boxes import Change, compare_boxes
from yolo_encode.inspection.diff.images import Side, pair_images
from yolo_encode.inspection.diff.pairing import NONE
from yolo_encode.inspection.overlaps import Places, blocks
from yolo_encode.store.manifest import plain
from yolo_encode.store.options import Settings
from yolo_encode.store.reading import Store
from yolo_encode.support.parallel import in_processes

MOST_NAMED = 20


class Box(NamedTuple):
    name: str  # its class, and its kind unless that is plain
    xyxy: tuple[float, float, float, float]


class BoxChange(NamedTuple):
    change: Change
    old: Box | None
    new: Box | None


class Difference:
    """An image's number here is its place in `old_index` and `new_index`."""

    def __init__(self, old: Store, new: Store) -> None:
        self.classes = list(dict.fromkeys(new.manifest.classes + old.manifest.classes))
        self.old, self.new = Side(old, self.classes), Side(new, self.classes)
        self.old_index, self.new_index = pair_images(self.old, self.new)
        self.class_changes = compare_classes(old.manifest.classes, new.manifest.classes)

        work = self.old.box_counts(self.old_index) + self.new.box_counts(self.new_index)
        by_image, self.by_class = [], np.zeros((len(self.classes), len(Change)), np.int64)
        for of_images, of_classes in in_processes(self._count, blocks(work)):
            by_image.append(of_images)
            self.by_class += of_classes
        self.by_image = np.concatenate(by_image)  # like `by_class`, a column for each `Change`

        in_both = (self.old_index != NONE) & (self.new_index != NONE)
        sizes = self.old.boxes.sizes[self.old_index], self.new.boxes.sizes[self.new_index]
        totals = self.by_image.sum(axis=1)
        most_first = np.argsort(-totals, stable=True)
        self.images: dict[str, Places] = {
            "added": most_first[self.old_index[most_first] == NONE],
            "removed": most_first[self.new_index[most_first] == NONE],
            "edited": most_first[(in_both & (totals > 0))[most_first]],
            "resized": np.flatnonzero(in_both & (sizes[0] != sizes[1]).any(axis=1)),
        }

    def boxes(self, images: slice) -> tuple[BoxColumns, BoxColumns]:
        return self.old.of_images(self.old_index[images]), self.new.of_images(
            self.new_index[images]
        )

    def _count(self, images: slice) -> tuple[Places, Places]:
        def table(row: Places, rows: int) -> Places:
            cells = np.bincount(row * len(Change) + found.change, minlength=rows * len(Change))
            return cells.reshape(rows, len(Change))

        old, new = self.boxes(images)
        found = compare_boxes(old, new)
        # A change counts for the class that its box had, and an added box for the one that it has.
        labels = np.concatenate([old.labels, new.labels], dtype=np.int64)
        label = labels[np.where(found.old == NONE, len(old.labels) + found.new, found.old)]
        return table(found.image, len(old)), table(label, len(self.classes))

    def most_changed(self, most: int) -> list[int]:
        """Edits come first, as they are harder to see than a whole image that came or went."""
        kinds = ("edited", "added", "removed", "resized")
        firsts = (image for kind in kinds for image in self.images[kind][:most].tolist())
        return list(dict.fromkeys(firsts))[:most]

    def image_name(self, image: int) -> str:
        if (index := self.new_index.item(image)) != NONE:
            return self.new.image_names[index]
        return self.old.image_names[self.old_index.item(image)]

    def box_changes(self, image: int, most: int | None = None) -> list[BoxChange]:
        """With `most`, no more than so many of each `Change`."""

        def box(boxes: BoxColumns, at: int) -> Box | None:
            if at == NONE:
                return None
            name, kind = self.classes[boxes.labels[at]], Kind(boxes.kinds[at])
            flag = "" if kind == Kind.PLAIN else f" ({kind.name.lower()})"
            return Box(name + flag, tuple(boxes.xyxy[at].tolist()))

        old, new = self.boxes(slice(image, image + 1))
        found = compare_boxes(old, new)
        return [
            BoxChange(change, box(old, found.old[row]), box(new, found.new[row]))
            for change in Change
            for row in np.flatnonzero(found.change == change)[:most]
        ]

    def box_totals(self) -> dict[str, int]:
        return by_name(self.by_class.sum(axis=0))

    def changed_classes(self) -> dict[str, dict[str, int]]:
        """The counts of each class that has any, the most changed first."""
        totals = self.by_class.sum(axis=1)
        order = np.argsort(-totals, stable=True)[: np.count_nonzero(totals)]
        return {self.classes[label]: by_name(self.by_class[label]) for label in order}

    def anchors(self) -> list[str] | None:
        """The old and the new anchors, if they differ."""
        both = [format_anchors(side.manifest.anchors) for side in (self.old, self.new)]
        return both if both[0] != both[1] else None

    def settings(self) -> dict[str, list[Any]]:
        """The old and the new value of each that differs. Classes and anchors count as used."""
        names = [own.name for own in fields(Settings) if own.name not in ("classes", "anchors")]
        return _differing(self.old.manifest.settings, self.new.manifest.settings, names)

    def dropped(self) -> dict[str, list[Any]]:
        """Boxes that no store holds can only be counted."""
        counts = self.old.manifest.summary.boxes, self.new.manifest.summary.boxes
        return _differing(*counts, ["invalid", "unlisted"])

    @property
    def same(self) -> bool:
        parts = [self.anchors(), self.settings(), self.dropped(), *self.class_changes]
        return not any(parts) and not self.most_changed(1)

    def as_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "same": self.same,
            "images": {kind: len(self.images[kind]) for kind in ("added", "removed")},
            "boxes": self.box_totals(),
            "classes": self.class_changes._asdict(),
            "anchors": self.anchors(),
            "settings": self.settings(),
            "dropped": self.dropped(),
            "edited_images": len(self.images["edited"]),
            "resized_images": len(self.images["resized"]),
            "names": {
                kind: [self.image_name(image) for image in images[:MOST_NAMED]]
                for kind, images in self.images.items()
            },
            "by_class": dict(list(self.changed_classes().items())[:MOST_NAMED]),
        }


def by_name(counts: Places) -> dict[str, int]:
    return {change.name.lower(): counts.item(change) for change in Change}


def _differing(old: object, new: object, names: list[str]) -> dict[str, list[Any]]:
    values = {name: [plain(getattr(old, name)), plain(getattr(new, name))] for name in names}
    return {name: both for name, both in values.items() if both[0] != both[1]}
