"""A batch's augmentation applied to its pixels on any torch device. Nothing waits for it."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, grid_sample

from yolo_encode.core.views import Size
from yolo_encode.images.resizing import PADDING
from yolo_encode.support.arrays import Array
from yolo_encode.training.augmentation.params import NO_TILE, AugmentParams, Floats

# Output pixels in one pass. Each takes about 100 bytes on the way.
_MAX_PIXELS = 1 << 23


class Atlas:
    """The source images that a batch shows, one below the other in a float32 tensor.

    So one `grid_sample` can take every output pixel from any of them.
    """

    def __init__(self, params: AugmentParams, source_image: Callable[[int], Tensor]) -> None:
        used = np.unique(params.source[params.source != NO_TILE])
        images = [source_image(index) for index in used.tolist()]
        sizes = np.array([image.shape[1::-1] for image in images])
        tops = np.cumulative_sum(sizes[:, 1], include_initial=True)
        shape = int(tops[-1]), int(sizes[:, 0].max()), 3
        # Rounding can let a trace of what lies beside an image through.
        self.pixels = torch.full(shape, PADDING, dtype=torch.float32, device=images[0].device)
        for image, top in zip(images, tops.tolist(), strict=False):
            self.pixels[top : top + image.shape[0], : image.shape[1]] = image
        position = np.searchsorted(used, params.source)
        self.tile_sizes, self.tile_tops = sizes[position], tops[position]


def render_batch(params: AugmentParams, atlas: Atlas, upload: Callable[[Array], Tensor]) -> Tensor:
    """Make uint8 `[B, 3, H, W]` on the atlas's device, to which `upload` copies arrays."""
    (width, height), batch_size = params.size, len(params.colour)
    source, mixed = atlas.pixels.permute(2, 0, 1)[None], params.image[batch_size:]
    geometry = np.linalg.inv(params.to_output)[:, :2], _tile_table(params, atlas)
    tables = *geometry, params.weight, params.colour, params.white
    to_plane, tiles, weight, colour, white = (upload(x.astype(np.float32)) for x in tables)
    mixed_on_device = upload(mixed)

    def sample_layers(start: int, stop: int) -> Tensor:
        """Sample float32 `[n, 3, H * W]`."""
        grid, outside = _grid(to_plane[start:stop], tiles[start:stop], params.size)
        pixels = grid_sample(source, grid[None], align_corners=False)
        return pixels[0].masked_fill_(outside, PADDING).transpose(0, 1)

    out = torch.empty((batch_size, 3, height * width), dtype=torch.uint8, device=source.device)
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
        out[start:stop] = _recolour(pixels, colour[start:stop], white[start:stop])
    return out.view(batch_size, 3, height, width)


def _recolour(pixels: Tensor, colour: Tensor, white: Tensor) -> Tensor:
    # Not `colour @ pixels`, which autocast or TF32 would do at a lower precision.
    (red, green, blue), (by_red, by_green, by_blue) = pixels.chunk(3, 1), colour.chunk(3, 2)
    pixels = (by_red * red).addcmul_(by_green, green).addcmul_(by_blue, blue).clamp_(0, 255)
    divisor = pixels.amax(dim=1, keepdim=True).clamp_(min=white[:, None, None])
    return pixels.mul_(255 / divisor).round_()


def _tile_table(params: AugmentParams, atlas: Atlas) -> Floats:
    """Tabulate five pairs of x and y for each tile: `[L, 4, 10]`.

    They are its sides in the plane, and then in grid_sample's units of -1 to 1: the factor and
    offset from the plane, and the centres of its first and last pixels.
    """
    sizes, tops = atlas.tile_sizes, atlas.tile_tops
    pixel = 2 / np.array(atlas.pixels.shape[1::-1])
    start = np.stack([np.zeros_like(tops), tops], axis=2) * pixel - 1
    factor = sizes * pixel / params.extent
    sides = np.where(params.source[..., None] == NO_TILE, 0, np.abs(params.extent))
    first, last = start + pixel / 2, start + (sizes - 0.5) * pixel
    return np.concatenate([sides, factor, start - params.corner * factor, first, last], axis=2)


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
