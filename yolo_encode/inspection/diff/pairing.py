"""Pairing the items of an old and a new list, each with at most one of the other."""

import numpy as np
from numpy.typing import NDArray

from yolo_encode.inspection.overlaps import Places

Keys = NDArray[np.uint64]
NONE = -1


class Pairing:
    """Each step pairs some of the items that earlier steps left single."""

    def __init__(self, old: int, new: int) -> None:
        self.new_of_old, self.old_of_new = np.full(old, NONE), np.full(new, NONE)

    def singles(self) -> tuple[Places, Places]:
        return np.flatnonzero(self.new_of_old == NONE), np.flatnonzero(self.old_of_new == NONE)

    def join_equal(self, old_keys: Keys, new_keys: Keys) -> None:
        """Items with one key pair up in their order, as far as both sides have them."""
        old, new = self.singles()
        old, new = _sorted_by(old_keys, old), _sorted_by(new_keys, new)
        wanted, offered = old_keys[old], new_keys[new]
        earlier_alike = np.arange(len(old)) - wanted.searchsorted(wanted)
        places = offered.searchsorted(wanted) + earlier_alike
        found = np.flatnonzero(places < len(new))
        found = found[offered[places[found]] == wanted[found]]
        self._join(old[found], new[places[found]])

    def join_best(self, old: Places, new: Places, score: NDArray[np.float64]) -> None:
        """Of these possible pairs, take those with the highest score, from 0 to 1, first."""
        # Ties are broken in a scrambled order, so that a row of equal boxes takes few rounds.
        scrambled = (np.arange(len(old)) * 2654435761) % (1 << 32)
        rank = ((score * (1 << 30)).astype(np.int64) << 32) + scrambled
        while len(old):
            best_of_old, best_of_new = (
                np.zeros_like(self.new_of_old),
                np.zeros_like(self.old_of_new),
            )
            np.maximum.at(best_of_old, old, rank)
            np.maximum.at(best_of_new, new, rank)
            mutual = (best_of_old[old] == rank) & (best_of_new[new] == rank)
            self._join(old[mutual], new[mutual])
            still_open = (self.new_of_old[old] == NONE) & (self.old_of_new[new] == NONE)
            old, new, rank = old[still_open], new[still_open], rank[still_open]

    def _join(self, old: Places, new: Places) -> None:
        self.new_of_old[old], self.old_of_new[new] = new, old


def _sorted_by(keys: Keys, items: Places) -> Places:
    ordered = items[np.argsort(keys[items])]
    if np.diff(keys[ordered]).all():
        return ordered
    return items[np.argsort(keys[items], stable=True)]  # several times slower
