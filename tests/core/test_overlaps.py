"""The sweep for overlapping boxes, beside a loop over all pairs."""

from itertools import combinations, product

import numpy as np
import pytest

from tests.reference import box_iou
from yolo_encode.core import overlaps


def near_twins(seed, low=0):
    """Return 300 boxes as corners, and their groups, of which two are crowded."""
    rng = np.random.default_rng(seed)
    start = rng.integers(low, 60, (2, 150))
    corners = np.vstack([start, start + rng.integers(1, 40, (2, 150))]).repeat(2, axis=1) * 1.0
    corners[2:] += rng.random((2, 300))
    return corners, rng.choice(3, 300, p=[0.7, 0.25, 0.05])


def by_a_loop(corners, group, pairs, min_iou):
    boxes = corners.T.tolist()
    ious = {(i, j): box_iou(boxes[i], boxes[j]) for i, j in pairs if group[i] == group[j]}
    return {pair: iou for pair, iou in ious.items() if iou >= min_iou and iou > 0}


@pytest.mark.parametrize("min_iou", [0.1, 0.5, 0.8])
def test_overlaps_are_those_of_a_plain_loop(min_iou):
    corners, group = near_twins(1)
    expected = by_a_loop(corners, group, combinations(range(300), 2), min_iou)
    found = list(zip(*overlaps.overlapping(corners, group, min_iou), strict=True))
    assert len(found) == len(expected) > 20
    assert {(min(i, j), max(i, j)): iou for i, j, iou in found} == pytest.approx(expected)


@pytest.mark.parametrize("min_iou", [0, 0.5, 0.8])
def test_overlaps_between_two_sets_are_those_of_a_plain_loop(monkeypatch, min_iou):
    monkeypatch.setattr(overlaps, "_PAIRS_AT_ONCE", 50)
    corners, group = near_twins(2, low=-30)
    group = group * 10**12
    group[:10:2] = 7  # a group that the second set lacks
    expected = by_a_loop(corners, group, product(range(0, 300, 2), range(1, 300, 2)), min_iou)
    sets = corners[:, ::2], group[::2], corners[:, 1::2], group[1::2]
    found = list(zip(*overlaps.overlapping_between(*sets, min_iou), strict=True))
    assert len(found) == len(expected) > 20
    assert {(2 * i, 2 * j + 1): iou for i, j, iou in found} == pytest.approx(expected)


def test_a_heap_of_boxes_gives_pairs_in_proportion():
    corners = np.random.default_rng(0).random((4, 3000)) + np.array([[0], [0], [90], [90]])
    group = np.zeros(3000, int)
    assert len(overlaps.overlapping(corners, group, 0.8).iou) <= 64 * 3000
    found = overlaps.overlapping_between(corners, group, corners[:, :2], group[:2], 0.8)
    assert len(found.iou) == 2 * 3000
