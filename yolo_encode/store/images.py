"""A store's images as the network sees them, from its own copies or from their files."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np

from yolo_encode.core.views import Size, View
from yolo_encode.images.decoding import DecodedImage, Pixels, decode, decode_bytes
from yolo_encode.images.headers import Header, size_mismatch
from yolo_encode.images.resizing import resized, suits_bilinear, to_input_image, window_of
from yolo_encode.store.columns import Column
from yolo_encode.store.image_files import Columns, ImageFiles
from yolo_encode.store.image_shards import ImageShards
from yolo_encode.support.errors import InputError
from yolo_encode.support.files import Paths

_BLANK = np.full((1, 1, 3), 245, np.uint8)


class _OpenStore(Columns, Protocol):
    """The `Cache`, which imports this module."""

    columns: dict[str, Column]
    image_shards: ImageShards | None


class ImageReader:
    """Loads a store's images. Any number of threads may, and it can go to workers.

    Files are looked for in the folders `images`, or else where the store remembers them.
    """

    def __init__(self, store: _OpenStore, images: Paths | None = None) -> None:
        self._store, self._settings = store, store.contents.manifest.settings
        self.files = ImageFiles(store, images)

    @property
    def stored(self) -> bool:
        """Whether the images come from the store itself."""
        return self._store.image_shards is not None

    def check_at_hand(self, indices: Iterable[int] | None = None) -> None:
        """Fetch these stored images, or all. For files, raise now if they are not to be found."""
        if self._store.image_shards:
            self._store.image_shards.fetch(indices)
        else:
            self.files.check_at_hand()

    def load(self, index: int, view: View) -> Pixels:
        """Return RGB `[H, W, 3]`, resized, padded and mirrored, or raise InputError."""
        return to_input_image(
            self.unplaced(index, view), self._size(index), view, self._settings.resize
        )

    def unplaced(self, index: int, view: View) -> Pixels:
        """Return the whole upright image as RGB `[h, w, 3]`, with no padding or mirroring.

        Its scale is the cheapest that is good enough for the view, and at most twice the view's.
        It may be read-only, and its rows may have gaps between them.
        """
        size = window_of(self._size(index), view, self._settings.resize)[2:]
        image = self._load_stored(index, size) if self.stored else self.decoded(index, size).pixels
        return image if suits_bilinear(image, size) else resized(image, size)

    def stored_jpeg(self, index: int) -> bytes | None:
        """Return an image's JPEG as it is stored, or None without `--compress-images`."""
        shards = self._store.image_shards
        return bytes(shards.read(index)) if shards and self._settings.compress_images else None

    def decoded(self, index: int, at_least: Size) -> DecodedImage:
        """Decode an image's file, which must have the shape that its boxes were drawn on.

        A tile has no file of its own, so it comes from the store.
        """
        if self._settings.tile:
            return DecodedImage(self._load_stored(index, at_least), Header(self._size(index)))
        path, exif = self.files.path(index), self._settings.exif
        image = decode(path, exif, at_least)
        if problem := size_mismatch(path, image.header, self._size(index), exif):
            raise InputError(problem)
        return image

    def blank(self, index: int, view: View) -> Pixels:
        """Return a canvas of an image's shape, to stand in for one that cannot be loaded."""
        return to_input_image(_BLANK, self._size(index), view, self._settings.resize)

    def _load_stored(self, index: int, at_least: Size) -> Pixels:
        if (jpeg := self.stored_jpeg(index)) is not None:
            return decode_bytes(jpeg, self._settings.exif, at_least).pixels
        assert self._store.image_shards
        data, view = self._store.image_shards.read(index), self._settings.pixel_view
        padded = np.frombuffer(data, np.uint8).reshape(view.height, view.width, 3)
        left, top, width, height = window_of(self._size(index), view, self._settings.resize)
        return padded[top : top + height, left : left + width]

    def _size(self, index: int) -> Size:
        sizes = self._store.columns["images/size"]
        index = range(sizes.rows)[index]
        width, height = sizes.take([(index, index + 1)])[0].tolist()
        return width, height
