"""Settling the file of each image, and noticing entries that come to the same file.

One layout is chosen for a whole source, or for each folder of its XML files, by trying it on all
entries. An image that is not there is missing: no other file of its name stands in for it.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from yolo_encode.images.folders import (
    FolderIndex,
    Layout,
    Search,
    is_image,
    list_layouts,
    path_parts,
    split_suffix,
    stem,
)
from yolo_encode.images.headers import read_header, same_shape
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import quote

NOT_FOUND = "."
"""The recorded name of an image that no layout has a place for."""

_MANY_FILES = 10_000


class Entries(NamedTuple):
    """One source's images, as its annotations write them."""

    label_files: Sequence[str]  # each a path inside the source, or empty
    file_names: Sequence[str]
    sizes: Any = None  # [N, 2] widths and heights


@dataclass
class FoundImages:
    """Where one source's images are."""

    folder: str | None = None  # None if no image is at hand
    count: int = 0
    # The path inside `folder`, by label file and file name, where it is not the file name itself.
    renamed: dict[tuple[str, str], str] = field(default_factory=dict)
    # For each folder of XML files, the folders that its file names are written with.
    written_folders: dict[str, list[str]] = field(default_factory=dict)
    chosen_by_size: bool = False

    def name(self, label_file: str, file_name: str) -> str:
        return self.renamed.get((label_file, file_name), file_name)

    def path(self, label_file: str, file_name: str) -> str | None:
        """Return where an entry's file is, or would be."""
        return self.folder and os.path.join(self.folder, self.name(label_file, file_name))

    def paths(self, entries: Entries) -> list[str | None]:
        if not self.folder or self.renamed:
            return [*map(self.path, entries.label_files, entries.file_names)]
        return [x if x[:1] == "/" else f"{self.folder}/{x}" for x in entries.file_names]


def recorded_paths(found: list[FoundImages], sources: Sequence[int], entries: Entries) -> list[str]:
    """Make the store's record: each file's path in its source's folder, unless it is as written."""
    if not any(images.renamed for images in found):
        return [""] * len(sources)
    rows = zip(sources, entries.label_files, entries.file_names, strict=True)
    paths = (found[source].renamed.get((label, name), "") for source, label, name in rows)
    return [path.encode(errors="backslashreplace").decode() for path in paths]


class Match(NamedTuple):
    """What one layout makes of some names."""

    base: str
    names: list[str]  # inside `base`, also for the files that are missing
    missing: set[int]
    files: int  # how many different files it finds


def locate_images(
    index: FolderIndex, search: Search, entries: Entries, pair_by: str | None, exif: str
) -> FoundImages:
    """Settle the file of each of a source's entries. The build and all readers share this."""
    found, matches = FoundImages(), []
    for label_folder, members in _group_by_xml_folder(entries.label_files).items():
        group = entries if members is None else _select(entries, members)
        names = split_folders(group.file_names)
        found.written_folders[label_folder] = list(names)
        match = best_match(index, list_layouts(index, search, label_folder, names), names)
        if _is_xml(group.label_files[0]) and pair_by != "filename":
            layouts = list_layouts(index, search, label_folder, [""])
            by_name = best_match(index, layouts, {"": (None, _xml_names(group))}, any_suffix=True)
            match = by_name if pair_by else _choose_pairing(by_name, match, group, exif, found)
        matches.append((group, match))

    if bases := [match.base for _, match in matches if match.files]:
        found.folder = os.path.commonpath(bases)
        for group, match in matches:
            found.count += len(match.names) - len(match.missing) if match.files else 0
            paths = match.names if match.files else [NOT_FOUND] * len(group.file_names)
            if match.files and match.base != found.folder:
                prefix = os.path.relpath(match.base, found.folder)
                paths = [f"{prefix}/{name}" for name in paths]
            if paths != group.file_names:
                rows = zip(group.label_files, group.file_names, paths, strict=True)
                found.renamed |= {(xml, name): path for xml, name, path in rows if path != name}
    elif search.given:
        _expose_too_deep_a_folder(search.given, entries, found)
    return found


NamesByFolder = Mapping[str, tuple[list[int] | None, list[str]]]
"""For each written folder, the indices of its entries (None for all) and their last parts."""


def split_folders(file_names: Sequence[str]) -> NamesByFolder:
    text = "".join(file_names)
    if "/" not in text and "\\" not in text:
        return {"": (None, list(file_names))}
    groups: dict[str, tuple[list[int], list[str]]] = defaultdict(lambda: ([], []))
    for i, file_name in enumerate(file_names):
        folder, slash, name = file_name.replace("\\", "/").rpartition("/")
        indices, names = groups[folder + slash]
        indices.append(i)
        names.append(name)
    return groups


def best_match(
    index: FolderIndex, layouts: Iterable[Layout], names: NamesByFolder, any_suffix: bool = False
) -> Match:
    """Take the first layout that finds half of the images, or else the one that finds most.

    So a stray file hides no later layout, and a missing file leads to none.
    """
    total = sum(len(last_parts) for _, last_parts in names.values())
    best = Match("", [], set(), files=0)
    for layout in layouts:
        match = _try_layout(index, layout, names, total, any_suffix)
        if match and match.files > best.files:
            best = match
            if 2 * len(best.missing) <= total:
                break
    return best


def _try_layout(
    index: FolderIndex, layout: Layout, names: NamesByFolder, total: int, any_suffix: bool
) -> Match | None:
    found = {}
    for written, (_, last_parts) in names.items():
        if folder := layout.resolve(index, written):
            found[written] = folder, index.find_images(folder, last_parts, any_suffix)
    if not any(any(spelled) for _, spelled in found.values()):
        return None

    paths, missing, files = [""] * total, set[int](), 0
    for written, (indices, last_parts) in names.items():
        parts = path_parts(written)[layout.dropped :]
        folder, spelled = found.get(written, ("", [""] * len(last_parts)))
        inner = os.path.relpath(folder, layout.base) if folder else os.path.join(".", *parts)
        prefix = "" if inner == "." else inner.removeprefix("./") + "/"
        if spelled is last_parts and indices is None:  # the usual case, at any size
            return Match(layout.base, spelled, missing, len(set(spelled)))
        files += len(set(spelled) - {""})
        for i, name, on_disk in zip(indices or range(total), last_parts, spelled, strict=True):
            paths[i] = prefix + (on_disk or name)
            if not on_disk:
                missing.add(i)
    return Match(layout.base, paths, missing, files)


def _last_part(file_name: str) -> str:
    return file_name.replace("\\", "/").rpartition("/")[2]


def _is_xml(label_file: str) -> bool:
    return label_file[-4:].lower() == ".xml"


def _group_by_xml_folder(label_files: Sequence[str]) -> Mapping[str, list[int] | None]:
    if not label_files or not _is_xml(label_files[0]):
        return {"": None} if label_files else {}
    groups = defaultdict(list)
    for i, label_file in enumerate(label_files):
        groups[label_file.rpartition("/")[0]].append(i)
    return groups


def _select(entries: Entries, indices: list[int]) -> Entries:
    sizes = None if entries.sizes is None else entries.sizes[indices]
    label_files, file_names = ([column[i] for i in indices] for column in entries[:2])
    return Entries(label_files, file_names, sizes)


def _xml_names(entries: Entries) -> list[str]:
    """Name each image after its XML file, with the suffix that `<filename>` suggests."""
    pairs = zip(entries.label_files, entries.file_names, strict=True)
    return [stem(xml) + (split_suffix(name)[1] or ".jpg") for xml, name in pairs]


def _choose_pairing(
    by_name: Match, by_filename: Match, entries: Entries, exif: str, found: FoundImages
) -> Match:
    """Choose between the XML files' own names and their `<filename>`s, which are often stale."""
    if by_name.files != by_filename.files or not by_name.files:
        return by_name if by_name.files > by_filename.files else by_filename
    written = [split_suffix(_last_part(name))[0] for name in entries.file_names]
    if written == [*map(stem, entries.label_files)]:
        return by_filename  # both say the same, and this one may also name a folder

    def path(match: Match, i: int) -> str | None:
        return None if i in match.missing else os.path.join(match.base, match.names[i])

    def fits(match: Match, i: int) -> bool:
        header = None if entries.sizes is None else read_header(path(match, i))
        return bool(header and same_shape(header.size(exif), entries.sizes[i]))

    differing = [i for i in range(len(by_name.names)) if path(by_name, i) != path(by_filename, i)]
    if by_name.missing.issuperset(differing):  # <filename> only gives some files a second XML
        return by_name
    found.chosen_by_size = True
    if lead := sum(fits(by_name, i) - fits(by_filename, i) for i in differing):
        return by_name if lead > 0 else by_filename
    first = differing[0]
    one, other = (
        "no image" if first in match.missing else quote(match.names[first])
        for match in (by_name, by_filename)
    )
    raise InputError(
        f"{quote(entries.label_files[first], 200)} has {one} by its own name, and {other} by its "
        "<filename>. Both ways find as many images. Say which is right, with --pair-by name or "
        "--pair-by filename."
    )


def _expose_too_deep_a_folder(given: str, entries: Entries, found: FoundImages) -> None:
    """With `--images day`, make `day/1.jpg` and `night/1.jpg` clash, as both could be `1.jpg`."""
    last_parts = [*map(_last_part, entries.file_names)]
    uses = Counter(last_parts)
    for label_file, file_name, name in zip(*entries[:2], last_parts, strict=True):
        if uses[name] > 1 and name != file_name and os.path.isfile(os.path.join(given, name)):
            found.folder, found.renamed[label_file, file_name] = given, name


def folder_fingerprints(
    index: FolderIndex, search: Search, written_folders: dict[str, list[str]]
) -> dict[str, int]:
    """Hash the images' names in every folder that `locate_images` could look in."""
    folders = {
        layout.resolve(index, folder)
        for label_folder, written in written_folders.items()
        for reading in {("",), tuple(written)}
        for layout in list_layouts(index, search, label_folder, reading)
        for folder in reading
    }
    fingerprints = {}
    for folder in filter(None, folders):
        names = index.listing(folder).files
        if len(names) < _MANY_FILES:  # other files come and go, but are not worth the time here
            names = list(filter(is_image, names))
        if names:  # a sum does not depend on the order of the listing
            text = os.fsencode("/".join(names))
            fingerprints[folder] = sum(map(xxh3_64_intdigest, text.split(b"/")))
    return fingerprints


EntryId = tuple[int, int]  # a source, and an index among its entries


class Duplicates(NamedTuple):
    clashes: dict[EntryId, EntryId]  # each entry that may have another's image, and that other
    repeats: dict[EntryId, EntryId]  # each entry that only lists an image again, and the first


def find_duplicates(
    sources: Sequence[Entries],
    found: Sequence[FoundImages],
    boxes_of: Callable[[EntryId], Hashable],
) -> Duplicates:
    """Find the entries that come to one file, of which at most one can have its own image."""
    duplicates, names = Duplicates({}, {}), sources[0].file_names
    if len(sources) == 1 and not found[0].renamed and len(set(names)) == len(names):
        return duplicates

    real_folder, by_file = cache(os.path.realpath), defaultdict(list)
    for source, (entries, images) in enumerate(zip(sources, found, strict=True)):
        for i, (label_file, file_name) in enumerate(zip(*entries[:2], strict=True)):
            folder, _, name = (images.path(label_file, file_name) or "").rpartition("/")
            key = (real_folder(folder), name) if name else (source, file_name)
            by_file[key].append((source, i))

    def written(entry: EntryId) -> tuple[str, str]:
        return sources[entry[0]].label_files[entry[1]], sources[entry[0]].file_names[entry[1]]

    def clash(a: EntryId, b: EntryId) -> bool:
        (label_a, name_a), (label_b, name_b) = written(a), written(b)
        if (a[0], label_a) != (b[0], label_b) and boxes_of(a) != boxes_of(b):
            return True
        return name_a != name_b and not (label_a or label_b)

    for first, *others in (group for group in by_file.values() if len(group) > 1):
        label_file, file_name = written(first)
        if not os.path.isfile(found[first[0]].path(label_file, file_name) or ""):
            # Without the file, only a name that one JSON file lists twice is known to repeat.
            listed = [x for x in others if x[0] == first[0] and written(x) == ("", file_name)]
            others = listed if file_name and not label_file else []
        if other := next((entry for entry in others if clash(first, entry)), None):
            duplicates.clashes.update({first: other} | dict.fromkeys(others, first))
        else:
            duplicates.repeats.update(dict.fromkeys(others, first))
    return duplicates
