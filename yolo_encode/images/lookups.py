"""Asking image files for their sizes and checksums, and finding files with equal content."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from yolo_encode.core.summary import Lookup
from yolo_encode.images.headers import NotAnImage, open_image, read_headers
from yolo_encode.support.files import stream_digest
from yolo_encode.support.parallel import Progress, in_processes, in_threads, no_progress

Files = Sequence[str | None]

_HASHES_PER_TASK = 64
_STATS_PER_TASK = 20_000
_SAMPLE_BYTES = 4096


def look_up(
    lookups: Sequence[Lookup], folders: Files, exif: str, progress: Progress = no_progress
) -> list[Lookup]:
    """Ask the files in each source's folder: for a checksum where one is set, or else a size."""

    def paths(of_sizes: bool) -> list[str | None]:
        asked = [lookup for lookup in lookups if (lookup.digest is None) == of_sizes]
        return [(folder := folders[x.source]) and os.path.join(folder, x.name) for x in asked]

    def hash_some(start: int) -> list[str]:
        return [*map(file_digest, to_hash[start : start + _HASHES_PER_TASK])]

    sizes = (header and header.size(exif) for header in read_headers(paths(of_sizes=True)))
    to_hash = paths(of_sizes=False)
    starts = range(0, len(to_hash), _HASHES_PER_TASK)
    parts = progress(in_threads(hash_some, starts), len(starts), "Hashing images") if starts else []
    digests = iter([digest for part in parts for digest in part])
    return [
        Lookup(source, name, next(sizes))
        if digest is None
        else Lookup(source, name, None, next(digests))
        for source, name, _, digest in lookups
    ]


def file_digest(path: str | None) -> str:
    """Hash a file. The result is empty if there is no readable one."""
    with suppress(NotAnImage), open_image(path or "") as file:
        return stream_digest(file)
    return ""


def file_sizes(paths: Files) -> list[int]:
    """Return the bytes of each file, and 0 where there is none."""

    def size(path: str | None) -> int:
        try:
            return os.stat(path).st_size if path else 0
        except (FileNotFoundError, NotADirectoryError, PermissionError, ValueError):
            return 0

    def sizes(start: int) -> list[int]:
        return [*map(size, paths[start : start + _STATS_PER_TASK])]

    parts = in_processes(sizes, range(0, len(paths), _STATS_PER_TASK))
    return [size for part in parts for size in part]


class SameFiles(NamedTuple):
    pairs: dict[int, int]  # for some of our files, one of theirs with the same bytes
    their_files: int  # how many of theirs are at hand


def same_content(ours: Files, theirs: Files) -> SameFiles:
    """Find those of our files that have the same bytes as one of theirs.

    Sizes are compared first and then a few KB, so that hardly any file is read whole.
    """
    our_sizes = file_sizes(ours)
    if not any(our_sizes):
        return SameFiles({}, 0)
    paths, sizes = [*ours, *theirs], our_sizes + file_sizes(theirs)

    def sample(i: int) -> Hashable:
        with suppress(NotAnImage), open_image(paths[i] or "") as file:
            return sizes[i], hash(os.pread(file.fileno(), _SAMPLE_BYTES, sizes[i] // 2))
        return i

    def groups(indices: list[int], key: Callable[[int], Hashable]) -> list[list[int]]:
        """Group files by `key`, and keep the groups with one of ours and one of theirs."""
        by_key = defaultdict(list)
        for i in indices:
            by_key[key(i)].append(i)
        return [group for group in by_key.values() if group[0] < len(ours) <= group[-1]]

    wanted, digest = set(our_sizes) - {0}, cache(file_digest)
    alike = [[i for i, size in enumerate(sizes) if size in wanted]]
    for key in (sizes.__getitem__, sample, lambda i: digest(paths[i])):
        alike = [group for indices in alike for group in groups(indices, key)]
    pairs: dict[int, int] = {}
    for group in alike:
        first = next(i for i in group if i >= len(ours))
        pairs |= {i: first - len(ours) for i in group if i < len(ours)}
    return SameFiles(pairs, sum(map(bool, sizes[len(ours) :])))
