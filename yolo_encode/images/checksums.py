"""Hashing image files, and finding those with equal content."""

import errno
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from yolo_encode.images.headers import NotAnImage, open_image
from yolo_encode.support.files import stream_digest
from yolo_encode.support.parallel import Progress, in_processes, in_threads

Files = Sequence[str | None]

PASSING_FAILURES = (errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EIO, errno.ESTALE)
_HASHES_PER_TASK = 64
_STATS_PER_TASK = 20_000
_SAMPLE_BYTES = 4096


def hash_files(paths: Files, progress: Progress) -> list[str]:
    def hash_task(start: int) -> list[str]:
        return [*map(_file_digest, paths[start : start + _HASHES_PER_TASK])]

    starts = range(0, len(paths), _HASHES_PER_TASK)
    tasks = progress(in_threads(hash_task, starts), len(starts), "Hashing images") if starts else []
    return [digest for task in tasks for digest in task]


def _file_digest(path: str | None) -> str:
    """Hash a file. The result is empty if there is no readable one."""
    with suppress(NotAnImage), open_image(path or "") as file:
        return stream_digest(file)
    return ""


class SameFiles(NamedTuple):
    pairs: dict[int, int]  # for some of our files, one of theirs with the same bytes
    their_files: int  # how many of theirs are at hand


def same_content(ours: Files, theirs: Files) -> SameFiles:
    """Find those of our files that have the same bytes as one of theirs.

    Sizes are compared first and then a few KB, so that hardly any file is read whole.
    """
    paths, sizes = [*ours, *theirs], _file_sizes(ours)
    if not (wanted := set(sizes) - {0}):
        return SameFiles({}, 0)
    sizes += _file_sizes(theirs)

    def sample(i: int) -> Hashable:
        with suppress(NotAnImage), open_image(paths[i] or "") as file:
            file.seek(sizes[i] // 2)
            return hash(file.read(_SAMPLE_BYTES))
        return "unreadable", i

    def split(indices: list[int], key: Callable[[int], Hashable]) -> list[list[int]]:
        """Group files by `key`, and keep the groups with one of ours and one of theirs."""
        by_key = defaultdict(list)
        for i in indices:
            by_key[key(i)].append(i)
        return [group for group in by_key.values() if group[0] < len(ours) <= group[-1]]

    groups, digest = [[i for i, size in enumerate(sizes) if size in wanted]], cache(_file_digest)
    for key in (sizes.__getitem__, sample, lambda i: digest(paths[i])):
        groups = [smaller for group in groups for smaller in split(group, key)]
    pairs = {i: group[-1] - len(ours) for group in groups for i in group if i < len(ours)}
    return SameFiles(pairs, sum(map(bool, sizes[len(ours) :])))


def _file_sizes(paths: Files) -> list[int]:
    """Return the bytes of each file, and 0 where there is none."""

    def size(path: str | None) -> int:
        try:
            return os.stat(path).st_size if path else 0
        except (OSError, ValueError) as error:
            if getattr(error, "errno", None) in PASSING_FAILURES:
                raise
            return 0

    def size_task(start: int) -> list[int]:
        return [*map(size, paths[start : start + _STATS_PER_TASK])]

    tasks = in_processes(size_task, range(0, len(paths), _STATS_PER_TASK))
    return [size for task in tasks for size in task]
