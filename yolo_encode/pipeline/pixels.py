"""The stage of a build that stores the images. It decodes only those that the old store lacks."""

import os
import shutil
from contextlib import closing
from typing import NamedTuple

from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from yolo_encode.core.lookups import Lookup
from yolo_encode.core.summary import in_bytes
from yolo_encode.core.views import Size
from yolo_encode.images.headers import NotAnImage, contradiction, read_headers, unreadable
from yolo_encode.images.looking import look_up_contents
from yolo_encode.pipeline.entries import CleanEntries
from yolo_encode.pipeline.request import Request
from yolo_encode.store.manifest import ENCODER_VERSION, digest
from yolo_encode.store.options import Settings
from yolo_encode.store.pixel_writing import Chunk, EarlierPixels, write_shards
from yolo_encode.store.writing import Writer
from yolo_encode.support.errors import InputError, StoreError
from yolo_encode.support.parallel import in_threads
from yolo_encode.support.text import printable, quote

_BYTES_AHEAD = 64 << 20  # decoding goes on while a write is held up


class _Image(NamedTuple):
    number: int  # among the annotations' images
    path: str
    digest: str  # of the file
    size: Size  # as annotated
    key: bytes  # stands for all that its pixels depend on


def write_pixels(writer: Writer, clean: CleanEntries, request: Request) -> list[Lookup]:
    """Leaves the bad images out of `clean`, and returns what every image's file was."""
    settings, progress = request.settings, request.progress
    earlier = EarlierPixels(None if request.run.force else request.output)
    if not settings.skip_bad:  # all will be stored, so the least need is known before any is read
        _check_room(writer, request, len(clean.data) * settings.image_bytes - earlier.bytes)
    lookups, images, bad = _examine(clean, request)

    def chunk_of(image: _Image) -> Chunk | None:
        try:
            return earlier.chunk(image.key) or _decoded(image, settings)
        except (OSError, NotAnImage) as error:
            bad[image.number] = f"{_called(image.path)} {unreadable(error)}"
            return None

    def is_failing() -> bool:
        return bool(bad) and not settings.skip_bad

    needed = settings.image_bytes * (len(images) - earlier.kept([own.key for own in images]))
    _check_room(writer, request, needed)
    with closing(
        in_threads(chunk_of, images, ahead=_BYTES_AHEAD // settings.image_bytes)
    ) as results:
        chunks = progress(results, len(images), f"Storing images, {in_bytes(needed)}")
        # A build that is going to fail still looks at every image, so that it names all bad ones.
        good = (chunk for chunk in chunks if chunk and not is_failing())
        write_shards(writer, good, len(images), settings.pixel_view, earlier)
    if bad:
        clean.leave_out(bad)
    return lookups


def _examine(
    clean: CleanEntries, request: Request
) -> tuple[list[Lookup], list[_Image], dict[int, str]]:
    """Every file's digest, the images to store, and why each of the others cannot be."""
    settings, lookups, paths = request.settings, [], []
    for source, entries in enumerate(clean.surveyed()):
        lookups += look_up_contents(clean.finder, source, entries, request.progress)
        paths += clean.finder.find_all(source, entries)
    recipe = digest([ENCODER_VERSION, settings.pixel_view, settings.resize, settings.exif])
    images, bad = [], {}
    facts = zip(paths, lookups, read_headers(paths), clean.data.sizes.tolist(), strict=True)
    for number, (path, lookup, header, (width, height)) in enumerate(facts):
        if path is None:
            bad[number] = "its image was not found (--images gives the images' folder)"
        elif header and (
            problem := contradiction(_called(path), header, (width, height), settings.exif)
        ):
            bad[number] = problem
        else:
            key = xxh3_128_digest(f"{recipe} {lookup.digest} {width} {height}".encode())
            images.append(_Image(number, path, lookup.digest or "", (width, height), key))
    return lookups, images, bad


def _called(path: str) -> str:
    """Without its folder, which would tie a store's findings to one machine."""
    return f"its image {quote(os.path.basename(path))}"


def _decoded(image: _Image, settings: Settings) -> Chunk:
    # A rebuild after a label edit is spared OpenCV.
    from yolo_encode.images.decoding import decode_bytes
    from yolo_encode.images.resizing import placed, window_of

    with open(image.path, "rb") as file:
        data = file.read()
    if xxh3_128_hexdigest(data) != image.digest:
        raise InputError(f"{printable(image.path)} changed while it was being read. Run again.")
    *_, width, height = window_of(image.size, settings.pixel_view, settings.resize)
    picture = decode_bytes(data, settings.exif, (width, height))
    pixels = placed(picture.pixels, image.size, settings.pixel_view, settings.resize)
    return Chunk(pixels, image.key, xxh3_128_digest(pixels.data))


def _check_room(writer: Writer, request: Request, needed: int) -> None:
    if needed > (free := shutil.disk_usage(writer.folder).free):
        raise StoreError(
            f"--store-images needs {in_bytes(needed)} of disk for {request.output}, and only "
            f"{in_bytes(free)} is free. Make room, or choose a smaller --size."
        )
