"""Finding the file of each image.

One way is chosen for a whole source, or for each folder of its XML files, and every entry is held
to it. An image that is not there is missing: another one of its name never stands in for it.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from yolo_encode.images.files import Files
from yolo_encode.images.folders import Subfolders, folders_near, usual_folders
from yolo_encode.images.names import (
    goes_by_label,
    has_folders,
    label_stem,
    parts_of,
    rough_names,
    rough_stems,
    split_suffix,
)

_SAMPLE = 64  # entries, on which the ways are tried
_ALL_FOLDERS = -1  # as a slice's start, it leaves a path's last part


class Search(NamedTuple):
    """Where one source's images are looked for."""

    folders: list[Path]
    given: Path | None = None  # with --images, now or for an earlier build
    # Stores of format 1 found images by the last parts of names that share no folder.
    by_last_names: bool = False


class Entries(NamedTuple):
    """One source's images. A label file is a path inside the source, or empty."""

    label_files: Sequence[str]
    file_names: Sequence[str]

    def take(self, places: Sequence[int]) -> Entries:
        return Entries(*([column[at] for at in places] for column in self))


class Way(NamedTuple):
    folder: str
    dropped: int | None  # leading parts of the written name; None to go by the label file's name


class ImageFinder:
    def __init__(self, searches: Sequence[Search]) -> None:
        self.searches = searches
        self._ways: dict[int, dict[str, Way | None]] = {}  # by source, and by label folder
        self._files = Files()

    def survey(self, source: int, entries: Entries) -> bool:
        """Choose the source's ways, unless that is done, and say whether any image is at hand."""
        if source not in self._ways:
            subfolders, search = Subfolders(), self.searches[source]
            self._ways[source] = {
                folder: self._choose(
                    search, partial(folders_near, folder, search.folders, subfolders), own
                )
                for folder, own in _by_label_folder(entries).items()
            }
            self._files = Files()  # most listings are of folders that were passed over
        return self.finds_any(source)

    def finds_any(self, source: int) -> bool:
        return any(self._ways[source].values())

    def way(self, source: int, label_file: str) -> Way | None:
        return self._ways[source].get(_label_folder(label_file))

    def find(self, source: int, label_file: str, file_name: str) -> str | None:
        """The file of one entry, once its source is surveyed."""
        way = self.way(source, label_file)
        return self.follow(way, label_file, file_name) if way else None

    def find_all(self, source: int, entries: Entries) -> list[str | None]:
        return [*map(partial(self.find, source), *entries)]

    def follow(self, way: Way, label_file: str, file_name: str) -> str | None:
        if way.dropped is None:
            suffix = split_suffix(file_name)[1]
            return self._files.of_stem(way.folder, label_stem(label_file), suffix)
        parts = parts_of(file_name)[way.dropped :]
        return self._files.named(way.folder, parts) if parts and parts[-1] else None

    def _choose(
        self, search: Search, folders: Callable[[], Iterable[str]], entries: Entries
    ) -> Way | None:
        drops = _drops(search, entries.file_names)
        by_label = goes_by_label(entries.label_files[0])

        def ways() -> Iterator[list[Way]]:
            """The more of a written name a way matches, the surer it is."""
            for dropped in drops:
                for folder in folders():
                    own_name = [Way(folder, None)] if by_label else []
                    yield [*own_name, Way(folder, dropped)]

        way, is_enough = self._nearest(ways(), entries)
        if is_enough or len(entries.file_names) <= _SAMPLE:
            return way
        # Most images are not at hand, so the sample says little. Ask about those that may be.
        likely = self._likely([own[-1] for own in ways()], entries)
        return self._nearest(ways(), entries.take(likely))[0] if likely else way

    def _nearest(self, ways: Iterable[list[Way]], entries: Entries) -> tuple[Way | None, bool]:
        """The first way that finds half of the images and True, or else the one that finds most.

        A stray file thus hides no farther folder, and a missing one leads to none.
        """
        images = len(entries.file_names)
        spread = {number * images // _SAMPLE for number in range(_SAMPLE)}
        sample = set(zip(*entries.take(sorted(spread)), strict=True))
        best, most = None, 0
        for rivals in ways:
            for way in rivals:
                found = len({self.follow(way, *entry) for entry in sample} - {None})
                if found > most:
                    best, most = way, found
                if most == len(sample):
                    break
            if 2 * most >= len(sample):
                return best, True
        return best, False

    def _likely(self, ways: list[Way], entries: Entries) -> list[int]:
        """The entries whose stems are in any folder that one of the ways leads to."""
        names = entries.file_names
        inner = {tuple(parts_of(name)[:-1]) for name in names} if has_folders(names) else {()}
        folders = {way.folder for way in ways}
        for way in ways:
            endings = ("/".join([*parts, ""][way.dropped :]) for parts in inner)
            folders.update(os.path.join(way.folder, ending) for ending in endings)
        spellings = (own for folder in folders for own in self._files.listing(folder).values())
        listed = {name for own in spellings for name in own if split_suffix(name)[1]}
        if not (present := set(rough_names([*listed]))):
            return []
        stems = zip(*rough_stems(*entries), strict=True)
        return [at for at, own in enumerate(stems) if not present.isdisjoint(own)]


def search_for(source: Path, given: Path | None, known: Path | None) -> Search:
    folder = known or given
    return Search([folder] if folder else usual_folders(source), given)


def by_last_name(folder: Path) -> Way:
    return Way(str(folder), _ALL_FOLDERS)


def _label_folder(label_file: str) -> str:
    return label_file.rpartition("/")[0] if goes_by_label(label_file) else ""


def _by_label_folder(entries: Entries) -> dict[str, Entries]:
    if not any(entries.label_files):
        return {"": entries} if entries.file_names else {}
    places: dict[str, list[int]] = {}
    for at, label_file in enumerate(entries.label_files):
        places.setdefault(_label_folder(label_file), []).append(at)
    return {folder: entries.take(own) for folder, own in places.items()}


def _drops(search: Search, names: Sequence[str]) -> list[int]:
    """How many leading parts the names may lose: only folders that all of them share."""
    if not has_folders(names):
        return [0]
    paths = [name.replace("\\", "/") for name in names if name]
    start = os.path.commonprefix(paths)  # noqa: RUF071 (only its whole folders are counted)
    drops = list(range(start.count("/") + 1))
    if search.given and start.startswith("/"):  # the user's folder goes before the written one
        drops.append(drops.pop(0))
    if search.by_last_names and len(set(rough_names(names))) == len(names):
        drops.append(_ALL_FOLDERS)
    return drops
