"""The image files of an export: safe names, and content that every tool decodes as we do."""

import os
import re
import shutil
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, cast

import cv2
from PIL import ExifTags, Image

from yolo_encode.images.folders import last_part
from yolo_encode.images.headers import (
    UPRIGHT,
    NotAnImage,
    open_image,
    open_with_pillow,
    parse_header,
    same_shape,
)
from yolo_encode.images.resizing import resized
from yolo_encode.store.cache import Cache
from yolo_encode.support.errors import InputError, UsageError
from yolo_encode.support.files import Paths

# The formats that are kept, by Pillow's names. Anything else becomes PNG.
_SUFFIXES = {"JPEG": ".jpg", "MPO": ".jpg", "PNG": ".png", "BMP": ".bmp", "WEBP": ".webp"}
_IMAGE_SUFFIX = re.compile(r"\.(jpe?g|jfif|png|bmp|webp|tiff?|gif|p[bgnp]m|jp2|avif|mpo)\Z", re.I)
# What some file system refuses or hides, and the ~ that marks a repeated name.
_UNSAFE = re.compile(r'\A\.|[\x00-\x1f\x7f<>:"|?*~\ud800-\udfff]')
_MAX_STEM_BYTES = 220
_JPEG_END = b"\xff\xd9"


class ImageWriter:
    """Writes a store's images upright, in 8 bits, and at the size that their boxes refer to."""

    def __init__(
        self, cache: Cache, folders: Paths, to: str, output: Path, link: bool, any_scale: bool
    ) -> None:
        self._images, self._settings = cache.pictures(folders), cache.settings
        self._sizes, self._replaced_folder = cache.boxes.sizes, output / "images"
        self._link, self._any_scale = link, any_scale and to == "yolo"
        # YOLO trainers apply a JPEG's EXIF. Many readers of COCO do not.
        self._keeps_exif = to == "yolo" and cache.settings.exif == "apply"
        try:
            if not self.source_file(0):
                self._images.check_at_hand()
        except InputError as error:
            raise InputError(f"{error} To export without images, add --labels-only.") from None

    def source_file(self, index: int) -> str | None:
        """Return the path of the image's file, or None if its stored copy is to be taken."""
        files = self._images.files
        is_stored = self._settings.tile or (self._images.stored and not files.find(index))
        return None if is_stored else files.path(index)

    def write(self, index: int, stem: str) -> str:
        """Write an image at `stem`, and return its suffix."""
        if path := self.source_file(index):
            if Path(path := os.path.realpath(path)).is_relative_to(self._replaced_folder):
                raise UsageError(f"The export would replace its own source, {path}. Change -o.")
            with suppress(NotAnImage), open_image(path) as file:  # decoding names the cause
                if suffix := self._copy(index, file, path, stem):
                    return suffix
            return self._encode(index, self._images.decoded(index, self._size(index)).pixels, stem)
        jpeg = self._images.stored_jpeg(index)
        if jpeg and (suffix := self._copy(index, BytesIO(jpeg), None, stem)):
            return suffix
        return self._encode(index, self._images.unplaced(index, self._settings.pixel_view), stem)

    def _copy(self, index: int, file: BinaryIO, path: str | None, stem: str) -> str | None:
        """Copy or link a file that needs no new pixels and return its suffix, or else None."""
        header, exif = parse_header(file), self._settings.exif
        pixels_start, image = file.tell(), open_with_pillow(file)
        suffix = _SUFFIXES.get(image.format or "")
        if not suffix or not _is_plain(image) or not self._fits(index, header.size(exif)):
            return None
        is_jpeg = suffix == ".jpg"
        may_turn = header.orientation == UPRIGHT or (is_jpeg and self._keeps_exif)
        turns_alike = may_turn and _pillow_orientation(image) == header.orientation
        file.seek(-2, os.SEEK_END)
        # ultralytics writes over a JPEG that has anything after its end marker.
        if path and turns_alike and (not is_jpeg or file.read() == _JPEG_END):
            suffix = ".jpeg" if is_jpeg and path.lower().endswith(".jpeg") else suffix
            (os.symlink if self._link else shutil.copyfile)(path, stem + suffix)
            return suffix
        if not is_jpeg or not (turns_alike or exif == "ignore" or header.orientation == UPRIGHT):
            return None
        file.seek(0)
        data, end, _ = file.read().rpartition(_JPEG_END)
        if len(data) < pixels_start:  # it is cut short
            return None
        for marker, payload in [] if turns_alike else cast(Any, image).applist:
            if marker == "APP1":  # EXIF or XMP
                data = data.replace(b"\xff\xe1" + (len(payload) + 2).to_bytes(2) + payload, b"", 1)
        Path(stem + suffix).write_bytes(data + end)
        return suffix

    def _encode(self, index: int, pixels: Any, stem: str) -> str:
        """Write PNG, which keeps every value, unless the image must be resized anyway."""
        suffix, options = ".png", []
        if not self._fits(index, (pixels.shape[1], pixels.shape[0])):
            pixels = resized(pixels, self._size(index))
            suffix, options = ".jpg", [cv2.IMWRITE_JPEG_QUALITY, 95]
        _, data = cv2.imencode(suffix, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), options)
        Path(stem + suffix).write_bytes(data.data)
        return suffix

    def _fits(self, index: int, size: tuple[int, int]) -> bool:
        wanted = self._size(index)
        return same_shape(size, wanted) if self._any_scale else size == wanted

    def _size(self, index: int) -> tuple[int, int]:
        width, height = self._sizes[index].tolist()
        return width, height


def _is_plain(image: Any) -> bool:
    """Tell whether an opened file holds one image, of opaque grey or RGB in at most 8 bits."""
    is_deep = image.format == "PNG" and ";16" in image.tile[0].args
    is_animated = image.format in ("PNG", "WEBP") and image.is_animated
    is_unusual = is_deep or is_animated or image.has_transparency_data
    return image.mode in ("RGB", "L", "P", "1") and not is_unusual


def _pillow_orientation(image: Image.Image) -> Any:
    """Read the orientation as Pillow does, which heeds XMP too. Return None if that fails."""
    with warnings.catch_warnings(action="error"), suppress(Exception):
        # PNG's own method would decode all of the pixels.
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation, UPRIGHT)
    return None


def safe_stems(cache: Cache, images: ImageWriter | None, indices: range) -> Iterator[str]:
    """Name these images' files, without folders, suffixes or unsafe characters. Some may repeat."""
    file_names = cache.file_names[indices.start : indices.stop]
    for index, file_name in zip(indices, file_names, strict=True):
        path = (images and images.source_file(index)) or file_name
        name = unicodedata.normalize("NFC", last_part(path))
        stem = _UNSAFE.sub("_", _IMAGE_SUFFIX.sub("", name)) or "image"
        corner = "_x" + cache.ids[index].rpartition("_x")[2] if cache.settings.tile else ""
        yield stem.encode()[:_MAX_STEM_BYTES].decode(errors="ignore") + corner
