"""Which of a root's XML files a `--split` takes."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from yolo_encode.formats.voc.tree import Root, split_lists
from yolo_encode.images.finding import IMAGE_SUFFIXES
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import clean_name, quote, read_text, some


@dataclass
class Selection:
    files: dict[str, None] = field(default_factory=dict)  # an ordered set
    lists: list[str] = field(default_factory=list)  # their text, for the key
    problems: list[str] = field(default_factory=list)


def select(sources: Sequence[Sequence[Root]], splits: Sequence[str]) -> list[Selection]:
    """Each source's selection: root by root, the splits in the order given."""
    roots = [root for source in sources for root in source]
    if not splits:
        for source in sources:
            _refuse_test_images(source)
    chosen = {id(root): Selection() for root in roots}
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
    return [_merged([chosen[id(root)] for root in source]) for source in sources]


def _merged(parts: list[Selection]) -> Selection:
    return Selection(
        {name: None for part in parts for name in part.files},
        [text for part in parts for text in part.lists],
        [problem for part in parts for problem in part.problems],
    )


def _find(root: Root, split: str) -> Path | list[str]:
    """The root's list of that name, or else its files in a subfolder of that name."""
    if split == "all":
        return root.files
    lists = root.lists
    if not lists and root.path.resolve().name.lower() == "annotations":
        lists = split_lists(root.path.resolve().parent)
    folded = {name.lower(): path for name, path in lists.items()}
    if path := lists.get(split) or folded.get(split.lower()):
        return path
    return [name for name in root.files if _is_under(name, split)]


def _is_under(path: str, folder: str) -> bool:
    return f"/{folder.strip('/').lower()}/" in f"/{path.lower()}"


def _check_found(
    split: str, sources: Sequence[Sequence[Root]], found: list[Path | list[str]]
) -> None:
    roots = [root for source in sources for root in source]
    having = [root for root, where in zip(roots, found, strict=True) if where]
    lacking = [root for root, where in zip(roots, found, strict=True) if not where]
    if any(_is_under(root.prefix, split) for root in having):
        # Subfolders such as train/ and val/ may be roots themselves. One in a source is enough.
        lacking = [r for s in sources if not any(root in having for root in s) for r in s]
    if lacking:
        names = sorted({name for root in lacking for name in _list_names(root) or _folders(root)})
        raise InputError(
            f"There is no split {quote(split)} in {some([str(root.path) for root in lacking])}"
            + (f", only {some(names)}. " if names else ". ")
            + (f"It is in {some([str(root.path) for root in having])}. " if having else "")
            + "--split takes a list in ImageSets/Main, a subfolder, a list's path, or `all`."
        )


def _list_names(root: Root) -> list[str]:
    """Without the lists for single classes, such as `cat_train` beside `train`."""
    return [n for n in root.lists if "_" not in n or n.rpartition("_")[2] not in root.lists]


def _folders(root: Root) -> set[str]:
    return {name.partition("/")[0] for name in root.files if "/" in name}


def _refuse_test_images(source: Sequence[Root]) -> None:
    names = {name for root in source for name in _list_names(root)}
    if "test" not in map(str.lower, names):
        paths = {name.rpartition("/")[0] for root in source for name in root.files}
        folders = [path.split("/") for path in paths]
        tests = [[*map(str.lower, parts), "test"].index("test") for parts in folders]
        depths = {at for at, parts in zip(tests, folders, strict=True) if at < len(parts)}
        if not depths or all("test" in map(str.lower, parts) for parts in folders):
            return
        names = {"".join(parts[at : at + 1]) or "." for parts in folders for at in depths}
    if len(names) > 1:
        raise InputError(
            f"{source[0].path} has the splits {some(sorted(names))}, and test images must not "
            "slip into training. Choose with --split NAME, or take everything with --split all."
        )


def _take_list(path: Path, roots: Sequence[Root], into: Sequence[Selection]) -> None:
    """Add a list's lines, each to the selection of the root that has its XML file."""
    by_name = defaultdict(list)
    for index, root in enumerate(roots):
        for name in root.files:
            by_name[_fold(name[:-4].rpartition("/")[2])].append((index, name))
    text = read_text(path)
    into[0].lists.append(text)
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        matches = _matches(line, by_name)
        if len(matches) == 1:
            into[matches[0][0]].files[matches[0][1]] = None
        elif line and not line.startswith("#"):
            names = some([name for _, name in matches])
            cause = f"could be {names}: add its folder" if matches else "has no XML file"
            into[0].problems.append(f"{path.name}, line {number}: {quote(line)} {cause}")


def _fold(name: str) -> str:
    return clean_name(name).lower()


def _matches(line: str, by_name: dict[str, list[tuple[int, str]]]) -> list[tuple[int, str]]:
    """The files that a line names: whole, then without a comment or flag, then without a suffix."""
    if line.startswith("#"):
        return by_name.get(_fold(line), [])
    bare = re.sub(r"(\s+[-+]?\d)?(\s+#.*)?$", "", line, count=1).strip('"')
    for reading in (line, bare, bare.rpartition(" ")[2] if bare.lower().endswith(".xml") else ""):
        *folders, name = reading.replace("\\", "/").split("/")
        stem, suffix = os.path.splitext(name)
        for candidate in (name, stem) if suffix.lower() in (".xml", *IMAGE_SUFFIXES) else (name,):
            if matches := by_name.get(_fold(candidate)):
                return _closest(matches, [*folders, candidate])
    return []


def _closest(matches: list[tuple[int, str]], parts: list[str]) -> list[tuple[int, str]]:
    """Of files with one name, those whose path shares the longest ending with the line's."""

    def shared(match: tuple[int, str]) -> int:
        own = match[1][:-4].split("/")
        return sum(own[-length:] == parts[-length:] for length in range(1, len(parts) + 1))

    if len(matches) == 1:
        return matches
    most = max(map(shared, matches))
    return [match for match in matches if shared(match) == most]
