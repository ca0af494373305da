"""Where a store is read from: a folder, a zip file or a URL."""

import os
import re
from typing import Any

from yolo_encode.store.locations.folder import Folder, Location
from yolo_encode.support.files import StrPath


def is_url(store: StrPath) -> bool:
    return isinstance(store, str) and re.match(r"[\w+.:-]{2,}://|(zip|tar)::", store) is not None


def locate(store: StrPath, storage_options: dict[str, Any] | None = None) -> Location:
    """Return the location of a store, without reading anything from it."""
    if not is_url(store):
        if not (os.fspath(store).lower().endswith(".zip") and os.path.isfile(store)):
            return Folder(store)
        store = f"zip://::{os.path.abspath(store)}"
    from yolo_encode.store.locations.remote import Remote  # only URLs pay for its imports

    return Remote(str(store), storage_options)
