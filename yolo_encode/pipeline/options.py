"""The options of a build that are not part of the store that it makes."""

import re
from dataclasses import dataclass

from yolo_encode.pipeline.gate import percent
from yolo_encode.support.errors import UsageError
from yolo_encode.support.options import flag, option
from yolo_encode.support.text import quote


def _device(given: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,3})?", given):
        raise UsageError(f"--device is auto, cpu, cuda or cuda:N, not {quote(given)}.")
    return given


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    like: str | None = option(
        "Take the classes and encoding settings of this store.", str, metavar="STORE"
    )
    images: str | list[str] | None = option(
        "The images' folder: once, or once for each source. By default they are found nearby.",
        str | list[str],
        repeatable=True,
        metavar="DIR",
    )
    device: str = option(
        "auto, cpu, cuda or cuda:N.", str, default="auto", parse=_device, metavar="DEVICE"
    )
    max_dropped: float | None = option(
        "Fail if more than this share of the boxes read is invalid, unlisted, tiny or lost.",
        float | str,
        parse=percent,
        metavar="PERCENT",
    )
    check: bool = flag("Write nothing, and only say whether the store is missing or stale.")
    force: bool = flag("Build even if the store is up to date.")

    def __post_init__(self) -> None:
        if self.check and self.force:
            raise UsageError("--check never writes, so it cannot go with --force.")
