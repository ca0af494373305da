"""Finding the image entries that cannot be used."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import PurePath

import numpy as np
from numpy.typing import NDArray

from yolo_encode.formats.cleaning.sizes import settle_sizes
from yolo_encode.formats.parsed import Parsed
from yolo_encode.formats.settings import Reading
from yolo_encode.images.finding import Entries, ImageFinder
from yolo_encode.images.looking import look_up_contents
from yolo_encode.images.pairing import Place, pair_up
from yolo_encode.model.lookups import Lookup
from yolo_encode.model.summary import Finding
from yolo_encode.support import limits
from yolo_encode.support.text import quote


@dataclass
class CleanImages:
    usable: NDArray[np.bool_]  # [N]
    sizes: NDArray[np.int32]  # [N, 2]; 1 where not usable
    lookups: list[Lookup]
    findings: list[Finding]
    hints: dict[int, str]  # for some images, an ending for the findings about their boxes


def clean_images(
    sources: Sequence[Parsed], paths: Sequence[str], reading: Reading, finder: ImageFinder
) -> list[CleanImages]:
    entries = [Entries(source.label_files, source.file_names) for source in sources]

    @cache
    def by_image(number: int) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        order = sources[number].image.argsort()
        return order, sources[number].image[order]

    def boxes_of(place: Place) -> frozenset[tuple[object, ...]]:
        source, (order, images) = sources[place.source], by_image(place.source)
        boxes = order[slice(*images.searchsorted([place.image, place.image + 1]))]
        names = [source.names[name] if name >= 0 else "" for name in source.name[boxes].tolist()]
        return frozenset(zip(names, map(bytes, source.numbers[boxes]), strict=True))

    def called(other: Place, number: int) -> str:
        source = sources[other.source]
        name = source.label_files[other.image] or _called(source, other.image)
        if other.source == number:
            return name
        return f"{name} of source {other.source + 1} ({PurePath(paths[other.source]).name})"

    pairing, results = pair_up(finder, entries, boxes_of), []
    for number, source in enumerate(sources):
        clashes = {
            place.image: f"it comes to the same file as {called(other, number)}, so one of them "
            "would get the other's picture. Check --images, and the names"
            for place, other in pairing.clashes.items()
            if place.source == number
        }
        repeats = {
            place.image: f"it is the same image as {called(other, number)}"
            for place, other in pairing.repeats.items()
            if place.source == number
        }
        results.append(_clean(source, number, reading, finder, clashes, repeats))
        # If these are left out, the store is stale once their files are put right.
        results[-1].lookups += look_up_contents(finder, number, entries[number].take([*clashes]))
    return results


def _called(source: Parsed, image: int) -> str:
    own_id, name = quote(source.ids[image]), quote(source.file_names[image])
    return f"{source.name_image(image)} (id {own_id}, {name})"


def _clean(
    source: Parsed,
    number: int,
    reading: Reading,
    finder: ImageFinder,
    clashes: dict[int, str],
    repeats: dict[int, str],
) -> CleanImages:
    def findings(kind: str, texts: dict[int, str]) -> list[Finding]:
        return [
            Finding(kind, number, label_file, text)
            if (label_file := source.label_files[image])
            else Finding(kind, number, "", f"{_called(source, image)}: {text}")
            for image, text in sorted(texts.items())
        ]

    settled = settle_sizes(source, number, reading, finder)
    bad = settled.missing | clashes
    if len(set(source.ids)) < len(source.ids):
        uses = Counter(source.ids)
        bad |= {at: "its id is used twice" for at, key in enumerate(source.ids) if uses[key] > 1}
    bad |= source.bad_images
    sizes = settled.sizes
    for image in np.flatnonzero((sizes > limits.IMAGE_SIDE).any(axis=1)).tolist():
        bad.setdefault(image, f"its size is over the limit of {limits.IMAGE_SIDE:,} px")
    boxes = np.bincount(source.image + 1)[1:]
    for image in np.flatnonzero(boxes > limits.BOXES_AN_IMAGE).tolist():
        bad.setdefault(image, f"it is over the limit of {limits.BOXES_AN_IMAGE:,} boxes")

    usable = np.ones(len(sizes), bool)
    usable[list(bad)] = False
    sizes[~usable] = 1
    found = [Finding("skipped", number, file, cause) for file, cause in source.bad_files]
    found += findings("skipped", bad) + findings("measured", settled.measured)
    found += findings("repeated", {at: text for at, text in repeats.items() if usable[at]})
    lookups = list(settled.lookups.values())
    return CleanImages(usable, sizes.astype(np.int32), lookups, found, settled.hints)
