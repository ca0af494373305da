"""Choosing between the CPU and a GPU for a build, and falling back when the GPU fails.

CUDA does not survive a fork. So a build never starts it in the caller's process, which may want
to fork workers of its own: the build's workers are forked first, and each starts CUDA for itself.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from yolo_encode.support import parallel
from yolo_encode.support.errors import DeviceError
from yolo_encode.support.text import count

Result = TypeVar("Result")

PAIRS_THAT_REPAY_A_GPU = 30_000_000
"""The pairs of a box and an anchor, in all views, that each core must have before `auto` uses a
GPU. Starting one takes about 3 s, and it then halves the time of encoding. A core takes about 6 s
for this many."""

MAX_GPU_WORKERS = 4
"""Each worker has a CUDA context of its own, which takes GPU memory and time to start."""


def cuda_driver() -> Any:
    """Load NVIDIA's driver library, if there is one. That starts nothing, and imports no torch."""
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


class Device:
    """What `--device` asked for, and what came of it."""

    def __init__(self, request: str) -> None:
        self._request, self._required = request, request.startswith("cuda")
        self._pid = os.getpid()
        self.on_gpu = False  # until it fails
        self._gpu: str | None = None  # torch's name for it, once it has been used
        self.note: str | None = None  # why `auto` encoded on the CPU of a machine with a GPU
        if self._required and cuda_driver() is None:
            raise self._refusal("this machine has no NVIDIA driver")

    @property
    def name(self) -> str:
        return self._gpu if self._gpu and self.on_gpu else "cpu"

    def choose(self, pairs: int) -> None:
        """Set `on_gpu` for that many pairs of a box and an anchor, before workers are forked."""
        self.on_gpu = self._required
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
        if self._request == "auto" and not hidden and cuda_driver() is not None:
            reason = _reason_to_idle(pairs)
            self.on_gpu = reason is None
            self.note = reason and f"The GPU was left idle: {reason}. --device cuda would use it."
        if self.on_gpu:
            # Once for all workers, and never in a thread: a fork during an import can deadlock.
            import array_api_compat.torch  # noqa: F401

    def run(self, work: Callable[[str | None], Result]) -> Result:
        """Call `work` with torch's name for the GPU, or with None for NumPy on the CPU.

        If the GPU fails under `auto`, this process goes on with the CPU for good.
        """
        if self.on_gpu:
            from torch.cuda import DeferredCudaCallError

            try:
                self._gpu = self._gpu or self._start_cuda()
                return work(self._gpu)
            # CUDA's errors, out of memory included; and that of a torch built without CUDA.
            except (RuntimeError, DeferredCudaCallError, AssertionError) as error:
                cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
                if self._required:
                    raise self._refusal(cause) from error
                self.on_gpu = False
                self.note = f"The GPU could not be used, so the CPU was: {cause}."
        return work(None)

    def record(self, worker: "Device") -> None:
        """Take over the state of a worker's copy. The first failure stands."""
        if self.on_gpu:
            self.on_gpu, self._gpu, self.note = worker.on_gpu, worker._gpu, worker.note

    def _start_cuda(self) -> str:
        import torch

        if os.getpid() != self._pid:
            torch.set_num_threads(1)  # torch's threads do not survive a fork either
        return _first_use(self._request if self._required else "cuda")

    def _refusal(self, cause: str) -> DeviceError:
        return DeviceError(f"--device {self._request}: {cause}. Use --device cpu or auto.")


def _reason_to_idle(pairs: int) -> str | None:
    cores = parallel.cores()
    # In the time of a pair on one core. With many cores, the GPU's few workers save nothing.
    on_gpu = (PAIRS_THAT_REPAY_A_GPU + pairs / min(cores, MAX_GPU_WORKERS)) / 2
    if on_gpu > pairs / cores:
        return f"it takes longer to start than it would save on {count(cores, 'core')}"
    if not workers_can_start_cuda():
        # Threads of one process wait for each other's GIL, and were never faster than the CPU.
        return "this process cannot fork workers that start CUDA, and the CPU is faster without"
    return None


def workers_can_start_cuda() -> bool:
    # Until something in this process has started the driver, it answers every call with an error.
    started = cuda_driver().cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0
    return parallel.can_fork() and not started


def _first_use(device: str) -> str:
    import torch

    return str(torch.arange(2, device=device).sort().values.device)
