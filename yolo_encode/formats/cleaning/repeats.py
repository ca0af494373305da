"""Finding boxes that repeat an earlier one exactly."""

import numpy as np
from numpy.typing import NDArray

from yolo_encode.support.arrays import hashed


def repeats(
    group: NDArray[np.int64], corners: NDArray[np.float64], among: NDArray[np.bool_]
) -> dict[int, int]:
    """For each box with the group and `[4, M]` corners of an earlier one, the place of that one."""
    # Sorting one hash a box is quick, and leaves only a few suspects to compare in full.
    hashes = hashed(group, *(corners + 0.0).view(np.uint64))  # the sum makes -0.0 into 0.0
    ordered = np.sort(hashes[among])
    shared = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(shared):
        return {}
    first: dict[tuple[float, ...], int] = {}
    found = {}
    for box in np.flatnonzero(among & np.isin(hashes, shared)).tolist():
        original = first.setdefault((group.item(box), *corners[:, box].tolist()), box)
        if original != box:
            found[box] = original
    return found
