"""Finding the label file of each YOLO image, and the files of class names beside them."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path

from yolo_encode.formats.files import read_label_file
from yolo_encode.formats.splits import split_role
from yolo_encode.formats.yolo.config import Config
from yolo_encode.images.folders import FolderIndex, fold_name, is_image, path_parts, stem
from yolo_encode.support import limits
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import clean_name, count, quote, read_text, to_text

_IMAGES_IN_NAME = re.compile(r"(?<![a-z])(jpeg)?(image|img)s?(?![a-z])", re.I)
_STARTS_AS_LABELS = re.compile(r"(\s|#.*)*+(\Z|\d[\d.]*([ \t,;]+[-+\d.e]+){4})")
_NAME_FILE = re.compile(r"(classes|labels)\.txt|_darknet\.labels|[^.].*\.names", re.I)
_USUAL_NAME_FILES = ("obj.names", "classes.txt", "classes.names", "_darknet.labels")


def is_text(name: str) -> bool:
    return name[-4:].lower() == ".txt"


def holds_labels(path: str) -> bool:
    """Tell a label file from a README, a list of images or a file of class names."""
    content = read_label_file(path)
    if isinstance(content, str):
        return True
    is_empty_list = not content.strip() and split_role(name := stem(path)) and name.isalpha()
    return not is_empty_list and bool(_STARTS_AS_LABELS.match(to_text(content, "replace")))


class LabelFinder:
    """Pairs the images of a folder with the label files of one other."""

    def __init__(self, index: FolderIndex, home: str, only_in_home: bool) -> None:
        self._index, self._home, self._only_in_home = index, home, only_in_home
        self.folders: dict[str, None] = {}  # an ordered set of those with images or labels
        # Many folders of images may ask about one folder of labels.
        self._stems, self._texts = cache(self._image_stems), cache(self._text_files)
        self._folded = cache(lambda folder: {fold_name(x): x for x in self._texts(folder)})

    def pair(self, folder: str, names: Sequence[str], homes: Sequence[str]) -> list[str]:
        """Return each image's label file, if any. `homes` are where the dataset puts `folder`."""
        stems, beside = self._stems(folder), [folder] if folder == homes[0] else []
        label_folders = [*filter(None, [self._label_folder(homes, stems)]), *beside]
        self.folders |= dict.fromkeys([*label_folders, folder])
        usual = self._texts(label_folders[0]) if label_folders else {}

        def unusual(name: str) -> str:
            """Find a label file beside the image, called `a.jpg.txt`, or in another letter case."""
            for label_folder in label_folders:
                other_case = self._folded(label_folder).get(fold_name(stem(name)), "")
                for key in (stem(name), name, "" if other_case in stems else other_case):
                    if path := self._texts(label_folder).get(key):
                        return path
            return ""

        return [usual.get(name.rpartition(".")[0]) or unusual(name) for name in names]

    def misplaced(self, folder: str, names: Sequence[str]) -> list[str]:
        """Find text files with these images' names in a folder such as `label` beside `images`."""
        parent, name = os.path.split(folder)
        if name.lower() != "images" or self._index.find(parent, ["labels"]):
            return []
        siblings = (f"{parent}/{sibling}" for sibling in self._index.listing(parent).folders)
        texts = [self._texts(sibling) for sibling in siblings if not self._stems(sibling)]
        return [files[key] for files in texts for key in map(stem, names) if key in files]

    def _label_folder(self, homes: Sequence[str], stems: set[str]) -> str | None:
        """Try a folder that mirrors the images', the images' own, and one shared `labels`."""
        for home in homes:
            if mirror := next(filter(self._texts, self.mirrors(home)), None):
                return mirror
            if not self._texts(home).keys().isdisjoint(stems):
                return home
        for base in (base for home in homes for base in self._up_to_home(home)):
            # The `labels` beside images are theirs alone.
            owners = filter(None, [base, self._index.find(base, ["images"])])
            shared = not any(map(self._stems, owners)) and self._index.find(base, ["labels"])
            if shared and not self._texts(shared).keys().isdisjoint(stems):
                return shared
        return None

    def mirrors(self, folder: str) -> Iterator[str]:
        """Yield the folders that can only hold this one's labels, as `labels/a` for `images/a`."""
        parts = path_parts(folder)
        paths = [
            (*parts[:i], _IMAGES_IN_NAME.sub("labels", parts[i]), *parts[i + 1 :])
            for i in reversed(range(len(parts)))
            if _IMAGES_IN_NAME.search(parts[i])
        ]
        depths = (len(path_parts(base)) for base in self._up_to_home(folder))
        paths += [(*parts[:depth], "labels", *parts[depth:]) for depth in depths]
        for found in filter(None, (self._index.find("", path) for path in paths)):
            if not self._only_in_home or is_inside(found, self._home):
                yield found

    def _up_to_home(self, folder: str) -> Iterator[str]:
        yield folder
        while folder != self._home and is_inside(folder, self._home):
            yield (folder := os.path.dirname(folder))

    def _image_stems(self, folder: str) -> set[str]:
        return {x.rpartition(".")[0] for x in self._index.listing(folder).files if is_image(x)}

    def _text_files(self, folder: str) -> dict[str, str]:
        names = self._index.listing(folder).files
        return {name[:-4]: f"{folder}/{name}" for name in names if is_text(name) and name[0] != "."}


def is_inside(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def class_names(config: Config, folders: Collection[str]) -> dict[int, str]:
    """Return the names by their numbers, from the configuration or from files near `folders`."""
    files = _name_files(config, folders)
    if config.names is None:
        # labelImg writes a file in each folder, and adds new classes at its end.
        longest = max(files, key=lambda path: len(files[path]), default="")
        names = dict(enumerate(files.get(longest, [])))
        differing = [path for path, x in files.items() if x != files[longest][: len(x)]]
    else:
        longest, names = str(config.path), _declared_names(config)
        differing = [x for x in files if _renumbers(files[x], names, os.path.dirname(x) in folders)]
    if differing:
        raise InputError(
            f"{longest} and {differing[0]} number the classes differently. "
            "Correct or remove the wrong one, or give each folder as a source of its own."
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


def _renumbers(listed: list[str], names: dict[int, str], is_among_labels: bool) -> bool:
    """Tell whether a file contradicts declared names. One elsewhere may be another dataset's."""
    declared, listed = {name.lower() for name in names.values()}, [*map(str.lower, listed)]
    moved = (name in declared and name != names.get(i, "").lower() for i, name in enumerate(listed))
    return (is_among_labels or declared == set(listed)) and any(moved)


def _declared_names(config: Config) -> dict[int, str]:
    written = config.names
    if isinstance(written, str):
        path = config.find(path_parts(written))
        if not path or not os.path.isfile(path):
            raise InputError(
                f"{config.path}: `names` is {quote(written, 200)}, which is no list, and no such "
                "file was found."
            )
        written = _read_names(path)
    if not isinstance(written, dict):
        return dict(enumerate(map(clean_name, written or [])))
    names = {int(key): name for key, name in written.items() if re.fullmatch(r"\d{1,9}", key)}
    if len(names) < len(written):
        raise InputError(f"{config.path}: each key of `names` must be a class number of its own.")
    return {number: clean_name(names[number]) for number in sorted(names)}


def _name_files(config: Config, used: Collection[str]) -> dict[str, list[str]]:
    """Read the files of names in the folders `used`, and on the way there from the dataset's."""
    is_declared, folders = config.names is not None, {config.home: None}
    for folder in used:
        top = os.path.commonpath([config.home, folder])
        while folder not in folders and is_inside(folder, top):
            folders[folder], folder = None, os.path.dirname(folder)
    files: dict[str, list[str]] = {}
    for folder in folders:
        names = filter(_NAME_FILE.fullmatch, config.index.listing(folder).files)
        by_name = {name.lower(): f"{folder}/{name}" for name in sorted(names)}
        paths = [by_name[name] for name in _USUAL_NAME_FILES if name in by_name][:1]
        paths = paths or [path for name, path in by_name.items() if name.endswith(".names")]
        if len(paths) > 1 and not is_declared:
            raise InputError(f"{folder} has several .names files. Call the right one obj.names.")
        if not paths and (path := by_name.get("labels.txt")) and not holds_labels(path):
            paths = [] if is_image(read_text(Path(path)).strip()) else [path]  # makesense.ai's
        # Beside declared names, a broken file contradicts nothing.
        with suppress(InputError) if is_declared else nullcontext():
            files |= {path: _read_names(path) for path in paths if len(paths) == 1}
    return files


def _read_names(path: str) -> list[str]:
    names = [clean_name(line) for line in clean_name(read_text(Path(path))).splitlines()]
    if not names:
        raise InputError(f"{path} is empty. It should have a class name on each line.")
    if "" in names:
        raise InputError(
            f"{path}: a blank line follows {quote(names[names.index('') - 1])}, so the later "
            "classes' numbers are unsure. Remove it, or write a name there."
        )
    return names
