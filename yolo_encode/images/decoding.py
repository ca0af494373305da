"""Decoding a file, a PIL image or an array to upright 8-bit RGB. It is safe in threads."""

import os
from io import BytesIO
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

from yolo_encode.core.views import Size
from yolo_encode.images import headers
from yolo_encode.images.headers import Header, NotAnImage, open_with_pillow
from yolo_encode.support.errors import InputError, UsageError
from yolo_encode.support.files import StrPath
from yolo_encode.support.text import printable, quote

# OpenCV's own threads would compete with ours, and can hang a worker that is forked after them.
cv2.setNumThreads(0)
# It warns of every TIFF tag that it does not know. What it cannot decode is our error to raise.
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)

Pixels = NDArray[np.uint8]
"""An RGB image `[height, width, 3]`."""

ImageSource = StrPath | Image.Image | NDArray[Any]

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
_INVERSES = {6: 8, 8: 6}  # every other orientation is its own inverse


class DecodedImage(NamedTuple):
    pixels: Pixels
    header: Header  # of the source, however much the pixels are reduced
    cut_short: bool = False  # a JPEG that lacks its last bytes


def decode(source: ImageSource, exif: str = "apply", at_least: Size | None = None) -> DecodedImage:
    """Decode an image by the rules of docs/images.md.

    Args:
        source: A path, a PIL image, or an array `[h, w]` or `[h, w, 1 to 4]` with red first.
        exif: "apply" rotates the image as its EXIF orientation says, and "ignore" does not.
        at_least: A width and height in pixels. A JPEG may come reduced, but not below these.
    """
    if _is_unread_file(source):
        source = source.filename  # type: ignore[union-attr]
    if isinstance(source, str | os.PathLike):
        try:
            with headers.open_image(source) as file:
                return _decode_file(file, exif, at_least)
        except NotAnImage as error:
            name = printable(os.fspath(source))
            raise InputError(f"{name} {headers.unreadable(error)}. Replace it.") from None
    if isinstance(source, Image.Image):
        values = _pillow_values(source)  # first, as Pillow rotates a TIFF while it loads
        header = Header(source.size, headers.orientation_of(source))
        return DecodedImage(_orient(_to_rgb(values), header.applied_orientation(exif)), header)
    values = np.asarray(source)
    is_image = values.ndim == 2 or (values.ndim == 3 and values.shape[2] <= 4)
    if not is_image or not values.size or values.dtype.kind not in "buif":
        what = f"an array of shape {values.shape}" if values.ndim else quote(source)
        raise UsageError(f"An image is a path, a PIL image or an array [h, w, 3], not {what}.")
    return DecodedImage(_to_rgb(_array_values(values)), Header((values.shape[1], values.shape[0])))


def _is_unread_file(source: ImageSource) -> bool:
    """Tell whether a PIL image can be read from its file, where Pillow might lose depth."""
    if not isinstance(source, ImageFile.ImageFile) or not source.tile:
        return False
    return source.tell() == 0 and not source.decoderconfig and os.path.isfile(source.filename)


def decode_bytes(data: bytes, exif: str, at_least: Size | None) -> DecodedImage:
    """Decode a file's content as `decode` does, or raise NotAnImage."""
    return _decode_file(BytesIO(data), exif, at_least)


def _decode_file(file: BinaryIO, exif: str, at_least: Size | None) -> DecodedImage:
    header = headers.parse_header(file)  # it refuses a huge image before the rest is read
    header_end, size = file.tell(), file.seek(0, os.SEEK_END)
    file.seek(0)
    data = file.read(size)  # without a size, it would copy the bytes twice
    orientation = header.applied_orientation(exif)
    is_jpeg = data.startswith(headers.JPEG_START)
    cut_short = is_jpeg and data.rfind(_JPEG_END, header_end) < 0
    with headers.decoder_errors():
        if cut_short:
            image = _decode_short_jpeg(data)
        elif is_jpeg:
            image = _decode_jpeg(data, header.raw_size, _reduction(header.size(exif), at_least))
        elif data.startswith(headers.TIFF_STARTS):
            image = _decode_tiff(data)
            # Both libraries have rotated it already.
            inverse = _INVERSES.get(header.orientation, header.orientation)
            orientation = headers.UPRIGHT if exif == "apply" else inverse
        else:
            image = _decode_other(data)
        return DecodedImage(_orient(image, orientation), header, cut_short)


def _reduction(size: Size, at_least: Size | None) -> int:
    width, height = at_least or size
    max_factor = max(1, min(size[0] // width, size[1] // height))
    return next(factor for factor in _REDUCTIONS if factor <= max_factor)


def _decode_jpeg(data: bytes, raw_size: Size, reduction: int) -> Pixels:
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION | _REDUCTIONS[reduction]
    image: Any = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if image is None:
        return _decode_other(data)
    # A last row or column that is mostly padding would shift all the others.
    width, height = (round(side / reduction) for side in raw_size)
    return np.ascontiguousarray(image[:height, :width])


def _decode_short_jpeg(data: bytes) -> Pixels:
    """Restore a JPEG's end marker, and count the missing rows, which decode as middle grey."""
    image = open_with_pillow(BytesIO(data.rstrip(b"\0") + _JPEG_END))
    values = np.asarray(image).reshape(image.height, -1)
    is_grey = (values.min(axis=1) >= 127) & (values.max(axis=1) <= 129)
    missing = int(np.logical_and.accumulate(is_grey[::-1]).sum())
    if missing > max(16, image.height // 10) or missing == image.height:
        raise NotAnImage(f"it is cut short, and lacks {missing:,} of its {image.height:,} rows")
    return _to_rgb(_pillow_values(image))


def _decode_tiff(data: bytes) -> Pixels:
    tags = headers.read_tiff_tags(BytesIO(data))
    try:
        values = _opencv_values(data) if tags.bits > 8 else None
    except NotAnImage:
        # Pillow knows more compressions, but spoils deep colours and big-endian values.
        if tags.bands > 1 or data.startswith(b"MM"):
            raise
        values = None
    if values is None:
        image = open_with_pillow(BytesIO(data))
        image.info.pop("xmp", None)  # Pillow would rotate by it
        # Left to make room for the pixels itself, Pillow refuses large photos.
        image.im = Image.new(image.mode, tags.header.raw_size).im
        values = _pillow_values(image)
    elif tags.bands == 4 and not tags.has_alpha:
        values = values[..., :3]
    rgb = _to_rgb(values)
    return 255 - rgb if tags.white_is_zero and tags.bits > 8 else rgb  # Pillow inverts the others


def _decode_other(data: bytes) -> Pixels:
    image = open_with_pillow(BytesIO(data))
    # Pillow keeps only 8 bits of a colour, and an image's mode does not show that it had more.
    details: Any = image.tile[0].args if image.tile else None
    if image.format == "PPM" and isinstance(details, tuple):
        is_deep = isinstance(max_value := details[-1], int) and max_value > 255
    else:
        is_deep = image.format == "PNG" and ";16" in details
    return _to_rgb(_opencv_values(data) if is_deep else _pillow_values(image))


def _opencv_values(data: bytes) -> NDArray[Any]:
    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise NotAnImage("it is damaged, or its pixel type or compression is not supported")
    if values.ndim == 3 and values.shape[2] >= 3:
        values[..., [0, 2]] = values[..., [2, 0]]  # OpenCV has blue first
    return values


def _pillow_values(image: Image.Image) -> NDArray[Any]:
    if image.mode.startswith(("I", "F")):  # `convert` would clip these to white
        return np.array(image)
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return np.array(image if image.mode == mode else image.convert(mode))


def _array_values(values: NDArray[Any]) -> NDArray[Any]:
    """Convert an 8-bit image that is held in a wider type, so that it keeps its brightness."""
    if values.dtype.kind in "bu" and values.itemsize <= 2:  # uint16 is a deep file's type
        return values
    low, high = values.min(), values.max()
    if not (low >= 0 and high <= 255):
        return values
    scale = 255 if values.dtype.kind == "f" and high <= 1 else 1
    return np.asarray(np.round(values * scale), np.uint8)


def _to_rgb(values: NDArray[Any]) -> Pixels:
    """Convert `[h, w]` or `[h, w, channels]` of grey or RGB, with or without alpha."""
    values = np.atleast_3d(values)
    has_alpha = values.shape[2] in (2, 4)
    colours = _to_uint8(values[..., :-1] if has_alpha else values)
    if has_alpha:
        colours = _blend_on_white(colours, values[..., -1:])
    return colours if colours.shape[2] == 3 else colours.repeat(3, axis=2)


def _full_scale(values: NDArray[Any]) -> float:
    return np.iinfo(values.dtype).max if values.dtype.kind in "iu" else 1


def _to_uint8(values: NDArray[Any]) -> Pixels:
    """Scale a deep image by its own range, as few sensors fill their type's."""
    if values.dtype == np.uint8:
        return values
    low, high = _value_range(values)
    if low == high:
        low, high = 0, _full_scale(values)
    elif 0 < low <= high / 4:  # dark enough, so values can keep their proportions
        low = 0
    scaled = np.subtract(values, low, dtype=np.float32 if values.itemsize <= 2 else np.float64)
    scaled *= 255 / (high - low)
    np.nan_to_num(scaled.clip(0, 255, out=scaled), copy=False)
    return np.asarray(scaled.round(out=scaled), np.uint8)


def _value_range(values: NDArray[Any]) -> tuple[float, float]:
    """Find the lowest and highest value, leaving out hot or dead pixels far from all others."""
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values.ravel()
    if not finite.size:
        return 0, 0
    max_outliers = min(finite.size // 100, 32 + finite.size // 10_000)  # at each end
    lowest = np.partition(finite, max_outliers)[: max_outliers + 1].astype(float)
    highest = np.partition(finite, -1 - max_outliers)[-1 - max_outliers :].astype(float)
    # Where all other values are equal, the outliers are all there is to see.
    margin = highest[0] - lowest[-1] or np.inf
    low = lowest[lowest >= lowest[-1] - margin].min()
    return float(low), float(highest[highest <= highest[0] + margin].max())


def _blend_on_white(colours: Pixels, alpha: NDArray[Any]) -> Pixels:
    opaque = _full_scale(alpha)
    if (alpha >= opaque).all():
        return np.ascontiguousarray(colours)
    opacity = np.nan_to_num(alpha / np.float32(opaque)).clip(0, 1)
    darkness: Pixels = ((255 - colours) * opacity).round().astype(np.uint8)
    return 255 - darkness


def _orient(image: Any, orientation: int) -> Pixels:
    if orientation in headers.QUARTER_TURNS:
        image = cv2.transpose(image)
    if orientation in _FLIPS:
        image = cv2.flip(image, _FLIPS[orientation])
    return np.ascontiguousarray(image)
