"""Each image's size: as it is written, or from its file where that is missing or swapped."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from yolo_encode.formats.parsed import Parsed
from yolo_encode.formats.settings import Reading
from yolo_encode.images.finding import Entries, ImageFinder
from yolo_encode.images.headers import same_shape
from yolo_encode.images.looking import look_up_sizes
from yolo_encode.model.lookups import Lookup
from yolo_encode.model.views import Size
from yolo_encode.support import limits
from yolo_encode.support.parallel import in_threads

_BLOCK = 1 << 16  # boxes at a time, which keeps temporary arrays in the cache


@dataclass
class Sizes:
    """The texts are by each image's place in its source."""

    sizes: NDArray[np.float64]  # [N, 2]
    lookups: dict[int, Lookup] = field(default_factory=dict)
    measured: dict[int, str] = field(default_factory=dict)
    missing: dict[int, str] = field(default_factory=dict)
    hints: dict[int, str] = field(default_factory=dict)  # the likely cause of its bad boxes


def settle_sizes(source: Parsed, number: int, reading: Reading, finder: ImageFinder) -> Sizes:
    result = Sizes(sizes := np.rint(source.sizes))
    entries = Entries(source.label_files, source.file_names)

    def in_files(which: NDArray[np.bool_]) -> dict[int, Size | None]:
        images = np.flatnonzero(which).tolist()
        if new := [image for image in images if image not in result.lookups]:
            finder.survey(number, entries)
            found = look_up_sizes(finder, number, entries.take(new), reading.exif)
            result.lookups.update(zip(new, found, strict=True))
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
    unknown = ~has_size | reading.sizes_from_images
    for image, actual in in_files(unknown).items():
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
    suspects = in_files(overflowing & fit_swapped)
    for image in (image for image, actual in suspects.items() if actual is None):
        result.hints[image] = (
            " (its width and height may be swapped, as all of its boxes fit {1}x{0}: "
            "give --images to have that checked)".format(*written(image))
        )
    if any(is_swapped(*suspect) for suspect in suspects.items()):
        # The same tool wrote the other sizes, where the boxes may happen to fit both ways.
        for image, actual in in_files(fit_swapped).items():
            if is_swapped(image, actual):
                result.measured[image] = (
                    "its width and height were swapped: the image is {1}x{0}, not {0}x{1}".format(
                        *written(image)
                    )
                )
                sizes[image] = written(image)[::-1]
    return result


def _overflowing(source: Parsed, sizes: NDArray[np.float64]) -> NDArray[np.bool_]:
    """For each image, whether a box ends over 1 px past its right or bottom edge."""
    # The last entry is for boxes of no known image.
    right, bottom = (np.append(sizes[:, axis] + 1, np.inf) for axis in (0, 1))

    def of_block(start: int) -> NDArray[np.int64]:
        block = slice(start, start + _BLOCK)
        image, corners = source.image[block], source.numbers[block]
        return image[(corners[:, 2] > right[image]) | (corners[:, 3] > bottom[image])]

    found = np.zeros(len(sizes), bool)
    for images in in_threads(of_block, range(0, len(source.image), _BLOCK)):
        found[images] = True
    return found
