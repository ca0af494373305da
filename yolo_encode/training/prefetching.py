"""The background threads that make batches ahead of their use."""

import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from yolo_encode.support.parallel import ordered_map

Item = TypeVar("Item")
Result = TypeVar("Result")

THREAD_NAME = "yolo-encode-loader"
_MAX_TASK_IMAGES = 4  # fewer tasks take the GIL less often, and shorter ones stop sooner


class Prefetcher:
    """Serves one pass. A few threads each see to a batch, and the rest work on their images."""

    def __init__(self, threads: int, batch_size: int) -> None:
        self._threads = threads
        # Enough batches to keep every thread busy while one is handed over.
        self._batches_ahead = max(2, 2 * threads // batch_size)
        self._batch_pool = ThreadPoolExecutor(self._batches_ahead, THREAD_NAME)
        self._image_pool = ThreadPoolExecutor(threads, THREAD_NAME)

    def submit(self, work: Callable[[], Result]) -> Callable[[], Result]:
        """Start `work`, after all that was started earlier. Call the result to wait for it."""
        return self._image_pool.submit(work).result

    def map(self, work: Callable[[int], Result], count: int) -> Callable[[], list[Result]]:
        """Start `work` on each index below `count`. Call the result to wait for all, in order."""
        step = min(max(count // self._threads, 1), _MAX_TASK_IMAGES)
        tasks = (map(work, range(count)[i : i + step]) for i in range(0, count, step))
        parts = [self.submit(partial(list[Result], task)) for task in tasks]
        return lambda: [result for wait in parts for result in wait()]

    def prefetch(self, build: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result]:
        """Yield what `build` makes of each item, in order. However this ends, so do the threads."""
        try:
            yield from ordered_map(self._batch_pool, build, items, self._batches_ahead + 1)
        finally:
            # The garbage collector may end a pass from inside one of the threads.
            wait = not threading.current_thread().name.startswith(THREAD_NAME)
            self._batch_pool.shutdown(wait=False, cancel_futures=True)
            self._image_pool.shutdown(wait, cancel_futures=True)
            self._batch_pool.shutdown(wait)
