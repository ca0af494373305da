"""The options that decide what a store holds, and `Settings`, which joins them with the others."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from yolo_encode.core.views import View, parse_sizes
from yolo_encode.encoders.options import EncodeOptions
from yolo_encode.formats.options import ReadOptions
from yolo_encode.support import limits
from yolo_encode.support.errors import UsageError
from yolo_encode.support.options import flag, option, resolve

_DEFAULT_STRIDE = 32  # the largest of the default anchors, and so of fitted ones


def _parse_tile(side: int) -> int | None:
    if not 0 <= side <= limits.INPUT_SIDE:
        raise UsageError(f"--tile is from 1 to {limits.INPUT_SIDE} px, or 0 for none, not {side}.")
    return int(side) or None


def _parse_overlap(fraction: float) -> float:
    if not 0 <= fraction < 1:
        raise UsageError(
            f"--tile-overlap is a fraction of the tile, from 0 to below 1, not {fraction:g}."
        )
    return float(fraction)


def _parse_empty_tiles(fraction: float) -> float:
    if not 0 <= fraction <= 1:
        raise UsageError(f"--empty-tiles is a fraction from 0 to 1, not {fraction:g}.")
    return float(fraction)


@dataclass(frozen=True, kw_only=True)
class StoreOptions:
    """Which views of each image a store holds, and in which forms."""

    resize: str = option(
        "How an image is fitted to the size.",
        Literal["stretch", "letterbox"],
        default="stretch",
        inherited=True,
    )
    flip: bool = flag("Also store each size mirrored.")
    dense: bool = flag("Store dense arrays beside the sparse rows.", default=True)
    store_images: bool = flag("Also store each image as the network sees it at the largest size.")
    compress_images: bool = flag("Store the images as JPEG. One that is small enough is copied.")
    tile: int | None = option(
        "Cut each image into tiles of this many pixels a side, and store those. 0 turns it off.",
        int,
        parse=_parse_tile,
        inherited=True,
        metavar="SIZE",
    )
    tile_overlap: float | None = option(
        "With --tile: the fraction of a tile that the next one shows too.",
        float,
        default=0.2,
        parse=_parse_overlap,
        inherited=True,
        metavar="FRACTION",
    )
    empty_tiles: float | None = option(
        "With --tile: the fraction of the tiles without boxes to keep.",
        float,
        default=1,
        parse=_parse_empty_tiles,
        metavar="FRACTION",
    )


@dataclass(frozen=True, kw_only=True)
class Settings(StoreOptions, EncodeOptions, ReadOptions):
    """A store's options, with defaults filled in and files read. None marks what does not apply.

    `store_images` is on whenever the store has images, be they compressed or tiles.
    """

    def __post_init__(self) -> None:
        if not 1 <= len(self.views) <= limits.VIEWS:
            raise UsageError(
                f"--size and --flip give {len(self.views):,} views; "
                f"the limits are 1 and {limits.VIEWS}."
            )

    @property
    def views(self) -> list[View]:
        flips = (False, True) if self.flip else (False,)
        return [View(*size, flip) for size in self.sizes for flip in flips]

    @property
    def pixel_view(self) -> View:
        """The view at which images are stored."""
        return View(*max(self.sizes, key=math.prod))

    @property
    def image_bytes(self) -> int:
        """The size of one raw stored image."""
        return 3 * math.prod(self.pixel_view.size)

    def describe(self) -> str:
        return f"{self.describe_encoder()}, {self.resize}"


def resolve_settings(
    given: Mapping[str, Any], like: Settings | None, source_format: str
) -> Settings:
    """Make a build's settings from its keywords, and fill in what some options imply for others."""
    settings = resolve(Settings, given, like, source_format=source_format)
    if settings.tile or settings.compress_images:
        settings = replace(settings, store_images=True)
    if not settings.tile:
        for name in ("tile_overlap", "empty_tiles"):
            if given.get(name) is not None:
                raise UsageError(f"--{name.replace('_', '-')} applies only to --tile SIZE.")
        return replace(settings, tile_overlap=None, empty_tiles=None)
    if given.get("size") is None and like is None:
        anchor_strides = settings.anchors if isinstance(settings.anchors, dict) else []
        stride = settings.stride or max(anchor_strides, default=_DEFAULT_STRIDE)
        return replace(settings, sizes=parse_sizes(math.ceil(settings.tile / stride) * stride))
    return settings
