"""`--max-dropped`: failing a run whose store has lost too many boxes."""

import re

from yolo_encode.core.summary import Summary
from yolo_encode.support.errors import InputError, UsageError
from yolo_encode.support.text import count, quote


def percent(given: float | str) -> float:
    text = str(given).strip().removesuffix("%").strip()
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+)(e-\d+)?", text) or float(text) > 100:
        raise UsageError(f"--max-dropped is a percentage from 0 to 100, not {quote(given)}.")
    return float(text)


def check_dropped(summary: Summary, most: float | None) -> None:
    """Raise if, in any view, more than `most` percent of the boxes read are dropped."""
    if most is None:
        return
    boxes = summary.boxes
    name, view = max(summary.views.items(), key=lambda item: item[1].tiny + item[1].lost)
    dropped = boxes.invalid + boxes.unlisted + view.tiny + view.lost
    total, missed = boxes.read, ""
    if tiles := summary.tiles:  # a box that tiles show counts once for each of them
        total += tiles.pieces - tiles.whole - tiles.cut
        dropped, missed = dropped + tiles.missed, f"{tiles.missed:,} in no tile, "
    if dropped and 100 * dropped / total > most:
        raise InputError(
            f"{dropped:,} of {count(total, 'box')} ({dropped / total:.2%}) are dropped, "
            f"which is over --max-dropped {most:g}: {boxes.invalid:,} invalid, "
            f"{boxes.unlisted:,} unlisted, {missed}and at {name} {view.tiny:,} tiny and "
            f"{view.lost:,} lost. A run without --max-dropped names them."
        )
