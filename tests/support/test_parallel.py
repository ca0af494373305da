"""Counting cores, and the ordered map."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import pytest

from tests.helpers import write
from yolo_encode.support.parallel import cpu_quota, ordered_map


def test_the_ordered_map_draws_items_only_as_needed():
    items = count()
    with ThreadPoolExecutor(2) as pool:
        assert list(islice(ordered_map(pool, str, items, max_pending=3), 4)) == list("0123")
    assert next(items) == 6


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000"}, 1),
        (
            "3:cpu,cpuacct:/docker/x",
            {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"},
            2,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_a_containers_quota(tmp_path, groups, files, expected):
    write(tmp_path / "proc/self/cgroup", f"4:memory:/\n{groups}\n")
    for name, text in files.items():
        write(tmp_path / "sys/fs/cgroup" / name, f"{text}\n")
    assert cpu_quota(tmp_path) == expected
