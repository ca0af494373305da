"""Parsed sources to one set of clean columns, or to one message with all that is wrong."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_encode.core.annotations import Annotations, Kind
from yolo_encode.core.summary import BoxCounts, Finding
from yolo_encode.formats.cleaning.boxes import CleanBoxes, clean_boxes
from yolo_encode.formats.cleaning.classes import (
    category_ids,
    class_list,
    labels_of,
    refuse_typos,
    refuse_unclear_numbers,
    refuse_unknown_renames,
    renamed,
)
from yolo_encode.formats.cleaning.images import CleanImages, clean_images
from yolo_encode.formats.cleaning.parts import select_part
from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.parsed import Parsed
from yolo_encode.images.locate import FoundImages
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import count, join_truncated, printable, quote

_MOST_SHOWN = 20


def refusal(headline: str, findings: list[Finding], paths: list[str], advice: str) -> InputError:
    lines = [f"  {printable(finding.describe(paths))}" for finding in findings[:_MOST_SHOWN]]
    if len(findings) > _MOST_SHOWN:
        lines.append(f"  and {len(findings) - _MOST_SHOWN:,} more (--json lists them all)")
    error = InputError("\n".join([headline, *lines, advice]))
    error.problems = [finding.describe(paths) for finding in findings]
    return error


def refuse_bad_files(images: list[CleanImages], paths: list[str], reading: ReadOptions) -> None:
    bad = [finding for part in images for finding in part.findings if finding.kind == "skipped"]
    any_usable = any(part.usable.any() for part in images)
    if bad and not (reading.skip_bad and any_usable):
        advice = "Correct them, or leave them out with --skip-bad."
        if not any_usable:
            advice = "Correct them: --skip-bad would leave no image."
        if any(x.size is None and x.digest is None for part in images for x in part.lookups):
            advice += (
                " To have missing sizes read from the images, give their folder with --images."
            )
        raise refusal(f"Bad files or image entries ({len(bad):,}):", bad, paths, advice)
    if not any_usable:
        chosen = "--part, which goes by the images' names" if reading.part else "split"
        raise InputError(
            f"There are no images in {join_truncated(paths)}, or in the chosen {chosen}."
        )


def refuse_boxes(
    counts: BoxCounts,
    boxes: list[CleanBoxes],
    paths: list[str],
    reading: ReadOptions,
    unlisted: list[str],
) -> None:
    if reading.strict and (own := [fault for part in boxes for fault in part.faults]):
        advice = "Correct them, or leave out --strict to have them dropped or clipped."
        raise refusal(f"--strict refuses {count(len(own), 'box')}:", own, paths, advice)
    if counts.read and not counts.kept:
        causes = [
            (counts.crowd, "crowd: add --keep-crowd"),
            (counts.difficult, "difficult: add --keep-difficult"),
            (counts.unlisted, f"unlisted: add {join_truncated(unlisted)} to --classes"),
            (counts.invalid, "invalid: correct them"),
        ]
        advice = " ".join(f"{number:,} {cause}." for number, cause in causes if number)
        invalid = [f for part in boxes for f in part.findings if f.kind == "invalid"]
        raise refusal(f"Of {count(counts.read, 'box')}, none is kept.", invalid, paths, advice)


def clean(
    sources: Sequence[Parsed],
    paths: list[str],
    reading: ReadOptions,
    found: Sequence[FoundImages],
    like: ReadOptions | None = None,
) -> Annotations:
    """`like` has the settings of the training store, where this is its validation data."""
    has_boxes = any(source.boxes_read for source in sources)
    if reading.part:
        sources = select_part(sources, reading)
    images = clean_images(sources, paths, reading, found)
    findings = [finding for part in images for finding in part.findings]
    for number, source in enumerate(sources):
        findings += [Finding(kind, number, file, text) for kind, file, text in source.notes]
    refuse_bad_files(images, paths, reading)

    if like is None:
        if reading.source_format == "yolo" and not has_boxes:
            raise InputError(
                f"Every label file of {join_truncated(paths)} is empty, as after a failed export. "
                "For a set of backgrounds, give --like a store, or a second source that has boxes."
            )
        refuse_unclear_numbers(sources, paths, reading)
        refuse_unknown_renames(sources, reading)
    sources = [renamed(source, reading) for source in sources]
    classes = list(reading.classes or class_list(sources))
    boxes, categories = [], []
    for number, source in enumerate(sources):
        labels = labels_of(source.names, classes)
        boxes.append(clean_boxes(source, number, paths[number], images[number], labels))
        ids, merged = category_ids(source, number, labels, classes)
        categories.append(ids)
        findings += boxes[-1].findings + merged
    unlisted: Counter[str] = sum((Counter(part.unlisted) for part in boxes), Counter())
    for name, number in unlisted.most_common():
        findings.append(Finding("unlisted", None, "", f"{quote(name)}: {count(number, 'box')}"))
    if reading.strict and unlisted:
        inherited = set(like.classes or ()) if like else set()
        refuse_typos(sources, [name for name in classes if name not in inherited], list(unlisted))

    kinds = _joined([part.kinds for part in boxes])
    counts = _count(sources, kinds, boxes, unlisted.total(), reading)
    refuse_boxes(counts, boxes, paths, reading, list(unlisted))
    if not classes:
        raise InputError("The annotations name no class. Give them with --classes or --like.")

    def strings(column: str) -> list[str]:
        joined: list[str] = []
        for source, part in zip(sources, images, strict=True):
            own = getattr(source, column)
            joined += own if part.usable.all() else compress(own, part.usable.tolist())
        return joined

    return Annotations(
        ids=strings("ids"),
        file_names=strings("file_names"),
        label_files=strings("label_files"),
        sizes=_joined([part.sizes[part.usable] for part in images]),
        sources=np.arange(len(images), dtype=np.int32).repeat([len(p.counts) for p in boxes]),
        offsets=np.cumulative_sum(_joined([p.counts for p in boxes]), include_initial=True),
        xyxy=_joined([part.xyxy for part in boxes]),
        labels=_joined([part.labels for part in boxes]),
        kinds=kinds,
        classes=classes,
        category_ids=categories,
        yolo_names=tuple(sorted({pair for s in sources for pair in s.yolo_names.items()})),
        counts=counts,
        findings=findings,
        lookups=[lookup for part in images for lookup in part.lookups],
    )


def _joined(parts: list[NDArray[Any]]) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _count(
    sources: Sequence[Parsed],
    kinds: NDArray[np.uint8],
    boxes: list[CleanBoxes],
    unlisted: int,
    reading: ReadOptions,
) -> BoxCounts:
    by_kind = np.bincount(kinds, minlength=len(Kind))
    left_out = np.where(reading.kept_kinds, 0, by_kind).tolist()
    invalid = sum(part.invalid for part in boxes)
    return BoxCounts(
        read=sum(source.boxes_read for source in sources),
        kept=len(kinds) - sum(left_out),
        difficult=left_out[Kind.DIFFICULT],
        crowd=left_out[Kind.CROWD],
        unlisted=unlisted,
        invalid=invalid,
    )
