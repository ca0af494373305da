"""When bad files and boxes fail a build, and the one message that names them all."""

from yolo_encode.formats.cleaning.boxes import CleanBoxes
from yolo_encode.formats.cleaning.images import CleanImages
from yolo_encode.formats.settings import Reading
from yolo_encode.model.summary import BoxCounts, Finding
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import count, printable, some

_MOST_SHOWN = 20


def refusal(headline: str, findings: list[Finding], paths: list[str], advice: str) -> InputError:
    lines = [f"  {printable(finding.describe(paths))}" for finding in findings[:_MOST_SHOWN]]
    if len(findings) > _MOST_SHOWN:
        lines.append(f"  and {len(findings) - _MOST_SHOWN:,} more (--json lists them all)")
    error = InputError("\n".join([headline, *lines, advice]))
    error.problems = [finding.describe(paths) for finding in findings]
    return error


def refuse_bad_files(images: list[CleanImages], paths: list[str], reading: Reading) -> None:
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
        raise InputError(f"There are no images in {some(paths)}, or in the chosen {chosen}.")


def refuse_boxes(
    counts: BoxCounts,
    boxes: list[CleanBoxes],
    paths: list[str],
    reading: Reading,
    unlisted: list[str],
) -> None:
    if reading.strict and (own := [fault for part in boxes for fault in part.faults]):
        advice = "Correct them, or leave out --strict to have them dropped or clipped."
        raise refusal(f"--strict refuses {count(len(own), 'box')}:", own, paths, advice)
    if counts.read and not counts.kept:
        causes = [
            (counts.crowd, "crowd: add --keep-crowd"),
            (counts.difficult, "difficult: add --keep-difficult"),
            (counts.unlisted, f"unlisted: add {some(unlisted)} to --classes"),
            (counts.invalid, "invalid: correct them"),
        ]
        advice = " ".join(f"{number:,} {cause}." for number, cause in causes if number)
        invalid = [f for part in boxes for f in part.findings if f.kind == "invalid"]
        raise refusal(f"Of {count(counts.read, 'box')}, none is kept.", invalid, paths, advice)
