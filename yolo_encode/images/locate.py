"""Settling the file of each image, and noticing entries that come to the same file.

One layout is chosen for a whole source, or for each folder of its XML files, by trying it on all
entries. An image that is not there is missing: no other file of its name stands in for it.
"""

import os
from collections import defaultdict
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
    last_part,
    list_layouts,
    path_parts,
    split_suffix,
    stem,
)
from yolo_encode.images.headers import read_header, same_shape
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import printable, quote

_NOT_FOUND = "."  # the recorded name of an image whose folder of XML files fits no layout
_MANY_FILES = 10_000

EntryId = tuple[int, int]  # a source, and an index among its entries
NamesByFolder = Mapping[str, tuple[Sequence[int], list[str]]]
"""For each written folder, the indices of its entries and their last parts."""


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
        name = self.renamed.get((label_file, file_name), file_name) if self.renamed else file_name
        return self.folder and (name if name[:1] == "/" else f"{self.folder}/{name}")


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
    for xml_folder, group in _group_by_xml_folder(entries).items():
        names = group_by_folder(group.file_names)
        found.written_folders[xml_folder] = list(names)
        match = best_match(index, list_layouts(index, search, xml_folder, names), names)
        if _has_xml(group.label_files) and pair_by != "filename":
            layouts, names = list_layouts(index, search, xml_folder, [""]), _xml_names(group)
            by_name = best_match(index, layouts, names, any_suffix=True)
            is_settled = pair_by or _has_xml(group.file_names)  # some tools name the XML itself
            match = by_name if is_settled else _choose_pairing(by_name, match, group, exif, found)
        matches.append((group, match))

    if bases := [match.base for _, match in matches if match.files]:
        found.folder = os.path.commonpath(bases)
        for group, match in matches:
            found.count += len(match.names) - len(match.missing)
            paths = match.names or [_NOT_FOUND] * len(group.file_names)
            if match.files and match.base != found.folder:
                prefix = os.path.relpath(match.base, found.folder)
                paths = [f"{prefix}/{name}" for name in paths]
            if paths != group.file_names:
                rows = zip(group.label_files, group.file_names, paths, strict=True)
                found.renamed |= {(xml, name): path for xml, name, path in rows if path != name}
    elif search.given:
        _refuse_too_deep_a_folder(search.given, entries.file_names)
    return found


def group_by_folder(file_names: Sequence[str]) -> NamesByFolder:
    text = "".join(file_names)
    if "/" not in text and "\\" not in text:
        return {"": (range(len(file_names)), list(file_names))}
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
    best = Match("", [], set(), files=0)
    for layout in layouts:
        match = _try_layout(index, layout, names, any_suffix)
        if match and match.files > best.files:
            best = match
            if 2 * len(best.missing) <= len(best.names):
                break
    return best


def _try_layout(
    index: FolderIndex, layout: Layout, names: NamesByFolder, any_suffix: bool
) -> Match | None:
    found = {}
    for written, (_, last_parts) in names.items():
        if folder := layout.resolve(index, written):
            found[written] = folder, index.find_images(folder, last_parts, any_suffix)
    if not any(any(spelled) for _, spelled in found.values()):
        return None

    paths, missing, files = [""] * sum(len(indices) for indices, _ in names.values()), set[int](), 0
    for written, (indices, last_parts) in names.items():
        folder, spelled = found.get(written, ("", [""] * len(last_parts)))
        files += len(set(spelled)) - ("" in spelled)
        if folder == layout.base and spelled is last_parts and len(names) == 1:  # the usual case
            return Match(folder, spelled, missing, files)
        parts = path_parts(written)[layout.dropped :]
        # The system follows a link before it goes up.
        base = os.path.realpath(layout.base) if ".." in parts else layout.base
        inner = os.path.relpath(folder, base) if folder else os.path.join(".", *parts)
        prefix = "" if inner == "." else inner.removeprefix("./") + "/"
        for i, name, on_disk in zip(indices, last_parts, spelled, strict=True):
            paths[i] = prefix + (on_disk or name)
            if not on_disk:
                missing.add(i)
    return Match(layout.base, paths, missing, files)


def _has_xml(names: Sequence[str]) -> bool:
    return names[0][-4:].lower() == ".xml"


def _group_by_xml_folder(entries: Entries) -> dict[str, Entries]:
    if not entries.label_files or not _has_xml(entries.label_files):
        return {"": entries} if entries.label_files else {}
    groups = defaultdict(list)
    for row in zip(*entries, strict=True):
        groups[row[0].rpartition("/")[0]].append(row)
    return {folder: Entries(*map(list, zip(*rows, strict=True))) for folder, rows in groups.items()}


def _xml_names(entries: Entries) -> NamesByFolder:
    """Name each image after its XML file, with the suffix that `<filename>` suggests."""
    pairs = zip(map(stem, entries.label_files), entries.file_names, strict=True)
    names = [xml if is_image(xml) else xml + (split_suffix(tag)[1] or ".jpg") for xml, tag in pairs]
    return {"": (range(len(names)), names)}


def _choose_pairing(
    by_name: Match, by_filename: Match, entries: Entries, exif: str, found: FoundImages
) -> Match:
    """Choose between the XML files' names and their `<filename>`s, which are often stale."""
    if by_name.files != by_filename.files or not by_name.files:
        return by_name if by_name.files > by_filename.files else by_filename
    written = [split_suffix(last_part(name))[0] for name in entries.file_names]
    if written == [*map(stem, entries.label_files)]:
        return by_filename  # both say the same, and this one may also name a folder

    def path(match: Match, i: int) -> str | None:
        return None if i in match.missing else os.path.join(match.base, match.names[i])

    def fits(match: Match, i: int) -> bool:
        header = read_header(path(match, i))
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


def _refuse_too_deep_a_folder(given: str, file_names: Sequence[str]) -> None:
    """Refuse `--images day` for `day/1.jpg` and `night/1.jpg`, as both could be its `1.jpg`."""
    first: dict[str, str] = {}
    for file_name in file_names:
        other = first.setdefault(name := last_part(file_name), file_name)
        if other != file_name and os.path.isfile(path := f"{given}/{name}"):
            raise InputError(
                f"{printable(path)} could be {quote(other)} or {quote(file_name)}. "
                "Give the folder that holds both with --images."
            )


def folder_fingerprints(
    index: FolderIndex, search: Search, written_folders: dict[str, list[str]]
) -> dict[str, int]:
    """Hash the images' names in every folder that `locate_images` could look in."""
    folders = {
        layout.resolve(index, folder)
        for xml_folder, written in written_folders.items()
        for reading in {("",), tuple(written)}
        for layout in list_layouts(index, search, xml_folder, reading)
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


def find_duplicates(
    sources: Sequence[Entries],
    found: Sequence[FoundImages],
    boxes_of: Callable[[EntryId], Hashable],
) -> tuple[dict[EntryId, EntryId], dict[EntryId, EntryId]]:
    """Find the entries that come to one file, each with another of them.

    Returns:
        The clashes, of which some must have another's image, and those that only repeat an entry.
    """
    clashes: dict[EntryId, EntryId] = {}
    repeats: dict[EntryId, EntryId] = {}
    names = sources[0].file_names
    if len(sources) == 1 and not found[0].renamed and len(set(names)) == len(names):
        return clashes, repeats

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
            clashes |= {first: other} | dict.fromkeys(others, first)
        else:
            repeats |= dict.fromkeys(others, first)
    return clashes, repeats
