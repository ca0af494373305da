"""Parsed sources to one set of clean columns, or to one message with all that is wrong."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_encode.annotations import Annotations, Kind, is_kept
from yolo_encode.errors import InputError
from yolo_encode.images import ImageFinder
from yolo_encode.readers.classes import category_ids, class_list, labels_of
from yolo_encode.readers.clean_boxes import IMAGE_SKIPPED, CleanBoxes, clean_boxes
from yolo_encode.readers.clean_images import NO_SIZE, clean_images
from yolo_encode.readers.parsed import Parsed
from yolo_encode.settings import Settings
from yolo_encode.summary import BoxCounts, Finding
from yolo_encode.text import count, printable, quote, some

_MOST_SHOWN = 20


def clean(
    sources: Sequence[Parsed], paths: list[str], settings: Settings, finder: ImageFinder
) -> Annotations:
    images = [clean_images(source, number, finder) for number, source in enumerate(sources)]
    findings = [finding for part in images for finding in part.findings]
    _refuse_bad_files(findings, paths, settings, any(part.usable.any() for part in images))

    classes = list(settings.classes or class_list(sources))
    boxes, categories = [], []
    for number, source in enumerate(sources):
        labels = labels_of(source.names, classes)
        boxes.append(
            clean_boxes(source, number, paths[number], images[number], labels, settings.pixels)
        )
        ids, merged = category_ids(source, number, labels, classes)
        categories.append(ids)
        findings += boxes[-1].findings + merged
    unlisted: Counter[str] = sum((Counter(part.unlisted) for part in boxes), Counter())
    for name, number in unlisted.most_common():
        findings.append(Finding("unlisted", None, "", f"{quote(name)}: {count(number, 'box')}"))

    kinds = _joined([part.kinds for part in boxes])
    counts = _count(kinds, boxes, unlisted.total(), settings)
    _refuse_boxes(counts, findings, paths, settings, list(unlisted))
    if not classes:
        raise InputError("The annotations name no class. Give them with --classes or --like.")

    def strings(column: str) -> list[str]:
        parts = zip(sources, images, strict=True)
        return [x for s, part in parts for x in compress(getattr(s, column), part.usable.tolist())]

    return Annotations(
        ids=strings("ids"),
        file_names=strings("file_names"),
        xml_paths=strings("xml_paths"),
        sizes=_joined([part.sizes[part.usable] for part in images]),
        sources=np.arange(len(images), dtype=np.int32).repeat([len(p.counts) for p in boxes]),
        offsets=np.cumulative_sum(_joined([p.counts for p in boxes]), include_initial=True),
        xyxy=_joined([part.xyxy for part in boxes]),
        labels=_joined([part.labels for part in boxes]),
        kinds=kinds,
        classes=classes,
        category_ids=categories,
        counts=counts,
        findings=findings,
        lookups=[lookup for part in images for lookup in part.lookups],
    )


def _joined(parts: list[NDArray[Any]]) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _count(
    kinds: NDArray[np.uint8], boxes: list[CleanBoxes], unlisted: int, settings: Settings
) -> BoxCounts:
    left_out = np.bincount(kinds[~is_kept(kinds, settings)], minlength=len(Kind)).tolist()
    invalid = sum(part.invalid for part in boxes)
    return BoxCounts(
        read=len(kinds) + unlisted + invalid,
        kept=len(kinds) - sum(left_out),
        difficult=left_out[Kind.DIFFICULT],
        crowd=left_out[Kind.CROWD],
        unlisted=unlisted,
        invalid=invalid,
    )


def _refusal(headline: str, findings: list[Finding], paths: list[str], advice: str) -> InputError:
    lines = [f"  {printable(finding.describe(paths))}" for finding in findings[:_MOST_SHOWN]]
    if len(findings) > _MOST_SHOWN:
        lines.append(f"  and {len(findings) - _MOST_SHOWN:,} more (--json lists them all)")
    error = InputError("\n".join([headline, *lines, advice]))
    error.problems = [finding.describe(paths) for finding in findings]
    return error


def _refuse_bad_files(
    findings: list[Finding], paths: list[str], settings: Settings, any_usable: bool
) -> None:
    bad = [finding for finding in findings if finding.kind == "skipped"]
    if bad and not (settings.skip_bad and any_usable):
        advice = "Correct them, or leave them out with --skip-bad."
        if not any_usable:
            advice = "Correct them: --skip-bad would leave no image."
        if any(finding.text.endswith(NO_SIZE) for finding in bad):
            advice += (
                " To have missing sizes read from the images, give their folder with --images."
            )
        raise _refusal(f"Bad files or image entries ({len(bad):,}):", bad, paths, advice)
    if not any_usable:
        raise InputError(f"There are no images in {some(paths)}, or in the split that was chosen.")


def _refuse_boxes(
    counts: BoxCounts,
    findings: list[Finding],
    paths: list[str],
    settings: Settings,
    unlisted: list[str],
) -> None:
    faults = [f for f in findings if f.kind in ("invalid", "clipped")]
    if settings.strict and (own := [f for f in faults if not f.text.endswith(IMAGE_SKIPPED)]):
        advice = "Correct them, or leave out --strict to have them dropped or clipped."
        raise _refusal(f"--strict refuses {count(len(own), 'box')}:", own, paths, advice)
    if counts.read and not counts.kept:
        causes = [
            (counts.crowd, "crowd: add --keep-crowd"),
            (counts.difficult, "difficult: add --keep-difficult"),
            (counts.unlisted, f"unlisted: add {some(unlisted)} to --classes"),
            (counts.invalid, "invalid: correct them"),
        ]
        advice = " ".join(f"{number:,} {cause}." for number, cause in causes if number)
        invalid = [finding for finding in faults if finding.kind == "invalid"]
        raise _refusal(f"Of {count(counts.read, 'box')}, none is kept.", invalid, paths, advice)
