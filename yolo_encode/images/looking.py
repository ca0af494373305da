"""Asking image files for what a store's key has to hold of them."""

from collections.abc import Sequence

from yolo_encode.core.lookups import Lookup
from yolo_encode.images.finding import Entries, ImageFinder
from yolo_encode.images.headers import read_headers
from yolo_encode.support.files import stream_digest
from yolo_encode.support.parallel import Progress, in_threads, no_progress

_FILES_A_TASK = 64


def look_up_sizes(finder: ImageFinder, source: int, entries: Entries, exif: str) -> list[Lookup]:
    headers = read_headers(finder.find_all(source, entries))
    return [
        Lookup(source, label_file, file_name, header and header.size(exif))
        for label_file, file_name, header in zip(*entries, headers, strict=True)
    ]


def look_up_contents(
    finder: ImageFinder, source: int, entries: Entries, progress: Progress = no_progress
) -> list[Lookup]:
    digests = _digests(finder.find_all(source, entries), progress)
    return [
        Lookup(source, label_file, file_name, None, digest)
        for label_file, file_name, digest in zip(*entries, digests, strict=True)
    ]


def look_again(
    finder: ImageFinder, lookups: Sequence[Lookup], exif: str, progress: Progress
) -> list[Lookup]:
    """What the same questions give now, in the same order. The sources must be surveyed."""
    places: dict[tuple[int, bool], list[int]] = {}
    for at, lookup in enumerate(lookups):
        places.setdefault((lookup.source, lookup.digest is None), []).append(at)
    answers: dict[int, Lookup] = {}
    for (source, of_sizes), own in places.items():
        entries = Entries(
            [lookups[at].label_file for at in own], [lookups[at].file_name for at in own]
        )
        if of_sizes:
            found = look_up_sizes(finder, source, entries, exif)
        else:
            found = look_up_contents(finder, source, entries, progress)
        answers.update(zip(own, found, strict=True))
    return [answers[at] for at in range(len(lookups))]


def file_digest(path: str | None) -> str:
    """Empty if there is no readable file."""
    if path is None:
        return ""
    try:
        with open(path, "rb", buffering=0) as file:
            return stream_digest(file)
    except OSError:
        return ""


def _digests(paths: Sequence[str | None], progress: Progress) -> list[str]:
    def task(start: int) -> list[str]:
        return [*map(file_digest, paths[start : start + _FILES_A_TASK])]

    starts = range(0, len(paths), _FILES_A_TASK)
    parts = progress(in_threads(task, starts), len(starts), "Hashing images")
    return [digest for part in parts for digest in part]
