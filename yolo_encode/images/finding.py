"""Finding the file of each image."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from yolo_encode.images.headers import read_header
from yolo_encode.model.lookups import Lookup
from yolo_encode.support.errors import UsageError
from yolo_encode.support.paths import Paths, as_list

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".jfif")
_IMAGE_FOLDERS = ("JPEGImages", "images", "Images", "img", "imgs", "data")
_LABEL_FOLDERS = ("annotations", "annotation", "labels", "xml", "xmls")


def given_folders(images: Paths | None, sources: int) -> list[list[Path]] | None:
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
    if home.name.lower() in _LABEL_FOLDERS or above != home.parent:
        outer.append(above)
    if source.is_dir():
        folders = inner + [base / home.name for base in outer] + outer
    else:  # annotations/instances_val2017.json has its images in val2017/
        splits = [source.stem, source.stem.rpartition("_")[2]]
        folders = [base / split for split in splits for base in inner + outer] + inner + outer
    return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]


class ImageFinder:
    """Looks for an image by its label file's name, its own name, and then that name's end."""

    def __init__(self, folders: list[list[Path]]) -> None:
        self.folders = folders
        self._near: dict[tuple[int, str], list[str]] = {}

    @classmethod
    def for_sources(
        cls, sources: Sequence[Path], images: Paths | None, known: Sequence[Path | None] = ()
    ) -> ImageFinder:
        folders = given_folders(images, len(sources)) or [*map(_usual_folders, sources)]
        for number, folder in enumerate(known):
            if folder is not None:
                folders[number] = [folder]
        return cls(folders)

    def look_up(self, source: int, label_file: str, file_name: str) -> Lookup:
        header = read_header(self.find(source, label_file, file_name))
        return Lookup(source, label_file, file_name, header and header.size("apply"))

    def find(self, source: int, label_file: str, file_name: str) -> str | None:
        """`label_file` is the image's own annotation file inside its source, if it has one."""
        inside, _, label_name = label_file.rpartition("/")
        if (source, inside) not in self._near:
            self._near[source, inside] = self._folders_near(source, inside)
        for name in _names(label_name, file_name.replace("\\", "/")):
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


def _names(label_name: str, file_name: str) -> Iterator[str]:
    suffixes = (*IMAGE_SUFFIXES, *map(str.upper, IMAGE_SUFFIXES))
    last = file_name.rpartition("/")[2]
    if stem := os.path.splitext(label_name)[0]:
        if os.path.splitext(last)[0] == stem and last.endswith(suffixes):
            yield last  # the usual case, at the first try
        yield from (stem + suffix for suffix in suffixes)
    if last:
        yield from dict.fromkeys([file_name, last])
        if not last.lower().endswith(IMAGE_SUFFIXES):
            yield from (last + suffix for suffix in suffixes)
