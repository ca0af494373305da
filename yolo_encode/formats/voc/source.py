"""Finding the XML files of a VOC source and its splits, and holding them for the parser."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from yolo_encode.formats.files import SeenFiles, digest_of, read_label_file, suggest_command
from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.splits import (
    Note,
    check_taken_together,
    distinctive_words,
    in_split,
    innermost_role,
    no_such_split,
    select_split,
    split_role,
    splits_of_folders,
)
from yolo_encode.images.folders import IMAGE_SUFFIXES, FolderIndex, Parts, spellings
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import clean_name, join_truncated, quote, read_text

_FLAG_OR_COMMENT = re.compile(r"(\s+[-+]?\d)?(\s+#.*)?$")


@dataclass(eq=False)
class Root:
    """A folder whose XML files share one set of split lists, such as `VOC2007`."""

    source: Path
    prefix: str  # its path inside the source
    lists: dict[str, Path]
    files: list[str] = field(default_factory=list)  # relative to the source, with `/`
    selected: dict[str, None] = field(default_factory=dict)  # those in the splits, in order
    problems: list[str] = field(default_factory=list)

    @property
    def path(self) -> Path:
        return self.source / self.prefix

    @cached_property
    def folders(self) -> set[str]:
        return {name.rpartition("/")[0] for name in self.files}

    @property
    def list_names(self) -> list[str]:
        """List the splits, without the lists for single classes such as `cat_train`."""
        return [
            name
            for name in self.lists
            if (split := name.partition("_")[2].rpartition("_")[2]) not in self.lists
            or (split_role(name) == "test" and split_role(split) != "test")
        ]


class VocFolder:
    """A source's XML files, read into memory so that the bytes hashed are the bytes parsed.

    The first `taken` of `files` are the split. The rest only add class names.
    """

    image_folder: Path | None = None

    def __init__(self, roots: list[Root], notes: list[Note], read_all: bool) -> None:
        self.path, self.notes = roots[0].source, notes
        self.problems = [problem for root in roots for problem in root.problems]
        self.every_file = [name for root in roots for name in root.files]
        selected = [name for root in roots for name in root.selected]
        rest = [name for root in roots for name in root.files if name not in root.selected]
        self.taken = len(selected)
        self.files, self.unread = (selected + rest, []) if read_all else (selected, rest)
        self.contents = self.read(self.files)
        texts = [*self.every_file, *self.problems, *(text for _, _, text in notes)]
        self.digest = digest_of(self.taken, [*self.files, "", *texts], self.contents)

    def read(self, files: list[str]) -> list[bytes | str]:
        folder = f"{self.path}/"
        return [read_label_file(folder + name) for name in files]


def open_voc(
    paths: list[Path], splits: list[str], options: ReadOptions, images: object, index: FolderIndex
) -> list[VocFolder]:
    sources = [_find_roots(index, path) for path in paths]
    notes = [[] if splits else _check_unsplit(roots) for roots in sources]
    for split in splits or ["all"]:
        _select(split, sources)
    if len(sources) > 1:
        seen = SeenFiles()
        for root in (root for roots in sources for root in roots):
            root.selected = {x: None for x in root.selected if seen.add(f"{root.source}/{x}")}
    # The class list comes from the whole source, whatever the split, unless it is given.
    return [VocFolder(*pair, options.classes is None) for pair in zip(sources, notes, strict=True)]


def _find_roots(index: FolderIndex, source: Path) -> list[Root]:
    """List the roots that hold XML files, in sorted order. Files outside any root make one too."""
    if not source.exists():
        raise InputError(f"{source}: there is no such folder.")
    if not source.is_dir():
        advice = suggest_command([source.name], "voc")
        raise InputError(f"{source} is a file. For VOC give the folder of XML files.{advice}")
    top = os.path.abspath(source)
    # A root's lists still describe its `Annotations` folder when that is the source.
    above = [os.path.split(path) for path in (top, os.path.realpath(top))]
    lists = [_split_lists(index, root) for root, name in above if name.lower() == "annotations"]
    roots = [Root(source, "", next(filter(None, lists), {}))]
    root_of, other_files = {"": roots[0]}, []
    for prefix, folders, files in index.walk(top):
        root = root_of[prefix]
        named = {name.lower(): name for name in folders}
        if "imagesets" in named or {"annotations", "jpegimages"} <= named.keys():
            roots.append(root := Root(source, prefix, _split_lists(index, f"{top}/{prefix}")))
            if "annotations" in named:
                folders[:], files = [named["annotations"]], []
        root.files += [prefix + name for name in files if name[-4:].lower() == ".xml"]
        root_of.update({f"{prefix}{name}/": root for name in folders})
        other_files += files
    for root in roots:
        root.files.sort()
    if roots := sorted((root for root in roots if root.files), key=lambda root: root.path):
        return roots
    advice = suggest_command(other_files, "voc") or " Give the folder with the annotations."
    is_empty = not any(index.listing(top))
    raise InputError(
        f"{source} holds no VOC XML files{': it is an empty folder.' if is_empty else f'.{advice}'}"
    )


def _split_lists(index: FolderIndex, root: str) -> dict[str, Path]:
    """Find `ImageSets/Main/*.txt`, by name. Some tools leave out `Main`."""
    folders = (index.find(root, parts) for parts in (["ImageSets"], ["ImageSets", "Main"]))
    return {
        name[:-4]: Path(folder, name)
        for folder in filter(None, folders)
        for name in sorted(index.listing(folder).files)
        if name.lower().endswith(".txt") and not name.startswith(".")
    }


def _check_unsplit(roots: list[Root]) -> list[Note]:
    names = splits_of_folders(folder for root in roots for folder in root.folders)
    names.update(name for root in roots for name in root.list_names)
    return check_taken_together(roots[0].source, names)


def _select(split: str, sources: list[list[Root]]) -> None:
    """Add a split's files to each root's selection."""
    roots = [root for source in sources for root in source]
    found = {
        root: root.folders
        if split == "all"
        else select_split(root.path, split, root.lists, root.folders)
        for root in roots
    }
    having = [root for root in roots if found[root]]
    if not having and os.path.isfile(split):
        return _select_listed(Path(split), roots)

    lacking = [root for root in roots if not found[root]]
    if any(in_split(root.prefix, name) for root in having for name in spellings(split)):
        # Subfolders such as train/ and val/ may be roots themselves. One in a source is enough.
        lacking = [root for source in sources if not any(map(found.get, source)) for root in source]
    if lacking:
        tops = {root: [folder.partition("/")[0] for folder in root.folders] for root in lacking}
        known = (name for root in lacking for name in root.list_names or tops[root] if name)
        absent = join_truncated([str(root.path) for root in lacking])
        present = join_truncated([str(root.path) for root in having])
        raise no_such_split(split, absent, known, present and f"It is in {present}. ")
    for root, where in found.items():
        if isinstance(where, Path):
            _select_listed(where, [root])
        else:
            root.selected |= {name: None for name in root.files if name.rpartition("/")[0] in where}


def _select_listed(path: Path, roots: Sequence[Root]) -> None:
    """Add each line of a list to the selection of the root that has its XML file."""
    matcher = _ListMatcher(roots)
    for number, line in enumerate(map(str.strip, read_text(path).splitlines()), 1):
        if len(matches := matcher.match(line)) == 1:
            root, name = matches[0]
            root.selected[name] = None
        elif line and not line.startswith("#"):
            names = join_truncated([name for _, name in matches[:3]])
            more = " or more" if len(matches) > 3 else ""
            cause = f"could be {names}{more}: add its folder" if matches else "has no XML file"
            roots[0].problems.append(f"{path.name}, line {number}: {quote(line)} {cause}")


class _ListMatcher:
    """Finds the XML files of a list's line in a few look-ups, however many folders have its name.

    A line and a file agree if the folders of one end with all the folders of the other. So a key
    is the distinctive words of the folders, and last the name.
    """

    def __init__(self, roots: Sequence[Root]) -> None:
        self._whole: dict[Parts, list[tuple[Root, str]]] = defaultdict(list)
        self._endings: dict[Parts, list[tuple[Root, str]]] = defaultdict(list)
        self._exact: dict[str, tuple[Root, str]] = {}
        # A source such as data/test is in that split, though its files' paths do not say so.
        self._roles = {x: innermost_role(os.path.abspath(x.path).split("/")) for x in roots}
        words_of, seen = cache(lambda folder: distinctive_words(folder.split("/"))), SeenFiles()
        for root, path in ((each, path) for each in roots for path in each.files):
            if len(roots) == 1:  # its name need not be the one that the list was written under
                self._exact[listed := path[len(root.prefix) : -4]] = root, path
            elif seen.add(f"{root.source}/{path}"):
                listed = path[:-4]
            else:
                continue
            folder, _, name = listed.rpartition("/")
            key = (*words_of(folder), _fold_id(name))
            self._whole[key].append((root, path))
            for start in range(1, len(key)):
                self._endings[key[start:]].append((root, path))

    def match(self, line: str) -> list[tuple[Root, str]]:
        """Try the line whole, then without a comment or flag, and each without a suffix."""
        if line.startswith("#"):
            return self._find([], line)
        bare = _FLAG_OR_COMMENT.sub("", line, count=1).strip('"')
        second_column = bare.rpartition(" ")[2] if bare.lower().endswith(".xml") else ""
        for text in (line, bare, second_column):
            *folders, name = text.replace("\\", "/").split("/")
            if files := self._find(folders, name):
                return files
            stem, suffix = os.path.splitext(name)
            if suffix.lower() in (".xml", *IMAGE_SUFFIXES) and (files := self._find(folders, stem)):
                return files
        return []

    def _find(self, folders: list[str], name: str) -> list[tuple[Root, str]]:
        key = (*distinctive_words(folders), _fold_id(name))
        if files := self._whole.get(key) or self._endings.get(key):
            # Spelling settles it between xml/a and labels/a, or a and A.
            exact = self._exact.get("/".join([*folders, name]))
            return [exact] if exact else files
        line_role = innermost_role(folders)
        for start in range(1, len(key)):  # the file may have fewer folders than the line
            if files := self._whole.get(key[start:]):
                if line_role is None or start < len(key) - 1:
                    return files
                return [file for file in files if self._roles[file[0]] in (None, line_role)]
        return []


def _fold_id(name: str) -> str:
    return name.lower() if name.isascii() and name.isalnum() else clean_name(name).lower()
