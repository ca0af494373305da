"""Which label file goes with which image."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from yolo_encode.formats.files import stem
from yolo_encode.formats.yolo.places import Disk, folded
from yolo_encode.images.finding import IMAGE_SUFFIXES

_IMAGES_IN_NAME = re.compile(r"(?<![a-z])(jpeg)?(image|img)s?(?![a-z])", re.I)


class Entry(NamedTuple):
    image: str
    label: str  # empty where the image has no label file


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_text(name: str) -> bool:
    return name[-4:].lower() == ".txt"


class Pairing:
    def __init__(self, disk: Disk, home: Path) -> None:
        self._disk, self._home = disk, home
        self.folders: dict[Path, None] = {}  # an ordered set of those with images or labels

    def entries(self, folder: Path, names: Sequence[str], also: Sequence[Path] = ()) -> list[Entry]:
        """For images in `folder`. `also` is where the dataset expects a folder that has moved."""
        stems = {stem(name) for name in self._disk.listing(folder)[1] if is_image(name)}
        places = [*also, folder]
        labels = self._labels_in(folder, stems)
        if own := self._label_folder(places, stems):
            labels |= self._labels_in(own, stems)
        prefix = os.path.join(folder, "")
        return [
            Entry(
                prefix + name,
                labels.get(stem(name)) or labels.get(name) or labels.get(folded(stem(name)), ""),
            )
            for name in names
        ]

    def _labels_in(self, folder: Path, stems: set[str]) -> dict[str, str]:
        """The text files' paths by stem, which is folded where no image has it exactly."""
        prefix = os.path.join(folder, "")
        paths = {
            name[:-4]: prefix + name for name in self._disk.listing(folder)[1] if is_text(name)
        }
        self.folders[folder] = None
        return {folded(own): path for own, path in paths.items() if own not in stems} | paths

    def _label_folder(self, places: Sequence[Path], stems: set[str]) -> Path | None:
        for mirror in (mirror for place in places for mirror in self.mirrors(place)):
            if any(map(is_text, self._disk.listing(mirror)[1])):
                return mirror
        for other in (other for place in places for other in (place, *self._shared(place))):
            if any(is_text(name) and name[:-4] in stems for name in self._disk.listing(other)[1]):
                return other
        return None

    def mirrors(self, folder: Path) -> Iterator[Path]:
        """The folders that can only hold this one's labels, such as `labels/a` for `images/a`."""
        parts = folder.parts
        ways = [
            (Path(*parts[:at]), (_IMAGES_IN_NAME.sub("labels", part), *parts[at + 1 :]))
            for at, part in reversed(list(enumerate(parts)))
            if _IMAGES_IN_NAME.search(part)
        ]
        ways += [(base, ("labels", *parts[len(base.parts) :])) for base in self._up_to_home(folder)]
        for base, rest in ways:
            if (found := self._disk.find(base, rest)) and found.is_dir():
                yield found

    def _shared(self, folder: Path) -> Iterator[Path]:
        """One `labels` folder for several of images, unless it has images of its own."""
        for base in self._up_to_home(folder):
            owners = filter(None, [base, self._disk.find(base, ["images"])])
            if any(is_image(name) for own in owners for name in self._disk.listing(own)[1]):
                continue
            if found := self._disk.find(base, ["labels"]):
                yield found

    def _up_to_home(self, folder: Path) -> list[Path]:
        above = [base for base in folder.parents if base.is_relative_to(self._home)]
        return [folder, *above]
