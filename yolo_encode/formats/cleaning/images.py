"""Settling each image's size, and finding the image entries that cannot be used."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePath

import numpy as np
from numpy.typing import NDArray

from yolo_encode.core.summary import Finding, Lookup
from yolo_encode.core.views import Size
from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.parsed import Parsed
from yolo_encode.images.headers import same_shape
from yolo_encode.images.locate import Entries, EntryId, FoundImages, find_duplicates
from yolo_encode.images.lookups import look_up
from yolo_encode.support import limits
from yolo_encode.support.parallel import in_threads
from yolo_encode.support.text import quote

_BLOCK = 1 << 16  # boxes at a time, which keeps temporary arrays in the cache


@dataclass
class CleanImages:
    usable: NDArray[np.bool_]  # [N]
    sizes: NDArray[np.int32]  # [N, 2]; 1 where not usable
    lookups: list[Lookup]
    findings: list[Finding]
    hints: dict[int, str]  # for some images, an ending for the findings about their boxes


@dataclass
class _Sizes:
    """A source's sizes, with remarks by each image's index."""

    sizes: NDArray[np.float64]  # [N, 2]
    lookups: dict[int, Lookup] = field(default_factory=dict)
    measured: dict[int, str] = field(default_factory=dict)
    missing: dict[int, str] = field(default_factory=dict)
    hints: dict[int, str] = field(default_factory=dict)  # the likely cause of its bad boxes


def clean_images(
    sources: Sequence[Parsed],
    paths: Sequence[str],
    options: ReadOptions,
    found: Sequence[FoundImages],
) -> list[CleanImages]:
    @cache
    def sort_by_image(number: int) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        order = sources[number].image.argsort()
        return order, sources[number].image[order]

    def boxes_of(entry: EntryId) -> frozenset[tuple[object, ...]]:
        source, (order, images) = sources[entry[0]], sort_by_image(entry[0])
        boxes = order[slice(*images.searchsorted([entry[1], entry[1] + 1]))]
        names = [
            source.names[name] if name >= 0 else "" for name in source.name_index[boxes].tolist()
        ]
        return frozenset(zip(names, map(bytes, source.corners[boxes]), strict=True))

    def remarks(pairs: dict[EntryId, EntryId], number: int, text: str) -> dict[int, str]:
        """For each entry of one source, fill into `text` the other entry that it is paired with."""
        texts = {}
        for (source, image), (other_source, other) in pairs.items():
            if source == number:
                parsed = sources[other_source]
                name = parsed.label_files[other] or _describe(parsed, other)
                if other_source != number:
                    name += f" of source {other_source + 1} ({PurePath(paths[other_source]).name})"
                texts[image] = text.format(name)
        return texts

    entries = [Entries(source.label_files, source.file_names) for source in sources]
    duplicates, results = find_duplicates(entries, found, boxes_of), []
    clash = (
        "it comes to the same file as {}, so one of them would get the other's pixels. "
        "Check --images, and the names"
    )
    for number, source in enumerate(sources):
        sizes = _settle_sizes(source, number, options, found)
        clashes = remarks(duplicates.clashes, number, clash)
        repeats = remarks(duplicates.repeats, number, "it is the same image as {}")
        results.append(_clean_source(source, number, sizes, clashes, repeats))
    return results


def _describe(source: Parsed, image: int) -> str:
    image_id, name = quote(source.ids[image]), quote(source.file_names[image])
    return f"{source.describe_image(image)} (id {image_id}, {name})"


def _clean_source(
    source: Parsed, number: int, settled: _Sizes, clashes: dict[int, str], repeats: dict[int, str]
) -> CleanImages:
    def findings(kind: str, texts: dict[int, str]) -> list[Finding]:
        return [
            Finding(kind, number, label_file, text)
            if (label_file := source.label_files[image])
            else Finding(kind, number, "", f"{_describe(source, image)}: {text}")
            for image, text in sorted(texts.items())
        ]

    bad, sizes = settled.missing | clashes, settled.sizes
    if len(set(source.ids)) < len(source.ids):
        uses = Counter(source.ids)
        bad |= {i: "its id is used twice" for i, key in enumerate(source.ids) if uses[key] > 1}
    bad |= source.bad_images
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
    found += findings("repeated", {i: text for i, text in repeats.items() if usable[i]})
    lookups = list(settled.lookups.values())
    return CleanImages(usable, sizes.astype(np.int32), lookups, found, settled.hints)


def _settle_sizes(
    source: Parsed, number: int, options: ReadOptions, found: Sequence[FoundImages]
) -> _Sizes:
    """Take each size as it is written, or from the file where it is missing or swapped."""
    result = _Sizes(sizes := np.rint(source.sizes))

    def read_sizes(which: NDArray[np.bool_]) -> dict[int, Size | None]:
        images = np.flatnonzero(which).tolist()
        new = [image for image in images if image not in result.lookups]
        names = [found[number].name(source.label_files[i], source.file_names[i]) for i in new]
        asked = [Lookup(number, name, None) for name in names]
        answers = look_up(asked, [x.folder for x in found], options.exif)
        result.lookups.update(zip(new, answers, strict=True))
        return {image: result.lookups[image].size for image in images}

    def written(image: int) -> Size:
        return int(sizes[image, 0]), int(sizes[image, 1])

    def is_swapped(image: int, actual: Size | None) -> bool:
        width, height = written(image)
        return bool(
            actual
            and same_shape(actual, (height, width))
            and not same_shape(actual, (width, height))
        )

    has_size = (sizes[:, 0] >= 1) & (sizes[:, 1] >= 1)
    unknown = ~has_size | options.sizes_from_images
    for image, actual in read_sizes(unknown).items():
        if actual is None:
            cause = (
                "--sizes-from-images asks for its size"
                if has_size[image]
                else "its size is missing or 0"
            )
            result.missing[image] = f"{cause}, and no readable image was found"
        elif actual != tuple(sizes[image]):
            result.measured[image] = "its size, {}x{}, was read from the image".format(*actual)
            sizes[image] = actual

    checkable = ~unknown & (np.maximum(*sizes.T) <= limits.IMAGE_SIDE)
    if not (overflowing := checkable & _overflowing(source, sizes)).any():
        return result
    fit_swapped = checkable & ~_overflowing(source, sizes[:, ::-1])
    suspects = read_sizes(overflowing & fit_swapped)
    for image in (image for image, actual in suspects.items() if actual is None):
        result.hints[image] = (
            " (its width and height may be swapped, as all of its boxes fit {1}x{0}: "
            "give --images to have that checked)".format(*written(image))
        )
    if any(is_swapped(*suspect) for suspect in suspects.items()):
        # The same tool wrote the other sizes, where the boxes may happen to fit both ways.
        for image, actual in read_sizes(fit_swapped).items():
            if is_swapped(image, actual):
                result.measured[image] = (
                    "its width and height were swapped: the image is {1}x{0}, not {0}x{1}".format(
                        *written(image)
                    )
                )
                sizes[image] = written(image)[::-1]
    return result


def _overflowing(source: Parsed, sizes: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Tell for each image whether a box ends over 1 px past its right or bottom edge."""
    # The last entry is for boxes of no known image.
    right, bottom = (np.append(sizes[:, axis] + 1, np.inf) for axis in (0, 1))

    def of_block(start: int) -> NDArray[np.int64]:
        block = slice(start, start + _BLOCK)
        image, corners = source.image[block], source.corners[block]
        return image[(corners[:, 2] > right[image]) | (corners[:, 3] > bottom[image])]

    found = np.zeros(len(sizes), bool)
    for images in in_threads(of_block, range(0, len(source.image), _BLOCK)):
        found[images] = True
    return found
