"""From the thread that makes a batch to the device, and to the thread that uses it."""

import math
import threading
import weakref
from collections import deque
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray

from yolo_encode.support.arrays import Array, to_torch
from yolo_encode.training.batch import Batch

_MOST_SPARE = 4


class Sender:
    """Leaves the device's work to the thread that takes the batch, which is safe on any device."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._spare: deque[NDArray[np.uint8]] = deque(maxlen=_MOST_SPARE)

    def empty(self, *shape: int) -> torch.Tensor:
        """uint8 on the host. Its memory is used again once nothing refers to it any more, as
        touching new memory can take as long as painting it."""
        try:
            memory = self._spare.pop()
        except IndexError:
            memory = np.empty(0, np.uint8)
        if len(memory) < math.prod(shape):
            memory = np.empty(math.prod(shape), np.uint8)
        array = np.ndarray(shape, np.uint8, buffer=memory)
        weakref.finalize(array, self._spare.append, memory)
        return torch.from_numpy(array)

    def send(self, make: Callable[[], Batch]) -> Callable[[], Batch]:
        """`make` does the device's work. The thread that uses the batch calls what this returns."""
        return make

    def copied(self, array: Array) -> Array:
        """A host array as a tensor on the device. Only for use inside `make`."""
        return to_torch(array).to(self.device)


class CudaSender(Sender):
    """Works ahead on a stream of its own, so that the copies overlap the training step."""

    def __init__(self, device: torch.device) -> None:
        index = torch.cuda.current_device() if device.index is None else device.index
        super().__init__(torch.device("cuda", index))
        self._stream = _stream(index)
        self._one_at_a_time = threading.Lock()  # bounds the GPU's memory

    def empty(self, *shape: int) -> torch.Tensor:
        """Pinned. torch uses it again only once the copies from it are done."""
        # Pinning starts CUDA on the thread's current GPU, which in a new thread is the first.
        with torch.cuda.device(self.device):
            return torch.empty(shape, dtype=torch.uint8, device="cpu", pin_memory=True)

    def send(self, make: Callable[[], Batch]) -> Callable[[], Batch]:
        with self._one_at_a_time, torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            batch = make()
            done = self._stream.record_event()

        def received() -> Batch:
            stream = torch.cuda.current_stream(self.device)
            stream.wait_event(done)  # the stream waits, and the host does not
            # Or else the next batch could be given their memory while this stream still reads it.
            for tensor in (batch.images, batch.rows.table, batch.rows.offsets, *batch.boxes):
                tensor.record_stream(stream)
            return batch

        return received

    def copied(self, array: Array) -> Array:
        return to_torch(array).pin_memory().to(self.device, non_blocking=True)


@cache
def _stream(index: int) -> torch.cuda.Stream:
    """One for each GPU. torch keeps freed memory by stream, so each new one would take more."""
    return torch.cuda.Stream(index)  # type: ignore[no-untyped-call]


def sender_to(device: torch.device) -> Sender:
    return CudaSender(device) if device.type == "cuda" else Sender(device)
