"""A batch's augmentation applied to its pixels on the CPU, an image at a time, without the GIL."""

import math
import threading
from collections.abc import Sequence

import cv2
import numpy as np

from yolo_encode.images.decoding import Pixels
from yolo_encode.images.resizing import PADDING
from yolo_encode.training.augmentation.params import NO_TILE, AugmentParams, Floats, affine, bounds

_HALF = np.full(2, 0.5)
_LINEAR = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
_NEAREST = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
_buffers = threading.local()


class OpenCVRenderer:
    """Warps the crop that shows of each tile straight into its region of the output image.

    The crop is first copied into four channels. The warp takes a third as long on pixels that are
    in the CPU's cache, and two thirds of that when each is one 32-bit word.
    """

    def __init__(self, params: AugmentParams, pool: Sequence[Pixels]) -> None:
        self._params = params
        sizes = np.array([image.shape[1::-1] for image in pool])[params.source]
        to_source = affine(sizes, 0) @ np.linalg.inv(params.tile_maps)

        # A region has the pixels whose centres lie in the box around its tile.
        around = np.ceil(bounds(params.tile_maps, _HALF, _HALF) - 0.5)
        regions = around.clip(0, [*params.size, *params.size]).astype(int)
        start, end = regions[..., :2], regions[..., 2:]
        # A crop has a pixel more on each side, for the interpolation.
        shown = bounds(to_source, (start + end) / 2, (end - start) / 2)
        low = (np.floor(shown[..., :2]) - 1).clip(0, sizes).astype(int)
        high = (np.ceil(shown[..., 2:]) + 1).clip(0, sizes).astype(int)
        shows = (params.source != NO_TILE) & ((end > start) & (high > low)).all(axis=-1)

        # OpenCV counts from the centre of the first pixel, on both sides.
        from_region = affine(np.ones_like(start), start + 0.5)
        to_crop = affine(np.ones_like(low), -low - 0.5)
        maps = (to_crop @ to_source @ from_region)[..., :2, :]

        # For each layer: the crop of each tile that shows, the map to it, and the tile's region.
        self._tiles: list[list[tuple[Pixels, Floats, list[int]]]] = [[] for _ in params.image]
        table = np.concatenate([params.source[..., None], low, high, regions], axis=-1)[shows]
        rows = zip(np.nonzero(shows)[0].tolist(), maps[shows], table.tolist(), strict=True)
        for layer, matrix, (source, x1, y1, x2, y2, *region) in rows:
            self._tiles[layer].append((pool[source][y1:y2, x1:x2], matrix, region))
        self._last_layer = {image: layer for layer, image in enumerate(params.image.tolist())}

    def render(self, index: int, out: Pixels) -> None:
        """Write one image of the batch into the `[3, H, W]` planes `out`."""
        params, shape = self._params, out.shape[1:]
        self._draw_layer(index, canvas := _buffer("canvas", *shape, 4))
        if (layer := self._last_layer[index]) != index:
            self._draw_layer(layer, mixed := _buffer("mixed", *shape, 4))
            weight = params.weight[layer]
            cv2.addWeighted(canvas, 1 - weight, mixed, weight, 0, dst=canvas)
        # `transform` is quick only from three channels to three. It reuses memory that is cached.
        rgb = cv2.cvtColor(canvas, cv2.COLOR_RGBA2RGB, _buffer("crop", *shape, 3))
        cv2.split(cv2.transform(rgb, params.colour[index], _buffer("canvas", *shape, 3)), [*out])
        if params.white[index] < 255:
            _brighten(out, int(params.white[index]))

    def _draw_layer(self, layer: int, canvas: Pixels) -> None:
        canvas.fill(PADDING)
        warp = _warp_slanted if self._params.slanted else _warp
        for pixels, to_crop, (x1, y1, x2, y2) in self._tiles[layer]:
            crop = _buffer("crop", *pixels.shape[:2], 4)
            cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA, crop)
            warp(crop, to_crop, canvas[y1:y2, x1:x2])


def _buffer(name: str, *shape: int) -> Pixels:
    """Reuse this thread's memory, as touching new memory can take longer than the work on it."""
    memory = getattr(_buffers, name, b"")
    if len(memory) < math.prod(shape):
        setattr(_buffers, name, memory := np.empty(math.prod(shape), np.uint8))
    return np.ndarray(shape, np.uint8, memory)


def _warp(crop: Pixels, to_crop: Floats, region: Pixels) -> None:
    size = region.shape[1], region.shape[0]
    # Repeating the image's edge keeps a dark or grey line from showing between tiles.
    cv2.warpAffine(crop, to_crop, size, region, _LINEAR, cv2.BORDER_REPLICATE)


def _warp_slanted(crop: Pixels, to_crop: Floats, region: Pixels) -> None:
    """Warp a tile that covers only some of its region."""
    height, width, _ = region.shape
    _warp(crop, to_crop, warped := _buffer("warped", *region.shape))
    ones = np.ones(crop.shape[:2], np.uint8)
    cv2.copyTo(warped, cv2.warpAffine(ones, to_crop, (width, height), flags=_NEAREST), region)


def _brighten(planes: Pixels, white: int) -> None:
    """Scale each pixel by 255 over `white`, or over its highest channel if that is more."""
    divisor = _buffer("divisor", *planes.shape[1:])
    divisor.fill(white)
    for plane in planes:
        cv2.max(divisor, plane, divisor)
    for plane in planes:
        cv2.divide(plane, divisor, plane, 255)
