"""One class list for all sources, and each source's names mapped onto it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.parsed import Parsed
from yolo_encode.support import limits
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import join_truncated, quote


def rename(source: Parsed, options: ReadOptions) -> Parsed:
    """Apply `--rename` to the source's names, each only once."""
    new = dict(options.rename)
    return replace(
        source,
        names=[new.get(name, name) for name in source.names],
        other_names=lambda: [new.get(name, name) for name in source.other_names()],
    )


def collect(sources: Sequence[Parsed]) -> list[str]:
    """List the classes in their declared order, a later file's new ones last, or else sorted."""
    names = list(dict.fromkeys(name for source in sources for name in source.names))
    if len(names) > limits.CLASSES:
        raise InputError(
            f"There are {len(names):,} classes, over the limit of {limits.CLASSES:,}. "
            "Choose some with --classes."
        )
    declared = [set(source.names) for source in sources if source.category_ids is not None]
    for spellings in _group_by_case(names).values():
        # A file that declares both spellings as categories has said that they are two classes.
        if len(spellings) > 1 and not any(known.issuperset(spellings) for known in declared):
            raise InputError(
                f"The class names {' and '.join(map(quote, spellings))} differ only in case. "
                "Settle it with --classes: list one to merge them, or each to keep them apart."
            )
    return names if declared else sorted(names)


def match(names: Sequence[str], classes: Sequence[str]) -> list[int]:
    """Return each name's label, matched exactly or else ignoring case, and -1 if it is unlisted."""
    exact, by_case = {name: label for label, name in enumerate(classes)}, _group_by_case(classes)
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
    source: Parsed, labels: list[int], classes: Sequence[str]
) -> tuple[list[int | str | None], list[str]]:
    """Return the source's lowest id for each class, and a remark on each that has several."""
    by_label = defaultdict(list)
    for label, category_id in zip(labels, source.category_ids or [], strict=False):
        if category_id is not None and label >= 0:
            by_label[label].append(category_id)
    merged = [
        f"the categories {ids} are one class, {quote(classes[label])}"
        for label, ids in by_label.items()
        if len(ids) > 1
    ]
    return [by_label[i][0] if i in by_label else None for i in range(len(classes))], merged


def refuse_unknown_renames(sources: Sequence[Parsed], options: ReadOptions) -> None:
    known = {name for source in sources for name in source.names}
    if any(old not in known for old, _ in options.rename):
        known.update(name for source in sources for name in source.other_names())
    if unknown := [old for old, _ in options.rename if old not in known]:
        raise InputError(
            f"--rename: no source has the class {_with_guesses(unknown, sorted(known))}. "
            f"The classes are {join_truncated(sorted(known))}."
        )


def refuse_unclear_numbers(sources: Sequence[Parsed], paths: list[str]) -> None:
    """Refuse to let --classes number a YOLO source against the names of one that comes with it."""
    declared = {pair for source in sources if not source.has_no_names for pair in source.yolo_names}
    known = {name for _, name in declared}
    for source, path in zip(sources, paths, strict=True):
        for class_id, name in source.yolo_names if source.has_no_names else ():
            if name in known and name != str(class_id) and (class_id, name) not in declared:
                raise InputError(
                    f"{path} names no classes. By --classes its {class_id} is {quote(name)}, which "
                    "has another number in another source. Give it a classes.txt."
                )


def refuse_typos(sources: Sequence[Parsed], listed: Sequence[str], unlisted: list[str]) -> None:
    """Refuse a listed name that no source has, which is probably one of the `unlisted` misspelt."""
    known = {name.casefold() for source in sources for name in source.names}
    if any(name.casefold() not in known for name in listed):
        known.update(name.casefold() for source in sources for name in source.other_names())
    if absent := [name for name in listed if name.casefold() not in known]:
        raise InputError(
            f"--strict refuses --classes: no source has {_with_guesses(absent, unlisted)}, while "
            f"{join_truncated(unlisted)} would be dropped as unlisted. "
            "Correct the list, or use --rename."
        )


def _with_guesses(wrong: Sequence[str], known: Sequence[str], limit: int = 8) -> str:
    """List the wrong names for a message, each with the known name that is closest to it."""
    by_case = {name.casefold(): name for name in known}

    def describe(name: str) -> str:
        guesses = get_close_matches(name.casefold(), by_case, n=1)
        return f"{quote(name)} (is it {quote(by_case[guesses[0]])}?)" if guesses else quote(name)

    return join_truncated([*map(describe, wrong[:limit]), *wrong[limit:]], limit)


def _group_by_case(names: Sequence[str]) -> dict[str, list[str]]:
    spellings = defaultdict(list)
    for name in names:
        spellings[name.casefold()].append(name)
    return spellings
