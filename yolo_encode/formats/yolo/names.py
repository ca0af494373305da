"""A YOLO dataset's class names, by their numbers."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from yolo_encode.formats.yolo.choosing import Choice
from yolo_encode.formats.yolo.config import Config
from yolo_encode.formats.yolo.places import Disk
from yolo_encode.support import limits
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import clean_name, count, quote, read_text

_NAME_FILES = ("obj.names", "classes.txt", "classes.names", "_darknet.labels")
_ENDINGS = (*_NAME_FILES, ".names")


def class_names(choice: Choice) -> dict[int, str]:
    """In the order of their numbers. Empty where the dataset names none."""
    config = choice.config
    if isinstance(config.names, dict):
        names = _numbered(config, config.names)
    elif isinstance(config.names, list):
        names = dict(enumerate(map(clean_name, config.names)))
    elif config.names is None:
        names = _nearby(choice.disk, config.home, choice.pairing.folders)
    elif file := choice.locator.file(config.names):
        names = dict(enumerate(_read(file)))
    else:
        raise InputError(
            f"{config.path}: `names` is {quote(config.names, 200)}, which is no list, and no such "
            "file was found."
        )
    if nameless := [number for number, name in names.items() if not name]:
        raise InputError(f"{config.path}: class {nameless[0]} has an empty name.")
    if names and config.class_count not in (None, len(names)):
        raise InputError(
            f"{config.path} declares {count(config.class_count or 0, 'class')}, but has "
            f"{count(len(names), 'name')}. Correct one of them."
        )
    if (config.class_count or 0) > limits.CLASSES:
        raise InputError(f"{config.path}: its classes are over the limit of {limits.CLASSES:,}.")
    return names


def _numbered(config: Config, written: dict[str, str]) -> dict[int, str]:
    names = {int(key): name for key, name in written.items() if re.fullmatch(r"\d{1,9}", key)}
    if len(names) < len(written):
        raise InputError(f"{config.path}: each key of `names` must be a class number of its own.")
    return {number: clean_name(names[number]) for number in sorted(names)}


def _read(path: Path) -> list[str]:
    names = [clean_name(line) for line in clean_name(read_text(path)).splitlines()]
    if not names:
        raise InputError(f"{path} is empty. It should have a class name on each line.")
    if "" in names:
        raise InputError(
            f"{path}: a blank line follows {quote(names[names.index('') - 1])}, so the later "
            "classes' numbers are unsure. Remove it, or write a name there."
        )
    return names


def _nearby(disk: Disk, home: Path, used: Iterable[Path]) -> dict[int, str]:
    """From the files in the dataset's folder, in the folders `used`, and on the way to those."""
    folders = {home: None}
    for folder in used:
        top = os.path.commonpath([home, folder]) if home.anchor == folder.anchor else folder
        folders |= {own: None for own in (folder, *folder.parents) if own.is_relative_to(top)}
    files = {path: _read(path) for folder in folders if (path := _name_file(disk, folder))}
    if not files:
        return {}
    # labelImg writes a file in each folder, and adds new classes at its end.
    longest = max(files, key=lambda path: len(files[path]))
    for path, names in files.items():
        if names != files[longest][: len(names)]:
            raise InputError(
                f"{longest} and {path} number the classes differently. "
                "Remove the wrong one, or give each folder as a source of its own."
            )
    return dict(enumerate(files[longest]))


def _name_file(disk: Disk, folder: Path) -> Path | None:
    files = [name for name in disk.listing(folder)[1] if name.lower().endswith(_ENDINGS)]
    usual = [name for known in _NAME_FILES for name in files if name.lower() == known]
    others = [name for name in files if name.lower().endswith(".names")]
    if len(others) > 1 and not usual:
        raise InputError(f"{folder} has several .names files. Call the right one obj.names.")
    return folder / (usual or others)[0] if usual or others else None
