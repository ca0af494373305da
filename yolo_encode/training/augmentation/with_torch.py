"""A plan applied to pixels on any torch device, a batch at a time. Nothing waits for the device.

The batch's pictures lie one below the other in one tall image, so that one `grid_sample` can take
every output pixel from any of them.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding, grid_sample

from yolo_encode.images.pixels import Pixels
from yolo_encode.images.resizing import PADDING
from yolo_encode.training.augmentation.plan import NO_TILE, Floats, Plan

# Output pixels in one pass. Each takes about 100 bytes on the way.
_MOST_PIXELS = 1 << 23
_NOWHERE = 4  # far outside grid_sample's -1 to 1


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


def painted(plan: Plan, tall: Tall, device: torch.device) -> Tensor:
    """uint8 `[B, 3, H, W]` on `device`."""

    def sent(array: NDArray[np.generic], dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.from_numpy(array).to(dtype).to(device, non_blocking=True)

    (width, height), images = plan.size, len(plan.colour)
    source = tall.pixels.to(device, non_blocking=True).permute(2, 0, 1)[None].to(torch.float32)
    to_plane, tiles = sent(np.linalg.inv(plan.to_output)[:, :2]), sent(_tile_table(plan, tall))
    colour, weight = sent(plan.colour), sent(plan.weight)[:, None, None]
    half_pixel = sent(1 / np.array(tall.pixels.shape[1::-1]))
    mixed = plan.image[images:]
    mixed_on_device = sent(mixed, torch.int64)

    def layers(start: int, stop: int) -> Tensor:
        """float32 `[n, 3, H * W]`."""
        grid, outside = _grid(to_plane[start:stop], tiles[start:stop], half_pixel, plan.size)
        pixels = grid_sample(source, grid[None], padding_mode="border", align_corners=False)
        return pixels[0].masked_fill_(outside, PADDING).transpose(0, 1)

    out = torch.empty((images, 3, height * width), dtype=torch.uint8, device=device)
    at_once = max(_MOST_PIXELS // (width * height), 1)
    for start in range(0, images, at_once):
        stop = min(start + at_once, images)
        pixels = layers(start, stop)
        first, last = np.searchsorted(mixed, [start, stop]).tolist()
        if last > first:
            places = mixed_on_device[first:last] - start
            second = images + first, images + last
            pixels[places] = pixels[places].lerp_(layers(*second), weight[slice(*second)])
        out[start:stop] = torch.bmm(colour[start:stop], pixels).round_().clamp_(0, 255)
    return out.view(images, 3, height, width)


def _tile_table(plan: Plan, tall: Tall) -> Floats:
    """`[L, 4, 8]` in grid_sample's units, as pairs of x and y.

    They are the factor and offset from the plane, and the centres of the first and last pixels.
    """
    sizes, unit = tall.sizes[plan.source], 2 / np.array(tall.pixels.shape[1::-1])
    start = np.stack([np.zeros_like(plan.source), tall.tops[:-1][plan.source]], axis=2) * unit - 1
    factor = sizes * unit / plan.extent
    offset = start - plan.corner * factor
    factor[plan.source == NO_TILE], offset[plan.source == NO_TILE] = 0, _NOWHERE
    return np.concatenate([factor, offset, start + unit / 2, start + (sizes - 0.5) * unit], axis=2)


def _grid(
    to_plane: Tensor, tiles: Tensor, half_pixel: Tensor, size: tuple[int, int]
) -> tuple[Tensor, Tensor]:
    """`[n, H * W, 2]` places in the tall image, and `[n, H * W]` pixels that show no picture."""
    device, layers = to_plane.device, len(to_plane)
    x, y = (torch.arange(side, dtype=torch.float32, device=device) + 0.5 for side in size)
    along_x, along_y, origin = (to_plane[:, None, None, :, column] for column in range(3))
    plane = ((along_x * x[:, None] + origin) + along_y * y[:, None, None]).flatten(1, 2)

    right, below = (plane >= 0).to(torch.int32).unbind(2)
    first_tile = 4 * torch.arange(layers, dtype=torch.int32, device=device)[:, None]
    own = embedding(right.add(below, alpha=2).add_(first_tile), tiles.flatten(0, 1))
    factor, offset, low, high = own.chunk(4, dim=2)
    place = torch.addcmul(offset, plane, factor)
    # Repeating each picture's edge keeps its neighbour in the tall image from showing.
    grid = place.clamp(low, high)
    beyond_x, beyond_y = (place.sub_(grid).abs_() > half_pixel).unbind(2)
    return grid, beyond_x | beyond_y
