"""Ordered parallel maps in threads and forked processes, and counting the usable cores."""

import gc
import math
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, Protocol, TypeVar

from yolo_encode.support.errors import Error

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_CORES = 16  # beyond this, the one thread that collects results is the limit

# The state of a worker process.
_work: Callable[[Any], Any]
_busy = _interrupted = False


class Progress(Protocol):
    """Passes `total` items through, and may show how far they have come."""

    def __call__(self, items: Iterable[Item], total: int, label: str) -> Iterable[Item]: ...


def no_progress(items: Iterable[Item], total: int, label: str) -> Iterable[Item]:
    return items


def cores() -> int:
    if sys.platform != "linux":
        return min(os.cpu_count() or 1, _MAX_CORES)
    return min(len(os.sched_getaffinity(0)), cpu_quota(), _MAX_CORES)


@cache
def cpu_quota(root: Path = Path("/")) -> int:
    """Read a container's CPU quota in cores, rounded up. Its affinity shows all the host's."""
    quotas = [_MAX_CORES]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            leaf = PurePosixPath(path.lstrip("/"))
            for group in (leaf, *leaf.parents):  # the limit of any group above holds too
                if not controllers:
                    quotas += _quota(root / "sys/fs/cgroup" / group, "cpu.max")
                elif "cpu" in controllers.split(","):  # version 1 of control groups
                    folder = root / "sys/fs/cgroup/cpu" / group
                    quotas += _quota(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min(quotas)


def _quota(folder: Path, *names: str) -> list[int]:
    """Read a time and its period from these files. Without a limit, that time is `max` or -1."""
    with suppress(OSError, ValueError):
        time, period = map(int, " ".join((folder / name).read_text() for name in names).split())
        if time > 0:
            return [math.ceil(time / period)]
    return []


def can_fork() -> bool:
    import multiprocessing

    return sys.platform == "linux" and not multiprocessing.current_process().daemon


@cache
def _keep_freed_memory() -> None:
    """Free one large block, which teaches glibc's malloc to keep that much.

    It would otherwise return each task's few MB to the system, and fault them in again.
    """
    bytes(30 << 20)


def in_threads(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    max_threads: int | None = None,
    ahead: int = 0,
) -> Generator[Result]:
    """Map work that releases the GIL over the items, in order.

    To bound memory, at most `ahead` results are pending: by default two for each thread.
    """
    _keep_freed_memory()
    workers = min(cores(), max_threads or len(items), len(items))
    if workers < 2:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(workers)
    try:
        yield from ordered_map(pool, work, items, max(ahead or 2 * workers, workers))
    finally:
        pool.shutdown(cancel_futures=True)


def in_processes(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    max_workers: int | None = None,
    always_fork: bool = False,
) -> Generator[Result]:
    """Map work that holds the GIL over the items, in order. `work` is never pickled.

    Workers are forked. Spawning would run the caller's script again, so where forking is unsafe
    or not allowed, this process does the work. It also does what a single worker would, unless
    `always_fork` is set.
    """
    _keep_freed_memory()
    workers = min(cores(), max_workers or len(items), len(items))
    if workers < (1 if always_fork else 2) or not can_fork():
        yield from map(work, items)
        return
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _init_worker, (work,))
    try:
        yield from ordered_map(pool, _call, items, len(items))
    except BrokenExecutor as error:
        raise Error("A worker process was killed, perhaps for lack of memory.") from error
    finally:
        pool.shutdown(cancel_futures=True)


def ordered_map(
    pool: Executor, work: Callable[[Item], Result], items: Iterable[Item], max_pending: int
) -> Generator[Result]:
    """Yield each item's result in order, with at most `max_pending` submitted and not yielded.

    Items are drawn only as they are needed. The caller shuts the pool down.
    """
    pending: deque[Future[Result]] = deque()
    for item in items:
        pending.append(pool.submit(work, item))
        if len(pending) >= max_pending:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _init_worker(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    gc.disable()  # parsing makes millions of objects, and a worker does not live long
    signal.signal(signal.SIGINT, _interrupt)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """End this worker when its parent dies, or it would wait for work for ever."""
    import multiprocessing

    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _interrupt(*_: object) -> None:
    """Fail this task and all later ones on Ctrl-C. Dying in mid-send would hang the pool."""
    global _interrupted
    _interrupted = True
    if _busy:
        raise KeyboardInterrupt


def _call(item: Any) -> Any:
    global _busy
    try:
        _busy = True
        if _interrupted:
            raise KeyboardInterrupt
        return _work(item)
    finally:
        _busy = False
