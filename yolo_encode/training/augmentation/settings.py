"""How much is changed."""

from dataclasses import dataclass, fields
from numbers import Real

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
