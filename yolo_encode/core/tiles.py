"""The square tiles that cover an image. The build and prediction cut them alike."""

import numpy as np
from numpy.typing import NDArray

from yolo_encode.core.views import Size


def tile_starts(length: int, tile: int, overlap: float) -> NDArray[np.int64]:
    """List where the tiles start along one side. The last moves inwards, to end with the image."""
    last, step = max(length - tile, 0), max(tile - round(tile * overlap), 1)
    return np.append(np.arange(0, last, step), last)


def tile_windows(size: Size, tile: int, overlap: float) -> NDArray[np.int64]:
    """List the tiles of an image as `[T, 4]` x1, y1, x2, y2 in its pixels, row by row.

    Each is `tile` px a side, so it reaches past the right or bottom edge of a smaller image.
    """
    x, y = np.meshgrid(*(tile_starts(length, tile, overlap) for length in size))
    return np.stack([x, y, x + tile, y + tile], axis=-1).reshape(-1, 4)


def cut_tile(image: NDArray[np.uint8], window: NDArray[np.int64], fill: int) -> NDArray[np.uint8]:
    """Return a window of an `[h, w, 3]` image, with `fill` where it reaches past the image.

    A window that lies inside is not copied.
    """
    x1, y1, x2, y2 = window.tolist()
    crop = image[y1:y2, x1:x2]
    bottom, right = y2 - y1 - crop.shape[0], x2 - x1 - crop.shape[1]
    if bottom or right:
        return np.pad(crop, [(0, bottom), (0, right), (0, 0)], constant_values=fill)
    return crop
