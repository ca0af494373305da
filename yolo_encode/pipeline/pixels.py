"""The stage of a build that stores the images. It decodes only those that the old store lacks."""

import os
import shutil
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing, suppress
from io import BytesIO
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from yolo_encode.core.lookups import Lookup
from yolo_encode.core.summary import in_bytes
from yolo_encode.core.tiles import cut_tile
from yolo_encode.core.views import Size
from yolo_encode.images.headers import (
    JPEG_START,
    NotAnImage,
    contradiction,
    header_of,
    open_image,
    read_headers,
    unreadable,
    why_unreadable,
)
from yolo_encode.pipeline.entries import CleanEntries
from yolo_encode.pipeline.request import Request
from yolo_encode.pipeline.tiles import count_tiles, cut_tiles
from yolo_encode.store.image_shards import Chunk, OldImages, write_image_shards
from yolo_encode.store.manifest import ENCODER_VERSION, digest
from yolo_encode.store.options import Settings
from yolo_encode.store.reading import open_store
from yolo_encode.store.writing import Writer
from yolo_encode.support import limits
from yolo_encode.support.errors import Damaged, InputError, NoStore, StoreError
from yolo_encode.support.parallel import cores, in_threads
from yolo_encode.support.text import printable, quote

JPEG_QUALITY = 90
_BYTES_AHEAD = 64 << 20  # decoding goes on while a write is held up
_DECODED_BYTES = 1 << 30  # for all threads together, unless one image alone takes more
_JPEG_RATIO = 20  # few photos shrink more, so an estimate with it refuses none that would fit


class _Image(NamedTuple):
    """An image file, and what is to be stored of it."""

    number: int  # among the annotations' images
    path: str
    digest: str  # of the file
    size: Size  # as annotated
    keys: list[bytes]  # one for the image, or one for each tile
    corners: NDArray[np.int64] | None  # [T, 2]: each tile's left and top


def write_pixels(writer: Writer, clean: CleanEntries, request: Request) -> list[Lookup]:
    """Store the images, leave the bad ones out of `clean`, and return what each file was."""
    settings, old = request.settings, _open_old_images(request)
    count: float = len(clean.data)
    if settings.tile:
        count = count_tiles(clean.data, settings) * (settings.empty_tiles or 0)
    if not settings.skip_bad:  # all will be stored, so this much is known before any is read
        _check_room(writer, request, _estimate_bytes(count, settings) - old.size)
    lookups, images, bad = _examine(clean, request)
    keys = [key for image in images for key in image.keys]
    needed = _estimate_bytes(len(keys) - old.count_linkable(keys), settings)
    _check_room(writer, request, needed)

    label = "Storing images" if settings.compress_images else f"Storing images, {in_bytes(needed)}"
    with closing(_make_chunks(images, settings, old, bad)) as results:
        chunks = request.progress(results, len(keys), label)
        # A build that is going to fail still looks at every image, so that it names all bad ones.
        good = (chunk for chunk in chunks if settings.skip_bad or not bad)
        write_image_shards(writer, good, len(keys), settings, old)
    if bad:
        clean.leave_out(bad)
    return lookups


def _open_old_images(request: Request) -> OldImages:
    if not request.run.force:
        with suppress(NoStore, Damaged):
            return OldImages(open_store(request.output, views=[]).pixels)
    return OldImages(None)


def _estimate_bytes(count: float, settings: Settings) -> int:
    return int(count * settings.image_bytes / (_JPEG_RATIO if settings.compress_images else 1))


def _check_room(writer: Writer, request: Request, needed: int) -> None:
    settings = request.settings
    if settings.compress_images and not settings.tile:
        return  # small files are copied, so there is no least size
    if needed > (free := shutil.disk_usage(writer.folder).free):
        remedies = ["choose a smaller --size"]
        remedies += ["add --compress-images"] * (not settings.compress_images)
        remedies += ["use a smaller --tile-overlap or --empty-tiles"] * bool(settings.tile)
        raise StoreError(
            f"{request.output} needs {in_bytes(needed)} of disk for its images, and only "
            f"{in_bytes(free)} is free. Make room, or {', or '.join(remedies)}."
        )


def _examine(
    clean: CleanEntries, request: Request
) -> tuple[list[Lookup], list[_Image], dict[int, str]]:
    """Return each file's digest, the images to store, and why each of the others cannot be."""
    settings, lookups, paths = request.settings, clean.hash_files(), clean.paths()
    recipe = [ENCODER_VERSION, settings.pixel_view, settings.resize, settings.exif]
    recipe_digest = digest(recipe + [JPEG_QUALITY] * settings.compress_images)
    corners: Sequence[NDArray[np.int64] | None] = [None] * len(paths)
    if settings.tile:
        tiles = cut_tiles(clean.data, settings)
        corners = np.split(tiles.origins[:, :2], tiles.image.searchsorted(range(1, len(paths))))

    images, bad = [], {}
    facts = zip(paths, lookups, read_headers(paths), clean.data.sizes.tolist(), strict=True)
    for number, (path, lookup, header, (width, height)) in enumerate(facts):
        if path is None or (header is None and not os.path.exists(path)):
            bad[number] = "its image was not found (--images gives the images' folder)"
        elif header is None:
            bad[number] = f"{_describe(path)} cannot be read as an image ({why_unreadable(path)})"
        elif problem := contradiction(_describe(path), header, (width, height), settings.exif):
            bad[number] = problem
        else:
            texts = [f"{recipe_digest} {lookup.digest} {width} {height}"]
            if (origins := corners[number]) is not None:
                texts = [f"{texts[0]} {settings.tile} {x} {y}" for x, y in origins.tolist()]
            keys = [xxh3_128_digest(text.encode()) for text in texts]
            size = width, height
            images.append(_Image(number, path, lookup.digest or "", size, keys, origins))
    return lookups, images, bad


def _describe(path: str) -> str:
    """Name a file without its folder, which would tie a store's findings to one machine."""
    return f"its image {quote(os.path.basename(path))}"


def _make_chunks(
    images: list[_Image], settings: Settings, old: OldImages, bad: dict[int, str]
) -> Generator[Chunk]:
    """Yield every chunk in order, and add to `bad` the images that cannot be decoded."""

    def start(image: _Image) -> Iterable[Chunk]:
        found = [*map(old.find, image.keys)]
        if all(found):
            return filter(None, found)
        try:
            if image.corners is None:
                return [_make_whole(image, settings)]
            return _make_tiles(image, found, settings)
        except NotAnImage as error:
            bad[image.number] = f"{_describe(image.path)} {unreadable(error)}"
            return []

    def count_threads(image: _Image) -> int:
        if not settings.tile and image.path.lower().endswith((".jpg", ".jpeg")):
            return cores()  # it is decoded at a fraction of its size
        # Each thread holds the image that it decodes, and one that waits to be cut.
        return min(cores(), _DECODED_BYTES // (2 * 3 * image.size[0] * image.size[1]) or 1)

    ahead = 0 if settings.tile else _BYTES_AHEAD // settings.image_bytes
    for threads, run in groupby(images, count_threads):
        with closing(in_threads(start, list(run), threads, ahead)) as results:
            for chunks in results:
                yield from chunks


def _make_whole(image: _Image, settings: Settings) -> Chunk:
    # A rebuild after a label edit is spared OpenCV.
    from yolo_encode.images.decoding import decode_bytes
    from yolo_encode.images.resizing import window_of

    data, (key,) = _read_file(image), image.keys
    *_, width, height = window_of(image.size, settings.pixel_view, settings.resize)
    if settings.compress_images and data.startswith(JPEG_START):
        file_width, file_height = header_of(BytesIO(data)).size(settings.exif)
        if file_width <= width and file_height <= height:
            decode_bytes(data, settings.exif, (1, 1))  # the quickest way to learn that it decodes
            return Chunk(key, xxh3_128_digest(data), data)
    pixels = decode_bytes(data, settings.exif, (width, height)).pixels
    return _make_chunk(key, pixels, image.size, settings)


def _make_tiles(image: _Image, found: list[Chunk | None], settings: Settings) -> Iterable[Chunk]:
    """Decode an image now. Its tiles are made as they are taken, so that few are in memory."""
    from yolo_encode.images.decoding import decode_bytes
    from yolo_encode.images.resizing import PADDING, resized

    assert settings.tile and image.corners is not None
    if image.size[0] * image.size[1] > limits.IMAGE_PIXELS:
        raise NotAnImage(f"it is over the limit of {limits.IMAGE_PIXELS:,} pixels")
    # The file may be a rescaled copy of what was annotated.
    pixels = resized(decode_bytes(_read_file(image), settings.exif, image.size).pixels, image.size)
    size, windows = (settings.tile,) * 2, np.hstack([image.corners, image.corners + settings.tile])

    def make(i: int) -> Chunk:
        tile = cut_tile(pixels, windows[i], PADDING)
        return found[i] or _make_chunk(image.keys[i], tile, size, settings)

    return in_threads(make, range(len(windows)))


def _read_file(image: _Image) -> bytes:
    with open_image(image.path) as file:
        data = file.read()
    if xxh3_128_hexdigest(data) != image.digest:
        raise InputError(f"{printable(image.path)} changed while it was being read. Run again.")
    return data


def _make_chunk(key: bytes, pixels: NDArray[np.uint8], size: Size, settings: Settings) -> Chunk:
    """Bring an upright image, annotated at `size`, into its stored form."""
    import cv2

    from yolo_encode.images.resizing import placed, resized, window_of

    if settings.compress_images:
        *_, width, height = window_of(size, settings.pixel_view, settings.resize)
        pixels = resized(pixels, (min(width, pixels.shape[1]), min(height, pixels.shape[0])))
        bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
        stored = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
    else:
        stored = placed(pixels, size, settings.pixel_view, settings.resize)
    data = stored.reshape(-1).data
    return Chunk(key, xxh3_128_digest(data), data)
