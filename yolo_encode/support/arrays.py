"""The seam between NumPy and torch. All other array code is written once, against `xp`."""

from typing import Any

import numpy as np
from array_api_compat import array_namespace
from numpy.typing import NDArray

Array = Any
"""A NumPy array or a torch tensor."""

_ODD = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it spreads a number's bits


def namespace(array: Array) -> Any:
    # NumPy follows the standard by itself, and importing its wrapper takes 0.1 s.
    return np if isinstance(array, np.ndarray) else array_namespace(array)


def to_numpy(array: Array) -> NDArray[Any]:
    """The values on the host, without a copy if they are there already."""
    return np.asarray(array.detach().cpu() if hasattr(array, "detach") else array)


def to_host(array: Array) -> NDArray[Any]:
    """`to_numpy` for large results: from a GPU they come fastest into pinned memory."""
    if not getattr(array, "is_cuda", False):
        return to_numpy(array)
    import torch

    return torch.empty(array.shape, dtype=array.dtype, pin_memory=True).copy_(array).numpy()


def to_torch(array: Array) -> Array:
    import torch

    return torch.from_numpy(array) if isinstance(array, np.ndarray) else array


def on_device(array: NDArray[Any], device: Any) -> Array:
    """`array` itself for the device None, and otherwise a torch copy on that device."""
    if device is None:
        return array
    import torch

    return torch.tensor(array, device=device)


def device_of(array: Array) -> Any:
    """The device as `on_device` takes it."""
    return None if isinstance(array, np.ndarray) else array.device


def groups(offsets: Array, total: int) -> Array:
    """For each of `total` items, the i with `offsets[i] <= item < offsets[i + 1]`."""
    if isinstance(offsets, np.ndarray):
        return np.repeat(np.arange(len(offsets) - 1), offsets[1:] - offsets[:-1])
    import torch

    # Told the total, torch does not stop to ask the GPU for it.
    return torch.repeat_interleave(offsets.diff(), output_size=total)


def ranges(
    starts: NDArray[np.int64], stops: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Every number from each start up to its stop, after the place of that start."""
    offsets = np.cumulative_sum(stops - starts, include_initial=True)
    owner = groups(offsets, offsets[-1])
    return owner, np.arange(offsets[-1]) + (starts - offsets[:-1])[owner]


def hashed(*columns: NDArray[np.integer]) -> NDArray[np.uint64]:
    """One number for each row of these columns."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        keys = (keys + column.astype(np.uint64) + 1) * _ODD
        keys ^= keys >> 32
    return keys


def put_runs(target: Array, starts: Array, runs: Array) -> None:
    """Write each row of `runs` into the flat `target` at its start. Runs must not overlap."""
    width = runs.shape[1]
    if not len(starts):
        return
    if isinstance(target, np.ndarray):
        # Seen as one opaque item, a run is copied whole, several times faster.
        item = np.dtype((np.void, width * target.itemsize))
        windows = np.ndarray(len(target) - width + 1, item, target, strides=target.strides)
        windows[starts] = runs.view(item)[:, 0]
    else:
        target[starts[:, None] + namespace(target).arange(width, device=target.device)] = runs
