"""Batches made ahead of their use: in threads, and on a CUDA stream of their own."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from yolo_encode.training.batch import Batch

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


class Sent(NamedTuple):
    """A batch whose device may still be working on it."""

    batch: Batch
    done: torch.cuda.Event | None

    def received(self) -> Batch:
        """Call this in the thread that uses the batch. Its stream waits, and the host does not."""
        batch = self.batch
        if self.done is not None:
            stream = torch.cuda.current_stream(batch.images.device)
            stream.wait_event(self.done)
            # Or else the next batch could be given their memory while this stream still reads it.
            for tensor in (batch.images, batch.rows.table, batch.rows.offsets, *batch.boxes):
                tensor.record_stream(stream)
        return batch


class Sender:
    """Does a background thread's work on a device."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.pins = device, device.type == "cuda"
        self._stream: torch.cuda.Stream | None = None
        if self.pins:
            self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._one_at_a_time = threading.Lock()  # bounds the device's memory

    def empty(self, *shape: int) -> torch.Tensor:
        """uint8 host memory that can be copied to the device while the host goes on."""
        if self.device.type == "cpu":
            return torch.from_numpy(np.empty(shape, np.uint8))  # NumPy asks for huge pages
        # Pinning starts CUDA on the thread's current GPU, which would otherwise be the first.
        with torch.cuda.device(self.device) if self.pins else nullcontext():
            return torch.empty(shape, dtype=torch.uint8, device="cpu", pin_memory=self.pins)

    def send(self, make: Callable[[], Batch]) -> Sent:
        with self._one_at_a_time:
            if self._stream is None:
                return Sent(make(), None)
            with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
                return Sent(make(), self._stream.record_event())


@cache
def _sender(device: torch.device) -> Sender:
    return Sender(device)


def sender_to(device: torch.device) -> Sender:
    """One for each device. torch keeps freed memory by stream, so each new one would add more."""
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    return _sender(device)
