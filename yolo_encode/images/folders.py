"""The folders where datasets keep their images, nearest first."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from yolo_encode.images.names import split_suffix
from yolo_encode.support.errors import UsageError
from yolo_encode.support.files import Paths, as_list

_IMAGE_FOLDERS = ("JPEGImages", "images", "img", "imgs", "data")
_LABEL_FOLDERS = ("annotations", "annotation", "labels", "xml", "xmls")
_NO_SPLITS = {*_LABEL_FOLDERS, *map(str.lower, _IMAGE_FOLDERS), ""}
_MOST_LISTED = 1000  # a folder of all the images would take longer to list than a hit may

_Place = tuple[Path, list[str]]  # a folder, and the names below it in any letter case


def given_folders(images: Paths | None, sources: int) -> list[Path]:
    """`--images`, once or once for each source, as each source's folder. Empty if not given."""
    folders = [Path(folder) for folder in as_list(images)]
    if len(folders) not in (0, 1, sources):
        raise UsageError(f"Give --images once, or once for each of the {sources} sources.")
    for folder in folders:
        if not folder.is_dir():
            raise UsageError(f"--images {folder}: there is no such folder.")
    return folders * sources if len(folders) == 1 else folders


class Subfolders:
    """Finds folders by their names in any letter case."""

    def __init__(self) -> None:
        self._listed: dict[str, tuple[dict[str, list[str]], bool]] = {}

    def at(self, folder: str, names: Sequence[str]) -> Iterator[str]:
        """The folders that lie at these names below `folder`, the exact spelling first."""
        if not names:
            yield folder
            return
        for name in self._spellings(folder, names[0]):
            yield from self.at(os.path.join(folder, name), names[1:])

    def _spellings(self, folder: str, name: str) -> list[str]:
        if folder not in self._listed:
            self._listed[folder] = _some_subfolders(folder)
        listed, is_whole = self._listed[folder]
        found = set(listed.get(name.lower(), ()))
        if not is_whole:
            usual = {name, name.lower(), name.upper(), name.title()}
            found |= {own for own in usual if os.path.isdir(os.path.join(folder, own))}
        return sorted(found, key=lambda own: (own != name, own))


def _some_subfolders(folder: str) -> tuple[dict[str, list[str]], bool]:
    """The spellings of each name in lower case, and whether those are all."""
    found: dict[str, list[str]] = {}
    try:
        with os.scandir(folder) as scan:
            for entry in islice(scan, _MOST_LISTED):
                if entry.is_dir():
                    found.setdefault(entry.name.lower(), []).append(entry.name)
            return found, next(scan, None) is None
    except OSError:
        return found, False


def has_images(folder: Path) -> bool:
    """Whether an image lies directly in it, judged by its first entries."""
    try:
        with os.scandir(folder) as scan:
            return any(split_suffix(entry.name)[1] for entry in islice(scan, _MOST_LISTED))
    except OSError:
        return False


def _words(name: str) -> list[str]:
    return re.split(r"[-_. ]", name)


def _holds_labels(folder_name: str) -> bool:
    return any(word in _LABEL_FOLDERS for word in _words(folder_name.lower()))


def _splits_in(name: str) -> list[str]:
    """What a file or folder of labels may be named after, such as `instances_val2017`."""
    words = [name, *reversed(_words(name))]
    words += [re.sub(r"(?<=\D)20\d\d$", "", word) for word in words]
    return [word for word in dict.fromkeys(words) if word.lower() not in _NO_SPLITS]


def _named_for(splits: list[str]) -> list[list[str]]:
    patterns = ("{}", "{}/images", "images_{}", "images-{}", "{}_images", "{}-images")
    return [pattern.format(split).split("/") for split in splits for pattern in patterns]


def usual_folders(source: Path) -> list[Path]:
    """The source's own folder, then those named for its split, then those of the usual names."""
    source = Path(os.path.abspath(source))
    home = source if source.is_dir() else source.parent
    # In annotations/train/, the images are expected beside annotations/.
    above = home.parent.parent if home.parent.name.lower() in _LABEL_FOLDERS else home.parent
    inner = [(home, [name]) for name in _IMAGE_FOLDERS]
    outer = [(above, [name]) for name in _IMAGE_FOLDERS]
    beside: list[_Place] = [(above, [])] if _holds_labels(home.name) or above != home.parent else []

    places: list[_Place] = [(home, [])]
    if home != source:  # annotations/instances_val2017.json has its images in val2017/
        bases = [(home, []), *inner, *outer, *beside]
        for own in _named_for(_splits_in(source.stem)):
            places += [(base, names + own) for base, names in bases]
    places += inner
    # Of a folder that is not for labels alone, only the whole name counts: cam_1 is not cam.
    for own in _named_for(_splits_in(home.name) if _holds_labels(home.name) else [home.name]):
        places += [(base, names + own) for base, names in [*outer, (above, [])]]
    subfolders = Subfolders()
    places += outer + beside
    found = (path for base, names in places for path in subfolders.at(str(base), names))
    return [Path(path) for path in dict.fromkeys(found)]


def folders_near(label_folder: str, bases: Sequence[Path], subfolders: Subfolders) -> Iterator[str]:
    """For `a/Annotations/b` below each base: itself, `a/JPEGImages/b`, `a/JPEGImages` and so on."""
    parts = label_folder.split("/") if label_folder else []
    places = [parts, *([*parts, name] for name in _IMAGE_FOLDERS if parts)]
    for at, part in enumerate(parts):
        if _holds_labels(part):
            before, after = parts[:at], parts[at + 1 :]
            places += [[*before, *own, *after] for own in _named_for(_splits_in(part))]
            if after:
                places += [[*before, name, *after] for name in _IMAGE_FOLDERS]
                places += [[*before, *own, *after[1:]] for own in _named_for(after[:1])]
            places += [[*before, name] for name in _IMAGE_FOLDERS]
            places += [before, after]
    seen = set()
    for place in [*places, []]:
        for base in bases:
            for folder in subfolders.at(str(base), place):
                if folder not in seen:
                    seen.add(folder)
                    yield folder
