"""What the names of folders and lists say about splits, and the guard on test images."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from yolo_encode.support.errors import InputError
from yolo_encode.support.text import clean_name, join_truncated

Note = tuple[str, str, str]  # an entry of `Parsed.notes`

# A word ends at a separator, at a digit, and where a capital follows a small letter.
_WORD = re.compile(r"\d+|[A-Z]*[^\W\d_A-Z]+|[A-Z]+")
_SPLIT_WORD = re.compile(
    r"(?:voc|coco)?(trainval|train|val|test)(?:s|ing|id|idation)?(?:set|dev|data|images|imgs)?"
)
_KIND_OF_FILE = re.compile(r"(jpeg|jpg|png)?(image|img)?s?|(annotation|annot|ann|label|xml)s?")
_SAME_SPLIT = ("val", "valid", "validation")


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


@lru_cache(4096)
def role(name: str) -> str | None:
    """The split that a name such as `VOCtest_2007` stands for: test, val, trainval or train."""
    found = {match[1] for word in _words(name) if (match := _SPLIT_WORD.fullmatch(word))}
    if {"train", "val"} <= found:
        found.add("trainval")
    return next((own for own in ("test", "trainval", "val", "train") if own in found), None)


def spellings(split: str) -> list[str]:
    """A split's name in lower case, and then the other names that mean the same."""
    own = split.lower()
    return list(dict.fromkeys([own, *_SAME_SPLIT])) if own in _SAME_SPLIT else [own]


def telling(folders: Iterable[str]) -> tuple[str, ...]:
    """What tells folders apart, whichever files they hold: `val/images` is as `xml_valid`."""
    return tuple(filter(None, map(_telling, folders)))


@lru_cache(4096)
def _telling(folder: str) -> str:
    own = [word for word in _words(clean_name(folder)) if not _KIND_OF_FILE.fullmatch(word)]
    return " ".join("val" if word in _SAME_SPLIT else word for word in own)


def last_role(folders: Iterable[str]) -> str | None:
    """Train, val or test, if the innermost telling folder has no other word, as `val2017`."""
    name = "".join(telling(folders)[-1:]).rstrip("0123456789 ").removesuffix(" set")
    return role(name) if name.isalpha() and role(name) != "trainval" else None


def in_split(folder: str, split: str) -> bool:
    """Whether a folder's path passes through `split`, and not first through a held-out split.

    `val/train` is the class "train" of the validation images.
    """
    wanted = split.replace("\\", "/").strip("/")
    before, found, _ = f"/{folder.lower()}/".partition(f"/{wanted.lower()}/")
    if not found or role(wanted) is None:
        return bool(found)
    return not set(map(role, before.split("/"))) & ({"val", "test"} - {role(wanted)})


def folders_of_split(folders: Sequence[str], split: str) -> set[str]:
    """Those of the folders that are in the split, under the first spelling that has any."""
    for spelling in spellings(split):
        if found := {folder for folder in folders if in_split(folder, spelling)}:
            return found
    return set()


def split_names(folders: Iterable[str]) -> set[str]:
    """The splits that the paths of these folders name. Empty if they name none."""

    def name(parts: list[str]) -> str:
        tests = [part for part in parts if role(part) == "test"]
        return next(iter(tests or filter(role, parts)), parts[0] or ".")

    names = {name(folder.split("/")) for folder in folders}
    return names if any(map(role, names)) else set()


def taken_together(source: Path, names: Iterable[str]) -> list[Note]:
    """Called where no `--split` chose among these splits. It refuses to mix in test images."""
    splits = sorted(set(names))
    tests = [name for name in splits if role(name) == "test"]
    if 0 < len(tests) < len(splits):
        raise InputError(
            f"{source} has the splits {join_truncated(splits)}, and test images must not slip into "
            "training. Choose with --split NAME, or take everything with --split all."
        )
    if len(splits) < 2:
        return []
    return [("splits", "", f"it has the splits {join_truncated(splits)}: choose with --split NAME")]
