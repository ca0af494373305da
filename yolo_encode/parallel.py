"""Ordered maps over the cores that this process may use."""

import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

from yolo_encode.errors import Error

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_WORKERS = 16  # beyond this, the one thread that collects results is the limit
_work: Callable[[Any], Any]


class Progress(Protocol):
    """Passes `total` items through, and may show how far they have come."""

    def __call__(self, items: Iterable[Item], total: int, label: str) -> Iterable[Item]: ...


def no_progress(items: Iterable[Item], total: int, label: str) -> Iterable[Item]:
    return items


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(allowed or 1, _MOST_WORKERS)


def in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], most: int = _MOST_WORKERS
) -> Generator[Result]:
    """For work that releases the GIL. Only a few results wait at a time, which bounds memory."""
    workers = min(cores(), most, len(items))
    if workers < 2:
        yield from map(work, items)
    else:
        yield from _in_order(ThreadPoolExecutor(workers), work, items, ahead=2 * workers)


def in_processes(work: Callable[[Item], Result], items: Sequence[Item]) -> Generator[Result]:
    """For the parsers, which hold the GIL. `work` and what it refers to are never pickled.

    Workers are forked. Spawning would run the caller's script again, so where forking is unsafe
    or not allowed, this process does the work.
    """
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    workers = min(cores(), len(items))
    if workers < 2 or sys.platform != "linux" or multiprocessing.current_process().daemon:
        yield from map(work, items)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start, (work,))
    try:
        yield from _in_order(pool, _call, items, ahead=len(items))
    except BrokenExecutor:
        raise Error("A parsing process was killed, perhaps for lack of memory.") from None


def _in_order(
    pool: Executor, work: Callable[[Item], Result], items: Sequence[Item], ahead: int
) -> Generator[Result]:
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _start(work: Callable[[Any], Any]) -> None:
    import gc

    global _work
    _work = work
    gc.disable()  # parsing makes millions of objects and no cycles
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """An orphaned worker would wait for work forever."""
    import multiprocessing

    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call(item: Any) -> Any:
    return _work(item)
