"""The images, with their label files, that a YOLO source and its `--split` take."""

import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from yolo_encode.formats.splits import (
    Note,
    check_taken_together,
    innermost_role,
    no_such_split,
    select_split,
    split_role,
    splits_of_folders,
)
from yolo_encode.formats.yolo.config import Config
from yolo_encode.formats.yolo.labels import LabelFinder, holds_labels, is_inside, is_text
from yolo_encode.images.folders import Parts, Search, is_image, list_layouts, path_parts, stem
from yolo_encode.images.locate import Match, NamesByFolder, best_match, group_by_folder
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import clean_name, quote, read_text

Tree = dict[str, list[str]]
"""The files of each folder, by its path below some top folder."""


class Entry(NamedTuple):
    image: str
    label: str  # empty where the image has no label file


class Selection:
    """Gathers entries, split by split. Paths are absolute.

    `images` is `--images`, which takes the place of the folders that the dataset names.
    """

    def __init__(self, config: Config, images: Path | None, splits: Sequence[str]) -> None:
        self.config, self._index, self._home = config, config.index, config.home
        self._tree = cache(self._walk)
        tree = self._tree(self._home) if config.path.is_dir() else {}
        has_no_images = bool(tree) and not _image_folders(tree)
        if not images and has_no_images:  # a source such as labels/val goes with images/val
            beside = re.sub(r"(?i)/labels?(?=/|\Z)", "/images", self._home)
            self._images = self._index.find("", path_parts(beside)) if beside != self._home else ""
        else:
            self._images = str(images or "")
        # A folder of labels that the user named never yields to other labels near the images.
        self.is_label_folder = bool(self._images) and (
            (has_no_images and not any(map(split_role, self._lists())))
            or any(map(holds_labels, _text_files(self._home, tree)))
        )
        # This has all of the images, for splits that the dataset does not name.
        root = self._index.find(self._home, path_parts(config.root))
        self._top = self._images or root or self._home
        self.labels = LabelFinder(self._index, self._home, self.is_label_folder)
        self.entries: list[Entry] = []
        self.unlabelled: list[Entry] = []  # of paths that the dataset lists, and that have no label
        self.problems: list[str] = []
        self.notes: list[Note] = [] if splits else check_taken_together(config.path, self._names())
        self._texts: dict[str, None] = {}  # every text file in the folders taken

        for split in splits or ["all"]:
            if split != "all":
                self._add(self._take_split(split))
            elif not config.splits:
                self._add(self._take_folder(self._top, (), self._tree(self._top)))
            else:
                for name in config.splits:
                    self._add(self._take_declared(name, must_exist=False))

        claimed = {entry.label for entry in self.entries}
        left = [path for path in self._texts if path not in claimed and holds_labels(path)]
        real = {os.path.realpath(label) for label in claimed if label} if left else set()
        self.orphans = [path for path in left if os.path.realpath(path) not in real]

    def _add(self, entries: list[Entry]) -> None:
        """Add a split to the union. Within one split, an image comes as often as it is listed."""
        known = {entry.image for entry in self.entries}
        self.entries += [entry for entry in entries if entry.image not in known]

    def _names(self) -> set[str]:
        """Name the splits, and say so where one is of test images, as `valid = test.txt` is."""
        names = set()
        for split, paths in self.config.splits.items():
            roles = {innermost_role(path_parts(path.removesuffix(".txt"))) for path in paths}
            is_hidden = "test" in roles and split_role(split) != "test"
            names.add(f"{split} (of test images)" if is_hidden else split)
        if names:
            return names
        folders = _image_folders(self._tree(self._top))
        return splits_of_folders(folders) | set(filter(split_role, self._lists()))

    def _lists(self) -> dict[str, Path]:
        """Find the text files in the dataset's own folder that are not some image's labels."""
        files = self._index.listing(self._home).files
        stems = {stem(name) for name in files if is_image(name)}
        names = [name for name in files if is_text(name) and name[:-4] not in stems]
        return {name[:-4].lower(): Path(self._home, name) for name in names}

    def _take_split(self, split: str) -> list[Entry]:
        source = self.config.path
        declared = select_split(source, split, {name: name for name in self.config.splits}, [])
        if isinstance(declared, str):
            return self._take_declared(declared, must_exist=True)
        tree = self._tree(self._top)
        found = select_split(source, split, self._lists(), tree)
        if isinstance(found, Path):
            entries = self._take_list(str(found), split)
        elif _image_folders(tree := {folder: tree[folder] for folder in sorted(found)}):
            entries = self._take_folder(self._top, (), tree, split)
        elif os.path.isfile(split):
            entries = self._take_list(os.path.abspath(split), stem(split))
        else:
            raise no_such_split(split, str(source), self._names())
        return self._check_labelled(entries, split)

    def _take_declared(self, split: str, must_exist: bool) -> list[Entry]:
        """Take the folders, lists and images that the configuration gives for a split."""
        entries, config = [], self.config
        is_alone = len({tuple(paths) for paths in config.splits.values()}) == 1
        for written in config.splits[split]:
            parts = config.full_path(written)
            path = self._find_declared(split, parts, is_alone) or ""
            if is_image(path) and os.path.isfile(path):
                folder, name = os.path.split(path)
                entries += self._pair(folder, [name], self._homes(parts[:-1], folder))
            elif os.path.isfile(path):
                entries += self._check_labelled(self._take_list(path, split), written)
            elif path and _image_folders(tree := self._tree(path)):
                entries += self._check_labelled(self._take_folder(path, parts, tree), written)
            else:
                root = f" under {quote(config.root, 200)}" if config.root else ""
                problem = (
                    f"the images of its split {split}, {quote(written, 200)}{root}, were not "
                    "found. Correct the path, choose other splits with --split, or give --images"
                )
                if must_exist:
                    raise InputError(f"{config.path}: {problem}.")
                self.problems.append(problem)
        return entries

    def _find_declared(self, split: str, parts: Parts, is_alone: bool) -> str | None:
        config = self.config
        if not self._images or (parts and is_text(parts[-1])):
            return config.find(parts, split)
        tails = [x for x in (parts, *config.tails(parts, split)) if x and {"/", ".."}.isdisjoint(x)]
        inside = (self._index.find(self._images, tail, or_file=True) for tail in tails)
        # The folder itself must not hold other splits' images, which would pass for background.
        is_named = split_role(split) in map(split_role, path_parts(self._images)[-2:])
        return next(filter(None, inside), self._images if is_alone or is_named else None)

    def _check_labelled(self, entries: list[Entry], written: str) -> list[Entry]:
        """Take a listed path without any label file for a mistake, and not for background."""
        if not entries or any(entry.label for entry in entries):
            return entries
        mirror = next(self.labels.mirrors(os.path.dirname(entries[0].image)), None)
        if mirror and not any(self._tree(mirror).values()):
            return entries
        self.unlabelled += entries
        self.problems.append(
            f"no image of {quote(written, 200)} has a label file. Put them in a folder `labels` "
            "beside `images`. If these images are background, leave an empty folder there"
        )
        return []

    def _take_folder(
        self, top: str, written: Parts, tree: Tree, split: str | None = None
    ) -> list[Entry]:
        homes, entries = self._homes(written, top), []
        folders, top_name = _image_folders(tree), os.path.basename(top)
        in_images = {x for x in folders if "images" in f"{top_name}/{x}".lower().split("/")}
        for folder in folders:
            names, folder_homes = _images_among(tree[folder]), [_join(x, folder) for x in homes]
            pairs = self._pair(_join(top, folder), names, folder_homes)
            # Beside `images`, a folder with no labels is someone's plots or masks.
            if not in_images or folder in in_images or any(entry.label for entry in pairs):
                entries += pairs

        mirrors = [mirror for home in homes for mirror in self.labels.mirrors(home)]
        for base in [*mirrors[:1], self._home if self.is_label_folder else top]:
            texts = self._tree(base)
            if split:
                inside = select_split(self.config.path, split, {}, texts)
                texts = {folder: texts[folder] for folder in texts if folder in inside}
            self._texts |= dict.fromkeys(_text_files(base, texts))
        return entries

    def _take_list(self, path: str, split: str) -> list[Entry]:
        texts = map(clean_name, read_text(Path(path)).splitlines())
        lines = [(i, text) for i, text in enumerate(texts, 1) if text and not text.startswith("#")]
        names = group_by_folder([text.strip('"') for _, text in lines])
        match = self._locate_listed(names, path, split)
        entries: dict[int, Entry] = {}
        for written, (indices, _) in names.items():
            found = [i for i in indices if i not in match.missing]
            if found and match.files:
                folder = os.path.normpath(f"{match.base}/{match.names[found[0]]}/..")
                images = [os.path.basename(match.names[i]) for i in found]
                homes = self._homes(path_parts(written), folder)
                entries.update(zip(found, self._pair(folder, images, homes), strict=True))
        self.problems += [
            f"{os.path.basename(path)}, line {number}: the image {quote(text, 200)} was not found"
            for i, (number, text) in enumerate(lines)
            if i not in entries
        ]
        return [entries[i] for i in sorted(entries)]

    def _locate_listed(self, names: NamesByFolder, path: str, split: str) -> Match:
        index, role = self._index, split_role(split)
        if self._images:
            layouts = list_layouts(index, Search([self._images], self._images), "", names)
            return best_match(index, layouts, names)
        usual = [("images", split), (split, "images"), (split,), ("images",), ("JPEGImages",)]
        inner = filter(None, (index.find(self._home, parts) for parts in usual))
        folders = dict.fromkeys([os.path.dirname(path), self._home, self._top, *inner])
        roles = [*map(split_role, path_parts(next(iter(names), "")))]
        layouts = [  # /old/val/1.png must not become images/1.png
            layout
            for layout in list_layouts(index, Search(list(folders)), "", names)
            if not (role and role in roles)
            or role in (*map(split_role, path_parts(layout.base)), *roles[layout.dropped :])
        ]
        return best_match(index, layouts, names)

    def _homes(self, written: Parts, folder: str) -> list[str]:
        """List where the dataset puts these images. Their labels stay there under `--images`."""
        if not self._images:
            return [folder]
        tails = [written[start:] for start in range(len(written) + self.is_label_folder)]
        tails = tails if written else [(), ("images",)]
        if not self.config.root:  # Roboflow's ../ means the dataset's own folder
            tails.sort(key=lambda tail: tail[:1] == ("..",))
        homes = [os.path.normpath(os.path.join(self._home, *tail)) for tail in tails]
        is_foreign = self.is_label_folder and not is_inside(folder, self._home)
        return homes if is_foreign else [*homes, folder]

    def _pair(self, folder: str, names: list[str], homes: list[str]) -> list[Entry]:
        labels = self.labels.pair(folder, names, homes)
        if not any(labels) and not self.is_label_folder:
            self._texts |= dict.fromkeys(self.labels.misplaced(folder, names))
        return [Entry(f"{folder}/{name}", label) for name, label in zip(names, labels, strict=True)]

    def _walk(self, top: str) -> Tree:
        return dict(sorted((prefix[:-1], files) for prefix, _, files in self._index.walk(top)))


def _image_folders(tree: Tree) -> list[str]:
    return [folder for folder, files in tree.items() if any(map(is_image, files))]


def _text_files(top: str, tree: Tree) -> list[str]:
    folders = ((_join(top, folder), files) for folder, files in tree.items())
    return [f"{path}/{x}" for path, files in folders for x in sorted(filter(is_text, files))]


def _images_among(files: list[str]) -> list[str]:
    """Sort out the images, without the HEIC originals of those that were converted."""
    images = sorted(filter(is_image, files))
    if originals := {name for name in images if name.lower().endswith((".heic", ".heif"))}:
        converted = {stem(name) for name in images if name not in originals}
        return [name for name in images if name not in originals or stem(name) not in converted]
    return images


def _join(top: str, folder: str) -> str:
    return f"{top}/{folder}" if folder else top
