"""Everything besides the data that decides what a store holds."""

import math
from dataclasses import dataclass
from typing import Literal

from yolo_encode.core.views import View
from yolo_encode.encoders.options import EncodeOptions
from yolo_encode.formats.options import ReadOptions
from yolo_encode.support import limits
from yolo_encode.support.errors import UsageError
from yolo_encode.support.options import flag, option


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


@dataclass(frozen=True, kw_only=True)
class Settings(StoreOptions, EncodeOptions, ReadOptions):
    """A store's options, with defaults filled in and files read. None marks what does not apply."""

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
        """The view whose images are stored."""
        return View(*max(self.sizes, key=math.prod))

    @property
    def image_bytes(self) -> int:
        return 3 * math.prod(self.pixel_view.size)

    def describe(self) -> str:
        return f"{self.describe_encoder()}, {self.resize}"
