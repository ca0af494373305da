"""Batches made ahead of their use, in background threads."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

THREAD_NAME = "yolo-encode-loader"
_MOST_IN_A_TASK = 4  # fewer tasks take the GIL less often, and shorter ones stop sooner


class Threads:
    """For one pass. A few threads each see to a batch, and the rest share the batches' images."""

    def __init__(self, threads: int, batch_size: int) -> None:
        self._threads = threads
        # Enough batches to keep every thread busy while one is handed over.
        self._ahead = max(2, 2 * threads // batch_size)
        self._for_batches = ThreadPoolExecutor(self._ahead, THREAD_NAME)
        self._for_images = ThreadPoolExecutor(threads, THREAD_NAME)

    def each(self, work: Callable[[int], Result], images: int) -> list[Result]:
        """`work` for each place in a batch."""
        step = min(max(images // self._threads, 1), _MOST_IN_A_TASK)
        tasks = [range(images)[start : start + step] for start in range(0, images, step)]
        parts = self._for_images.map(lambda places: [*map(work, places)], tasks)
        return [result for part in parts for result in part]

    def ahead(self, make: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result]:
        """Each item made, in order. However this ends, the threads end with it."""
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                pending.append(self._for_batches.submit(make, item))
                if len(pending) > self._ahead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            # The garbage collector may end a pass from inside one of the threads.
            wait = not threading.current_thread().name.startswith(THREAD_NAME)
            self._for_batches.shutdown(wait=False, cancel_futures=True)
            self._for_images.shutdown(wait, cancel_futures=True)
            self._for_batches.shutdown(wait)
