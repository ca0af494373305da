"""What every place that can hold a store provides."""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol


class Entry(NamedTuple):
    """A file as the store lists it."""

    size: int
    digest: str


class Location(Protocol):
    """Files by their path inside a store. `str()` names the store in messages."""

    def open(self, name: str) -> AbstractContextManager[BinaryIO]:
        """To read from start to end. Raises FileNotFoundError if there is no such file."""

    def sizes(self, names: Collection[str]) -> Mapping[str, int | None]:
        """Files that are missing are left out. None is a size that a server does not tell."""

    def local(self, version: str, files: Mapping[str, Entry], trust_size: bool = False) -> Path:
        """A folder on this machine that holds these files of that version of the store.

        With `trust_size`, the caller checks what it reads, so an earlier copy is not hashed again.
        """
