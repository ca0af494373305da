"""Which image of the new store each image of the old one is."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from yolo_encode.core.annotations import BoxColumns
from yolo_encode.inspection.diff.boxes import meanings, place_keys
from yolo_encode.inspection.diff.pairing import NONE, Keys, Pairing
from yolo_encode.inspection.overlaps import Places
from yolo_encode.store.reading import Store
from yolo_encode.support.arrays import hashed


class Side:
    """One of the two stores, with its labels as places in the `classes` of both."""

    def __init__(self, store: Store, classes: Sequence[str]) -> None:
        self.store, self.manifest = store, store.manifest
        self.name = str(store.contents.location)
        place = {name: at for at, name in enumerate(classes)}
        shared = np.array([place[name] for name in self.manifest.classes], np.int32)
        self.label_of = {name: label for label, name in enumerate(self.manifest.classes)}
        own = store.boxes()
        self.boxes = replace(own, labels=shared[own.labels])
        # One more image, with no boxes, stands in for any that only the other store has.
        self._padded = replace(
            self.boxes,
            sizes=np.concatenate([own.sizes, np.ones((1, 2), np.int32)]),
            offsets=np.append(own.offsets, own.offsets[-1]),
        )

    @cached_property
    def ids(self) -> list[str]:
        return self.store.strings("images/id")[:]

    @cached_property
    def image_names(self) -> list[str]:
        """An entry without a file name goes by its id."""
        names = self.store.strings("images/file_name")[:]
        return [name or f"id {self.ids[index]}" for index, name in enumerate(names)]

    def box_counts(self, images: Places) -> Places:
        return np.diff(self._padded.offsets)[images]  # NONE counts from the end

    def of_images(self, images: Places) -> BoxColumns:
        return self._padded.of_images(images % len(self._padded))

    def content_keys(self) -> Keys:
        """A hash of each image's size and boxes, whatever their order."""
        boxes, image = self.boxes, self.boxes.image
        keys = hashed(*boxes.sizes.T)
        np.add.at(keys, image, hashed(place_keys(boxes, np.zeros_like(image)), meanings(boxes)))
        return keys


def pair_images(old: Side, new: Side) -> tuple[Places, Places]:
    """The old and the new index of every image, with NONE where one store lacks it."""
    names = _numbered(old.image_names, new.image_names)
    pairing = Pairing(len(old.boxes), len(new.boxes))
    if any(np.bincount(own).max() > 1 for own in names):
        # Entries of one name are told apart by their boxes, and failing that by their ids.
        pairing.join_equal(*map(hashed, names, (old.content_keys(), new.content_keys())))
        pairing.join_equal(*map(hashed, names, _numbered(old.ids, new.ids)))
    pairing.join_equal(*(own.astype(np.uint64) for own in names))
    removed = pairing.singles()[0]
    old_index = np.concatenate([pairing.old_of_new, removed])
    return old_index, np.concatenate([np.arange(len(new.boxes)), np.full_like(removed, NONE)])


def _numbered(old: list[str], new: list[str]) -> tuple[Places, Places]:
    """The same number for the same text."""
    seen: dict[str, int] = {}
    numbers = np.array([seen.setdefault(text, len(seen)) for text in old + new], np.int64)
    return numbers[: len(old)], numbers[len(old) :]
