"""One class list for all sources, and each source's names mapped onto it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import product

from yolo_encode.core.summary import Finding
from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.parsed import Parsed
from yolo_encode.support import limits
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import join_truncated, quote


def renamed(source: Parsed, reading: ReadOptions) -> Parsed:
    """The source with its names as `--rename` wants them. Each name is looked up once."""
    new = dict(reading.rename)
    return replace(
        source,
        names=[new.get(name, name) for name in source.names],
        other_names=lambda: [new.get(name, name) for name in source.other_names()],
    )


def refuse_unknown_renames(sources: Sequence[Parsed], reading: ReadOptions) -> None:
    known = {name for source in sources for name in source.names}
    if any(old not in known for old, _ in reading.rename):
        known.update(name for source in sources for name in source.other_names())
    if unknown := [old for old, _ in reading.rename if old not in known]:
        raise InputError(
            f"--rename: no source has the class {_with_guesses(unknown, sorted(known))}. "
            f"The classes are {join_truncated(sorted(known))}."
        )


def refuse_unclear_numbers(
    sources: Sequence[Parsed], paths: list[str], options: ReadOptions
) -> None:
    """Refuse to let --classes number a YOLO source against the names of one that comes with it."""
    classes = options.classes or ()
    for (nameless, path), named in product(zip(sources, paths, strict=True), sources):
        if nameless.has_no_names and not named.has_no_names:
            for class_id, name in named.yolo_names.items():
                given = nameless.yolo_names.get(class_id, name)
                if given != name and given in classes and given in named.names:
                    raise InputError(
                        f"{path} names no classes. Its {class_id} is {quote(given)} by --classes, "
                        f"but {quote(name)} in another source. Give it a classes.txt."
                    )


def refuse_typos(sources: Sequence[Parsed], listed: Sequence[str], unlisted: list[str]) -> None:
    """A listed name that no source has, while other names are dropped, is probably misspelt."""
    known = {name.casefold() for source in sources for name in source.names}
    if any(name.casefold() not in known for name in listed):
        known.update(name.casefold() for source in sources for name in source.other_names())
    absent = [name for name in listed if name.casefold() not in known]
    if absent:
        raise InputError(
            f"--strict refuses --classes: no source has {_with_guesses(absent, unlisted)}, while "
            f"{join_truncated(unlisted)} would be dropped as unlisted. "
            "Correct the list, or use --rename."
        )


def _with_guesses(wrong: Sequence[str], known: Sequence[str], most: int = 8) -> str:
    by_case = {name.casefold(): name for name in known}

    def described(name: str) -> str:
        guesses = get_close_matches(name.casefold(), by_case, n=1)
        return f"{quote(name)} (is it {quote(by_case[guesses[0]])}?)" if guesses else quote(name)

    return join_truncated([*map(described, wrong[:most]), *wrong[most:]], most)


def class_list(sources: Sequence[Parsed]) -> list[str]:
    """Declared classes in their order, with a later file's new names last. Others sorted."""
    names = list(dict.fromkeys(name for source in sources for name in source.names))
    if len(names) > limits.CLASSES:
        raise InputError(
            f"There are {len(names):,} classes, over the limit of {limits.CLASSES:,}. "
            "Choose some with --classes."
        )
    declared = [set(source.names) for source in sources if source.category_ids is not None]
    for spellings in _by_case(names).values():
        # A file that declares both spellings as categories has said that they are two classes.
        if len(spellings) > 1 and not any(known.issuperset(spellings) for known in declared):
            raise InputError(
                f"The class names {' and '.join(map(quote, spellings))} differ only in case. "
                "Settle it with --classes: list one to merge them, or each to keep them apart."
            )
    return names if declared else sorted(names)


def labels_of(names: Sequence[str], classes: Sequence[str]) -> list[int]:
    """Each name's class, matched exactly or else ignoring case, and -1 if it is unlisted."""
    exact, by_case = {name: label for label, name in enumerate(classes)}, _by_case(classes)
    labels = []
    for name in names:
        matches = [name] if name in exact else by_case.get(name.casefold(), [])
        if len(matches) > 1:
            raise InputError(
                f"The class name {quote(name)} could be {' or '.join(map(quote, matches))}. "
                "Correct it, or add it to --classes."
            )
        labels.append(exact[matches[0]] if matches else -1)
    return labels


def category_ids(
    source: Parsed, number: int, labels: list[int], classes: Sequence[str]
) -> tuple[list[int | str | None], list[Finding]]:
    """The source's lowest id for each class, and a finding for each class that has several."""
    ids = defaultdict(list)
    for label, category in zip(labels, source.category_ids or [], strict=False):
        if category is not None:
            ids[label].append(category)
    merged = [
        Finding(
            "merged", number, "", f"the categories {own} are one class, {quote(classes[label])}"
        )
        for label, own in ids.items()
        if label >= 0 and len(own) > 1
    ]
    return [ids[label][0] if label in ids else None for label in range(len(classes))], merged


def _by_case(names: Sequence[str]) -> dict[str, list[str]]:
    spellings = defaultdict(list)
    for name in names:
        spellings[name.casefold()].append(name)
    return spellings
