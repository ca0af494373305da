"""The file of each of a store's images, from the record that its build made."""

import os
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Protocol

from yolo_encode.images.folders import FolderIndex, Search, given_folders
from yolo_encode.images.locate import Entries, EntryId, FoundImages, find_duplicates, locate_images
from yolo_encode.store import schema
from yolo_encode.store.contents import Contents
from yolo_encode.store.locations.folder import Folder
from yolo_encode.store.manifest import seen_from
from yolo_encode.support.errors import InputError
from yolo_encode.support.files import Paths
from yolo_encode.support.text import join_truncated, quote


class Columns(Protocol):
    """An open store, or `PlainColumns`."""

    contents: Contents

    def strings(self, name: str) -> Sequence[str]: ...
    def array(self, name: str) -> Any: ...


class PlainColumns:
    """A store's columns about images, read without NumPy, which an up-to-date run is spared."""

    def __init__(self, contents: Contents) -> None:
        self.contents = contents

    def _read(self, name: str) -> bytes:
        chunk = schema.chunk_of(name)
        return self.contents.read(chunk) if chunk in self.contents.files else b""

    def strings(self, name: str) -> list[str]:
        chunk, width = self._read(name), schema.LENGTH_BYTES
        total = int.from_bytes(chunk[:width], "little")
        if len(chunk) == width * (total + 1):
            return [""] * total
        strings, end = [], width
        for _ in range(total):
            start = end + width
            end = start + int.from_bytes(chunk[end:start], "little")
            strings.append(chunk[start:end].decode())
        return strings

    def array(self, name: str) -> Any:
        """Read a column of int32: `images/source`, or the pairs of `images/size`."""
        if name == "images/size":
            return list(struct.iter_unpack("<2i", self._read(name)))
        return memoryview(self._read(name)).cast("i")


class ImageFiles:
    """Follows the store's record. Without one, or with `images`, it searches as a build does."""

    def __init__(self, store: Columns, images: Paths | None = None) -> None:
        self._store, location = store, store.contents.location
        origins = store.contents.manifest.origins
        self._searches = [Search([]) for _ in origins]
        self._recorded = [""] * len(origins)
        for i, given in enumerate(given_folders(images, len(origins))):
            if given:
                self._searches[i] = Search([str(given)], str(given))
            elif isinstance(location, Folder):
                origin, path = origins[i], partial(seen_from, location.path)
                folders = [*map(path, origin.image_folders)]
                self._searches[i] = Search(folders, path(origin.given_images))
                self._recorded[i] = path(origin.image_folder)

    def find(self, index: int) -> str | None:
        """Return an image's file, or None if it is not there."""
        names = (self._store.strings(f"images/{x}")[index] for x in ("xml_path", "file_name"))
        path = self._found[self._source_of(index)].path(*names)
        return path if path and os.path.isfile(path) else None

    def path(self, index: int) -> str:
        """Return an image's file. It is an InputError if there is none, or it may be another's."""
        index = range(self._starts[-1])[index]
        if (other := self._clashes.get(index)) is not None:
            raise InputError(
                f"The images {self._describe(index)} and {self._describe(other)} come to one file, "
                "so one would get the other's pixels. Give the folder that holds both with "
                "--images, or in Python with images=."
            )
        if path := self.find(index):
            return path
        source = self._source_of(index)
        folder = self._found[source].folder
        folders = [folder] if folder else self._searches[source].folders
        where = f" in {join_truncated(folders)}" if folders else ""
        raise InputError(
            f"The image {self._describe(index)} was not found{where}. If the images have moved, "
            "give their folder with --images, or in Python with images=."
        )

    def all_paths(self) -> list[str | None]:
        """List where each image's file is, or would be."""
        paths: list[str | None] = [None] * self._starts[-1]
        for source, (start, stop) in enumerate(pairwise(self._starts)):
            if self._found[source].folder:
                paths[start:stop] = map(self._found[source].path, *self._entries(source)[:2])
        return paths

    @property
    def any_at_hand(self) -> bool:
        return any(map(self._has_files, range(len(self._searches))))

    def check_at_hand(self) -> None:
        """Raise if entries share a file, or if a source has none of its images."""
        for index in self._clashes:
            self.path(index)
        for source, (start, stop) in enumerate(pairwise(self._starts)):
            if start < stop and not self._has_files(source):
                self.path(start)

    def _source_of(self, index: int) -> int:
        return bisect_right(self._starts, index % self._starts[-1]) - 1

    def _has_files(self, source: int) -> bool:
        indices = range(*self._starts[source : source + 2])
        return bool(self._found[source].folder) and any(map(self.find, indices))

    @cached_property
    def _starts(self) -> list[int]:
        """Find where each source's images start, and where the last one's end."""
        sources = self._store.array("images/source")
        return [bisect_left(sources, source) for source in range(len(self._searches) + 1)]

    def _entries(self, source: int) -> Entries:
        """Read a source's names. They are not kept, so that a worker holds no object for each."""
        part = slice(*self._starts[source : source + 2])
        strings = self._store.strings
        return Entries(strings("images/xml_path")[part], strings("images/file_name")[part])

    @cached_property
    def _found(self) -> list[FoundImages]:
        index, settings, found = FolderIndex(), self._store.contents.manifest.settings, []
        for source, (folder, search) in enumerate(zip(self._recorded, self._searches, strict=True)):
            part = slice(*self._starts[source : source + 2])
            if folder:
                found.append(FoundImages(folder))
                if any(paths := self._store.strings("images/path")[part]):
                    rows = zip(*self._entries(source)[:2], paths, strict=True)
                    found[-1].renamed = {(label, name): path for label, name, path in rows if path}
            else:
                sizes = self._store.array("images/size")[part]
                entries = self._entries(source)._replace(sizes=sizes)
                found.append(locate_images(index, search, entries, settings.pair_by, settings.exif))
        return found

    @cached_property
    def _clashes(self) -> dict[int, int]:
        """Pair each image that may have another's file with that other. A build records none."""
        if all(self._recorded):
            return {}

        def index_of(entry: EntryId) -> int:
            return self._starts[entry[0]] + entry[1]

        def boxes_of(entry: EntryId) -> frozenset[tuple[int, bytes]]:
            part = slice(*self._store.array("boxes/offsets")[index_of(entry) :][:2])
            labels, xyxy = (self._store.array(f"boxes/{x}")[part] for x in ("label", "xyxy"))
            return frozenset(zip(labels.tolist(), map(bytes, xyxy), strict=True))

        sources = [*map(self._entries, range(len(self._searches)))]
        clashes = find_duplicates(sources, self._found, boxes_of)[0]
        return {index_of(entry): index_of(other) for entry, other in clashes.items()}

    def _describe(self, index: int) -> str:
        image_id, name = (self._store.strings(f"images/{x}")[index] for x in ("id", "file_name"))
        return f"{quote(image_id)} ({quote(name)})"
