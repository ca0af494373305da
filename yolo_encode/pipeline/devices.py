"""Choosing where to encode, and leaving a GPU that fails.

CUDA does not survive a fork. So a build never starts it in the caller's process, which may want
to fork workers of its own: the build's workers are forked first, and each starts CUDA for itself.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from yolo_encode.support import parallel
from yolo_encode.support.errors import DeviceError
from yolo_encode.support.text import count

Result = TypeVar("Result")

PAIRS_THAT_REPAY_A_GPU = 30_000_000
"""The pairs of a box and an anchor, in all views, that each core must have before `auto` uses a
GPU. Starting one takes about 3 s, and it then halves the time of encoding. A core takes about 6 s
for this many."""


def cuda_driver() -> Any:
    """NVIDIA's driver library, or None. Loading it starts nothing, and imports no torch."""
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


class Outcome(NamedTuple):
    """Where a worker has encoded so far."""

    gpu: str | None = None
    failure: str | None = None


class Device:
    """What `--device` asked for, and what came of it."""

    def __init__(self, request: str) -> None:
        self._request, self._demanded = request, request.startswith("cuda")
        self._importing: threading.Thread | None = None
        self._process = os.getpid()
        self._idle: str | None = None
        self.on_gpu = False
        self.outcome = Outcome()
        if self._demanded and cuda_driver() is None:
            raise self._refusal("this machine has no NVIDIA driver")

    @property
    def name(self) -> str:
        return "cpu" if self.outcome.failure else self.outcome.gpu or "cpu"

    @property
    def note(self) -> str | None:
        """Why `auto` encoded on the CPU of a machine that has a GPU."""
        if self.outcome.failure:
            return f"The GPU could not be used, so the CPU was: {self.outcome.failure}."
        return self._idle and f"The GPU was left idle: {self._idle}. --device cuda would use it."

    def start(self, pairs: int = 0) -> None:
        """Import torch while the sources are parsed, if about that much work would use a GPU."""
        if self._demanded or (self._offers_a_gpu() and not _reason_to_idle(pairs)):
            self._importing = threading.Thread(target=_import_torch)
            self._importing.start()

    def choose(self, pairs: int) -> None:
        """Settle `on_gpu` for that many pairs of a box and an anchor, before workers are forked."""
        if self._importing:
            self._importing.join()
        if self._offers_a_gpu():
            self._idle = _reason_to_idle(pairs)
            self.on_gpu = self._idle is None
        if self._demanded or self.on_gpu:
            self.on_gpu = True
            _import_torch()

    @property
    def in_workers(self) -> bool:
        """False if the GPU can only be reached from this process."""
        return not self.on_gpu or _workers_can_start_cuda()

    def run(self, work: Callable[[str | None], Result]) -> Result:
        """Call `work` with torch's name for the GPU, or with None for NumPy on the CPU.

        If the GPU fails under `auto`, this process goes on with the CPU for good.
        """
        if self.on_gpu and not self.outcome.failure:
            try:
                self.outcome = Outcome(self.outcome.gpu or self._connect())
                return work(self.outcome.gpu)
            # CUDA's errors, out of memory included; and that of a torch built without CUDA.
            except (RuntimeError, AssertionError) as error:
                cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
                if self._demanded:
                    raise self._refusal(cause) from None
                self.outcome = Outcome(failure=cause)
        return work(None)

    def record(self, outcome: Outcome) -> None:
        """Take in a worker's outcome."""
        known = self.outcome
        self.outcome = Outcome(known.gpu or outcome.gpu, known.failure or outcome.failure)

    def _offers_a_gpu(self) -> bool:
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
        return self._request == "auto" and not hidden and cuda_driver() is not None

    def _connect(self) -> str:
        import torch

        if os.getpid() != self._process:
            torch.set_num_threads(1)  # torch's threads do not survive a fork either
        return _first_use(self._request if self._demanded else "cuda")

    def _refusal(self, cause: str) -> DeviceError:
        return DeviceError(f"--device {self._request}: {cause}. Use --device cpu or auto.")


def _reason_to_idle(pairs: int) -> str | None:
    cores = parallel.cores()
    if pairs < PAIRS_THAT_REPAY_A_GPU * cores:
        return f"it takes longer to start than it would save on {count(cores, 'core')}"
    if not _workers_can_start_cuda():
        # Threads of one process wait for each other's GIL, and were never faster than the CPU.
        return "this process cannot fork workers that start CUDA, and the CPU is faster without"
    return None


def _workers_can_start_cuda() -> bool:
    # Until something in this process has started the driver, it answers every call with an error.
    started = cuda_driver().cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0
    return parallel.can_fork() and not started


def _import_torch() -> None:
    import array_api_compat.torch  # noqa: F401


def _first_use(device: str) -> str:
    import torch

    return str(torch.arange(2, device=device).sort().values.device)
