"""Finding boxes that repeat an earlier one exactly."""

import numpy as np
from numpy.typing import NDArray

_ODD = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it spreads a number's bits


def repeats(group: NDArray[np.int64], xyxy: NDArray[np.float64]) -> dict[int, int]:
    """For each box with the group and corners of an earlier one, the place of that one."""
    # Sorting one hash a box is quick, and leaves only a few suspects to compare in full.
    hashes = group.astype(np.uint64)
    for corner in xyxy.view(np.uint64).T:
        hashes = (hashes ^ corner ^ (corner >> 32)) * _ODD
    ordered = np.sort(hashes)
    shared = ordered[1:][ordered[1:] == ordered[:-1]]
    first: dict[tuple[float, ...], int] = {}
    found = {}
    for box in np.flatnonzero(np.isin(hashes, shared)).tolist():
        if (original := first.setdefault((group.item(box), *xyxy[box].tolist()), box)) != box:
            found[box] = original
    return found
