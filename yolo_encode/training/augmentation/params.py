"""The augmentation settings, and the random parameters that one batch draws from them.

An output image is one layer, or two under mixup. A layer is a plane with a tile in each of its four
quadrants for a mosaic, or else in the last alone. A tile is a source image with a corner at the
origin, so no gap lies between tiles. One affine map takes the plane to the output.

Points are continuous: pixel i reaches from i to i + 1. An affine map is a 3x3 matrix.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from yolo_encode.core.geometry import Window
from yolo_encode.core.views import Size
from yolo_encode.support.errors import UsageError
from yolo_encode.support.text import quote

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.int64]

NO_TILE = -1
_MAX_DEGREES = {"rotate": 180, "shear": 45}  # shearing both ways by 45 degrees leaves a line
# Quadrant q is right of the origin if q & 1, and below it if q & 2.
_RIGHT_AND_BELOW = np.array([(False, False), (True, False), (False, True), (True, True)])
_MIXUP_BETA = 32  # YOLOv5's: the two layers nearly always get 35% to 65% each
_TO_GREY = np.tile([0.299, 0.587, 0.114], (3, 1))  # from a colour to the grey of its luma
# Axes of rotation, as the matrices of their cross products.
_VIEWING_AXIS = np.cross(np.eye(3), [0, 0, 1])
_GREY_AXIS = np.cross(np.eye(3), np.ones(3) / np.sqrt(3))


@dataclass(frozen=True, kw_only=True)
class Augment:
    """The random changes that a `Loader` makes to each image. The defaults are YOLOv5's.

    All are from 0, which is off, to 1, except where noted.

    Args:
        mosaic: The probability that an image is joined with three others.
        scale: Below 1, for a zoom from `1 - scale` to `1 + scale`. Or the zoom's `(min, max)`.
        shift: The greatest translation each way, as a fraction of the input's side.
        rotate: The greatest rotation each way, in degrees, up to 180.
        shear: The greatest shear each way along each axis, in degrees, up to 45.
        flip: The probability that left and right are swapped.
        vflip: The probability that top and bottom are swapped.
        mixup: The probability that a second image is blended in, with its boxes.
        hue: The greatest change of hue each way, as a fraction of the colour circle.
        saturation: Saturation is multiplied by `1 - saturation` to `1 + saturation`.
        value: Brightness is multiplied by `1 - value` to `1 + value`.
        min_visible: A box is dropped if less than this fraction of its area shows.
    """

    mosaic: float = 1.0
    scale: float | tuple[float, float] = 0.5
    shift: float = 0.1
    rotate: float = 0.0
    shear: float = 0.0
    flip: float = 0.5
    vflip: float = 0.0
    mixup: float = 0.0
    hue: float = 0.015
    saturation: float = 0.7
    value: float = 0.4
    min_visible: float = 0.1

    def __post_init__(self) -> None:
        for field in fields(self):
            given, limit = getattr(self, field.name), _MAX_DEGREES.get(field.name, 1)
            if field.name == "scale" and isinstance(given, tuple | list):
                object.__setattr__(self, "scale", tuple(given))
            elif not isinstance(given, Real) or not 0 <= float(given) <= limit:
                raise UsageError(f"{field.name} is a number from 0 to {limit}, not {quote(given)}.")
        is_pair = [isinstance(factor, Real) for factor in self.zoom] == [True, True]
        if not is_pair or not 0 < self.zoom[0] <= self.zoom[1] < np.inf:
            wanted = "a number below 1, or the zoom's (min, max) above 0"
            raise UsageError(f"scale is {wanted}, not {quote(self.scale)}.")

    @property
    def zoom(self) -> tuple[float, float]:
        """Return the lowest and highest zoom."""
        return self.scale if isinstance(self.scale, tuple) else (1 - self.scale, 1 + self.scale)

    @property
    def moves_boxes(self) -> bool:
        """Tell whether more than the colours change."""
        affine = self.scale, self.shift, self.rotate, self.shear, self.flip, self.vflip
        return any((self.mosaic, self.mixup, *affine))


NO_CHANGE = Augment(**{field.name: 0 for field in fields(Augment)})


@dataclass(frozen=True)
class AugmentParams:
    """L layers for B images. Layer i < B starts image i, and the rest are mixed into those."""

    size: Size
    image: Integers  # [L]: the output image of each layer
    weight: Floats  # [L]: its fraction of that image
    to_output: Floats  # [L, 3, 3]: from the plane to output pixels
    source: Integers  # [L, 4]: each tile's index in the pool of source images, or NO_TILE
    corner: Floats  # [L, 4, 2]: where that image's top left corner is in the plane
    extent: Floats  # [L, 4, 2]: from there to the opposite corner; x is negative if mirrored
    colour: Floats  # [B, 3, 3]: from RGB to RGB
    # [B]: the level that is then raised to 255. A pixel with a higher channel is raised only until
    # that one is 255, which keeps its hue and saturation as clipping HSV's value does.
    white: Floats

    @cached_property
    def slanted(self) -> bool:
        """Tell whether any layer is rotated or sheared."""
        return bool(self.to_output[:, [0, 1], [1, 0]].any())

    @cached_property
    def tile_maps(self) -> Floats:
        """Map fractions of each tile's width and height to output pixels: `[L, 4, 3, 3]`."""
        return self.to_output[:, None] @ affine(self.extent, self.corner)


def draw_params(
    augment: Augment,
    rng: Generator,
    size: Size,
    batch_size: int,
    windows: Window,
    mirrored: NDArray[np.bool_],
) -> AugmentParams:
    """Draw the parameters of one batch.

    Args:
        augment: The ranges to draw from.
        rng: The only source of randomness.
        size: The input's width and height.
        batch_size: The pool's first so many images are the batch's. The rest only join them.
        windows: Where each image of the pool would lie in the input without augmentation.
        mirrored: Whether each one's view is mirrored.
    """
    pool_size = len(mirrored)
    mixed = np.flatnonzero(rng.random(batch_size) < augment.mixup)
    blend = rng.beta(_MIXUP_BETA, _MIXUP_BETA, len(mixed))
    weight = np.concatenate([np.ones(batch_size), blend])
    weight[mixed] -= blend
    # A second layer starts from any other image, if the pool has one.
    other = (mixed + rng.integers(1, max(pool_size, 2), len(mixed))) % pool_size
    first = np.concatenate([np.arange(batch_size), other])

    mosaic = rng.random(len(first)) < augment.mosaic
    source = _draw_mosaics(rng, first, batch_size, pool_size)
    source[~mosaic] = NO_TILE
    source[~mosaic, -1] = first[~mosaic]
    sides = np.stack([windows.width, windows.height], axis=1, dtype=np.float64)
    extent = np.where(mirrored[:, None], sides * [-1, 1], sides)[source]
    corner = np.where(_RIGHT_AND_BELOW, 0, -sides[source]) - np.minimum(extent, 0)

    # The point of the plane that is shown in the middle. A lone image keeps its window.
    left = np.where(mirrored, size[0] - windows.left - windows.width, windows.left)
    alone = np.divide(size, 2) - np.stack([left, windows.top], axis=1)[first]
    anywhere = rng.uniform(-0.5, 0.5, (len(first), 2)) * size
    to_output = _draw_maps(augment, rng, size, centre=np.where(mosaic[:, None], anywhere, alone))
    image = np.concatenate([np.arange(batch_size), mixed])
    colour, white = _draw_colours(augment, rng, batch_size)
    return AugmentParams(size, image, weight, to_output, source, corner, extent, colour, white)


def _draw_mosaics(rng: Generator, first: Integers, batch_size: int, pool_size: int) -> Integers:
    """Join each `first` image with three more, in any quadrants: `[L, 4]`.

    They follow it in a shuffled ring in which the batch's images are evenly spaced, so all are used
    equally. In a pool of fewer than four, images come round again.
    """
    older = batch_size + rng.permutation(pool_size - batch_size)
    gaps = np.arange(batch_size) * len(older) // batch_size
    ring = np.insert(older, gaps, rng.permutation(batch_size))
    positions = np.argsort(ring)[first, None] + np.arange(4)
    return rng.permuted(ring[positions % pool_size], axis=1)


def _draw_maps(augment: Augment, rng: Generator, size: Size, centre: Floats) -> Floats:
    layers = len(centre)
    zoom = rng.uniform(*augment.zoom, (layers, 1))
    signs = np.where(rng.random((layers, 2)) < [augment.flip, augment.vflip], -1, 1)
    target = (0.5 + rng.uniform(-augment.shift, augment.shift, (layers, 2))) * size
    angle = np.radians(rng.uniform(-augment.rotate, augment.rotate, layers))
    shear_angles = np.radians(rng.uniform(-augment.shear, augment.shear, (layers, 2)))
    shear = np.tile(np.eye(3), (layers, 1, 1))
    shear[:, [0, 1], [1, 0]] = np.tan(shear_angles)
    rotation = _rotations(angle, _VIEWING_AXIS)
    return affine(zoom * signs, target) @ shear @ rotation @ affine(1, -centre)


def _draw_colours(augment: Augment, rng: Generator, batch_size: int) -> tuple[Floats, Floats]:
    """Split colours into grey and chroma, which hue rotates and saturation scales.

    The matrix also darkens. Brightening is left to the white level, as a matrix would clip each
    channel by itself, and burn bright colours to white.
    """
    hue, saturation, value = rng.uniform(-1, 1, (3, batch_size))
    chroma = _rotations(2 * np.pi * augment.hue * hue, _GREY_AXIS) @ (np.eye(3) - _TO_GREY)
    chroma *= (1 + augment.saturation * saturation)[:, None, None]
    gain = 1 + augment.value * value
    matrices = np.minimum(gain, 1)[:, None, None] * (_TO_GREY + chroma)
    return matrices, np.round(255 / np.maximum(gain, 1))


def _rotations(angle: Floats, axis: NDArray[Any]) -> Floats:
    """Make `[n, 3, 3]` rotations about an axis, by Rodrigues' formula."""
    angle = angle[:, None, None]
    matrices: Floats = np.eye(3) + np.sin(angle) * axis + (1 - np.cos(angle)) * (axis @ axis)
    return matrices


def affine(scale: NDArray[Any] | float, offset: NDArray[Any] | float) -> Floats:
    """Make `[..., 3, 3]` affine maps from factors and offsets that are `[..., 2]`, x first."""
    maps = np.zeros((*np.broadcast(scale, offset).shape[:-1], 3, 3))
    maps[..., [0, 1], [0, 1]], maps[..., :2, 2], maps[..., 2, 2] = scale, offset, 1
    return maps
