"""Finding image files, and reading their size or pixels with EXIF orientation applied."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from yolo_encode.errors import InputError, UsageError
from yolo_encode.settings import StrPath, as_list
from yolo_encode.views import Size

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".jfif")
_IMAGE_FOLDERS = ("JPEGImages", "images", "Images", "img", "imgs", "data")
_LABEL_FOLDERS = ("annotations", "annotation", "labels", "xml", "xmls")
_ORIENTATION = 0x0112

ImagesOption = StrPath | Sequence[StrPath] | None


def given_folders(images: ImagesOption, sources: int) -> list[list[Path]] | None:
    """`--images`, once or once for each source, as each source's folders."""
    folders = [Path(folder) for folder in as_list(images)]
    if len(folders) not in (0, 1, sources):
        raise UsageError(f"Give --images once, or once for each of the {sources} sources.")
    for folder in folders:
        if not folder.is_dir():
            raise UsageError(f"--images {folder}: there is no such folder.")
    return [[folders[index % len(folders)]] for index in range(sources)] if folders else None


def _usual_folders(source: Path) -> list[Path]:
    """The folders near a source where datasets keep their images, most specific first."""
    source = Path(os.path.abspath(source))
    home = source if source.is_dir() else source.parent
    # In annotations/train/, the images are expected beside annotations/.
    above = home.parent.parent if home.parent.name.lower() in _LABEL_FOLDERS else home.parent
    inner = [home / name for name in ("", *_IMAGE_FOLDERS)]
    outer = [above / name for name in _IMAGE_FOLDERS]
    outer += [above] * (home.name.lower() in _LABEL_FOLDERS or above != home.parent)
    if source.is_dir():
        folders = inner + [base / home.name for base in outer] + outer
    else:  # annotations/instances_val2017.json has its images in val2017/
        splits = [source.stem, source.stem.rpartition("_")[2]]
        folders = [base / split for split in splits for base in inner + outer] + inner + outer
    return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]


class Lookup(NamedTuple):
    """A size that the annotations lacked. It is None if no image gave it either."""

    source: int
    xml_path: str
    file_name: str
    size: Size | None


class ImageFinder:
    """Looks for an image by its XML's name, then by its file name, then by that name's end."""

    def __init__(self, folders: list[list[Path]]) -> None:
        self.folders = folders
        self._near: dict[tuple[int, str], list[str]] = {}

    @classmethod
    def for_sources(cls, sources: Sequence[Path], images: ImagesOption) -> ImageFinder:
        return cls(given_folders(images, len(sources)) or [*map(_usual_folders, sources)])

    def look_up(self, source: int, xml: str, file_name: str) -> Lookup:
        return Lookup(source, xml, file_name, header_size(self.find(source, xml, file_name)))

    def find(self, source: int, xml: str, file_name: str) -> str | None:
        """`xml` is the annotation's path inside a VOC source, and empty for COCO."""
        inside, _, xml_name = xml.rpartition("/")
        if (source, inside) not in self._near:
            self._near[source, inside] = self._folders_near(source, inside)
        for name in _names(xml_name, file_name.replace("\\", "/")):
            absolute = os.path.isabs(name)
            for folder in self._near[source, inside]:
                path = name if absolute else f"{folder}{os.sep}{name}"
                # Most tries miss, and `access` misses several times faster than `isfile`.
                if "\0" not in path and os.access(path, os.F_OK) and os.path.isfile(path):
                    return path
        return None

    def _folders_near(self, source: int, inside: str) -> list[str]:
        """For `a/Annotations/b`: itself, `a/JPEGImages/b`, `a/JPEGImages` and so on."""
        parts = inside.split("/")
        places = [parts, *([*parts, name] for name in _IMAGE_FOLDERS if inside)]
        for at, part in enumerate(parts):
            if part.lower() in _LABEL_FOLDERS:
                before, after = parts[:at], parts[at + 1 :]
                for ending in (after, []):
                    places += [[*before, name, *ending] for name in (*_IMAGE_FOLDERS, "")]
                places.append(after)
        paths = (base.joinpath(*place) for place in [*places, []] for base in self.folders[source])
        return [str(path) for path in dict.fromkeys(paths) if path.is_dir()]


def _names(xml_name: str, file_name: str) -> Iterator[str]:
    suffixes = (*IMAGE_SUFFIXES, *map(str.upper, IMAGE_SUFFIXES))
    last = file_name.rpartition("/")[2]
    if xml_name:
        if os.path.splitext(last)[0] == xml_name[:-4] and last.endswith(suffixes):
            yield last  # the usual case, at the first try
        yield from (xml_name[:-4] + suffix for suffix in suffixes)
    if last:
        yield from dict.fromkeys([file_name, last])
        if not last.lower().endswith(IMAGE_SUFFIXES):
            yield from (last + suffix for suffix in suffixes)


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
    turned = " Was it labelled without its EXIF rotation?" * ((w, h) == (h0, w0))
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
