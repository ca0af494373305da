"""The box around a segmentation."""

import math
from typing import Any

import msgspec
import numpy as np

_NO_BOX = [math.nan] * 4


class _Rle(msgspec.Struct):
    size: tuple[int, int]
    counts: list[int] | str


_POLYGONS = msgspec.json.Decoder(list[list[float] | float], strict=False)
_RLE = msgspec.json.Decoder(_Rle, strict=False)


def enclosing_box(segmentation: msgspec.Raw) -> list[float]:
    """x1, y1, x2, y2, or NaN where the segmentation is missing or damaged."""
    try:
        return _around_rle(_RLE.decode(segmentation))
    except (ValueError, OverflowError):
        return around_polygons(segmentation)


def around_polygons(segmentation: msgspec.Raw) -> list[float]:
    """From the corners themselves: drawing the mask first would round them to pixels."""
    try:
        points = np.hstack(_POLYGONS.decode(segmentation)).reshape(-1, 2)
        return [*points.min(axis=0).tolist(), *points.max(axis=0).tolist()]
    except ValueError:
        return _NO_BOX


def _around_rle(rle: _Rle) -> list[float]:
    from pycocotools import mask  # few files need it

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
    x, y, w, h = mask.toBbox(packed).tolist()
    return [x, y, x + w, y + h]
