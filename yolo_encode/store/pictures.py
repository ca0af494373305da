"""A store's images as the network sees them."""

from collections.abc import Iterator

import numpy as np

from yolo_encode.images.decoding import Picture, decode
from yolo_encode.images.headers import contradiction
from yolo_encode.images.pixels import Pixels
from yolo_encode.images.resizing import near_enough, placed, resized, window_of
from yolo_encode.model.views import Size, View
from yolo_encode.store.reading import Store
from yolo_encode.support.errors import InputError
from yolo_encode.support.paths import Paths
from yolo_encode.support.text import quote, some


class Pictures:
    """Reads from the folders `images`, or else from those that the store remembers."""

    def __init__(self, store: Store, images: Paths | None = None) -> None:
        self._store, self._finder = store, store.finder(images)
        self._settings = store.manifest.settings

    @property
    def stored(self) -> bool:
        """Whether the pixels come from the store itself, and need no decoding."""
        return False

    def paths(self, part: slice = slice(None)) -> Iterator[str | None]:
        """Each image's file, or None where there is none."""
        store = self._store
        names = (store.strings(f"images/{name}")[part] for name in ("xml_path", "file_name"))
        return map(self._finder.find, store.array("images/source")[part].tolist(), *names)

    def path(self, index: int) -> str:
        """The image's file. It is an InputError if there is none."""
        if path := next(self.paths(slice(index, index + 1))):
            return path
        store = self._store
        folders = self._finder.folders[store.array("images/source")[index]]
        where = f" in {some([str(folder) for folder in folders])}" if folders else ""
        own_id, name = (quote(store.strings(f"images/{x}")[index]) for x in ("id", "file_name"))
        raise InputError(
            f"The image {own_id} ({name}) was not found{where}. "
            "Give its folder with --images, or in Python with images=."
        )

    def check_at_hand(self) -> None:
        """Raise now, and not inside a worker, if the images are not where they are looked for."""
        self.path(0)

    def load(self, index: int, view: View) -> Pixels:
        """RGB `[H, W, 3]`: resized, padded and mirrored. It is an InputError if it cannot be."""
        return placed(self.unplaced(index, view), self._size(index), view, self._settings.resize)

    def unplaced(self, index: int, view: View) -> Pixels:
        """RGB `[h, w, 3]`: the whole upright picture, with no padding or mirroring.

        Its scale is the cheapest that is good enough for the view, and at most twice the view's.
        It may be read-only, and its rows may have gaps between them.
        """
        *_, width, height = window_of(self._size(index), view, self._settings.resize)
        pixels = self.decoded(index, (width, height)).pixels
        return pixels if near_enough(pixels, (width, height)) else resized(pixels, (width, height))

    def decoded(self, index: int, at_least: Size) -> Picture:
        """The image's file, if it has the shape that its boxes were drawn on."""
        path, exif = self.path(index), self._settings.exif
        picture = decode(path, exif, at_least)
        if problem := contradiction(path, picture.header, self._size(index), exif):
            raise InputError(problem)
        return picture

    def blank(self, index: int, view: View) -> Pixels:
        """A canvas with the picture's shape, for where that cannot be loaded."""
        pale = np.full((1, 1, 3), 245, np.uint8)
        return placed(pale, self._size(index), view, self._settings.resize)

    def _size(self, index: int) -> Size:
        width, height = self._store.array("images/size")[index].tolist()
        return width, height
