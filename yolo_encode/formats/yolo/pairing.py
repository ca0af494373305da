"""Which label file goes with which image."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from yolo_encode.formats.files import stem
from yolo_encode.formats.yolo.places import Disk, folded
from yolo_encode.images.names import IMAGE_SUFFIXES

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
        # Many folders of images may ask about one folder of labels.
        self._stems, self._texts = cache(self._image_stems), cache(self._text_files)
        self._folded = cache(lambda folder: {folded(own): own for own in self._texts(folder)})

    def entries(self, folder: Path, names: Sequence[str], also: Sequence[Path] = ()) -> list[Entry]:
        """For images in `folder`. `also` is where the dataset expects a folder that has moved."""
        stems = self._stems(folder)
        places = [self._label_folder([*also, folder], stems) or folder, folder]
        self.folders |= dict.fromkeys(places)
        usual, prefix = self._texts(places[0]), os.path.join(folder, "")

        def unusual(name: str) -> str:
            """A label file beside the image, called `a.jpg.txt`, or in another letter case."""
            for place in places:
                other_case = self._folded(place).get(folded(stem(name)), "")
                for own in (stem(name), name, "" if other_case in stems else other_case):
                    if path := self._texts(place).get(own):
                        return path
            return ""

        return [Entry(prefix + name, usual.get(stem(name)) or unusual(name)) for name in names]

    def _image_stems(self, folder: Path) -> set[str]:
        return {stem(name) for name in self._disk.listing(folder)[1] if is_image(name)}

    def _text_files(self, folder: Path) -> dict[str, str]:
        """Their paths, by stem."""
        prefix = os.path.join(folder, "")
        return {name[:-4]: prefix + name for name in self._disk.listing(folder)[1] if is_text(name)}

    def _label_folder(self, places: Sequence[Path], stems: set[str]) -> Path | None:
        for mirror in (mirror for place in places for mirror in self.mirrors(place)):
            if self._texts(mirror):
                return mirror
        for other in (other for place in places for other in (place, *self._shared(place))):
            if not self._texts(other).keys().isdisjoint(stems):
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
            if any(map(self._stems, owners)):
                continue
            if found := self._disk.find(base, ["labels"]):
                yield found

    def _up_to_home(self, folder: Path) -> list[Path]:
        above = [base for base in folder.parents if base.is_relative_to(self._home)]
        return [folder, *above]
