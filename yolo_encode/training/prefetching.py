"""The threads that make batches ahead of their use, and the copies to the training device."""

import math
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from yolo_encode.support.arrays import Array, to_torch
from yolo_encode.support.parallel import ordered_map

Item = TypeVar("Item")
Result = TypeVar("Result")
DeviceWork = Callable[[], list[Tensor]]

THREAD_NAME = "yolo-encode-loader"
_MAX_TASK_IMAGES = 8  # fewer tasks take the GIL less often, and shorter ones stop sooner
_MAX_SPARE_BUFFERS = 4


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

        def task(start: int) -> list[Result]:
            return [work(i) for i in range(count)[start : start + step]]

        parts = [self.submit(partial(task, start)) for start in range(0, count, step)]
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


class DeviceTransfer:
    """Leaves the device's work to the thread that takes the batch, which is safe on any device."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._spare: deque[NDArray[np.uint8]] = deque(maxlen=_MAX_SPARE_BUFFERS)

    def empty(self, *shape: int) -> Tensor:
        """Allocate uint8 on the host. Freed memory is reused, as touching new memory is slow."""
        try:
            memory = self._spare.pop()
        except IndexError:
            memory = np.empty(0, np.uint8)
        if len(memory) < math.prod(shape):
            memory = np.empty(math.prod(shape), np.uint8)
        array = np.ndarray(shape, np.uint8, buffer=memory)
        weakref.finalize(array, self._spare.append, memory)
        return torch.from_numpy(array)

    def schedule(self, work: DeviceWork) -> DeviceWork:
        """Arrange for `work` to run. The thread that takes the batch calls the result."""
        return work

    def upload(self, array: Array) -> Tensor:
        """Copy a host array to the device. Use this only inside scheduled work."""
        return torch.as_tensor(array, device=self.device)


class CudaTransfer(DeviceTransfer):
    """Works ahead on a separate stream, so that the copies overlap the training step."""

    def __init__(self, device: torch.device) -> None:
        index = torch.cuda.current_device() if device.index is None else device.index
        super().__init__(torch.device("cuda", index))
        self._stream = _side_stream(index)
        self._lock = threading.Lock()  # one batch at a time bounds the GPU's memory

    def empty(self, *shape: int) -> Tensor:
        """Allocate pinned memory, which torch reuses only once the copies from it are done."""
        # Pinning starts CUDA on the thread's current GPU, which in a new thread is the first.
        with torch.cuda.device(self.device):
            return torch.empty(shape, dtype=torch.uint8, device="cpu", pin_memory=True)

    def schedule(self, work: DeviceWork) -> DeviceWork:
        with self._lock, torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            tensors = work()
            done = self._stream.record_event()

        def receive() -> list[Tensor]:
            stream = torch.cuda.current_stream(self.device)
            stream.wait_event(done)  # the stream waits, and the host does not
            # Or else the next batch could be given their memory while this stream still reads it.
            for tensor in tensors:
                tensor.record_stream(stream)
            return tensors

        return receive

    def upload(self, array: Array) -> Tensor:
        pinned: Tensor = to_torch(array).pin_memory()
        return pinned.to(self.device, non_blocking=True)


@cache
def _side_stream(index: int) -> torch.cuda.Stream:
    """Keep one for each GPU. torch holds freed memory by stream, so each new one takes more."""
    return torch.cuda.Stream(index)  # type: ignore[no-untyped-call]
