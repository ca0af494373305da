"""A file, a PIL image or an array as upright 8-bit RGB. Any number of threads may decode."""

import os
from contextlib import suppress
from io import BytesIO
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, TiffImagePlugin

from yolo_encode.core.views import Size
from yolo_encode.images.headers import (
    JPEG_START,
    QUARTER_TURNS,
    TIFF_STARTS,
    UPRIGHT,
    Header,
    NotAnImage,
    header_of,
    open_with_pillow,
    orientation_of,
    unreadable,
)
from yolo_encode.support.errors import InputError, UsageError
from yolo_encode.support.files import StrPath
from yolo_encode.support.text import printable, quote

# OpenCV's own threads would compete with ours, and can hang a worker that is forked after them.
cv2.setNumThreads(0)
# It warns of every TIFF tag that it does not know. What it cannot decode is our error to raise.
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)

Pixels = NDArray[np.uint8]
"""RGB `[height, width, 3]`."""


def deep_values(data: bytes) -> NDArray[Any]:
    """A file's values at their full depth, where Pillow keeps only 8 bits of a colour."""
    values = None
    with suppress(cv2.error):
        values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise NotAnImage("it is damaged, or its kind of pixel is unknown")
    if values.ndim == 3 and values.shape[2] >= 3:
        values[..., [0, 2]] = values[..., [2, 0]]  # OpenCV has blue first
    return values


def to_rgb(values: NDArray[Any]) -> Pixels:
    """From `[h, w]`, or `[h, w, channels]` of grey or RGB with or without alpha."""
    values = np.atleast_3d(values)
    has_alpha = values.shape[2] in (2, 4)
    colours = _eight_bits(values[..., :-1] if has_alpha else values)
    if has_alpha:
        colours = _on_white(colours, values[..., -1:])
    return colours if colours.shape[2] == 3 else colours.repeat(3, axis=2)


def _full_scale(values: NDArray[Any]) -> float:
    return np.iinfo(values.dtype).max if values.dtype.kind in "iu" else 1


def _eight_bits(values: NDArray[Any]) -> Pixels:
    """Few sensors fill their type's range, so the picture's own highest value becomes white."""
    if values.dtype == np.uint8:
        return values
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    if low == high:
        low, high = 0, _full_scale(values)
    elif 0 < low <= high / 4:  # dark enough, so values can keep their proportions
        low = 0
    scaled = np.subtract(values, low, dtype=np.float32 if values.itemsize <= 2 else np.float64)
    scaled *= 255 / (high - low)
    np.nan_to_num(scaled.clip(0, 255, out=scaled), copy=False)
    return np.asarray(scaled.round(out=scaled), np.uint8)


def _on_white(colours: Pixels, alpha: NDArray[Any]) -> Pixels:
    opaque = _full_scale(alpha)
    if (alpha >= opaque).all():
        return np.ascontiguousarray(colours)
    share = np.nan_to_num(alpha / np.float32(opaque)).clip(0, 1)
    darkness: Pixels = ((255 - colours) * share).round().astype(np.uint8)
    return 255 - darkness


ImageSource = StrPath | Image.Image | NDArray[Any]

MOST_PIXELS = 500_000_000

_JPEG_END = b"\xff\xd9"
# A JPEG decodes several times faster at a fraction of its size. Despite their names, these flags
# only reduce.
_REDUCTIONS = {
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    1: 0,
}
# For each orientation, how `cv2.flip` mirrors it, once a quarter turn's axes are swapped.
_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}
_UNDOING = {6: 8, 8: 6}  # every other orientation undoes itself


class Picture(NamedTuple):
    pixels: Pixels
    header: Header  # of the source, however much the pixels are reduced
    cut_short: bool = False  # a JPEG that lacks its last bytes


def upright_pixels(
    source: ImageSource, exif: str = "apply", at_least: Size | None = None
) -> Pixels:
    """uint8 `[h, w, 3]` RGB, by the rules of docs/images.md.

    Args:
        source: A path, a PIL image, or an array `[h, w]` or `[h, w, 1 to 4]` with red first.
        exif: "apply" turns the picture as its EXIF orientation says, and "ignore" does not.
        at_least: A width and height in pixels. A JPEG may come reduced, but not below these.
    """
    return decode(source, exif, at_least).pixels


def decode(source: ImageSource, exif: str = "apply", at_least: Size | None = None) -> Picture:
    """`upright_pixels`, with the source's own size and orientation."""
    if _is_unread_file(source):
        source = source.filename  # type: ignore[union-attr]
    if isinstance(source, str | os.PathLike):
        try:
            with open(source, "rb") as file:
                return decode_bytes(file.read(), exif, at_least)
        except (OSError, NotAnImage) as error:
            cause = unreadable(error)
            raise InputError(f"{printable(os.fspath(source))} {cause}. Replace it.") from None
    if isinstance(source, Image.Image):
        values = _pillow_values(source)  # first, as Pillow turns a TIFF while it loads
        header = Header(source.size, orientation_of(source))
        return Picture(_turned(to_rgb(values), header.turn(exif)), header)
    values = np.asarray(source)
    is_picture = values.ndim == 2 or (values.ndim == 3 and values.shape[2] <= 4)
    if not is_picture or not values.size or values.dtype.kind not in "buif":
        what = f"an array of shape {values.shape}" if values.ndim else quote(source)
        raise UsageError(f"A picture is a path, a PIL image or an array [h, w, 3], not {what}.")
    return Picture(to_rgb(values), Header((values.shape[1], values.shape[0])))


def _is_unread_file(source: ImageSource) -> bool:
    """Such a PIL image is read from its file, where Pillow would lose depth or scramble a TIFF."""
    if not isinstance(source, ImageFile.ImageFile) or not source.tile:
        return False
    return source.tell() == 0 and not source.decoderconfig and os.path.isfile(source.filename)


def decode_bytes(data: bytes, exif: str, at_least: Size | None) -> Picture:
    """`decode` for a file's content. It raises NotAnImage."""
    file = BytesIO(data)
    header = header_of(file)
    if header.raw_size[0] * header.raw_size[1] > MOST_PIXELS:
        raise NotAnImage(f"it is over the limit of {MOST_PIXELS:,} pixels")
    turn, pixels, cut_short = header.turn(exif), None, False
    if data.startswith(JPEG_START):
        cut_short = data.rfind(_JPEG_END, file.tell()) < 0
        if not cut_short:
            pixels = _jpeg_pixels(data, header.raw_size, _reduction(header.size(exif), at_least))
    if pixels is None:
        try:
            pixels = _short_jpeg_pixels(data) if cut_short else to_rgb(_values(data))
        except Exception as error:  # each of Pillow's decoders has its own ways to fail
            raise NotAnImage(str(error) or type(error).__name__) from None
    if data.startswith(TIFF_STARTS):  # both libraries turn these by themselves
        turn = UPRIGHT if exif == "apply" else _UNDOING.get(header.orientation, header.orientation)
    return Picture(_turned(pixels, turn), header, cut_short)


def _reduction(size: Size, at_least: Size | None) -> int:
    width, height = at_least or size
    most = max(1, min(size[0] // width, size[1] // height))
    return next(factor for factor in _REDUCTIONS if factor <= most)


def _jpeg_pixels(data: bytes, raw_size: Size, reduction: int) -> Pixels | None:
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION | _REDUCTIONS[reduction]
    pixels: Any = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if pixels is None:
        return None
    # A last row or column that is mostly padding would shift all the others.
    width, height = (round(side / reduction) for side in raw_size)
    return np.ascontiguousarray(pixels[:height, :width])


def _short_jpeg_pixels(data: bytes) -> Pixels:
    """With its end marker restored, what is missing decodes as middle grey."""
    image = open_with_pillow(BytesIO(data.rstrip(b"\0") + _JPEG_END))
    values = np.asarray(image).reshape(image.height, -1)
    is_grey = (values.min(axis=1) >= 127) & (values.max(axis=1) <= 129)
    missing = int(np.logical_and.accumulate(is_grey[::-1]).sum())
    if missing > max(16, image.height // 10) or missing == image.height:
        raise NotAnImage(f"it is cut short, and lacks {missing:,} of its {image.height:,} rows")
    return to_rgb(_pillow_values(image))


def _values(data: bytes) -> NDArray[Any]:
    try:
        image = open_with_pillow(BytesIO(data))
    except NotAnImage:
        return deep_values(data)
    if _is_deep(image):
        try:
            return deep_values(data)
        except NotAnImage:
            if image.mode in ("RGB", "RGBA"):  # Pillow would keep only the high bytes
                raise
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        # Left to make room for the pixels itself, Pillow refuses large photos.
        tags = TiffImagePlugin.IMAGEWIDTH, TiffImagePlugin.IMAGELENGTH
        image.im = Image.new(image.mode, tuple(image.tag_v2[tag] for tag in tags)).im
    return _pillow_values(image)


def _is_deep(image: ImageFile.ImageFile) -> bool:
    """Whether the file has over 8 bits a channel, which an image's mode does not always show."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return bool(max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, [1])) > 8)
    details: Any = image.tile[0].args if image.tile else None
    if image.format == "PPM" and isinstance(details, tuple):
        return isinstance(highest := details[-1], int) and highest > 255
    return image.format == "PNG" and ";16" in details


def _pillow_values(image: Image.Image) -> NDArray[Any]:
    if image.mode.startswith(("I", "F")):  # `convert` would clip these to white
        return np.array(image)
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return np.array(image if image.mode == mode else image.convert(mode))


def _turned(pixels: Any, orientation: int) -> Pixels:
    if orientation in QUARTER_TURNS:
        pixels = cv2.transpose(pixels)
    if orientation in _FLIPS:
        pixels = cv2.flip(pixels, _FLIPS[orientation])
    return np.ascontiguousarray(pixels)
