"""Opening image files, and reading their size and EXIF orientation without decoding them.

A build may read every image's header, so a JPEG or PNG needs neither Pillow nor NumPy.
"""

from __future__ import annotations

import errno
import os
import stat
import struct
import zlib
from collections.abc import Generator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from yolo_encode.core.views import Size
from yolo_encode.support import limits
from yolo_encode.support.parallel import Progress, in_processes, no_progress
from yolo_encode.support.text import printable

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

JPEG_START = b"\xff\xd8\xff"
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
UPRIGHT = 1
QUARTER_TURNS = (5, 6, 7, 8)

_HEADERS_PER_TASK = 2000  # they take about as long as starting a worker
_NONBLOCK = getattr(os, "O_NONBLOCK", 0)  # without it, opening a named pipe waits for a writer
# These are about the file. Any other, such as EMFILE or EIO, may be gone on the next try.
_FILE_ERRNOS = {
    *(errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG),
    *(errno.EACCES, errno.EPERM, errno.ENXIO, errno.EINVAL),
}
_OUT_OF_MEMORY = ("out of memory", "Insufficient memory", "bad_alloc")  # Pillow's and OpenCV's
_PNG_START = b"\x89PNG"
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_ORIENTATION_TAG = 0x0112
_EXIF_START = b"Exif\0\0"
_EXIF_TYPES = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i"}  # as `struct` names them
_JPEG_APP1 = 0xE1
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_SCAN = 0xDA


class NotAnImage(Exception):
    """A file cannot be used as an image. The text is the cause, without the file's name."""


class Header(NamedTuple):
    raw_size: Size
    orientation: int = UPRIGHT  # as EXIF numbers them, from 1 to 8

    def applied_orientation(self, exif: str) -> int:
        """Give the orientation that is applied under that value of `--exif`."""
        return self.orientation if exif == "apply" else UPRIGHT

    def size(self, exif: str) -> Size:
        """Give the width and height under that value of `--exif`."""
        is_sideways = self.applied_orientation(exif) in QUARTER_TURNS
        return self.raw_size[::-1] if is_sideways else self.raw_size


def open_image(path: str | os.PathLike[str]) -> BinaryIO:
    """Open an image file for reading.

    Raises:
        NotAnImage: It is missing, forbidden, not a regular file, or over the size limit.
        OSError: The machine failed, and a second try may work.
    """
    try:
        file = open(path, "rb", buffering=4096, opener=_open_nonblocking)  # noqa: SIM115
    except (OSError, ValueError) as error:
        raise _blame_file(error) from None
    status = os.fstat(file.fileno())
    if stat.S_ISREG(status.st_mode) and status.st_size <= limits.IMAGE_BYTES:
        return file
    file.close()
    if stat.S_ISREG(status.st_mode):
        raise NotAnImage(limits.too_large(status.st_size, limits.IMAGE_BYTES))
    raise NotAnImage("it is a pipe or a device, not a regular file")


def _open_nonblocking(path: str, flags: int) -> int:
    return os.open(path, flags | _NONBLOCK)


def _blame_file(error: Exception) -> Exception:
    """Turn an error into NotAnImage, unless it is the machine's and may pass."""
    if isinstance(error, OSError) and error.errno:
        return NotAnImage(error.strerror) if error.errno in _FILE_ERRNOS else error
    if isinstance(error, MemoryError) or any(words in str(error) for words in _OUT_OF_MEMORY):
        return MemoryError(str(error))
    return NotAnImage(str(error).strip() or type(error).__name__)


@contextmanager
def decoder_errors() -> Generator[None]:
    """Raise NotAnImage for the many ways in which Pillow and OpenCV fail on a bad file."""
    try:
        yield
    except Exception as error:
        raise _blame_file(error) from None


def read_header(path: str | None) -> Header | None:
    """Read a file's header, or return None if it is no readable image."""
    if path is None:
        return None
    try:
        with open_image(path) as file:
            return parse_header(file)
    except NotAnImage:
        return None
    except OSError as error:
        error.filename = path  # a failed read names no file
        raise


def read_headers(
    paths: Sequence[str | None], progress: Progress = no_progress
) -> list[Header | None]:
    """Read each file's header, on all cores if there are many."""

    def read(start: int) -> list[tuple[Size, int] | None]:
        headers = map(read_header, paths[start : start + _HEADERS_PER_TASK])
        return [header and (header.raw_size, header.orientation) for header in headers]

    starts = range(0, len(paths), _HEADERS_PER_TASK)
    tasks = in_processes(read, starts) if len(starts) > 2 else map(read, starts)
    parts = progress(tasks, len(starts), "Measuring")
    # Plain tuples cross between processes several times faster than named ones.
    return [fields and Header(*fields) for part in parts for fields in part]


def why_unreadable(path: str) -> str:
    """Say why `read_header` returned None, as in "it is empty"."""
    try:
        with open_image(path) as file:
            parse_header(file)
    except NotAnImage as error:
        return str(error)
    return "it changed while it was being read"


def unreadable(error: NotAnImage) -> str:
    return f"cannot be read as an image ({error})"


def parse_header(file: BinaryIO) -> Header:
    """Parse the header of a file that is at its start, or raise NotAnImage."""
    start = file.read(4)
    if start.startswith(JPEG_START):
        header = _jpeg_header(file)
    elif start == _PNG_START:
        header = _png_header(file)
    elif start in TIFF_STARTS:
        header = read_tiff_tags(file).header
    else:
        image = open_with_pillow(file)
        header = Header(image.size, orientation_of(image))
    if header.raw_size[0] * header.raw_size[1] > limits.IMAGE_PIXELS:
        raise NotAnImage(f"it is over the limit of {limits.IMAGE_PIXELS:,} pixels")
    return header


def open_with_pillow(file: BinaryIO) -> ImageFile:
    """Open a file as `Image.open` does, but without its process-wide limit on pixels."""
    from PIL import Image

    Image.init()
    file.seek(0)
    start = file.read(16)
    for opener, accepts in Image.OPEN.values():
        with suppress(NotAnImage), decoder_errors():
            if accepts and accepts(start) is True:
                file.seek(0)
                return opener(file, "")
    if start[4:8] == b"ftyp" and start[8:12] in _HEIC_BRANDS:
        raise NotAnImage("it is HEIC: convert it to JPEG, as with `mogrify -format jpg *.HEIC`")
    raise NotAnImage("its format is unknown, or its header is damaged" if start else "it is empty")


def orientation_of(image: Image) -> int:
    """Read a PIL image's EXIF orientation."""
    from PIL import Image

    orientation = _exif_orientation(image.info.get("exif", b""))
    # `getexif` would fall back on XMP, which viewers and trainers ignore.
    if orientation is None and not image.info.keys() & {"xmp", "XML:com.adobe.xmp"}:
        with suppress(NotAnImage), decoder_errors():
            # PNG's own method would decode all of the pixels.
            orientation = Image.Image.getexif(image).get(_ORIENTATION_TAG)
    return _valid_orientation(orientation)


def _valid_orientation(value: int | None) -> int:
    return int(value) if value and value in range(1, 9) else UPRIGHT


def _exif_orientation(block: bytes) -> int | None:
    """Read this one tag of an EXIF block, so that no damaged neighbour can hide it."""
    block = block.removeprefix(_EXIF_START)
    order = "<" if block.startswith(b"II") else ">"
    with suppress(struct.error):
        _, directory = struct.unpack_from(f"{order}4sI", block)
        (entries,) = struct.unpack_from(f"{order}H", block, directory)
        entry = struct.Struct(f"{order}HHI4s")
        for i in range(entries):
            tag, kind, _, value = entry.unpack_from(block, directory + 2 + i * entry.size)
            if tag == _ORIENTATION_TAG and kind in _EXIF_TYPES:
                return _valid_orientation(*struct.unpack_from(order + _EXIF_TYPES[kind], value))
    return None


def _jpeg_header(file: BinaryIO) -> Header:
    """Parse a JPEG's segments, and leave the file at the start of the compressed pixels."""
    size = orientation = None
    file.seek(2)
    while len(start := file.read(4)) == 4:
        prefix, marker, high, low = start
        length = (high << 8 | low) - 2
        if prefix != 0xFF or marker in (0, 0xFF) or length < 0:
            file.seek(-3, 1)  # cameras leave stray bytes and padding between segments
        elif marker in _JPEG_FRAMES:
            frame = file.read(length)
            size = int.from_bytes(frame[3:5]), int.from_bytes(frame[1:3])
        elif marker == _JPEG_APP1 and not orientation:
            if (segment := file.read(length)).startswith(_EXIF_START):
                orientation = _exif_orientation(segment)
        elif marker == _JPEG_SCAN:
            if size and all(size):
                return Header(size, orientation or UPRIGHT)
            break
        else:
            file.seek(length, 1)
    raise NotAnImage("its JPEG header is damaged or cut short")


def _png_header(file: BinaryIO) -> Header:
    """Parse a PNG's chunks, also those after its pixels, where ImageMagick puts the EXIF."""
    start = file.read(29)
    size = int.from_bytes(start[12:16]), int.from_bytes(start[16:20])
    orientation, position, iend = None, 33, 0  # where IEND should start, once the pixels are found
    while position != iend and (chunk := _read_at(file, position, 8))[4:].isalpha():
        length, kind = int.from_bytes(chunk[:4]), chunk[4:]
        position += length + 12
        if kind == b"IDAT" and not iend:
            # Most writers give all chunks of pixels but the last one length, so try a jump to it.
            iend = file.seek(0, os.SEEK_END) - 12
            last = iend - 1 - (iend - 1 - position) % (length + 12)
            if last > position and (chunk := _read_at(file, last, 8))[4:] == b"IDAT":
                position = last + int.from_bytes(chunk[:4]) + 12
        elif kind in (b"eXIf", b"tEXt", b"zTXt") and not orientation:
            orientation = _exif_orientation(_png_exif(kind, file.read(min(length, 1 << 20))))
    if start[8:12] != b"IHDR" or not all(size) or not iend:
        raise NotAnImage("its PNG header is damaged or cut short")
    return Header(size, orientation or UPRIGHT)


def _read_at(file: BinaryIO, position: int, size: int) -> bytes:
    file.seek(position)
    return file.read(size)


def _png_exif(kind: bytes, data: bytes) -> bytes:
    """Take the EXIF block from its chunk, or from the hex dump that older tools write as text."""
    if kind == b"eXIf":
        return data
    keyword, _, text = data.partition(b"\0")
    if keyword == b"Raw profile type exif":
        with suppress(zlib.error, ValueError, IndexError):
            text = zlib.decompressobj().decompress(text[1:], 1 << 20) if kind == b"zTXt" else text
            return bytes.fromhex(text.split(maxsplit=2)[2].decode())
    return b""


class TiffTags(NamedTuple):
    """What a TIFF's tags say about its first frame."""

    header: Header
    bits: int  # of a sample
    bands: int
    has_alpha: bool
    white_is_zero: bool


def read_tiff_tags(file: BinaryIO) -> TiffTags:
    """Read a TIFF's tags, and refuse the layouts that neither Pillow nor OpenCV decodes right."""
    from PIL import TiffImagePlugin as tiff

    with decoder_errors():
        file.seek(0)
        start = file.read(16)
        tags = tiff.ImageFileDirectory_v2(start if b"+" in start[:4] else start[:8])
        file.seek(tags.next)
        tags.load(file)
        size = int(tags.get(tiff.IMAGEWIDTH, 0)), int(tags.get(tiff.IMAGELENGTH, 0))
        bits, bands = int(max(tags.get(tiff.BITSPERSAMPLE, [1]))), tags.get(tiff.SAMPLESPERPIXEL, 1)
        photometric = tags.get(tiff.PHOTOMETRIC_INTERPRETATION, 1)  # 0 and 1 are grey, 2 is RGB
        has_alpha = tags.get(tiff.EXTRASAMPLES, [0])[0] in (1, 2)
        is_planar = tags.get(tiff.PLANAR_CONFIGURATION) == 2
        header = Header(size, _valid_orientation(tags.get(_ORIENTATION_TAG)))
    if min(size) < 1:
        raise NotAnImage("its TIFF header is damaged or cut short")
    if photometric in (0, 1) and bands != 1 + (has_alpha and bits <= 8 and not is_planar):
        layout = f"{bands} bands that are not marked as red, green and blue"
    elif bits > 8 and bands != 1 and is_planar:
        layout = f"{bits}-bit bands in separate planes"
    elif bits > 8 and (photometric not in (0, 1, 2) or bands not in (1, 3, 4)):
        layout = f"{bits}-bit samples that are neither grey nor RGB with at most one more band"
    else:
        return TiffTags(header, bits, bands, has_alpha, photometric == 0)
    raise NotAnImage(
        f"it is a TIFF of {layout}: convert it, as with "
        "`gdal_translate -b 1 -b 2 -b 3 -co PHOTOMETRIC=RGB -co INTERLEAVE=PIXEL IN OUT`"
    )


def same_shape(a: Size, b: Size) -> bool:
    """Tell whether two sizes have one aspect ratio, up to a pixel of rounding in either."""
    return abs(a[0] * b[1] - a[1] * b[0]) <= max(*a, *b)


def size_mismatch(path: str, header: Header, annotated: Size, exif: str) -> str | None:
    """Say why the boxes do not belong on this image. A uniformly rescaled copy is fine."""
    actual, other_exif = header.size(exif), "ignore" if exif == "apply" else "apply"
    if same_shape(actual, annotated):
        return None
    advice = "If the boxes were drawn on this image, build with --sizes-from-images."
    if same_shape(header.size(other_exif), annotated):
        drawn = "without" if other_exif == "ignore" else "with"
        advice = (
            f"If they were drawn {drawn} its EXIF rotation, build with --exif {other_exif}. "
            "If only the size is wrong, build with --sizes-from-images."
        )
    has, says = ("{}x{}".format(*size) for size in (actual, annotated))
    return (
        f"{printable(path)} is {has}, but its annotation says {says}, "
        f"so the boxes would be shifted. {advice}"
    )
