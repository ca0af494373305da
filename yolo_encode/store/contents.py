"""Reading a store's manifest and its listing of files, all of one version, without NumPy."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from xxhash import xxh3_128_hexdigest

from yolo_encode.store.locations.folder import Entry, Location
from yolo_encode.store.manifest import Manifest, parse_manifest
from yolo_encode.store.schema import LISTING, LISTING_ATTRIBUTE, ROOT
from yolo_encode.support.errors import Damaged, NoStore
from yolo_encode.support.text import join_truncated

Result = TypeVar("Result")

_GIT = "Git changed its line ends (to prevent that, put `**/*.zarr/** -text` in .gitattributes)"
_MAX_BYTES_EXAMINED = 64 << 20


@dataclass(frozen=True)
class Contents:
    """One version of a store: its manifest, and the size and checksum of every other file."""

    location: Location
    manifest: Manifest
    files: dict[str, Entry]

    def wrong_sizes(self) -> dict[str, str]:
        """Return a message for each file that is missing or has another size."""
        sizes, problems = self.location.sizes(self.files), {}
        for name, entry in self.files.items():
            if name not in sizes:
                problems[name] = f"{name} is missing"
            elif (size := sizes[name]) not in (None, entry.size):
                problems[name] = f"{name} has {size:,} bytes, not {entry.size:,}"
        if first := next((name for name in problems if name in sizes), None):
            problems[first] += self._explain_size(first)
        return problems

    def _explain_size(self, name: str) -> str:
        """Blame Git where it fits: if told that all files are text, it turns CR LF into LF."""
        entry = self.files[name]
        data = read_file(self.location, name) if entry.size <= _MAX_BYTES_EXAMINED else None
        if data is None:
            return ""
        if _gained_crlf(data, entry.digest):
            return f", as {_GIT}"
        a_little_shorter = 0 < entry.size - len(data) <= data.count(b"\n")
        return f", perhaps as {_GIT}" if a_little_shorter and b"\r\n" not in data else ""

    def check_sizes(self) -> None:
        if problems := self.wrong_sizes():
            raise Damaged(self.location, join_truncated(list(problems.values()), 3))

    def read(self, name: str) -> bytes:
        """Read a small file, and check it."""
        return _read_checked(self.location, name, self.files[name].digest)


def read_file(location: Location, name: str) -> bytes | None:
    try:
        with location.open(name) as file:
            return file.read()
    except FileNotFoundError:
        return None


def _read_checked(location: Location, name: str, digest: str) -> bytes:
    data = read_file(location, name)
    if data is None:
        raise Damaged(location, f"{name} is missing")
    if xxh3_128_hexdigest(data) != digest:
        cause = f", as {_GIT}" if _gained_crlf(data, digest) else ""
        raise Damaged(location, f"{name} was altered{cause}")
    return data


def _gained_crlf(data: bytes, digest: str) -> bool:
    return xxh3_128_hexdigest(data.replace(b"\r\n", b"\n")) == digest


def with_contents(location: Location, use: Callable[[Contents], Result]) -> Result:
    """Call `use` on one version of the store, starting again if a build replaces it meanwhile."""
    failed_roots: list[bytes | None] = []
    while True:
        root = read_file(location, ROOT)
        try:
            result = use(_parse_contents(location, root))
        except (Damaged, NoStore):
            # One failure proves nothing: it may have come between a build's two renames.
            if root in failed_roots and read_file(location, ROOT) == root:
                raise
            failed_roots = [root]
        else:
            if read_file(location, ROOT) == root:
                return result


def read_manifest(location: Location) -> Manifest | None:
    """Return a store's manifest, or None if the store is missing or damaged."""
    try:
        return read_contents(location).manifest
    except (NoStore, Damaged):
        return None


def read_contents(location: Location) -> Contents:
    return with_contents(location, lambda contents: contents)


def _parse_contents(location: Location, root: bytes | None) -> Contents:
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
    listing = json.loads(_read_checked(location, LISTING, manifest.listing_digest))
    files = {
        name: Entry(*entry) for name, entry in listing["attributes"][LISTING_ATTRIBUTE].items()
    }
    return Contents(location, manifest, files)
