"""The stage of a build that stores the images. It decodes only those that the old store lacks."""

import os
import shutil
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from yolo_encode.core.annotations import Annotations
from yolo_encode.core.summary import Lookup, TileCounts, format_bytes
from yolo_encode.core.tiles import Tiles, count_tiles, cut_annotations, cut_tile
from yolo_encode.core.views import Size
from yolo_encode.images.headers import (
    JPEG_START,
    NotAnImage,
    open_image,
    read_headers,
    size_mismatch,
    unreadable,
    why_unreadable,
)
from yolo_encode.pipeline.request import CleanEntries, Request
from yolo_encode.store import schema
from yolo_encode.store.cache import open_store
from yolo_encode.store.image_shards import Chunk, OldImages, write_image_shards
from yolo_encode.store.manifest import ENCODER_VERSION, digest
from yolo_encode.store.options import Settings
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

    position: int  # among the annotations' images
    path: str
    digest: str | None  # of the file
    size: Size  # as annotated
    file_size: Size
    keys: list[bytes]  # one for the image, or one for each tile
    windows: NDArray[np.int64]  # [T, 4]: its tiles, if any


def store_images(
    writer: Writer, clean: CleanEntries, request: Request
) -> tuple[Annotations, TileCounts | None]:
    """Store the images or their tiles, and return the entries that were stored: no bad ones."""
    settings, old = request.settings, OldImages(None)
    if not request.run.force:
        with suppress(NoStore, Damaged):
            old = OldImages(open_store(request.output, views=[]).image_shards)
    overlap, empty_fraction = settings.tile_overlap or 0, settings.empty_tiles or 0

    def cut() -> Tiles | None:
        if not settings.tile:
            return None
        kinds = settings.kept_kinds
        return cut_annotations(clean.data, kinds, settings.tile, overlap, empty_fraction)

    min_count = len(clean.data)
    if settings.tile:
        min_count = int(count_tiles(clean.data.sizes, settings.tile, overlap) * empty_fraction)
    if not settings.skip_bad:  # all will be stored, so this much is known before any is read
        _check_room(writer, request, min_count, old.size)
    tiles, lookups = cut(), clean.hash_files()
    images, bad = _read_headers(clean, lookups, tiles, settings)
    keys = [key for image in images for key in image.keys]
    needed = _check_room(writer, request, len(keys) - old.count_linkable(keys))

    label = (
        "Storing images" if settings.compress_images else f"Storing images, {format_bytes(needed)}"
    )
    with closing(_make_chunks(images, settings, old, bad)) as results:
        chunks = request.progress(results, len(keys), label)
        # A build that is going to fail still looks at every image, so that it names all bad ones.
        good = (chunk for chunk in chunks if settings.skip_bad or not bad)
        write_image_shards(writer, good, len(keys), settings, old)
    if bad:
        clean.leave_out(bad)
        tiles = cut()
    if tiles:
        corners, image_sizes = tiles.windows[:, :2], clean.data.sizes[tiles.image]
        writer.column(schema.TILES, np.hstack([corners, image_sizes]))
    data = replace(tiles.data if tiles else clean.data, lookups=clean.data.lookups + lookups)
    return data, tiles.counts if tiles else None


def _check_room(writer: Writer, request: Request, count: int, linked_bytes: int = 0) -> int:
    """Return how much disk `count` images need at the very least, or refuse if it is not free."""
    settings = request.settings
    needed = count * settings.image_bytes
    if settings.compress_images:  # a whole image may be a file of any size, which is copied
        needed = needed // _JPEG_RATIO if settings.tile else 0
    if (needed := needed - linked_bytes) > (free := shutil.disk_usage(writer.folder).free):
        remedies = ["choose a smaller --size"]
        remedies += ["add --compress-images"] * (not settings.compress_images)
        remedies += ["use a smaller --tile-overlap or --empty-tiles"] * bool(settings.tile)
        raise StoreError(
            f"{request.output} needs {format_bytes(needed)} of disk for its images, and only "
            f"{format_bytes(free)} is free. Make room, or {', or '.join(remedies)}."
        )
    return needed


def _read_headers(
    clean: CleanEntries, lookups: list[Lookup], tiles: Tiles | None, settings: Settings
) -> tuple[list[_Image], dict[int, str]]:
    """Return the images to store, and for each of the others why it cannot be stored."""
    paths, exif, images, bad = clean.paths(), settings.exif, [], {}
    options = [ENCODER_VERSION, settings.pixel_view, settings.resize, exif]
    options_digest = digest(options + [JPEG_QUALITY] * settings.compress_images)
    windows = [np.empty((0, 4), np.int64)] * len(paths)
    if tiles:
        windows = np.split(tiles.windows, tiles.image.searchsorted(range(1, len(paths))))
    entries = zip(paths, lookups, read_headers(paths), clean.data.sizes.tolist(), strict=True)
    for i, (path, lookup, header, (width, height)) in enumerate(entries):
        size = width, height
        if path is None or (header is None and not os.path.exists(path)):
            bad[i] = "its image was not found (--images gives the images' folder)"
        elif header is None:
            bad[i] = f"{_describe(path)} cannot be read as an image ({why_unreadable(path)})"
        elif problem := size_mismatch(_describe(path), header, size, exif):
            bad[i] = problem
        elif settings.tile and width * height > limits.IMAGE_PIXELS:
            bad[i] = f"its size is over the limit of {limits.IMAGE_PIXELS:,} pixels"
        else:
            text = f"{options_digest} {lookup.digest} {width} {height}"
            parts = [f" {window}" for window in windows[i].tolist()] if settings.tile else [""]
            keys = [xxh3_128_digest((text + part).encode()) for part in parts]
            images.append(_Image(i, path, lookup.digest, size, header.size(exif), keys, windows[i]))
    return images, bad


def _describe(path: str) -> str:
    """Name a file without its folder, which would tie a store's findings to one machine."""
    return f"its image {quote(os.path.basename(path))}"


def _make_chunks(
    images: list[_Image], settings: Settings, old: OldImages, bad: dict[int, str]
) -> Generator[Chunk]:
    """Yield every chunk in order, and add to `bad` the images that cannot be decoded."""

    def start(image: _Image) -> Iterable[Chunk]:
        found = [*map(old.find, image.keys)]
        try:
            return filter(None, found) if all(found) else _decode(image, settings)
        except NotAnImage as error:
            bad[image.position] = f"{_describe(image.path)} {unreadable(error)}"
            return []

    def count_threads(image: _Image) -> int:
        if not settings.tile and image.path.lower().endswith((".jpg", ".jpeg")):
            return cores()  # it is decoded at a fraction of its size
        # Each thread holds the image that it decodes, perhaps twice while it is rotated.
        return min(cores(), _DECODED_BYTES // (2 * 3 * image.size[0] * image.size[1]) or 1)

    for threads, run in groupby(images, count_threads):
        ahead = threads if settings.tile else _BYTES_AHEAD // settings.image_bytes
        with closing(in_threads(start, list(run), threads, ahead)) as results:
            for chunks in results:
                yield from chunks


def _decode(image: _Image, settings: Settings) -> Iterable[Chunk]:
    """Decode an image now. Its tiles are made as they are taken, so that few are in memory."""
    import cv2  # a rebuild after a label edit is spared it

    from yolo_encode.images.decoding import Pixels, decode_bytes
    from yolo_encode.images.resizing import PADDING, resized, to_input_image, window_of

    view, size = settings.pixel_view, (settings.tile,) * 2 if settings.tile else image.size
    *_, width, height = window_of(size, view, settings.resize)

    def make_chunk(key: bytes, pixels: Pixels) -> Chunk:
        if not settings.compress_images:
            return Chunk.of(
                key, to_input_image(pixels, size, view, settings.resize).reshape(-1).data
            )
        pixels = resized(pixels, (min(width, pixels.shape[1]), min(height, pixels.shape[0])))
        bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
        _, jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
        return Chunk.of(key, jpeg.tobytes())

    with open_image(image.path) as file:
        data = file.read()
    if xxh3_128_hexdigest(data) != image.digest:
        raise InputError(f"{printable(image.path)} changed while it was being read. Run again.")
    if settings.tile:
        # The file may be a rescaled copy of what was annotated.
        whole = resized(decode_bytes(data, settings.exif, image.size).pixels, image.size)
        return in_threads(
            lambda i: make_chunk(image.keys[i], cut_tile(whole, image.windows[i], PADDING)),
            range(len(image.keys)),
        )
    is_small = image.file_size[0] <= width and image.file_size[1] <= height
    if settings.compress_images and is_small and data.startswith(JPEG_START):
        decode_bytes(data, settings.exif, (1, 1))  # the quickest way to learn that it decodes
        return [Chunk.of(image.keys[0], data)]
    return [make_chunk(image.keys[0], decode_bytes(data, settings.exif, (width, height)).pixels)]
