"""The file of each of a store's images."""

from functools import cached_property
from itertools import pairwise

import numpy as np

from yolo_encode.images.finding import Entries, ImageFinder, Search
from yolo_encode.images.folders import given_folders
from yolo_encode.images.pairing import Place, pair_up
from yolo_encode.store.locations.folder import Folder
from yolo_encode.store.reading import Store
from yolo_encode.support.errors import InputError
from yolo_encode.support.files import Paths
from yolo_encode.support.text import join_truncated, quote

_ADVICE = "Give its folder with --images, or in Python with images=."


class ImageFiles:
    """Looks in the folders `images`, or else in those that a local store remembers."""

    def __init__(self, store: Store, images: Paths | None) -> None:
        self._store, manifest, location = store, store.manifest, store.contents.location
        if given := given_folders(images, len(manifest.origins)):
            searches = [Search([folder.absolute()], folder.absolute()) for folder in given]
        elif isinstance(location, Folder):
            searches = [origin.search(location.path) for origin in manifest.origins]
        else:
            searches = [Search([]) for _ in manifest.origins]
        by_last_names = manifest.format == 1
        self._finder = ImageFinder([own._replace(by_last_names=by_last_names) for own in searches])
        # Each image that may have another's picture, and that other.
        self._clashes: dict[int, int] | None = None

    def find(self, index: int) -> str | None:
        """None if there is no file."""
        self._survey()
        store = self._store
        names = (store.strings(f"images/{name}")[index] for name in ("xml_path", "file_name"))
        return self._finder.find(store.array("images/source").item(index), *names)

    def path(self, index: int) -> str:
        """It is an InputError if there is no file, or if that may be another entry's."""
        index = range(self._starts[-1])[index]
        if (other := self._survey().get(index)) is not None:
            raise InputError(
                f"The images {self._called(index)} and {self._called(other)} come to one file, so "
                "one would get the other's picture. Give the folder that holds both with --images, "
                "or in Python with images=."
            )
        if path := self.find(index):
            return path
        source = self._store.array("images/source").item(index)
        way = self._finder.way(source, self._store.strings("images/xml_path")[index])
        folders = [way.folder] if way else [*map(str, self._finder.searches[source].folders)]
        where = f" in {join_truncated(folders)}" if folders else ""
        advice = "The other images are there." if way else _ADVICE
        raise InputError(f"The image {self._called(index)} was not found{where}. {advice}")

    @property
    def any_at_hand(self) -> bool:
        sources = range(len(self._finder.searches))
        return bool(self._survey()) or any(map(self._finder.finds_any, sources))

    def check_at_hand(self) -> None:
        """Raise if entries share a file, or if a source has none of its images."""
        for index in self._survey():
            self.path(index)
        for source, (start, stop) in enumerate(pairwise(self._starts)):
            if start < stop and not self._finder.finds_any(source):
                self.path(start)

    @cached_property
    def _starts(self) -> list[int]:
        """Where each source's images start, and where the last one's end."""
        sources = np.arange(len(self._finder.searches) + 1)
        starts: list[int] = self._store.array("images/source").searchsorted(sources).tolist()
        return starts

    def _survey(self) -> dict[int, int]:
        """Choose how the images are found, the first time that one is asked for."""
        if self._clashes is None:
            self._clashes = self._pair_up()
        return self._clashes

    def _pair_up(self) -> dict[int, int]:
        # The names are not kept, so that a worker holds no Python object for each image.
        columns = [self._store.strings(f"images/{name}") for name in ("xml_path", "file_name")]
        sources = [Entries(*(own[a:b] for own in columns)) for a, b in pairwise(self._starts)]

        def index_of(place: Place) -> int:
            return self._starts[place.source] + place.image

        def boxes_of(place: Place) -> frozenset[tuple[int, bytes]]:
            boxes = self._store.boxes()
            own = slice(*boxes.offsets[index_of(place) :][:2])
            return frozenset(
                zip(boxes.labels[own].tolist(), map(bytes, boxes.xyxy[own]), strict=True)
            )

        for source, entries in enumerate(sources):
            self._finder.survey(source, entries)
        clashes = pair_up(self._finder, sources, boxes_of).clashes
        return {index_of(place): index_of(other) for place, other in clashes.items()}

    def _called(self, index: int) -> str:
        own_id, name = (self._store.strings(f"images/{x}")[index] for x in ("id", "file_name"))
        return f"{quote(own_id)} ({quote(name)})"
