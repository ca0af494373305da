"""Cleaning parsed sources into one `Annotations`, or refusing them with all that is wrong."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_encode.core.annotations import Annotations, Kind
from yolo_encode.core.summary import BoxCounts, Finding
from yolo_encode.formats.bbox import refuse_normalised
from yolo_encode.formats.cleaning import classes as class_names
from yolo_encode.formats.cleaning.boxes import CleanBoxes
from yolo_encode.formats.cleaning.images import CleanImages, clean_images
from yolo_encode.formats.cleaning.parts import select_part
from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.parsed import Parsed
from yolo_encode.images.locate import FoundImages
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import count, join_truncated, printable, quote

_MAX_SHOWN = 20


def clean(
    sources: Sequence[Parsed],
    paths: list[str],
    options: ReadOptions,
    found: Sequence[FoundImages],
    like: ReadOptions | None = None,
) -> Annotations:
    """Choose the images and classes, and check each box. `like` is the --like store's options."""
    has_boxes = any(source.boxes_read for source in sources)
    if options.part:
        sources = select_part(sources, options)
    images = clean_images(sources, paths, options, found)
    findings = [finding for part in images for finding in part.findings]
    for index, source in enumerate(sources):
        findings += [Finding(kind, index, file, text) for kind, file, text in source.notes]
    _refuse_bad_images(images, paths, options)

    if like is None:
        if options.source_format == "yolo" and not has_boxes:
            raise InputError(
                f"Every label file of {join_truncated(paths)} is empty, as after a failed export. "
                "For a set of backgrounds, give --like a store, or a second source that has boxes."
            )
        class_names.refuse_unclear_numbers(sources, paths)
        class_names.refuse_unknown_renames(sources, options)
    sources = [class_names.rename(source, options) for source in sources]
    classes = list(options.classes or class_names.collect(sources))
    boxes, category_ids = [], []
    for index, source in enumerate(sources):
        labels = class_names.match(source.names, classes)
        refuse_normalised(paths[index], source.corners)
        boxes.append(CleanBoxes(source, index, images[index], labels))
        ids, merged = class_names.category_ids(source, labels, classes)
        category_ids.append(ids)
        findings += boxes[-1].findings + [Finding("merged", index, "", text) for text in merged]
    unlisted = sum((part.unlisted for part in boxes), Counter[str]())  # drops the zeros
    for name, total in unlisted.most_common():
        findings.append(Finding("unlisted", None, "", f"{quote(name)}: {count(total, 'box')}"))
    if options.strict and unlisted:
        inherited = set(like.classes or ()) if like else set()
        class_names.refuse_typos(sources, [x for x in classes if x not in inherited], [*unlisted])

    kinds = _concat([part.kinds for part in boxes])
    left_out = np.where(options.kept_kinds, 0, np.bincount(kinds, minlength=len(Kind))).tolist()
    counts = BoxCounts(
        read=sum(source.boxes_read for source in sources),
        kept=len(kinds) - sum(left_out),
        difficult=left_out[Kind.DIFFICULT],
        crowd=left_out[Kind.CROWD],
        unlisted=unlisted.total(),
        invalid=sum(part.invalid for part in boxes),
    )
    _refuse_bad_boxes(counts, boxes, paths, options.strict, list(unlisted))
    if not classes:
        raise InputError("The annotations name no class. Give them with --classes or --like.")

    def of_usable_images(name: str) -> list[str]:
        joined: list[str] = []
        for source, part in zip(sources, images, strict=True):
            column = getattr(source, name)
            joined += column if part.usable.all() else compress(column, part.usable.tolist())
        return joined

    return Annotations(
        ids=of_usable_images("ids"),
        file_names=of_usable_images("file_names"),
        label_files=of_usable_images("label_files"),
        sizes=_concat([part.sizes[part.usable] for part in images]),
        sources=np.arange(len(images), dtype=np.int32).repeat([len(p.counts) for p in boxes]),
        offsets=np.cumulative_sum(_concat([part.counts for part in boxes]), include_initial=True),
        xyxy=_concat([part.xyxy for part in boxes]),
        labels=_concat([part.labels for part in boxes]),
        kinds=kinds,
        classes=classes,
        category_ids=category_ids,
        yolo_names=tuple(sorted({pair for source in sources for pair in source.yolo_names})),
        counts=counts,
        findings=findings,
        lookups=[lookup for part in images for lookup in part.lookups],
    )


def _concat(parts: list[NDArray[Any]]) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)  # spares one source a copy


def refusal(headline: str, findings: list[Finding], paths: list[str], advice: str) -> InputError:
    """Make the error that lists the first findings, and holds them all for --json."""
    problems = [finding.describe(paths) for finding in findings]
    lines = [f"  {printable(problem)}" for problem in problems[:_MAX_SHOWN]]
    if len(problems) > _MAX_SHOWN:
        lines.append(f"  and {len(problems) - _MAX_SHOWN:,} more (--json lists them all)")
    error = InputError("\n".join([headline, *lines, advice]))
    error.problems = problems
    return error


def _refuse_bad_images(images: list[CleanImages], paths: list[str], options: ReadOptions) -> None:
    bad = [finding for part in images for finding in part.findings if finding.kind == "skipped"]
    any_usable = any(part.usable.any() for part in images)
    if bad and not (options.skip_bad and any_usable):
        advice = "Correct them, or leave them out with --skip-bad."
        if not any_usable:
            advice = "Correct them: --skip-bad would leave no image."
        if any(x.size is None and x.digest is None for part in images for x in part.lookups):
            advice += " To read missing sizes from the images, give their folder with --images."
        raise refusal(f"Bad files or image entries ({len(bad):,}):", bad, paths, advice)
    if not any_usable:
        chosen = "--part, which goes by the images' names" if options.part else "split"
        raise InputError(
            f"There are no images in {join_truncated(paths)}, or in the chosen {chosen}."
        )


def _refuse_bad_boxes(
    counts: BoxCounts, boxes: list[CleanBoxes], paths: list[str], strict: bool, unlisted: list[str]
) -> None:
    if strict and (faults := [fault for part in boxes for fault in part.faults]):
        advice = "Correct them, or leave out --strict to have them dropped or clipped."
        raise refusal(f"--strict refuses {count(len(faults), 'box')}:", faults, paths, advice)
    if counts.read and not counts.kept:
        causes = [
            (counts.crowd, "crowd: add --keep-crowd"),
            (counts.difficult, "difficult: add --keep-difficult"),
            (counts.unlisted, f"unlisted: add {join_truncated(unlisted)} to --classes"),
            (counts.invalid, "invalid: correct them"),
        ]
        advice = " ".join(f"{total:,} {cause}." for total, cause in causes if total)
        invalid = [x for part in boxes for x in part.findings if x.kind == "invalid"]
        raise refusal(f"Of {count(counts.read, 'box')}, none is kept.", invalid, paths, advice)
