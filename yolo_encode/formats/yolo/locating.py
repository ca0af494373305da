"""Finding the folders, lists and images that a dataset names."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from yolo_encode.formats.files import stem, walk
from yolo_encode.formats.splits import role
from yolo_encode.formats.yolo.config import Config
from yolo_encode.formats.yolo.pairing import is_image, is_text
from yolo_encode.formats.yolo.places import Disk, Parts, is_absolute, parts_of, shared_start, tails
from yolo_encode.support.text import clean_name, read_text


class Line(NamedTuple):
    """A line of a list of images."""

    number: int
    text: str
    written_folder: Parts
    folder: Path | None = None
    name: str = ""  # as `folder` spells it; empty if it is not there


class Locator:
    """`images` is `--images`, which takes the place of the folders that the dataset names."""

    def __init__(self, config: Config, disk: Disk, images: Path | None) -> None:
        self._config, self._disk, self._home = config, disk, config.home
        self._images = images.resolve() if images else None
        self._by_stem = cache(self._images_by_stem)

    @cached_property
    def image_top(self) -> Path:
        """The folder with all of the images, for a source that does not name its splits."""
        if self._images:
            return self._images
        top = self._disk.find(self._home, parts_of(self._config.root)) or self._home
        if any(is_image(name) for *_, files in walk(top, self._disk.listing) for name in files):
            return top
        # It may be the labels' folder.
        beside = [re.sub(r"(?i)\Alabels?\Z", "images", part) for part in top.parts]
        return self._disk.find(top, beside) or top

    def expected(self, written: Parts) -> list[Path]:
        """Under `--images`, where a folder of images would have been, as its labels still are."""
        if not self._images:
            return []
        if not written:
            return [self._home / "images", self._home]
        ends = [written[start:] for start in range(len(written))]
        ends.sort(key=lambda end: end[0] == "..")  # what is inside the dataset's folder first
        paths = [self._home.joinpath(*end) for end in ends if not is_absolute(end)]
        return [Path(os.path.normpath(path)) for path in paths]

    def file(self, written: str) -> Path | None:
        """A file that the configuration names, such as that of the class names."""
        parts = parts_of(written)
        found = self._disk.first(self._near(parts, "", len(parts) - 1))
        return found if found and found.is_file() else None

    def split_path(self, split: str, written: str) -> Path | None:
        """The folder or list that one of a split's paths leads to."""
        parts = self._from_root(written)
        most = len(parts) - self._telling_end(written)
        if self._images and not is_text(written):
            return self._under_images(self._images, parts, split, most)
        ways = list(self._near(parts, split, most))
        if not self._config.root and parts[:1] == ("..",):
            # Roboflow writes ../train/images, and means the folder beside its data.yaml.
            ways.insert(0, (self._home, parts[1:]))
        ways[:0] = [(self._home, inner) for inner in self._in_this_copy(parts, self._config.path)]
        if is_absolute(parts_of(self._config.root)) and not is_absolute(own := parts_of(written)):
            ways.insert(0, (self._home, own))  # the nearest folder wins over a `path` elsewhere
        return self._disk.first(ways)

    def _in_this_copy(self, parts: Parts, file: Path) -> list[Parts]:
        """The rest of an absolute path, if it leads into a folder that has `file` too.

        That folder is the original of which the dataset is a copy, and the copy is what was given.
        """
        if not is_absolute(parts):
            return []
        ends = range(len(parts), 1, -1)
        return [parts[end:] for end in ends if os.path.isfile(Path(*parts[:end], file.name))][:1]

    def _under_images(self, images: Path, parts: Parts, split: str, most: int) -> Path | None:
        ways = [(images, tail) for tail in tails(parts, split, most) if tail and tail[0] != "/"]
        if found := self._disk.first((base, tail) for base, tail in ways if ".." not in tail):
            return found
        # The folder itself must not hold other splits' images, which would pass for background.
        alone = len({tuple(paths) for paths in self._config.splits.values()}) == 1
        return images if alone or role(split) in map(role, images.parts[-2:]) else None

    def _from_root(self, written: str) -> Parts:
        parts = parts_of(written)
        return parts if is_absolute(parts) else (*parts_of(self._config.root), *parts)

    def _telling_end(self, written: str) -> int:
        """How many of a path's last parts it takes to tell it from the dataset's other paths."""
        own = self._from_root(written)
        others = {self._from_root(x) for paths in self._config.splits.values() for x in paths}
        shared = [shared_start([own[::-1], other[::-1]]) for other in others - {own}]
        return max(shared, default=0) + 1 if parts_of(written) else 0

    def _near(self, parts: Parts, split: str, most: int) -> Iterator[tuple[Path, Parts]]:
        """In the dataset's own folder first, and then from where a trainer may have been run."""
        yield from ((self._home, tail) for tail in tails(parts, split, most))
        for base in (self._home / "datasets", self._home.parent, self._home.parent / "datasets"):
            yield base, parts

    def listed_images(self, path: Path, split: str) -> list[Line]:
        """A list's lines. They are all found in one way, so none becomes another's picture."""
        folder_parts = cache(parts_of)
        groups: dict[bool, list[Line]] = defaultdict(list)
        for number, text in enumerate(map(clean_name, read_text(path).splitlines()), 1):
            if text and not text.startswith("#"):
                folder, slash, name = text.strip('"').replace("\\", "/").rpartition("/")
                written = folder_parts(folder + slash)
                groups[is_absolute(written)].append(Line(number, text, written, name=name))
        return sorted(x for lines in groups.values() for x in self._found(lines, path, split))

    def _found(self, lines: list[Line], listing: Path, split: str) -> list[Line]:
        written = {line.written_folder for line in lines}
        first = lines[0].written_folder
        starts = [len(first) - len(tail) for tail in tails(first, split, shared_start(written))]
        if self._images:
            ways = [
                (self._images, at) for at in starts if first[at : at + 1] not in [("/",), ("..",)]
            ]
            ways.append((self._images, shared_start(written)))
        else:
            bases = [
                listing.parent,
                self._home,
                self._disk.find(self._home, parts_of(self._config.root)),
            ]
            ways = [(base, at) for at in starts for base in dict.fromkeys(bases) if base]
            for rest in self._in_this_copy(first[: shared_start(written)], listing):
                ways.insert(0, (listing.parent, shared_start(written) - len(rest)))
            ways.append((self._home.parent, 0))
            # Bare names are in one of the usual folders.
            usual = [("images", split), (split, "images"), (split,), ("images",), ("JPEGImages",)]
            inner = filter(None, (self._disk.find(self._home, parts) for parts in usual))
            ways += [(base, starts[-1]) for base in inner]
        for base, start in ways:
            folders = {own: self._disk.find(base, own[start:]) for own in written}
            if any(folders.values()):
                found = [self._placed(line, folders[line.written_folder]) for line in lines]
                if any(line.name for line in found):
                    return found
        return lines

    def _placed(self, line: Line, folder: Path | None) -> Line:
        if folder is None:
            return line._replace(name="")
        name = self._disk.name_in(folder, line.name)
        if not is_image(name):
            name = self._by_stem(folder).get(line.name, "")
        return Line(line.number, line.text, line.written_folder, folder, name)

    def _images_by_stem(self, folder: Path) -> dict[str, str]:
        return {
            stem(name): name for name in sorted(self._disk.listing(folder)[1]) if is_image(name)
        }
