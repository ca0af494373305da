"""A YOLO source's labels and image sizes, held so that what is hashed is what is parsed."""

import os
import shlex
from collections import Counter
from functools import cache, cached_property
from pathlib import Path

from yolo_encode.formats.files import (
    SeenFiles,
    digest_of,
    image_ids,
    read_label_file,
    storable,
    suggest_command,
)
from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.splits import innermost_role
from yolo_encode.formats.yolo.config import open_config
from yolo_encode.formats.yolo.labels import class_names, is_text
from yolo_encode.formats.yolo.selection import Entry, Selection
from yolo_encode.images.folders import FolderIndex, stem
from yolo_encode.images.headers import read_headers, why_unreadable
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import printable, quote


class YoloSet:
    """`ids`, `file_names`, `label_files`, `contents` and `sizes` have an item for each entry."""

    def __init__(self, path: Path, selection: Selection, whole: Selection, exif: str) -> None:
        """`whole` has all splits, where the selection's own files name no classes."""
        self.path, self.notes, self.config = path, selection.notes, selection.config
        config, entries = self.config, selection.entries
        self.names = class_names(config, whole.labels.folders)
        images, labels = [x.image for x in entries], [x.label for x in entries]
        folders = {image.rpartition("/")[0] or "/" for image in images} or {config.home}
        self.image_folder: Path | None = Path(top := os.path.commonpath(folders))
        self.file_names, self.label_files = _relative(images, top), _relative(labels, config.home)
        self.contents = [read_label_file(label) if label else b"" for label in labels]
        self.sizes = [header and header.size(exif) for header in read_headers(images)]

        self.other_contents = []
        if not self.names and not config.class_count:  # all labels tell how many classes there are
            others = {entry.label for entry in whole.entries} - {"", *labels}
            self.other_contents = [*map(read_label_file, sorted(others))]
        self.bad_files = [("", problem) for problem in selection.problems]
        orphans = _relative(selection.orphans, config.home)
        self.bad_files += [(name, "it has no image") for name in orphans]
        self.bad_images = self._bad_images(entries)
        remarks = ascii([self.names, self.bad_images, self.bad_files, self.notes])
        self.digest = digest_of(
            [self.sizes, config.class_count, config.keypoint_numbers, remarks],
            [*self.file_names, *self.label_files],
            [*self.contents, *self.other_contents],
        )

    @cached_property
    def ids(self) -> list[str]:
        """Name each entry. An image that is listed again is `a#2`, `a#3` and so on."""
        names = [*map(storable, self.file_names)]
        ids, uses = image_ids(names, set(names)), Counter[str]()
        for i, name in enumerate(names):
            uses[name] += 1
            if uses[name] > 1:
                ids[i] += f"#{uses[name]}"
        return ids

    def _bad_images(self, entries: list[Entry]) -> dict[int, str]:
        uses, causes = Counter(dict(entries).values()), {}
        for i, (image, label) in enumerate(entries):
            if label and uses[label] > 1:
                causes[i] = f"{quote(self.file_names[i], 200)} shares it with another image"
            elif self.sizes[i] is None:
                name, cause = quote(self.file_names[i], 200), why_unreadable(image)
                causes[i] = f"{name} cannot be read as an image ({cause})"
        return causes


def open_yolo(
    paths: list[Path],
    splits: list[str],
    options: ReadOptions,
    images: list[Path | None],
    index: FolderIndex,
) -> list[YoloSet]:
    seen, sources = SeenFiles(), []
    for path, folder in zip(paths, images, strict=True):
        config = open_config(index, path)
        whole = selection = Selection(config, folder, splits)
        _refuse_unpaired(selection)
        if splits and not class_names(config, selection.labels.folders):
            whole = Selection(config, folder, ["all"])
        if len(paths) > 1:
            files = dict.fromkeys(x.label or x.image for x in selection.entries)
            new = set(filter(seen.add, files))
            selection.entries = [x for x in selection.entries if (x.label or x.image) in new]
        sources.append(YoloSet(path, selection, whole, options.exif))
    return sources


def _refuse_unpaired(selection: Selection) -> None:
    """Refuse a source in which no image has a label file, and say what lies there instead."""
    config, entries = selection.config, selection.entries + selection.unlabelled
    if any(entry.label for entry in entries) or (selection.problems and not entries):
        return
    source = config.path
    files = [prefix + name for prefix, _, names in config.index.walk(config.home) for name in names]
    stems, orphans = {stem(entry.image): entry.image for entry in entries}, selection.orphans
    advice = suggest_command(files, "yolo")
    pairs = (
        (os.path.dirname(f"{config.home}/{file}"), os.path.dirname(stems[stem(file)]))
        for file in files
        if is_text(file) and stem(file) in stems
    )
    if folders := next(filter(_of_one_split, pairs), None):
        labels, images = (printable(shlex.quote(os.path.relpath(folder))) for folder in folders)
        advice = f" If they are in {labels}, run `yolo-encode yolo {labels} --images {images}`."
    elif entries and orphans:
        label, image = (quote(os.path.basename(x), 200) for x in (orphans[0], entries[0].image))
        advice = f" Their names must agree, but one label is {label}, and one image {image}."
    elif entries and selection.is_label_folder:
        advice = f" With --images, they must be in the source.{advice}"
    elif orphans:
        raise InputError(
            f"{source} has label files, but no images, which give the boxes their sizes. "
            "Give their folder with --images."
        )
    raise InputError(
        f"{source}: no {'image has a label file' if entries else 'images were found'}. The labels "
        f"of images/a.jpg are labels/a.txt, or a.txt beside it.{advice}"
    )


def _of_one_split(folders: tuple[str, str]) -> bool:
    return len({innermost_role(folder.split("/")) for folder in folders} - {None}) < 2


def _relative(paths: list[str], start: str) -> list[str]:
    """Make paths relative to `start`. An empty path stays empty."""

    @cache
    def prefix(folder: str) -> str:
        inner = os.path.relpath(folder, start)
        return "" if inner == "." else f"{inner}/"

    parted = (path.rpartition("/") for path in paths)
    return [name and prefix(folder + slash) + name for folder, slash, name in parted]
