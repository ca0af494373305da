"""An image file's size or pixels, with its EXIF orientation applied."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from yolo_encode.model.views import Size
from yolo_encode.support.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

_ORIENTATION = 0x0112


@contextmanager
def _opened(path: str) -> Iterator[Image]:
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image ({error}). Replace it.") from None


def _upright_size(image: Image) -> Size:
    from PIL import Image

    exif = Image.Image.getexif(image)  # PNG's own method would decode all of the pixels
    # Pillow turns a TIFF's size by itself. Orientations 5 to 8 are the quarter turns.
    turned = image.format != "TIFF" and exif.get(_ORIENTATION) in (5, 6, 7, 8)
    return (image.height, image.width) if turned else image.size


def header_size(path: str | None) -> Size | None:
    """An image's upright width and height, or None if there is no readable image."""
    if path is None:
        return None
    try:
        with _opened(path) as image:
            return _upright_size(image)
    except InputError:
        return None


def contradiction(path: str, actual: Size, annotated: Size) -> str | None:
    """Why the boxes do not belong on this image. A uniformly rescaled copy is fine."""
    (w, h), (w0, h0) = actual, annotated
    if abs(w * h0 - h * w0) <= max(w, h, w0, h0):  # one pixel of rounding, in either
        return None
    turned = " Was it labelled without its EXIF rotation?" if (w, h) == (h0, w0) else ""
    return (
        f"{path} is {w}x{h}, but its annotation says {w0}x{h0}, so the boxes would be shifted."
        f"{turned} Correct the image or the annotation."
    )


def load(path: str, annotated: Size, size: Size) -> Image:
    """The upright RGB picture, resized to `size`."""
    from PIL import Image, ImageOps

    with _opened(path) as image:
        if problem := contradiction(path, _upright_size(image), annotated):
            raise InputError(problem)
        stored = image.size
        # A JPEG decodes several times faster at a fraction of its size.
        drafted = image.draft("RGB", (max(size), max(size)))
        if drafted and drafted[1][2:] != image.size and image.size != stored:
            image = image.resize(image.size, Image.Resampling.BILINEAR, drafted[1])
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I;16"):  # `convert` would clip it to white
            image = image.point(lambda value: value / 257)
        return image.convert("RGB").resize(size, Image.Resampling.BILINEAR)
