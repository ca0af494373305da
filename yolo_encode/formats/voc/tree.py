"""The XML files and split lists under a VOC source."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from yolo_encode.formats.files import walk
from yolo_encode.support.errors import InputError

_OTHER_COMMANDS = {
    ".json": "For COCO JSON use `yolo-encode coco`. ",
    **dict.fromkeys([".yaml", ".yml", ".data"], "For a YOLO dataset use `yolo-encode yolo`. "),
}


@dataclass
class Root:
    """A folder whose XML files share one set of split lists."""

    source: Path
    prefix: str  # its path inside the source
    lists: dict[str, Path]
    files: list[str] = field(default_factory=list)  # relative to the source, with `/`

    @property
    def path(self) -> Path:
        return self.source / self.prefix

    @cached_property
    def folders(self) -> list[str]:
        return sorted({name.rpartition("/")[0] for name in self.files})


def find_roots(source: Path) -> list[Root]:
    """The roots that hold XML files, in sorted order. Files outside any root make one too."""
    if not source.exists():
        raise InputError(f"{source}: there is no such folder.")
    if not source.is_dir():
        hint = _OTHER_COMMANDS.get(source.suffix.lower(), "")
        raise InputError(f"{source} is a file. {hint}For VOC give the folder of XML files.")
    roots = [Root(source, "", _lists_beside(source))]
    root_of = {"": roots[0]}
    for prefix, folders, files in walk(source):
        root = root_of[prefix]
        named = {name.lower(): name for name in folders}
        if "imagesets" in named or {"annotations", "jpegimages"} <= named.keys():
            roots.append(root := Root(source, prefix, _split_lists(source / prefix)))
            if "annotations" in named:
                folders[:], files = [named["annotations"]], []
        root.files += [prefix + name for name in files if name[-4:].lower() == ".xml"]
        root_of.update({f"{prefix}{name}/": root for name in folders})

    for root in roots:
        root.files.sort()
    roots = sorted((root for root in roots if root.files), key=lambda root: root.path)
    if not roots:
        raise InputError(f"{source} holds no VOC XML files{_instead(source)}.")
    return roots


def _lists_beside(source: Path) -> dict[str, Path]:
    """A root's lists still describe its `Annotations` folder when that is the source."""
    for path in (Path(os.path.abspath(source)), source.resolve()):
        if path.name.lower() == "annotations" and (lists := _split_lists(path.parent)):
            return lists
    return {}


def _split_lists(root: Path) -> dict[str, Path]:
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
    hints = []
    if ".json" in suffixes:
        hints.append(". It has JSON files: if they are COCO, use `yolo-encode coco FILE`")
    if ".txt" in suffixes:
        hints.append(". It has text files: if they are YOLO labels, use `yolo-encode yolo`")
    if hints:
        return "".join(hints)
    return ". Give the folder with the annotations" if suffixes else ": it is an empty folder"
