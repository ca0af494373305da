"""The images and label files that a source and its `--split` take."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from yolo_encode.formats.files import read_label_file, stem, walk
from yolo_encode.formats.splits import (
    Note,
    folders_of_split,
    last_role,
    role,
    spellings,
    split_names,
    taken_together,
)
from yolo_encode.formats.yolo.config import Config
from yolo_encode.formats.yolo.locating import Locator
from yolo_encode.formats.yolo.pairing import Entry, Pairing, is_image, is_text
from yolo_encode.formats.yolo.places import Disk, parts_of
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import join_truncated, quote, to_text

_STARTS_AS_LABELS = re.compile(r"\s*\Z|\s*\d[\d.]*([ \t,;]+[-+\d.e]+){4}")


class Choice:
    """Gathers entries, split by split. Paths are absolute."""

    def __init__(self, config: Config, disk: Disk, images: Path | None) -> None:
        self.config, self.disk = config, disk
        self.pairing, self.locator = Pairing(disk, config.home), Locator(config, disk, images)
        self.problems: list[str] = []
        self.notes: list[Note] = []
        self._entries: dict[str, Entry] = {}
        self._texts: dict[str, None] = {}  # every text file in the folders taken

    @property
    def entries(self) -> list[Entry]:
        return list(self._entries.values())

    def take(self, splits: Sequence[str]) -> None:
        if not splits:
            self.notes = taken_together(self.config.path, self._split_names())
        for split in splits or ["all"]:
            if split == "all":
                self._take_all()
            elif not self._take_named(split):
                names = sorted(self._split_names())
                raise InputError(
                    f"There is no split {quote(split)} in {self.config.path}"
                    + (f", only {join_truncated(names)}. " if names else ". ")
                    + "--split takes a split's name, a list's path, or `all`."
                )

    def orphans(self) -> list[str]:
        """The label files in the folders taken that no image has. Other text is passed over."""
        claimed = {entry.label for entry in self._entries.values()}
        left = [path for path in self._texts if path not in claimed and _is_labels(path)]
        real = {os.path.realpath(label) for label in claimed if label} if left else set()
        return [path for path in left if os.path.realpath(path) not in real]

    def _split_names(self) -> set[str]:
        if self.config.splits:
            return {_titled(split, paths) for split, paths in self.config.splits.items()}
        tree = self._tree(self.locator.image_top)
        folders = [name for name, files in tree.items() if any(map(is_image, files))]
        return split_names(folders) | {name for name in self._lists() if role(name)}

    def _lists(self) -> dict[str, Path]:
        """The text files in the dataset's own folder that are not some image's labels."""
        files = self.disk.listing(self.config.home)[1]
        stems = {stem(name) for name in files if is_image(name)}
        names = [name for name in files if is_text(name) and name[:-4] not in stems]
        return {name[:-4].lower(): self.config.home / name for name in names}

    def _take_all(self) -> None:
        if not self.config.splits:
            self._take_folder(self.locator.image_top, written="")
        for split, paths in self.config.splits.items():
            for written in paths:
                if not self._take_written(split, written):
                    self.problems.append(self._missing(split, written))

    def _take_named(self, split: str) -> bool:
        if known := [name for name in spellings(split) if name in self.config.splits]:
            for written in self.config.splits[known[0]]:
                if not self._take_written(known[0], written):
                    raise InputError(f"{self.config.path}: {self._missing(known[0], written)}.")
            return True
        lists = self._lists()
        if listed := [lists[name] for name in spellings(split) if name in lists]:
            self._take_list(listed[0], split)
        elif self._take_folder(self.locator.image_top, written="", split=split):
            pass
        elif os.path.isfile(split):
            self._take_list(Path(split).absolute(), stem(split))
        else:
            return False
        return True

    def _missing(self, split: str, written: str) -> str:
        root = f" under {quote(self.config.root, 200)}" if self.config.root else ""
        return (
            f"the images of its split {split}, {quote(written, 200)}{root}, were not found. "
            "Correct the path, choose other splits with --split, or give --images"
        )

    def _take_written(self, split: str, written: str) -> bool:
        if not (path := self.locator.split_path(split, written)):
            return False
        if path.is_dir():
            return self._take_folder(path, written)
        self._take_list(path, split)
        return True

    def _take_folder(self, top: Path, written: str, split: str | None = None) -> bool:
        """The images under `top`, or those in its subfolders for `split`. False if none is."""
        tree = self._tree(top, split)
        expected = self.locator.expected(parts_of(written))
        by_folder = {
            folder: self.pairing.entries(top / folder, names, [at / folder for at in expected])
            for folder, files in tree.items()
            if (names := sorted(filter(is_image, files)))
        }
        in_images = {own for own in by_folder if "images" in f"{top.name}/{own}".lower().split("/")}
        for folder, entries in by_folder.items():
            # Beside `images`, a folder with no labels is someone's plots or masks.
            if not in_images or folder in in_images or any(entry.label for entry in entries):
                self._add(entries)
        mirrors = [mirror for at in (*expected, top) for mirror in self.pairing.mirrors(at)]
        for base in (top, *mirrors[:1]):
            self._texts.update(dict.fromkeys(self._texts_under(base, split)))
        return bool(by_folder)

    def _texts_under(self, top: Path, split: str | None) -> Iterator[str]:
        for folder, files in self._tree(top, split).items():
            prefix = os.path.join(top / folder, "")
            yield from (prefix + name for name in sorted(filter(is_text, files)))

    def _tree(self, top: Path, split: str | None = None) -> dict[str, list[str]]:
        """The files of each folder under `top`, in the order of the folders' paths."""
        found = {prefix[:-1]: files for prefix, _, files in walk(top, self.disk.listing)}
        folders = list(found) if split is None else folders_of_split(list(found), split)
        if split is not None and role(split) is None:  # `day` may be in both train/ and test/
            taken_together(self.config.path, split_names(folders))
        return {folder: found[folder] for folder in sorted(folders)}

    def _take_list(self, path: Path, split: str) -> None:
        lines = self.locator.listed_images(path, split)
        by_folder = defaultdict(list)
        for line in lines:
            if line.folder and line.name:
                by_folder[line.folder, line.written_folder].append(line.name)
            else:
                self.problems.append(
                    f"{path.name}, line {line.number}: the image {quote(line.text, 200)} was not "
                    "found"
                )
        paired = {
            key: iter(self.pairing.entries(key[0], names, self.locator.expected(key[1])))
            for key, names in by_folder.items()
        }
        self._add([next(paired[x.folder, x.written_folder]) for x in lines if x.folder and x.name])

    def _add(self, entries: list[Entry]) -> None:
        self._entries.update((entry.image, entry) for entry in entries)


def _titled(split: str, paths: list[str]) -> str:
    """A split's name, which says so if it is of test images, as `valid = test.txt` is."""
    tests = any(last_role(parts_of(path.removesuffix(".txt"))) == "test" for path in paths)
    return f"{split} (of test images)" if tests and role(split) != "test" else split


def _is_labels(path: str) -> bool:
    """False for a README, a list of images or a file of class names."""
    content = read_label_file(path)
    if isinstance(content, str):
        return True
    is_empty_list = not content.strip() and role(name := stem(path)) and name.isalpha()
    return not is_empty_list and bool(_STARTS_AS_LABELS.match(to_text(content, "replace")))
