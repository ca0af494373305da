"""Settling each image's size, and finding the image entries that cannot be used."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import PurePath

import numpy as np
from numpy.typing import NDArray

from yolo_encode.core.summary import Finding, Lookup
from yolo_encode.core.views import Size
from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.parsed import Parsed
from yolo_encode.images.headers import read_headers, same_shape
from yolo_encode.images.locate import Entries, EntryId, FoundImages, find_duplicates
from yolo_encode.support import limits
from yolo_encode.support.parallel import in_threads
from yolo_encode.support.text import quote

_BLOCK = 1 << 16  # boxes at a time, which keeps temporary arrays in the cache
_CLASH = (
    "it comes to the same file as {}, so one of them would get the other's pixels. "
    "Check --images, and the names"
)


def clean_images(
    sources: Sequence[Parsed],
    paths: Sequence[str],
    options: ReadOptions,
    found: Sequence[FoundImages],
) -> list["CleanImages"]:
    @cache
    def sort_by_image(number: int) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        order = sources[number].image.argsort()
        return order, sources[number].image[order]

    def boxes_of(entry: EntryId) -> frozenset[tuple[object, ...]]:
        source, (order, images) = sources[entry[0]], sort_by_image(entry[0])
        boxes = order[slice(*images.searchsorted([entry[1], entry[1] + 1]))]
        names = [source.names[i] if i >= 0 else "" for i in source.name_index[boxes].tolist()]
        return frozenset(zip(names, map(bytes, source.corners[boxes]), strict=True))

    def remarks(pairs: dict[EntryId, EntryId], text: str) -> list[dict[int, str]]:
        """Fill into `text` the other entry of each pair, by source and image."""
        texts: list[dict[int, str]] = [{} for _ in sources]
        for (source, image), (other_source, other) in pairs.items():
            parsed = sources[other_source]
            name = parsed.label_files[other] or _describe(parsed, other)
            if other_source != source:
                name += f" of source {other_source + 1} ({PurePath(paths[other_source]).name})"
            texts[source][image] = text.format(name)
        return texts

    entries = [Entries(source.label_files, source.file_names) for source in sources]
    clashing, repeated = find_duplicates(entries, found, boxes_of)
    clashes, repeats = remarks(clashing, _CLASH), remarks(repeated, "it is the same image as {}")
    return [
        CleanImages(source, i, options, found[i], clashes[i], repeats[i])
        for i, source in enumerate(sources)
    ]


def _describe(source: Parsed, image: int) -> str:
    image_id, name = quote(source.ids[image]), quote(source.file_names[image])
    return f"{source.describe_image(image)} (id {image_id}, {name})"


class CleanImages:
    """One source's images. `usable` is `[N]`, and `sizes` is `[N, 2]`, with 1 where not usable."""

    def __init__(
        self,
        source: Parsed,
        number: int,
        options: ReadOptions,
        found: FoundImages,
        clashes: dict[int, str],
        repeats: dict[int, str],
    ) -> None:
        self._source, self._number, self._found, self._exif = source, number, found, options.exif
        self._looked_up: dict[int, Lookup] = {}
        self._measured: dict[int, str] = {}
        self.hints: dict[int, str] = {}  # for some images, the likely cause of their bad boxes

        sizes, bad = np.rint(source.sizes), {}
        has_size = (sizes[:, 0] >= 1) & (sizes[:, 1] >= 1)
        for image, size in self._read_sizes(unknown := ~has_size | options.sizes_from_images):
            if size is None:
                cause = "--sizes-from-images asks for its size"
                cause = cause if has_size[image] else "its size is missing or 0"
                bad[image] = f"{cause}, and no readable image was found"
            elif size != tuple(sizes[image]):
                self._measured[image] = "its size, {}x{}, was read from the image".format(*size)
                sizes[image] = size
        too_large = np.maximum(*sizes.T) > limits.IMAGE_SIDE
        self._mend_swapped(sizes, ~unknown & ~too_large)

        bad |= clashes
        if len(set(source.ids)) < len(source.ids):
            uses = Counter(source.ids)
            bad |= {i: "its id is used twice" for i, key in enumerate(source.ids) if uses[key] > 1}
        bad |= source.bad_images
        for image in np.flatnonzero(too_large).tolist():
            bad.setdefault(image, f"its size is over the limit of {limits.IMAGE_SIDE:,} px")
        boxes = np.bincount(source.image + 1)[1:]
        for image in np.flatnonzero(boxes > limits.BOXES_AN_IMAGE).tolist():
            bad.setdefault(image, f"it is over the limit of {limits.BOXES_AN_IMAGE:,} boxes")

        self.usable = np.ones(len(sizes), bool)
        self.usable[list(bad)], sizes[list(bad)] = False, 1
        self.sizes, self.lookups = sizes.astype(np.int32), list(self._looked_up.values())
        self.findings = [
            *(Finding("skipped", number, file, cause) for file, cause in source.bad_files),
            *self._findings("skipped", bad),
            *self._findings("measured", self._measured),
            *self._findings("repeated", {i: text for i, text in repeats.items() if i not in bad}),
        ]

    def _findings(self, kind: str, texts: dict[int, str]) -> list[Finding]:
        return [
            Finding(kind, self._number, label_file, text)
            if (label_file := self._source.label_files[image])
            else Finding(kind, self._number, "", f"{_describe(self._source, image)}: {text}")
            for image, text in sorted(texts.items())
        ]

    def _read_sizes(self, which: NDArray[np.bool_]) -> list[tuple[int, Size | None]]:
        """Ask these images' files for their sizes, and note that for the store's key."""
        images, source = np.flatnonzero(which).tolist(), self._source
        names = [(source.label_files[image], source.file_names[image]) for image in images]
        headers = read_headers([self._found.path(*name) for name in names])
        for image, name, header in zip(images, names, headers, strict=True):
            size = header and header.size(self._exif)
            self._looked_up[image] = Lookup(self._number, self._found.name(*name), size)
        return [(image, self._looked_up[image].size) for image in images]

    def _mend_swapped(self, sizes: NDArray[np.float64], checkable: NDArray[np.bool_]) -> None:
        """Swap width and height where the boxes suggest it, and the files agree."""

        def is_swapped(image: int, size: Size | None) -> bool:
            written = sizes[image].tolist()
            return bool(size and same_shape(size, written[::-1]) and not same_shape(size, written))

        if not (overflowing := checkable & _overflowing(self._source, sizes)).any():
            return
        fit_swapped = checkable & ~_overflowing(self._source, sizes[:, ::-1])
        suspects = self._read_sizes(overflowing & fit_swapped)
        for image in (image for image, size in suspects if size is None):
            self.hints[image] = (
                " (its width and height may be swapped, as all of its boxes fit {1:.0f}x{0:.0f}: "
                "give --images to have that checked)".format(*sizes[image])
            )
        if any(is_swapped(*suspect) for suspect in suspects):
            # The same tool wrote the other sizes, where the boxes may happen to fit both ways.
            for image in (i for i, size in self._read_sizes(fit_swapped) if is_swapped(i, size)):
                self._measured[image] = (
                    "its width and height were swapped: the image is {1:.0f}x{0:.0f}, "
                    "not {0:.0f}x{1:.0f}".format(*sizes[image])
                )
                sizes[image] = sizes[image, ::-1].copy()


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
