"""A batch's augmentation applied to its pixels: by OpenCV on the CPU, or by torch on any device."""

import math
import threading
from collections.abc import Callable, Sequence

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, grid_sample

from yolo_encode.core.views import Size
from yolo_encode.images.decoding import Pixels
from yolo_encode.images.resizing import PADDING
from yolo_encode.support.arrays import Array
from yolo_encode.training.augmentation.params import NO_TILE, AugmentParams, Floats, affine

_HALF = np.full(2, 0.5)
_LINEAR = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
_NEAREST = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
_MAX_PIXELS = 1 << 23  # in one pass of torch, where each takes about 100 bytes
_buffers = threading.local()


class OpenCVRenderer:
    """Warps the crop that shows of each tile straight into its region of the output image.

    The crop is first copied into four channels. The warp takes a third as long on pixels that are
    in the CPU's cache, and two thirds of that when each is one 32-bit word. Rows that show no tile
    are only filled.
    """

    def __init__(self, params: AugmentParams, pool: Sequence[Pixels]) -> None:
        self._params = params
        sizes = np.array([image.shape[1::-1] for image in pool])[params.source]
        to_source = affine(sizes, 0) @ np.linalg.inv(params.tile_maps)

        # A region has the pixels whose centres lie in the box around its tile.
        around = np.ceil(_bounds(params.tile_maps, _HALF, _HALF) - 0.5)
        start, end = around.clip(0, params.size).astype(int)
        # A crop has a pixel more on each side, for the interpolation.
        shown = _bounds(to_source, (start + end) / 2, (end - start) / 2)
        low, high = np.clip([np.floor(shown[0]) - 1, np.ceil(shown[1]) + 1], 0, sizes).astype(int)
        shows = (params.source != NO_TILE) & ((end > start) & (high > low)).all(axis=-1)
        # OpenCV counts from the centre of the first pixel, on both sides.
        maps = (affine(1, -low - 0.5) @ to_source @ affine(1, start + 0.5))[..., :2, :]

        # For each layer: the crop of each tile that shows, the map to it, and the tile's region.
        self._tiles: list[list[tuple[Pixels, Floats, list[int]]]] = [[] for _ in params.image]
        table = np.concatenate([params.source[..., None], low, high, start, end], axis=-1)[shows]
        rows = zip(np.nonzero(shows)[0].tolist(), maps[shows], table.tolist(), strict=True)
        for layer, matrix, (source, x1, y1, x2, y2, *region) in rows:
            self._tiles[layer].append((pool[source][y1:y2, x1:x2], matrix, region))
        self._last_layer = {image: layer for layer, image in enumerate(params.image.tolist())}

    def render(self, index: int, out: Pixels) -> None:
        """Write one image of the batch into the `[3, H, W]` planes `out`."""
        params, last_layer = self._params, self._last_layer[index]
        # One row of padding is drawn too on each side, so that its new colour can be copied.
        regions = [region for *_, region in self._tiles[index] + self._tiles[last_layer]]
        top = max(min((region[1] for region in regions), default=0) - 1, 0)
        bottom = min(max((region[3] for region in regions), default=0) + 1, params.size[1])
        canvas = self._draw_layer(index, top, bottom, "canvas")
        if last_layer != index:
            mixed = self._draw_layer(last_layer, top, bottom, "mixed")
            weight = params.weight[last_layer]
            cv2.addWeighted(canvas, 1 - weight, mixed, weight, 0, dst=canvas)
        _recolour(canvas, params.colour[index], params.white[index], [*out[:, top:bottom]])
        out[:, :top], out[:, bottom:] = out[:, top, None], out[:, bottom - 1, None]

    def _draw_layer(self, layer: int, top: int, bottom: int, buffer_name: str) -> Pixels:
        canvas = _buffer(buffer_name, bottom - top, self._params.size[0], 4)
        canvas.fill(PADDING)
        warp = _warp_slanted if self._params.slanted else _warp
        for pixels, to_crop, (x1, y1, x2, y2) in self._tiles[layer]:
            cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA, crop := _buffer("crop", *pixels.shape[:2], 4))
            warp(crop, to_crop, canvas[y1 - top : y2 - top, x1:x2])
        return canvas


def _bounds(maps: Floats, centre: Floats, half: Floats) -> Floats:
    """Map rectangles of `[..., 2]` centres and half sides, and enclose each: `[2, ..., 2]`."""
    x, y, offset = (maps[..., :2, column] for column in range(3))
    mapped = x * centre[..., :1] + y * centre[..., 1:] + offset
    reach = np.abs(x) * half[..., :1] + np.abs(y) * half[..., 1:]
    return np.array([mapped - reach, mapped + reach])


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


def _recolour(canvas: Pixels, colour: Floats, white: float, planes: Sequence[Pixels]) -> None:
    # `transform` is quick only from three channels to three. It reuses memory that is cached.
    rgb = cv2.cvtColor(canvas, cv2.COLOR_RGBA2RGB, _buffer("crop", *canvas.shape[:2], 3))
    red, green, blue = cv2.split(cv2.transform(rgb, colour, _buffer("canvas", *rgb.shape)), planes)
    if white < 255:
        divisor = cv2.max(red, green, _buffer("crop", *red.shape))
        cv2.max(cv2.max(divisor, blue, divisor), float(white), divisor)
        for plane in planes:
            cv2.divide(plane, divisor, plane, 255)


def render_batch(
    params: AugmentParams, source_image: Callable[[int], Tensor], upload: Callable[[Array], Tensor]
) -> Tensor:
    """Make uint8 `[B, 3, H, W]` on the source images' device, without waiting for it."""
    (width, height), batch_size = params.size, len(params.colour)
    (atlas, tile_table), mixed = _atlas(params, source_image), params.image[batch_size:]
    geometry = np.linalg.inv(params.to_output)[:, :2], tile_table
    tables = *geometry, params.weight, params.colour, params.white
    to_plane, tiles, weight, colour, white = (upload(np.float32(table)) for table in tables)
    mixed_on_device = upload(mixed)

    def sample_layers(start: int, stop: int) -> Tensor:
        """Sample float32 `[n, 3, H * W]`."""
        grid, outside = _grid(to_plane[start:stop], tiles[start:stop], params.size)
        pixels = grid_sample(atlas, grid[None], align_corners=False)
        return pixels[0].masked_fill_(outside, PADDING).transpose(0, 1)

    out = torch.empty((batch_size, 3, height * width), dtype=torch.uint8, device=atlas.device)
    chunk = max(_MAX_PIXELS // (width * height), 1)
    for start in range(0, batch_size, chunk):
        stop = min(start + chunk, batch_size)
        pixels = sample_layers(start, stop)
        first, last = np.searchsorted(mixed, [start, stop]).tolist()
        if last > first:
            images = mixed_on_device[first:last] - start
            first, last = batch_size + first, batch_size + last
            blend = weight[first:last, None, None]
            pixels[images] = pixels[images].lerp_(sample_layers(first, last), blend)
        out[start:stop] = _recolour_batch(pixels, colour[start:stop], white[start:stop])
    return out.view(batch_size, 3, height, width)


def _recolour_batch(pixels: Tensor, colour: Tensor, white: Tensor) -> Tensor:
    # Not `colour @ pixels`, which autocast or TF32 would do at a lower precision.
    (red, green, blue), (by_red, by_green, by_blue) = pixels.chunk(3, 1), colour.chunk(3, 2)
    pixels = (by_red * red).addcmul_(by_green, green).addcmul_(by_blue, blue).clamp_(0, 255)
    divisor = pixels.amax(dim=1, keepdim=True).clamp_(min=white[:, None, None])
    return pixels.mul_(255 / divisor).round_()


def _atlas(params: AugmentParams, source_image: Callable[[int], Tensor]) -> tuple[Tensor, Floats]:
    """Put the source images one below the other, so that one `grid_sample` can read from all.

    Returns:
        That float32 `[1, 3, h, w]` atlas, and `[L, 4, 10]`: five pairs of x and y for each tile.
        They are its sides in the plane, and then in grid_sample's units of -1 to 1: the factor and
        offset from the plane, and the centres of its first and last pixels.
    """
    used = np.unique(params.source[params.source != NO_TILE])
    images = [source_image(index) for index in used.tolist()]
    sizes = np.array([image.shape[1::-1] for image in images])
    tops = np.cumulative_sum(sizes[:, 1], include_initial=True)
    width, height = int(sizes[:, 0].max()), int(tops[-1])
    # Rounding can let a trace of what lies beside an image through.
    atlas = images[0].new_full((height, width, 3), PADDING, dtype=torch.float32)
    for image, top in zip(images, tops.tolist(), strict=False):
        atlas[top : top + image.shape[0], : image.shape[1]] = image

    position = np.searchsorted(used, params.source)
    sizes, tops, pixel = sizes[position], tops[position], np.divide(2, (width, height))
    start = np.stack([np.zeros_like(tops), tops], axis=2) * pixel - 1
    factor = sizes * pixel / params.extent
    sides = np.where(params.source[..., None] == NO_TILE, 0, np.abs(params.extent))
    first, last = start + pixel / 2, start + (sizes - 0.5) * pixel
    table = np.concatenate([sides, factor, start - params.corner * factor, first, last], axis=2)
    return atlas.permute(2, 0, 1)[None], table


def _grid(to_plane: Tensor, tiles: Tensor, size: Size) -> tuple[Tensor, Tensor]:
    """Find `[n, H * W, 2]` points in the atlas, and the `[n, H * W]` pixels that show no tile."""
    device, layers = to_plane.device, len(to_plane)
    x, y = (torch.arange(side, dtype=torch.float32, device=device) + 0.5 for side in size)
    along_x, along_y, origin = (to_plane[:, None, None, :, column] for column in range(3))
    plane = ((along_x * x[:, None] + origin) + along_y * y[:, None, None]).flatten(1, 2)

    right, below = (plane >= 0).to(torch.int32).unbind(2)
    first_tile = 4 * torch.arange(layers, dtype=torch.int32, device=device)[:, None]
    tile = embedding(right.add(below, alpha=2).add_(first_tile), tiles.flatten(0, 1))
    sides, factor, offset, first, last = tile.chunk(5, dim=2)
    # Repeating each image's edge keeps its neighbour in the atlas from showing.
    grid = torch.addcmul(offset, plane, factor).clamp_(first, last)
    # Decided in the plane, as the atlas's coarser rounding would open seams between the tiles.
    beyond_x, beyond_y = (plane.abs_() >= sides).unbind(2)
    return grid, beyond_x | beyond_y
