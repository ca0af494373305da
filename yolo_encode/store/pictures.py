"""A store's images as the network sees them."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from yolo_encode.images.resizing import network_input
from yolo_encode.model.views import View
from yolo_encode.store.reading import Store
from yolo_encode.support.errors import InputError
from yolo_encode.support.paths import Paths
from yolo_encode.support.text import quote, some


class Pictures:
    """Reads from the folders `images`, or else from those that the store remembers."""

    def __init__(self, store: Store, images: Paths | None = None) -> None:
        self._store, self._finder = store, store.finder(images)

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

    def load(self, index: int, view: View) -> NDArray[np.uint8]:
        """RGB `[H, W, 3]`: resized, padded and mirrored. It is an InputError if it cannot be."""
        return self._placed(self.path(index), index, view)

    def blank(self, index: int, view: View) -> NDArray[np.uint8]:
        """A canvas with the picture's shape, for where that cannot be loaded."""
        return self._placed(None, index, view)

    def _placed(self, path: str | None, index: int, view: View) -> NDArray[np.uint8]:
        width, height = self._store.array("images/size")[index].tolist()
        return np.array(
            network_input(path, (width, height), view, self._store.manifest.settings.resize)
        )
