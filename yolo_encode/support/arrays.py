"""Array helpers for NumPy and torch alike. All other array code is written once, against `xp`."""

from typing import Any

import numpy as np
from array_api_compat import array_namespace
from numpy.typing import NDArray

Array = Any
"""A NumPy array or a torch tensor."""

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it spreads a number's bits


def namespace(array: Array) -> Any:
    # NumPy follows the standard by itself, and importing its wrapper takes 0.1 s.
    return np if isinstance(array, np.ndarray) else array_namespace(array)


def to_numpy(array: Array) -> NDArray[Any]:
    """Bring the values to the host, without a copy if they are there already."""
    return np.asarray(array.detach().cpu() if hasattr(array, "detach") else array)


def to_host(array: Array) -> NDArray[Any]:
    """Bring a large result to the host. From a GPU it comes fastest into pinned memory."""
    if not getattr(array, "is_cuda", False):
        return to_numpy(array)
    import torch

    # The caller may have made a GPU torch's default device.
    pinned = torch.empty(array.shape, dtype=array.dtype, device="cpu", pin_memory=True)
    return pinned.copy_(array).numpy()


def to_torch(array: Array) -> Array:
    import torch

    return torch.from_numpy(array) if isinstance(array, np.ndarray) else array


def on_device(array: NDArray[Any], device: Any) -> Array:
    """Copy an array to a torch device. The device None stands for NumPy, and copies nothing."""
    if device is None:
        return array
    import torch

    return torch.tensor(array, device=device)


def device_of(array: Array) -> Any:
    """Get an array's device as `on_device` takes it."""
    return None if isinstance(array, np.ndarray) else array.device


def groups(offsets: Array, total: int) -> Array:
    """Find, for each of `total` items, the i with `offsets[i] <= item < offsets[i + 1]`."""
    if isinstance(offsets, np.ndarray):
        return np.repeat(np.arange(len(offsets) - 1), offsets[1:] - offsets[:-1])
    import torch

    # Told the total, torch does not stop to ask the GPU for it.
    return torch.repeat_interleave(offsets.diff(), output_size=total)


def ranges(
    starts: NDArray[np.int64], stops: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Concatenate the ranges from each start to its stop, as (which range, number) columns."""
    offsets = np.cumulative_sum(stops - starts, include_initial=True)
    group = groups(offsets, offsets[-1])
    return group, np.arange(offsets[-1]) + (starts - offsets[:-1])[group]


def crosstab(row: Array, column: Array, rows: int, columns: int) -> NDArray[np.int64]:
    """Count, as `[rows, columns]`, how often each pair of a `row` and a `column` occurs."""
    cells = row.astype(np.int64, copy=False) * columns + column
    return np.bincount(cells, minlength=rows * columns).reshape(rows, columns)


def hash_rows(*columns: NDArray[np.integer]) -> NDArray[np.uint64]:
    """Hash each row of these columns to one number."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        keys = (keys + column.astype(np.uint64) + 1) * _GOLDEN_RATIO
        keys ^= keys >> 32
    return keys


def put_runs(target: Array, starts: Array, runs: Array) -> None:
    """Write each row of `runs` into the flat `target` at its start. Runs must not overlap."""
    width = runs.shape[1]
    if not len(starts):
        return
    if isinstance(target, np.ndarray):
        # NumPy copies a short row several times faster as one opaque item.
        items = runs.view((np.void, width * runs.itemsize))[:, 0]
        windows = np.ndarray(len(target) - width + 1, items.dtype, target, strides=target.strides)
        windows[starts] = items
    else:
        target[starts[:, None] + namespace(target).arange(width, device=target.device)] = runs
