"""Choosing where to encode, and leaving a GPU that fails."""

import ctypes
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from yolo_encode.support.errors import DeviceError

Result = TypeVar("Result")


def cuda_driver() -> Any:
    """NVIDIA's driver library, or None. Asking it spares a CPU machine the import of torch."""
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


class Device:
    """What `--device` asked for, and what came of it."""

    def __init__(self, request: str) -> None:
        self._request = request
        self._gpu: str | None = None
        self._failure: str | None = None
        self._starting: threading.Thread | None = None
        if request.startswith("cuda") and cuda_driver() is None:
            raise self._refusal("this machine has no NVIDIA driver")

    @property
    def name(self) -> str:
        return self._gpu or "cpu"

    @property
    def note(self) -> str | None:
        """Why `auto` went on with the CPU on a machine that has a GPU."""
        return self._failure and f"The GPU could not be used, so the CPU was: {self._failure}"

    def start(self) -> None:
        """Begin the seconds that torch and CUDA need, so that parsing hides them."""
        if self._request != "cpu" and (driver := cuda_driver()) is not None:
            self._starting = threading.Thread(target=self._connect, args=(driver,))
            self._starting.start()

    def wait(self) -> str | None:
        """The GPU's name for torch, or None for NumPy on the CPU."""
        if self._starting:
            self._starting.join()
        if self._gpu is None and self._request.startswith("cuda"):
            raise self._refusal(self._failure or "the NVIDIA driver shows no GPU")
        return self._gpu

    def run(self, work: Callable[[str | None], Result]) -> Result:
        """Call `work` with the device. If the GPU fails under `auto`, move to the CPU for good."""
        if gpu := self.wait():
            try:
                return work(gpu)
            except RuntimeError as error:  # torch's CUDA errors, out of memory included
                self._failure, self._gpu = _first_line(error), None
        return work(self.wait())

    def _connect(self, driver: Any) -> None:
        found = ctypes.c_int()
        status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(found))
        no_device = 100  # CUDA_ERROR_NO_DEVICE, also when CUDA_VISIBLE_DEVICES hides them all
        if status not in (0, no_device):
            self._failure = f"the NVIDIA driver answered with error {status}"
        elif found.value:
            try:
                self._gpu = _first_use("cuda" if self._request == "auto" else self._request)
            except Exception as error:  # a CPU build of torch raises AssertionError
                self._failure = _first_line(error)

    def _refusal(self, cause: str) -> DeviceError:
        return DeviceError(f"--device {self._request}: {cause}. Use --device cpu or auto.")


def _first_use(device: str) -> str:
    import torch

    return str(torch.arange(2, device=device).sort().values.device)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
