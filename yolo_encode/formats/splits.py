"""The split selector of all formats, and the guard that keeps test images out of training."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from yolo_encode.images.folders import VAL_SPELLINGS, spellings
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import clean_name, join_truncated, quote

Named = TypeVar("Named")
Note = tuple[str, str, str]  # an entry of `Parsed.notes`

# A word ends at a separator, at a digit, and where a capital follows a small letter.
_WORD = re.compile(r"\d+|[A-Z]*[^\W\d_A-Z]+|[A-Z]+")
_SPLIT_WORD = re.compile(
    r"(?:voc|coco)?(trainval|train|val|test)(?:s|ing|id|idation)?(?:set|dev|data|images|imgs)?"
)
_KIND_OF_FILE = re.compile(r"(jpeg|jpg|png)?(image|img)?s?|(annotation|annot|ann|label|xml)s?")


def select_split(
    source: Path, split: str, named: Mapping[str, Named], folders: Collection[str]
) -> Named | set[str]:
    """Find a split among those that a dataset names, or else as those of `folders` that are in it.

    The set is empty if there is no such split. The caller then tries it as the path of a list.
    """
    by_name = {name.lower(): value for name, value in named.items()} | dict(named)
    for name in (split, *spellings(split)):
        if name in by_name:
            return by_name[name]
    for name in spellings(split):
        if selected := {folder for folder in folders if in_split(folder, name)}:
            if split_role(split) is None:  # `day` may be in both train/ and test/
                check_taken_together(source, splits_of_folders(selected))
            return selected
    return set()


def no_such_split(split: str, where: str, known: Iterable[str], more: str = "") -> InputError:
    names = sorted(set(known))
    return InputError(
        f"There is no split {quote(split)} in {where}"
        + (f", only {join_truncated(names)}. " if names else ". ")
        + f"{more}--split takes a split's name, a subfolder, the path of a list, or `all`."
    )


def check_taken_together(source: Path, names: Iterable[str]) -> list[Note]:
    """Refuse to mix in test images where no `--split` chose among these splits."""
    splits = sorted(set(names))
    tests = [name for name in splits if split_role(name) == "test"]
    if 0 < len(tests) < len(splits):
        raise InputError(
            f"{source} has the splits {join_truncated(splits)}, and test images must not slip into "
            "training. Choose with --split NAME, or take everything with --split all."
        )
    if len(splits) < 2:
        return []
    return [("splits", "", f"it has the splits {join_truncated(splits)}: choose with --split NAME")]


@lru_cache(4096)
def split_role(name: str) -> str | None:
    """Tell which split a name such as `VOCtest_2007` stands for: test, val, trainval or train."""
    found = {match[1] for word in _words(name) if (match := _SPLIT_WORD.fullmatch(word))}
    if {"train", "val"} <= found:
        found.add("trainval")
    return next((role for role in ("test", "trainval", "val", "train") if role in found), None)


def in_split(folder: str, split: str) -> bool:
    """Tell whether a folder's path passes through `split`, and no held-out split before it.

    `val/train` is the class "train" of the validation images.
    """
    wanted = split.replace("\\", "/").strip("/")
    before, found, _ = f"/{folder.lower()}/".partition(f"/{wanted.lower()}/")
    if not found or split_role(wanted) is None:
        return bool(found)
    return not set(map(split_role, before.split("/"))) & ({"val", "test"} - {split_role(wanted)})


def splits_of_folders(folders: Iterable[str]) -> set[str]:
    """Collect the splits that these folders' paths name. The set is empty if they name none."""

    def name(parts: list[str]) -> str:
        tests = [part for part in parts if split_role(part) == "test"]
        return next(iter(tests or filter(split_role, parts)), parts[0] or ".")

    names = {name(folder.split("/")) for folder in folders}
    return names if any(map(split_role, names)) else set()


def distinctive_words(folders: Iterable[str]) -> tuple[str, ...]:
    """Reduce folder names to what tells them apart: `val/images` and `xml_valid` give `val`."""
    return tuple(filter(None, map(_distinctive_words, folders)))


@lru_cache(4096)
def _distinctive_words(folder: str) -> str:
    words = [word for word in _words(clean_name(folder)) if not _KIND_OF_FILE.fullmatch(word)]
    return " ".join("val" if word in VAL_SPELLINGS else word for word in words)


def innermost_role(folders: Iterable[str]) -> str | None:
    """Return train, val or test if the last distinctive folder says only that, as `val2017`."""
    name = "".join(distinctive_words(folders)[-1:]).rstrip("0123456789 ").removesuffix(" set")
    return split_role(name) if name.isalpha() and split_role(name) != "trainval" else None


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]
