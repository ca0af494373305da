"""An image file's size and orientation, without decoding its pixels.

A build may ask this of every image, so the usual JPEG or PNG needs neither Pillow nor NumPy.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from yolo_encode.core.views import Size
from yolo_encode.support.parallel import Progress, in_processes, no_progress
from yolo_encode.support.text import printable

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

JPEG_START = b"\xff\xd8\xff"
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
UPRIGHT = 1
QUARTER_TURNS = (5, 6, 7, 8)

_A_TASK = 2000  # headers, which take about as long as starting a worker
_PNG_START = b"\x89PNG"
_ORIENTATION_TAG = 0x0112
_EXIF_START = b"Exif\0\0"
_EXIF_NUMBERS = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i"}  # EXIF's types, as `struct` names them
_XMP_ORIENTATION = re.compile(rb'tiff:Orientation(?:="|>)([1-8])')
_JPEG_METADATA = 0xE1
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_SCAN = 0xDA


class NotAnImage(Exception):
    """The text is the cause, without the file's name."""


def unreadable(error: OSError | NotAnImage) -> str:
    return f"cannot be read as an image ({getattr(error, 'strerror', None) or error})"


class Header(NamedTuple):
    raw_size: Size
    orientation: int = UPRIGHT  # as EXIF numbers them, from 1 to 8

    def turn(self, exif: str) -> int:
        """The orientation that is applied under `--exif`."""
        return self.orientation if exif == "apply" else UPRIGHT

    def size(self, exif: str) -> Size:
        width, height = self.raw_size
        return (height, width) if self.turn(exif) in QUARTER_TURNS else (width, height)


def read_header(path: str | None) -> Header | None:
    """None if there is no readable image."""
    if path is None:
        return None
    try:
        with open(path, "rb", buffering=4096) as file:
            return header_of(file)
    except (OSError, NotAnImage):
        return None


def read_headers(
    paths: Sequence[str | None], progress: Progress = no_progress
) -> list[Header | None]:
    """`read_header` of each, on all cores if there are many."""

    def read(start: int) -> list[tuple[Size, int] | None]:
        headers = map(read_header, paths[start : start + _A_TASK])
        return [header and (header.raw_size, header.orientation) for header in headers]

    starts = range(0, len(paths), _A_TASK)
    tasks = in_processes(read, starts) if len(starts) > 2 else map(read, starts)
    parts = progress(tasks, len(starts), "Measuring")
    # Plain tuples cross between processes several times faster than named ones.
    return [fields and Header(*fields) for part in parts for fields in part]


def header_of(file: BinaryIO) -> Header:
    start = file.read(4)
    if start.startswith(JPEG_START):
        return _jpeg_header(file)
    if start == _PNG_START and (header := _plain_png_header(file)):
        return header
    try:
        image = open_with_pillow(file)
    except NotAnImage:
        if start not in TIFF_STARTS:
            raise
        # Pillow knows no TIFF of float colours, or of 64 bits.
        from yolo_encode.images.decoding import deep_values

        file.seek(0)
        height, width = deep_values(file.read()).shape[:2]
        return Header((width, height))
    header = Header(image.size, orientation_of(image))
    # Pillow has turned a TIFF's size already, and a second turn undoes that.
    return header._replace(raw_size=header.size("apply")) if image.format == "TIFF" else header


def open_with_pillow(file: BinaryIO) -> ImageFile:
    """As `Image.open`, which refuses large photos unless a setting is changed for all callers."""
    from PIL import Image

    Image.init()
    file.seek(0)
    start = file.read(16)
    for opener, accepts in Image.OPEN.values():
        with suppress(Exception):  # each format has its own ways to fail
            if accepts and accepts(start) is True:
                file.seek(0)
                return opener(file, "")
    raise NotAnImage("its format is unknown, or its header is damaged" if start else "it is empty")


def orientation_of(image: Image) -> int:
    from PIL import Image

    found = _exif_orientation(image.info.get("exif", b""))
    if found is None:
        with suppress(Exception):  # metadata that cannot be read turns nothing
            # PNG's own method would decode all of the pixels.
            found = Image.Image.getexif(image).get(_ORIENTATION_TAG)
    return int(found) if found and found in range(1, 9) else UPRIGHT


def _jpeg_header(file: BinaryIO) -> Header:
    """Leaves the file at the start of the compressed pixels."""
    size = by_exif = by_xmp = None
    file.seek(2)
    while byte := file.read(1):
        # Cameras leave stray bytes and padding between segments.
        if byte != b"\xff" or len(start := file.read(3)) < 3:
            continue
        marker, length = start[0], int.from_bytes(start[1:]) - 2
        if marker in (0, 0xFF) or length < 0:
            file.seek(-3, 1)
        elif marker in _JPEG_FRAMES:
            frame = file.read(length)
            size = int.from_bytes(frame[3:5]), int.from_bytes(frame[1:3])
        elif marker == _JPEG_METADATA:
            segment = file.read(length)
            if segment.startswith(_EXIF_START):
                by_exif = by_exif or _exif_orientation(segment)
            elif match := _XMP_ORIENTATION.search(segment):
                by_xmp = int(match[1])
        elif marker == _JPEG_SCAN:
            if size and all(size):
                return Header(size, by_exif or by_xmp or UPRIGHT)
            break
        else:
            file.seek(length, 1)
    raise NotAnImage("its JPEG header is damaged or cut short")


def _plain_png_header(file: BinaryIO) -> Header | None:
    """None if it is damaged, or has metadata that could hold an orientation."""
    file.seek(8)
    with suppress(struct.error):
        _, first, width, height, _ = struct.unpack(">I4sII9s", file.read(25))
        while first == b"IHDR" and width and height:
            length, kind = struct.unpack(">I4s", file.read(8))
            if kind == b"IDAT":
                return Header((width, height))
            if kind in (b"eXIf", b"iTXt", b"zTXt") or b"Raw profile" in file.read(length + 4):
                break
    return None


def _exif_orientation(block: bytes) -> int | None:
    """Reads this one tag, so that no other can be in the way."""
    block = block.removeprefix(_EXIF_START)
    order = "<" if block.startswith(b"II") else ">"
    with suppress(struct.error):
        _, directory = struct.unpack_from(f"{order}4sI", block)
        (entries,) = struct.unpack_from(f"{order}H", block, directory)
        entry = struct.Struct(f"{order}HHI4s")
        for number in range(entries):
            tag, kind, _, value = entry.unpack_from(block, directory + 2 + number * entry.size)
            if tag == _ORIENTATION_TAG and kind in _EXIF_NUMBERS:
                (found,) = struct.unpack_from(order + _EXIF_NUMBERS[kind], value)
                return found if 1 <= found <= 8 else UPRIGHT
    return None


def same_shape(a: Size, b: Size) -> bool:
    return abs(a[0] * b[1] - a[1] * b[0]) <= max(*a, *b)  # one pixel of rounding, in either


def contradiction(path: str, header: Header, annotated: Size, exif: str) -> str | None:
    """Why the boxes do not belong on this image. A uniformly rescaled copy is fine."""
    actual, other = header.size(exif), "ignore" if exif == "apply" else "apply"
    if same_shape(actual, annotated):
        return None
    advice = "If the boxes were drawn on this picture, build with --sizes-from-images."
    if same_shape(header.size(other), annotated):
        pixels = "without" if other == "ignore" else "with"
        advice = (
            f"If they were drawn {pixels} its EXIF rotation, build with --exif {other}. "
            "If only the size is wrong, build with --sizes-from-images."
        )
    has, says = ("{}x{}".format(*size) for size in (actual, annotated))
    return (
        f"{printable(path)} is {has}, but its annotation says {says}, "
        f"so the boxes would be shifted. {advice}"
    )
