"""Which of a store's images to look at."""

from collections.abc import Sequence

import numpy as np

from yolo_encode.core.fates import is_lost
from yolo_encode.store.cache import Cache
from yolo_encode.support.errors import UsageError
from yolo_encode.support.text import quote


def named(cache: Cache, ids: Sequence[str], indices: Sequence[int]) -> list[int]:
    """Several sources may share an id. It then names each of those images."""
    every_id, chosen = cache.ids[:] if ids else [], []
    for wanted in ids:
        if not (found := [index for index, own in enumerate(every_id) if own == wanted]):
            example = quote(every_id[0])
            raise UsageError(f"--id {quote(wanted)} is not in the store, whose first is {example}.")
        chosen += found
    for index in indices:
        if not -len(cache) <= index < len(cache):
            raise UsageError(f"--index {index}: the store's indices are 0 to {len(cache) - 1}.")
    return chosen + [index % len(cache) for index in indices]


def worst(cache: Cache, view: str | None, most: int) -> list[int]:
    """The images that lose most boxes, and only those that lose some."""
    boxes = np.flatnonzero(is_lost(cache.fates(view)))
    images, lost = np.unique(
        cache.boxes.offsets.searchsorted(boxes, "right") - 1, return_counts=True
    )
    return [int(image) for image in images[np.argsort(-lost, stable=True)[:most]]]


def spread(cache: Cache, most: int) -> list[int]:
    """Images from all through the store, as its first few are often much alike."""
    count = min(most, len(cache))
    return [index * len(cache) // count for index in range(count)]
