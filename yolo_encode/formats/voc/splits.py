"""Which of a root's XML files a `--split` takes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from yolo_encode.formats.files import SeenFiles
from yolo_encode.formats.splits import (
    Note,
    folders_of_split,
    in_split,
    role,
    spellings,
    split_names,
    taken_together,
)
from yolo_encode.formats.voc.lists import FileIndex
from yolo_encode.formats.voc.tree import Root
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import join_truncated, quote, read_text


@dataclass
class Selection:
    files: dict[str, None] = field(default_factory=dict)  # an ordered set
    lists: list[str] = field(default_factory=list)  # their text, for the key
    problems: list[str] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)


def select(sources: Sequence[Sequence[Root]], splits: Sequence[str]) -> list[Selection]:
    """Each source's selection: root by root, the splits in the order given."""
    roots = [root for source in sources for root in source]
    chosen = {id(root): Selection() for root in roots}
    if not splits:
        for source in sources:
            names = split_names(folder for root in source for folder in root.folders)
            names.update(name for root in source for name in _list_names(root))
            chosen[id(source[0])].notes = taken_together(source[0].source, names)
    for split in splits or ["all"]:
        found = [_find(root, split) for root in roots]
        if not any(found) and os.path.isfile(split):
            _take_list(Path(split), roots, [chosen[id(root)] for root in roots])
            continue
        _check_found(split, sources, found)
        for root, where in zip(roots, found, strict=True):
            if isinstance(where, Path):
                _take_list(where, [root], [chosen[id(root)]])
            else:
                chosen[id(root)].files.update(dict.fromkeys(where))
    selections = [_merged([chosen[id(root)] for root in source]) for source in sources]
    if len(sources) > 1:
        seen = SeenFiles()
        for (root, *_), own in zip(sources, selections, strict=True):
            own.files = {name: None for name in own.files if seen.add(f"{root.source}/{name}")}
    return selections


def _merged(parts: list[Selection]) -> Selection:
    return Selection(
        {name: None for part in parts for name in part.files},
        [text for part in parts for text in part.lists],
        [problem for part in parts for problem in part.problems],
        [note for part in parts for note in part.notes],
    )


def _find(root: Root, split: str) -> Path | list[str]:
    """The root's list of that name, or else its files in a subfolder of that name."""
    if split == "all":
        return root.files
    lists = {name.lower(): path for name, path in root.lists.items()} | root.lists
    for name in (split, *spellings(split)):
        if name in lists:
            return lists[name]
    folders = folders_of_split(root.folders, split)
    if role(split) is None:  # `day` may be in both train/ and test/
        taken_together(root.path, split_names(folders))
    return [name for name in root.files if name.rpartition("/")[0] in folders]


def _check_found(
    split: str, sources: Sequence[Sequence[Root]], found: list[Path | list[str]]
) -> None:
    roots = [root for source in sources for root in source]
    having = [root for root, where in zip(roots, found, strict=True) if where]
    lacking = [root for root, where in zip(roots, found, strict=True) if not where]
    if any(in_split(root.prefix, name) for root in having for name in spellings(split)):
        # Subfolders such as train/ and val/ may be roots themselves. One in a source is enough.
        lacking = [r for s in sources if not any(root in having for root in s) for r in s]
    if lacking:
        names = sorted({name for root in lacking for name in _list_names(root) or _tops(root)})
        raise InputError(
            f"There is no split {quote(split)} in "
            + join_truncated([str(root.path) for root in lacking])
            + (f", only {join_truncated(names)}. " if names else ". ")
            + (
                f"It is in {join_truncated([str(root.path) for root in having])}. "
                if having
                else ""
            )
            + "--split takes a list in ImageSets/Main, a subfolder, a list's path, or `all`."
        )


def _list_names(root: Root) -> list[str]:
    """Without the lists for single classes, such as `cat_train` beside `train`."""
    return [
        name
        for name in root.lists
        if (split := name.partition("_")[2].rpartition("_")[2]) not in root.lists
        or (role(name) == "test" and role(split) != "test")
    ]


def _tops(root: Root) -> set[str]:
    return {folder.partition("/")[0] for folder in root.folders if folder}


def _take_list(path: Path, roots: Sequence[Root], into: Sequence[Selection]) -> None:
    """Add a list's lines, each to the selection of the root that has its XML file."""
    files = [(at, name) for at, root in enumerate(roots) for name in root.files]
    if len(roots) > 1:
        seen = SeenFiles()
        files = [(at, name) for at, name in files if seen.add(f"{roots[at].source}/{name}")]
    index, text = FileIndex(roots, files), read_text(path)
    into[0].lists.append(text)
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        matches = index.matches(line)
        if len(matches) == 1:
            root, name = matches[0]
            into[root].files[name] = None
        elif line and not line.startswith("#"):
            first = join_truncated([name for _, name in matches[:3]]) + (
                " or more" if matches[3:4] else ""
            )
            cause = f"could be {first}: add its folder" if matches else "has no XML file"
            into[0].problems.append(f"{path.name}, line {number}: {quote(line)} {cause}")
