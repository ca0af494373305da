"""A YOLO source's labels and image sizes, held so that what is hashed is what is parsed."""

import os
from collections import Counter
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from yolo_encode.formats.files import SeenFiles, digest_of, read_label_file, walk
from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.yolo.choosing import Choice
from yolo_encode.formats.yolo.config import Config, config_files, open_config, read_config
from yolo_encode.formats.yolo.names import class_names
from yolo_encode.formats.yolo.pairing import Entry, is_image
from yolo_encode.formats.yolo.places import Disk
from yolo_encode.images.headers import read_headers
from yolo_encode.support.errors import InputError
from yolo_encode.support.parallel import Progress
from yolo_encode.support.text import join_truncated

if TYPE_CHECKING:
    from yolo_encode.formats.parsed import Parsed


class YoloSet:
    """`file_names`, `label_files`, `contents` and `sizes` have an entry for each image."""

    def __init__(
        self, path: Path, choice: Choice, entries: list[Entry], others: list[str], exif: str
    ) -> None:
        self.path, self.config, self.names = path, choice.config, class_names(choice)
        self.notes, home = choice.notes, choice.config.home
        images, labels = [e.image for e in entries], [e.label for e in entries]
        folders = {os.path.dirname(image) for image in images}
        self.image_folder: Path | None = Path(os.path.commonpath(folders) if folders else home)
        self.file_names = _relative(images, self.image_folder)
        self.label_files = _relative(labels, home)
        self.contents = [read_label_file(label) if label else b"" for label in labels]
        self.sizes = [header and header.size(exif) for header in read_headers(images)]
        # Without names, the other splits' labels say how many classes there are.
        self.other_contents = [*map(read_label_file, others)]

        self.bad_files = [("", problem) for problem in choice.problems]
        self.bad_files += [(name, "it has no image") for name in _relative(choice.orphans(), home)]
        uses = Counter(filter(None, labels))
        self.shared = [at for at, label in enumerate(labels) if uses[label] > 1]
        config = self.config
        self.digest = digest_of(
            [self.sizes, list(self.names), config.class_count, config.keypoint_numbers],
            [
                *self.file_names,
                *self.label_files,
                *self.names.values(),
                *(text for remark in (*self.bad_files, *self.notes) for text in remark),
            ],
            [*self.contents, *self.other_contents],
        )

    def parse(self, reading: ReadOptions, progress: Progress) -> "Parsed":
        from yolo_encode.formats.yolo.parsing import parse_yolo

        return parse_yolo(self, reading, progress)


def yolo_sets(
    paths: list[Path], splits: list[str], reading: ReadOptions, images: list[Path | None]
) -> list[YoloSet]:
    disk, seen, sets = Disk(), SeenFiles(), []
    for path, folder in zip(paths, images, strict=True):
        choice = Choice(_described(open_config(path), disk), disk, folder)
        choice.take(splits)
        entries = choice.entries
        _refuse_unlabelled(choice, entries)
        if len(paths) > 1:
            entries = [entry for entry in entries if seen.add(entry.label or entry.image)]
        others = []
        if splits and not choice.config.class_count and not class_names(choice):
            (whole := Choice(choice.config, disk, folder)).take(["all"])
            others = sorted({e.label for e in whole.entries} - {"", *(e.label for e in entries)})
        sets.append(YoloSet(path, choice, entries, others, reading.exif))
    return sets


def _described(config: Config, disk: Disk) -> Config:
    """A folder's configuration may lie deeper, as after unpacking an archive."""
    if not config.path.is_dir():
        return config
    tree = {config.path / prefix: files for prefix, _, files in walk(config.home, disk.listing)}
    found = [path for folder, files in tree.items() for path in config_files(folder, files)]
    if not found:
        return config
    pictured = [folder for folder, files in tree.items() if any(map(is_image, files))]
    if len(found) == 1 and all(folder.is_relative_to(found[0].parent) for folder in pictured):
        return read_config(found[0])
    raise InputError(
        f"{config.path} holds {join_truncated([str(path) for path in found])}. "
        "Give the file that describes the dataset as the source."
    )


def _refuse_unlabelled(choice: Choice, entries: list[Entry]) -> None:
    """Images with no label file at all are a misplaced folder, and not a set of backgrounds."""
    if any(entry.label for entry in entries) or choice.problems:
        return
    source, tree = choice.config.path, walk(choice.config.home, choice.disk.listing)
    if not entries and choice.orphans():
        raise InputError(
            f"{source} has label files, but no images, which give the boxes their sizes. "
            "Give their folder with --images."
        )
    suffixes = {os.path.splitext(name)[1].lower() for *_, files in tree for name in files}
    hints = {
        ".xml": " It has XML files: if they are Pascal VOC, use `yolo-encode voc`.",
        ".json": " It has JSON files: if they are COCO, use `yolo-encode coco FILE`.",
    }
    raise InputError(
        f"{source}: no {'image has a label file' if entries else 'images were found'}. The labels "
        "of images/a.jpg are labels/a.txt, or a.txt beside it."
        + "".join(hint for suffix, hint in hints.items() if suffix in suffixes)
    )


def _relative(paths: list[str], start: Path) -> list[str]:
    """With `/`. An empty path stays empty."""

    @cache
    def prefix(folder: str) -> str:
        own = os.path.relpath(folder, start) if Path(folder).anchor == start.anchor else folder
        return "" if own == "." else f"{Path(own).as_posix()}/"

    parted = (path.rpartition(os.sep) for path in paths)
    return [name and prefix(folder + slash) + name for folder, slash, name in parted]
