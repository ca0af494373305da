"""`Fate`: whether a box was encoded in a view, or why not."""

from enum import IntEnum

import numpy as np

from yolo_encode.core.summary import ViewCounts
from yolo_encode.support.arrays import Array


class Fate(IntEnum):
    """The numbers are part of the store's format."""

    ENCODED = 0
    TINY = 1
    COLLIDED = 2
    UNMATCHED = 3
    LEFT_OUT = 4  # difficult or crowd


LOST = [Fate.COLLIDED, Fate.UNMATCHED]
"""A box is lost if an encoder took it, and yet it owns no slot."""


def is_lost(fates: Array) -> Array:
    return np.isin(np.arange(len(Fate)), LOST)[fates]


def count_fates(fates: Array) -> ViewCounts:
    counts = np.bincount(fates, minlength=len(Fate))
    return ViewCounts(
        encoded=int(counts[Fate.ENCODED]),
        tiny=int(counts[Fate.TINY]),
        lost=int(counts[LOST].sum()),
        unmatched=int(counts[Fate.UNMATCHED]),
    )
