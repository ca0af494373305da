"""The box around a segmentation, for annotations that have no bbox."""

import math
from typing import Any

import msgspec
import numpy as np
from pycocotools import mask

_NO_BOX = [math.nan] * 4


class _Rle(msgspec.Struct):
    size: tuple[int, int]
    counts: list[int] | str


_DECODER = msgspec.json.Decoder(_Rle | list[list[float] | float], strict=False)


def enclosing_box(segmentation: msgspec.Raw) -> list[float]:
    """`[x, y, w, h]`, or NaN where the segmentation is missing or damaged."""
    try:
        shape = _DECODER.decode(segmentation)
        return _around_rle(shape) if isinstance(shape, _Rle) else _around_polygons(shape)
    except (ValueError, OverflowError):
        return _NO_BOX


def _around_polygons(polygons: list[Any]) -> list[float]:
    """From the corners themselves: drawing the mask first would round them to pixels."""
    points = np.hstack(polygons).reshape(-1, 2)
    (x1, y1), (x2, y2) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
    return [x1, y1, x2 - x1, y2 - y1]


def _around_rle(rle: _Rle) -> list[float]:
    # pycocotools trusts its input in C, so nothing that could crash it may pass.
    height, width = rle.size
    if min(rle.size) < 1 or height * width >= 1 << 32 or not rle.counts:
        return _NO_BOX
    if isinstance(rle.counts, str):
        # Each run is a string of characters from "0" to "o", whose last is below "P".
        if min(rle.counts) < "0" or max(rle.counts) > "o" or rle.counts[-1] >= "P":
            return _NO_BOX
        packed: Any = {"size": [height, width], "counts": rle.counts.encode()}
    elif min(rle.counts) < 0 or sum(rle.counts) > height * width:
        return _NO_BOX
    else:
        packed = mask.frPyObjects({"size": [height, width], "counts": rle.counts}, height, width)
    box: list[float] = mask.toBbox(packed).tolist()
    return box
