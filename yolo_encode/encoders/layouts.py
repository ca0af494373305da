"""`Layout`: dense targets in other codebases' channel orders and units."""

from __future__ import annotations

from dataclasses import dataclass
from typing import get_args

from yolo_encode.core.grid import Level
from yolo_encode.encoders.base import GridEncoder
from yolo_encode.encoders.tables import Units
from yolo_encode.support.errors import UsageError
from yolo_encode.support.text import quote

_STORED, _BOX = ("tx", "ty", "tw", "th"), ("x", "y", "w", "h")
_NAMES = ("conf", *_STORED, *_BOX, "label", "classes", "0")


@dataclass(frozen=True)
class Layout:
    """The channels and axes of dense targets, for `dense(layout)`.

    Args:
        channels: Names with spaces between them, which may repeat. `conf`, `tx`, `ty`, `tw` and
            `th` are as stored. `x`, `y`, `w` and `h` are the box's centre and size. `label` is
            the class's number, `classes` the one-hot label, and `0` zero.
        units: Of `x`, `y`, `w` and `h`: input `pixels`, `cells` of that stride, or a `fraction`
            of the input.
        anchors_first: Give `[B, A, rows, cols, channels]`, not `[B, rows, cols, A, channels]`.
            v1 has no axis for anchors, and gives `[B, rows, cols, channels]`.
    """

    channels: str
    units: Units = "pixels"
    anchors_first: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.channels, str) or not self.names:
            raise UsageError(
                f'channels is a string such as "x y w h conf classes", not {quote(self.channels)}.'
            )
        for name in self.names:
            if name not in _NAMES:
                raise UsageError(f"There is no channel {quote(name)}, only {' '.join(_NAMES)}.")
        if self.units not in get_args(Units):
            raise UsageError(f"units is pixels, cells or fraction, not {quote(self.units)}.")

    @property
    def names(self) -> list[str]:
        return self.channels.replace(",", " ").split()

    def axes(self, grid: GridEncoder, level: Level) -> tuple[int, ...]:
        """Give the lengths of one image's axes at a stride, before the channels."""
        cells, anchors = (level.rows, level.cols), (level.depth,) if grid.anchors else ()
        return anchors + cells if self.anchors_first else cells + anchors
