"""The XML files and split lists under a VOC source."""

import os
from dataclasses import dataclass, field
from heapq import heappop, heappush
from pathlib import Path

from yolo_encode.support.errors import InputError


@dataclass
class Root:
    """A folder whose XML files share one set of split lists."""

    path: Path
    prefix: str  # its path inside the source
    lists: dict[str, Path]
    files: list[str] = field(default_factory=list)  # relative to the source, with `/`


def find_roots(source: Path) -> list[Root]:
    """The roots that hold XML files, in sorted order. Files outside any root make one too."""
    if not source.exists():
        raise InputError(f"{source}: there is no such folder.")
    if not source.is_dir():
        hint = "For COCO JSON use `yolo-encode coco`. " if source.suffix.lower() == ".json" else ""
        raise InputError(f"{source} is a file. {hint}For VOC give the folder of XML files.")
    roots = [Root(source, "", {})]
    # Each entry: the links on the way to a folder, its prefix inside the source, and its root.
    todo, seen = [(0, "", roots[0])], set()
    while todo:
        links, prefix, root = heappop(todo)
        # A folder is read once, by its plainest path, however many links lead to it.
        if (real := (folder := source / prefix).resolve()) in seen:
            continue
        seen.add(real)
        with os.scandir(folder) as scan:
            entries = [entry for entry in scan if not entry.name.startswith(".")]
        inner = [e.name for e in entries if e.is_dir() and e.name != "__MACOSX"]
        files = [e.name for e in entries if e.name[-4:].lower() == ".xml" and not e.is_dir()]
        named = {name.lower(): name for name in inner}
        if "imagesets" in named or {"annotations", "jpegimages"} <= named.keys():
            roots.append(root := Root(folder, prefix, split_lists(folder)))
            if "annotations" in named:
                inner, files = [named["annotations"]], []
        root.files += [prefix + name for name in files]
        for name in inner:
            heappush(todo, (links + (folder / name).is_symlink(), f"{prefix}{name}/", root))

    for root in roots:
        root.files.sort()
    roots = sorted((root for root in roots if root.files), key=lambda root: root.path)
    if not roots:
        raise InputError(f"{source} holds no VOC XML files{_instead(source)}.")
    return roots


def split_lists(root: Path) -> dict[str, Path]:
    """`ImageSets/Main/*.txt` by name, in any letter case. Some tools leave out `Main`."""
    folders = _children(root, "imagesets")
    folders += [main for sets in folders for main in _children(sets, "main")]
    return {
        path.stem: path
        for folder in folders
        for path in sorted(folder.iterdir())
        if path.suffix.lower() == ".txt" and not path.name.startswith(".")
    }


def _children(folder: Path, name: str) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.name.lower() == name and path.is_dir())


def _instead(source: Path) -> str:
    suffixes = {Path(name).suffix.lower() for _, _, names in os.walk(source) for name in names}
    if ".json" in suffixes:
        return ". It has JSON files: if they are COCO, use `yolo-encode coco FILE`"
    if ".txt" in suffixes:
        return ". It has text files, perhaps YOLO labels: export as VOC or COCO"
    return ". Give the folder with the annotations" if suffixes else ": it is an empty folder"
