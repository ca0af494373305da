"""A plan applied to pixels on any torch device, a batch at a time. Nothing waits for the device.

The batch's pictures lie one below the other in one tall image, so that one `grid_sample` can take
every output pixel from any of them.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, grid_sample

from yolo_encode.core.views import Size
from yolo_encode.images.decoding import Pixels
from yolo_encode.images.resizing import PADDING
from yolo_encode.support.arrays import Array
from yolo_encode.training.augmentation.params import NO_TILE, Floats, Plan

# Output pixels in one pass. Each takes about 100 bytes on the way.
_MOST_PIXELS = 1 << 23


class Tall:
    """The pictures in one uint8 `[sum of heights, greatest width, 3]` tensor on the host."""

    def __init__(self, pictures: Sequence[Pixels], empty: Callable[..., Tensor]) -> None:
        self._pictures = pictures
        self.sizes = np.array([picture.shape[1::-1] for picture in pictures])
        self.tops = np.cumulative_sum(self.sizes[:, 1], include_initial=True)
        self.pixels = empty(int(self.tops[-1]), int(self.sizes[:, 0].max()), 3)
        self._array = self.pixels.numpy()

    def fill(self, place: int) -> None:
        """Copy one picture in. Threads may share this work."""
        picture = self._pictures[place]
        rows = self._array[self.tops[place] : self.tops[place + 1]]
        rows[:, : picture.shape[1]] = picture
        rows[:, picture.shape[1] :] = PADDING  # rounding can let a trace of it through


def painted(plan: Plan, tall: Tall, copied: Callable[[Array], Tensor]) -> Tensor:
    """uint8 `[B, 3, H, W]`, on the device that `copied` takes arrays to."""
    (width, height), images = plan.size, len(plan.colour)
    source = copied(tall.pixels).permute(2, 0, 1)[None].to(torch.float32)
    tables = np.linalg.inv(plan.to_output)[:, :2], _tile_table(plan, tall), plan.colour, plan.weight
    to_plane, tiles, colour, weight = (copied(table.astype(np.float32)) for table in tables)
    mixed = plan.image[images:]
    mixed_on_device = copied(mixed)

    def layers(start: int, stop: int) -> Tensor:
        """float32 `[n, 3, H * W]`."""
        grid, outside = _grid(to_plane[start:stop], tiles[start:stop], plan.size)
        pixels = grid_sample(source, grid[None], align_corners=False)
        return pixels[0].masked_fill_(outside, PADDING).transpose(0, 1)

    out = torch.empty((images, 3, height * width), dtype=torch.uint8, device=source.device)
    at_once = max(_MOST_PIXELS // (width * height), 1)
    for start in range(0, images, at_once):
        stop = min(start + at_once, images)
        pixels = layers(start, stop)
        first, last = np.searchsorted(mixed, [start, stop]).tolist()
        if last > first:
            places = mixed_on_device[first:last] - start
            first, last = images + first, images + last
            share = weight[first:last, None, None]
            pixels[places] = pixels[places].lerp_(layers(first, last), share)
        out[start:stop] = _coloured(pixels, colour[start:stop]).round_().clamp_(0, 255)
    return out.view(images, 3, height, width)


def _coloured(pixels: Tensor, colour: Tensor) -> Tensor:
    """`colour @ pixels`, but not at the lower precision that autocast or TF32 would give it."""
    (red, green, blue), (by_red, by_green, by_blue) = pixels.chunk(3, 1), colour.chunk(3, 2)
    return (by_red * red).addcmul_(by_green, green).addcmul_(by_blue, blue)


def _tile_table(plan: Plan, tall: Tall) -> Floats:
    """`[L, 4, 10]`: five pairs of x and y for each tile.

    They are its sides in the plane, and then in grid_sample's units of -1 to 1: the factor and
    offset from the plane, and the centres of its first and last pixels.
    """
    sizes, pixel = tall.sizes[plan.source], 2 / np.array(tall.pixels.shape[1::-1])
    tops = tall.tops[:-1][plan.source]
    start = np.stack([np.zeros_like(tops), tops], axis=2) * pixel - 1
    factor = sizes * pixel / plan.extent
    sides = np.where(plan.source[..., None] == NO_TILE, 0, np.abs(plan.extent))
    first, last = start + pixel / 2, start + (sizes - 0.5) * pixel
    return np.concatenate([sides, factor, start - plan.corner * factor, first, last], axis=2)


def _grid(to_plane: Tensor, tiles: Tensor, size: Size) -> tuple[Tensor, Tensor]:
    """`[n, H * W, 2]` places in the tall image, and `[n, H * W]` pixels that show no picture."""
    device, layers = to_plane.device, len(to_plane)
    x, y = (torch.arange(side, dtype=torch.float32, device=device) + 0.5 for side in size)
    along_x, along_y, origin = (to_plane[:, None, None, :, column] for column in range(3))
    plane = ((along_x * x[:, None] + origin) + along_y * y[:, None, None]).flatten(1, 2)

    right, below = (plane >= 0).to(torch.int32).unbind(2)
    first_tile = 4 * torch.arange(layers, dtype=torch.int32, device=device)[:, None]
    own = embedding(right.add(below, alpha=2).add_(first_tile), tiles.flatten(0, 1))
    sides, factor, offset, first, last = own.chunk(5, dim=2)
    # Repeating each picture's edge keeps its neighbour in the tall image from showing.
    grid = torch.addcmul(offset, plane, factor).clamp_(first, last)
    # Judged in the plane: the tall image's coarser rounding would open seams between the tiles.
    beyond_x, beyond_y = (plane.abs_() >= sides).unbind(2)
    return grid, beyond_x | beyond_y
