"""A store's images as the network sees them: from its own pixels, or from their files."""

import numpy as np

from yolo_encode.core.views import Size, View
from yolo_encode.images.decoding import Picture, Pixels, decode
from yolo_encode.images.headers import contradiction
from yolo_encode.images.resizing import near_enough, placed, resized, window_of
from yolo_encode.store.image_files import ImageFiles
from yolo_encode.store.reading import Store
from yolo_encode.support.errors import InputError
from yolo_encode.support.files import Paths

_BLANK = np.full((1, 1, 3), 245, np.uint8)


class Pictures:
    """Files are looked for in the folders `images`, or else in those that the store remembers.

    Any number of threads may read, and it can go to workers.
    """

    def __init__(self, store: Store, images: Paths | None = None) -> None:
        self._store, self._settings = store, store.manifest.settings
        self.files = ImageFiles(store, images)

    @property
    def stored(self) -> bool:
        """Whether the pixels come from the store itself, and need no decoding."""
        return self._store.pixels is not None

    def check_at_hand(self) -> None:
        """Raise now, and not inside a worker, if the images are not where they are looked for."""
        if self._store.pixels:
            self._store.pixels.fetch()
        else:
            self.files.check_at_hand()

    def load(self, index: int, view: View) -> Pixels:
        """RGB `[H, W, 3]`: resized, padded and mirrored. It is an InputError if it cannot be."""
        return placed(self.unplaced(index, view), self._size(index), view, self._settings.resize)

    def unplaced(self, index: int, view: View) -> Pixels:
        """RGB `[h, w, 3]`: the whole upright picture, with no padding or mirroring.

        Its scale is the cheapest that is good enough for the view, and at most twice the view's.
        It may be read-only, and its rows may have gaps between them.
        """
        size, resize = self._size(index), self._settings.resize
        *_, width, height = window_of(size, view, resize)
        if self._store.pixels:
            inside = window_of(size, self._settings.pixel_view, resize)
            below_and_right = self._store.pixels.chunk(index)[inside.top :, inside.left :]
            pixels = below_and_right[: inside.height, : inside.width]
        else:
            pixels = self.decoded(index, (width, height)).pixels
        return pixels if near_enough(pixels, (width, height)) else resized(pixels, (width, height))

    def decoded(self, index: int, at_least: Size) -> Picture:
        """The image's file, if it has the shape that its boxes were drawn on."""
        path, exif = self.files.path(index), self._settings.exif
        picture = decode(path, exif, at_least)
        if problem := contradiction(path, picture.header, self._size(index), exif):
            raise InputError(problem)
        return picture

    def blank(self, index: int, view: View) -> Pixels:
        """A canvas with the picture's shape, for where that cannot be loaded."""
        return placed(_BLANK, self._size(index), view, self._settings.resize)

    def _size(self, index: int) -> Size:
        width, height = self._store.array("images/size")[index].tolist()
        return width, height
