"""A store's manifest and its list of files, from a folder or a URL."""

import json
import os
import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol, TypeVar

from xxhash import xxh3_128, xxh3_128_hexdigest

from yolo_encode.settings import StrPath
from yolo_encode.store.layout import LISTING, LISTING_ATTRIBUTE, ROOT
from yolo_encode.store.manifest import Damaged, Manifest, NoStore, parse_manifest
from yolo_encode.text import some

Result = TypeVar("Result")


class Entry(NamedTuple):
    size: int
    digest: str


class Location(Protocol):
    """Files by their path inside a store. `str()` names the store in messages."""

    def open(self, name: str) -> AbstractContextManager[BinaryIO]:
        """Raises FileNotFoundError if there is no such file."""

    def sizes(self, names: Iterable[str]) -> dict[str, int]:
        """Files that are missing are left out."""

    def local(self, contents: "Contents", names: list[str]) -> Path:
        """A folder on this machine that holds these files."""


def beside(store: Path, purpose: str) -> Path:
    """A hidden path next to the store, and so on the same file system."""
    return store.with_name(f".{store.name}.yolo-encode-{purpose}")


class Folder:
    def __init__(self, path: StrPath) -> None:
        self._given, self.path = os.fspath(path), Path(path).resolve()

    def __str__(self) -> str:
        return self._given

    def _current(self) -> Path:
        """Between the two renames that replace a store, the old one still counts."""
        if not self.path.exists() and (previous := beside(self.path, "old")).exists():
            return previous
        return self.path

    def open(self, name: str) -> BinaryIO:
        try:
            return (self._current() / name).open("rb")
        except (NotADirectoryError, IsADirectoryError):
            raise FileNotFoundError(name) from None

    def sizes(self, names: Iterable[str]) -> dict[str, int]:
        found, folder = {}, self._current()
        for name in names:
            with suppress(FileNotFoundError, NotADirectoryError):
                found[name] = os.stat(f"{folder}/{name}").st_size
        return found

    def local(self, contents: "Contents", names: list[str]) -> Path:
        return self._current()


def is_url(store: StrPath) -> bool:
    return isinstance(store, str) and re.match(r"[\w+.:-]{2,}://", store) is not None


def locate(store: StrPath, storage_options: dict[str, Any] | None = None) -> Location:
    if not is_url(store):
        return Folder(store)
    from yolo_encode.store.remote import Remote

    return Remote(str(store), storage_options)


@dataclass(frozen=True)
class Contents:
    location: Location
    manifest: Manifest
    files: dict[str, Entry]

    def wrong_sizes(self) -> dict[str, str]:
        """Each file that is missing or of another size, with the words for it."""
        sizes = self.location.sizes(self.files)
        return {
            name: f"{name} has {sizes[name]:,} bytes, not {entry.size:,}"
            if name in sizes
            else f"{name} is missing"
            for name, entry in self.files.items()
            if sizes.get(name) != entry.size
        }

    def check_sizes(self) -> None:
        if problems := self.wrong_sizes():
            raise Damaged(self.location, some(list(problems.values()), 3))

    def read(self, name: str) -> bytes:
        """A small file's checked bytes."""
        return _checked(self.location, name, self.files[name].digest)


def stream_digest(file: BinaryIO) -> str:
    digest = xxh3_128()
    while block := file.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()


def read_file(location: Location, name: str) -> bytes | None:
    try:
        with location.open(name) as file:
            return file.read()
    except FileNotFoundError:
        return None


def _checked(location: Location, name: str, digest: str) -> bytes:
    data = read_file(location, name)
    if data is None or xxh3_128_hexdigest(data) != digest:
        raise Damaged(location, f"{name} {'is missing' if data is None else 'was altered'}")
    return data


def with_contents(location: Location, use: Callable[[Contents], Result]) -> Result:
    """Call `use` on one version of the store, starting again if a build replaces it meanwhile."""
    failed_with: list[bytes | None] = []
    while True:
        root = read_file(location, ROOT)
        try:
            result = use(_contents(location, root))
        except (Damaged, NoStore):
            # Once proves nothing: it may have been the instant between two renames.
            if root in failed_with and read_file(location, ROOT) == root:
                raise
            failed_with = [root]
        else:
            if read_file(location, ROOT) == root:
                return result


def read_contents(location: Location) -> Contents:
    return with_contents(location, lambda contents: contents)


def _contents(location: Location, root: bytes | None) -> Contents:
    try:
        if root is None:
            raise NoStore(f"There is no yolo-encode store at {location}.")
        manifest = parse_manifest(root, location)
    except NoStore:
        # The listing is the second sign of a store of ours.
        if LISTING_ATTRIBUTE.encode() not in (read_file(location, LISTING) or b""):
            raise
        raise Damaged(
            location, f"{ROOT} {'is missing' if root is None else 'was altered'}"
        ) from None
    listing = json.loads(_checked(location, LISTING, manifest.listing_digest))
    files = {
        name: Entry(*entry) for name, entry in listing["attributes"][LISTING_ATTRIBUTE].items()
    }
    return Contents(location, manifest, files)
