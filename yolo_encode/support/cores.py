"""How many cores this process may use."""

import math
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_MOST = 16  # beyond this, the one thread that collects results is the limit


def cores() -> int:
    if sys.platform != "linux":
        return min(os.cpu_count() or 1, _MOST)
    return min(len(os.sched_getaffinity(0)), cpu_quota(), _MOST)


@cache
def cpu_quota(root: Path = Path("/")) -> int:
    """The cores' worth of time that a container allows, rounded up. It sees all of the host's."""
    quotas = [_MOST]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            own = PurePosixPath(path.lstrip("/"))
            for group in (own, *own.parents):  # the limit of any group above holds too
                if not controllers:
                    quotas += _quota(root / "sys/fs/cgroup" / group, "cpu.max")
                elif "cpu" in controllers.split(","):  # version 1 of control groups
                    folder = root / "sys/fs/cgroup/cpu" / group
                    quotas += _quota(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min(quotas)


def _quota(folder: Path, *names: str) -> list[int]:
    """The files hold a time and its period. Without a limit, that time is `max` or -1."""
    with suppress(OSError, ValueError):
        time, period = map(int, " ".join((folder / name).read_text() for name in names).split())
        if time > 0:
            return [math.ceil(time / period)]
    return []
