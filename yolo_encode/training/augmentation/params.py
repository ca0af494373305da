"""All the random draws for one batch.

An image is one layer, or two under mixup. A layer is a plane, with a picture in each of its four
quadrants for a mosaic, or else in the last alone. Every picture has a corner at the origin, so no
gap lies between them. One affine map takes the plane to the output.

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

_MOST_DEGREES = 180


@dataclass(frozen=True, kw_only=True)
class Augment:
    """The random changes that a `Loader` makes to each image. The defaults are YOLOv5's.

    All are from 0, which is off, to 1, except where noted.

    Args:
        mosaic: The chance that an image is made of four pictures from its batch.
        scale: The zoom is from `1 - scale` to `1 + scale`. Below 1.
        shift: The most that an image moves each way, as a share of the input's side.
        rotate: The most that it turns each way, in degrees, up to 180.
        flip: The chance that left and right are swapped.
        vflip: The chance that top and bottom are swapped.
        mixup: The chance that a second image is blended in, with its boxes.
        hue: The most that colours turn each way, as a share of the colour circle.
        saturation: Saturation is multiplied by `1 - saturation` to `1 + saturation`.
        value: Brightness is multiplied by `1 - value` to `1 + value`.
        min_visible: A box is dropped if less than this share of its area shows.
    """

    mosaic: float = 1.0
    scale: float = 0.5
    shift: float = 0.1
    rotate: float = 0.0
    flip: float = 0.5
    vflip: float = 0.0
    mixup: float = 0.0
    hue: float = 0.015
    saturation: float = 0.7
    value: float = 0.4
    min_visible: float = 0.1

    def __post_init__(self) -> None:
        for field in fields(self):
            given = getattr(self, field.name)
            most = _MOST_DEGREES if field.name == "rotate" else 1
            if not isinstance(given, Real) or not 0 <= float(given) <= most:
                raise UsageError(f"{field.name} is a number from 0 to {most}, not {quote(given)}.")
        if self.scale == 1:
            raise UsageError("scale is below 1, as the zoom goes down to 1 - scale.")

    @property
    def moves_boxes(self) -> bool:
        """False if only colours change."""
        moves = self.mosaic, self.scale, self.shift, self.rotate, self.flip, self.vflip, self.mixup
        return any(moves)


Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.int64]

NO_TILE = -1
# Quadrant q is right of the origin if q & 1, and below it if q & 2.
_RIGHT_AND_BELOW = np.array([(False, False), (True, False), (False, True), (True, True)])
_MIXUP_BETA = 32  # YOLOv5's: the two layers nearly always get 35% to 65% each
_GREY = np.tile([0.299, 0.587, 0.114], (3, 1))  # from a colour to the grey of its luma
# Axes to turn about, as the matrices of their cross products.
_VIEWING_AXIS = np.cross(np.eye(3), [0, 0, 1])
_GREY_AXIS = np.cross(np.eye(3), np.ones(3) / np.sqrt(3))


@dataclass(frozen=True)
class Plan:
    """L layers for B images. The first B are the images' own, and the rest are mixed into them."""

    size: Size
    image: Integers  # [L]: the output image of each layer
    weight: Floats  # [L]: its share of that image
    to_output: Floats  # [L, 3, 3]: from the plane to output pixels
    source: Integers  # [L, 4]: the place in the batch of each quadrant's picture, or NO_TILE
    corner: Floats  # [L, 4, 2]: where that picture's top left corner is in the plane
    extent: Floats  # [L, 4, 2]: from there to the opposite corner; x is negative if mirrored
    colour: Floats  # [B, 3, 3]: from RGB to RGB

    @cached_property
    def turned(self) -> bool:
        """Whether any layer's edges are not level."""
        return bool(self.to_output[:, 0, 1].any())

    @cached_property
    def tile_maps(self) -> Floats:
        """`[L, 4, 3, 3]`: from shares of a picture's width and height to output pixels."""
        return self.to_output[:, None] @ scale_and_move(self.extent, self.corner)


def draw_plan(
    augment: Augment, rng: Generator, size: Size, windows: Window, mirrored: NDArray[np.bool_]
) -> Plan:
    """For B pictures that would fill `windows` in an input of `size`, and are `mirrored` or not."""
    images = len(mirrored)
    mixed = np.flatnonzero(rng.random(images) < augment.mixup)
    share = rng.beta(_MIXUP_BETA, _MIXUP_BETA, len(mixed))
    weight = np.concatenate([np.ones(images), share])
    weight[mixed] -= share
    # A second layer starts from any other picture, if the batch has one.
    other = (mixed + rng.integers(1, max(images, 2), len(mixed))) % images
    first = np.concatenate([np.arange(images), other])

    mosaic = rng.random(len(first)) < augment.mosaic
    source = _partners(rng, first, images)
    source[~mosaic] = NO_TILE
    source[~mosaic, -1] = first[~mosaic]
    corner, extent = _tiles(source, windows, mirrored)

    # The point of the plane that is shown in the middle. A lone picture keeps its window.
    left = np.where(mirrored, size[0] - windows.left - windows.width, windows.left)
    alone = np.divide(size, 2) - np.stack([left, windows.top], axis=1)[first]
    anywhere = rng.uniform(-0.5, 0.5, (len(first), 2)) * size
    to_output = _maps(augment, rng, size, middle=np.where(mosaic[:, None], anywhere, alone))
    image, colour = np.concatenate([np.arange(images), mixed]), _colours(augment, rng, images)
    return Plan(size, image, weight, to_output, source, corner, extent, colour)


def _partners(rng: Generator, first: Integers, images: int) -> Integers:
    """`[L, 4]`: each `first` picture and three more, in any quadrants.

    They follow it in a shuffled ring, so all are used equally. Fewer than four come round again.
    """
    ring = rng.permutation(images)
    places = np.argsort(ring)[first, None] + np.arange(4)
    return rng.permuted(ring[places % images], axis=1)


def _tiles(source: Integers, windows: Window, mirrored: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    extent = np.stack([windows.width, windows.height], axis=1).astype(np.float64)[source]
    corner = np.where(_RIGHT_AND_BELOW, 0, -extent)
    corner[mirrored[source], 0] += extent[mirrored[source], 0]
    extent[mirrored[source], 0] *= -1
    return corner, extent


def _maps(augment: Augment, rng: Generator, size: Size, middle: Floats) -> Floats:
    layers = len(middle)
    zoom = 1 + rng.uniform(-augment.scale, augment.scale, (layers, 1))
    signs = np.where(rng.random((layers, 2)) < [augment.flip, augment.vflip], -1, 1)
    target = (0.5 + rng.uniform(-augment.shift, augment.shift, (layers, 2))) * size
    angle = np.radians(rng.uniform(-augment.rotate, augment.rotate, layers))
    turn = _rotations(angle, _VIEWING_AXIS)
    centring = scale_and_move(np.ones_like(middle), -middle)
    return scale_and_move(zoom * signs, target) @ turn @ centring


def _colours(augment: Augment, rng: Generator, images: int) -> Floats:
    """Each colour is its grey plus the rest. Hue turns the rest, and saturation stretches it."""
    hue, saturation, value = rng.uniform(-1, 1, (3, images))
    turn = _rotations(2 * np.pi * augment.hue * hue, _GREY_AXIS)
    rest = (1 + augment.saturation * saturation)[:, None, None] * (turn @ (np.eye(3) - _GREY))
    matrices: Floats = (1 + augment.value * value)[:, None, None] * (_GREY + rest)
    return matrices


def _rotations(angle: Floats, axis: NDArray[Any]) -> Floats:
    """`[n, 3, 3]`, by Rodrigues' formula."""
    angle = angle[:, None, None]
    matrices: Floats = np.eye(3) + np.sin(angle) * axis + (1 - np.cos(angle)) * (axis @ axis)
    return matrices


def scale_and_move(scale: NDArray[Any], move: NDArray[Any] | float) -> Floats:
    """`[..., 3, 3]` affine maps from `[..., 2]` factors and offsets, x first."""
    maps = np.zeros((*scale.shape[:-1], 3, 3))
    maps[..., 0, 0], maps[..., 1, 1], maps[..., 2, 2] = scale[..., 0], scale[..., 1], 1
    maps[..., :2, 2] = move
    return maps


def spans(maps: Floats, centre: NDArray[Any], half: NDArray[Any]) -> Floats:
    """`[..., 4]` corners that enclose rectangles, given by `[..., 2]` centres and half sides."""
    x, y, move = (maps[..., :2, column] for column in range(3))
    middle = x * centre[..., :1] + y * centre[..., 1:] + move
    reach = np.abs(x) * half[..., :1] + np.abs(y) * half[..., 1:]
    return np.concatenate([middle - reach, middle + reach], axis=-1)
