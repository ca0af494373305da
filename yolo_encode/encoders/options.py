"""The options that decide how boxes become targets."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from yolo_encode.core.grid import (
    DEFAULT_ANCHORS,
    PRESETS,
    Anchors,
    AnchorsOption,
    parse_anchors,
)
from yolo_encode.core.summary import ViewCounts
from yolo_encode.core.views import Size, parse_sizes
from yolo_encode.support.errors import UsageError
from yolo_encode.support.options import only_with, option

_WITH_ANCHORS = only_with("encoder", "anchor")


def _anchors_or_auto(given: AnchorsOption) -> Anchors | Literal["auto"]:
    return "auto" if str(given).strip().lower() == "auto" else parse_anchors(given)


def _iou(given: float) -> float:
    if not 0 <= given <= 1:
        raise UsageError(f"An IoU is between 0 and 1, not {given}.")
    return float(given)


def _stride(given: int) -> int:
    if given < 1:
        raise UsageError(f"--stride is at least 1, not {given}.")
    return int(given)


@dataclass(frozen=True, kw_only=True)
class EncodeOptions:
    """How boxes in input pixels become targets. None marks what does not apply."""

    encoder: str = option(
        "Anchors at several strides, or the YOLOv1 grid.",
        Literal["anchor", "v1"],
        default="anchor",
        inherited=True,
    )
    sizes: tuple[Size, ...] = option(
        "416, 640x384 (width x height) or the range 320:608:32.",
        int | str | list[int | str | tuple[int, int]],
        keyword="size",
        default=416,
        parse=parse_sizes,
        inherited=True,
        repeatable=True,
        metavar="SIZE",
    )
    stride: int | None = option(
        "v1: the side of a cell in pixels.",
        int,
        default=32,
        parse=_stride,
        inherited=True,
        only=only_with("encoder", "v1"),
    )
    anchors: Anchors | Literal["auto"] | None = option(
        f'{", ".join(PRESETS)}, auto, "10,13 16,30 ...", "16: 23,27 37,58; 32: 81,82", '
        "or a file that holds a list.",
        str | dict[Any, list[tuple[float, float]]],
        default=DEFAULT_ANCHORS,
        parse=_anchors_or_auto,
        inherited=True,
        only=_WITH_ANCHORS,
        metavar="ANCHORS",
    )
    assign: str | None = option(
        "Which anchors a box claims.",
        Literal["all", "best", "each", "iou", "ratio"],
        default="all",
        inherited=True,
        only=_WITH_ANCHORS,
    )
    assign_iou: float | None = option(
        "With --assign iou: a box also claims the anchors above this IoU.",
        float,
        default=0.213,
        parse=_iou,
        inherited=True,
        only=only_with("assign", "iou"),
    )
    collisions: str | None = option(
        "Each box is matched to a slot of its own, or the later box wins a shared one.",
        Literal["match", "last"],
        default="match",
        inherited=True,
        only=_WITH_ANCHORS,
    )
    ignore_iou: float | None = option(
        "With --assign best, each or iou: ignore free slots above this IoU.",
        float,
        parse=_iou,
        inherited=True,
        only=only_with("assign", "best", "each", "iou"),
    )

    def describe_encoder(self) -> str:
        details = {"stride": self.stride, "assign": self.assign, "collisions": self.collisions}
        if self.assign_iou is not None:
            details["assign"] = f"{self.assign} above {self.assign_iou:g}"
        words = [f"{name} {value}" for name, value in details.items() if value]
        return ", ".join([f"{self.encoder} encoder", *words])

    def advice(self, views: Collection[ViewCounts]) -> Iterator[str]:
        """Suggest options that would keep the boxes that were not encoded."""
        if any(view.lost > view.unmatched for view in views):
            change = {
                None: "--encoder anchor, a smaller --stride",
                "last": "--collisions match",
                "match": "more --anchors",
            }[self.collisions]
            yield f"To keep boxes that share a cell, use {change} or a larger --size."
        if any(view.unmatched for view in views):
            fitted = "" if self.anchors == "auto" else " or --anchors auto"
            change = "--collisions match" if self.collisions == "last" else "more --anchors"
            yield f"To keep boxes that fit no anchor, use {change}{fitted}."
        if any(view.tiny for view in views):
            yield "Tiny boxes are under 1 px once resized. To keep them, use a larger --size."
