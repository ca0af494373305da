"""Entries that come to one file, of which at most one can have its own picture."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple

from yolo_encode.images.finding import Entries, ImageFinder, by_last_name
from yolo_encode.images.names import (
    goes_by_label,
    has_folders,
    label_stem,
    rough_names,
    rough_stems,
)


class Place(NamedTuple):
    source: int
    image: int  # among its source's entries


class Pairing(NamedTuple):
    clashes: dict[Place, Place]  # each entry that may have another's picture, and that other
    repeats: dict[Place, Place]  # each entry that only lists an image again, and the first


class _Claim(NamedTuple):
    place: Place
    name: str  # that led to the file
    origin: tuple[int, str]  # its source, and its label file's folder


def pair_up(
    finder: ImageFinder, sources: Sequence[Entries], boxes_of: Callable[[Place], Hashable]
) -> Pairing:
    """Files are looked for only where names are alike, which in most datasets is nowhere."""
    real_folder, find = cache(os.path.realpath), cache(finder.find)
    claims: dict[Hashable, list[_Claim]] = {}
    for place in _suspects(sources):
        source, entries = place.source, sources[place.source]
        label_file, name = entries.label_files[place.image], entries.file_names[place.image]
        finder.survey(source, entries)
        path, way = find(source, label_file, name), finder.way(source, label_file)
        if way and way.dropped is None:
            name = os.path.basename(path) if path else label_stem(label_file)
        folder = label_file.rpartition("/")[0] if goes_by_label(label_file) else ""
        claim = _Claim(place, name, (source, folder))
        if path:
            file = real_folder(os.path.dirname(path)), os.path.basename(path)
            claims.setdefault(file, []).append(claim)
        elif name and not label_file:
            claims.setdefault((source, name), []).append(claim)

    pairing = Pairing({}, {})
    for rivals in [*claims.values(), *_in_too_deep_a_folder(finder, sources)]:
        first = rivals[0]
        if other := next((own for own in rivals[1:] if _clash(first, own, boxes_of)), None):
            pairing.clashes.update({own.place: first.place for own in rivals})
            pairing.clashes[first.place] = other.place
        else:
            pairing.repeats.update({own.place: first.place for own in rivals[1:]})
    return pairing


def _clash(a: _Claim, b: _Claim, boxes_of: Callable[[Place], Hashable]) -> bool:
    return a.name != b.name or (a.origin != b.origin and boxes_of(a.place) != boxes_of(b.place))


def _suspects(sources: Sequence[Entries]) -> list[Place]:
    """The entries whose names are so like another's that they may be one file's."""
    if len(sources) == 1 and not any(map(goes_by_label, sources[0].label_files[:1])):
        stems = [[rough_names(sources[0].file_names, with_folders=True)]]
    else:
        stems = [rough_stems(*entries) for entries in sources]
    columns = [column for own in stems for column in own]
    if len(set(chain.from_iterable(columns))) == sum(map(len, columns)):
        return []
    uses = Counter(filter(None, chain.from_iterable(columns)))
    repeated = {stem for stem, number in uses.items() if number > 1}
    return [
        Place(source, image)
        for source, own in enumerate(stems if repeated else [])
        for image, names in enumerate(zip(*own, strict=True))
        if not repeated.isdisjoint(names)
    ]


def _in_too_deep_a_folder(finder: ImageFinder, sources: Sequence[Entries]) -> list[list[_Claim]]:
    """With `--images day`, the names `day/1.jpg` and `night/1.jpg` could only both be `1.jpg`."""
    claims: dict[tuple[int, str], list[_Claim]] = {}
    for source, entries in enumerate(sources):
        folder = finder.searches[source].given
        if not folder or not has_folders(entries.file_names) or finder.survey(source, entries):
            continue
        uses = Counter(stems := rough_names(entries.file_names))
        for image, name in enumerate(entries.file_names):
            if uses[stems[image]] > 1 and (path := finder.follow(by_last_name(folder), "", name)):
                claim = _Claim(Place(source, image), name, (source, ""))
                claims.setdefault((source, path), []).append(claim)
    return list(claims.values())
