"""`Annotations` that a program made or filtered, as the sources of a build."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from yolo_encode.formats.format import Format, Source
from yolo_encode.formats.options import ReadOptions

if TYPE_CHECKING:
    from yolo_encode.core.annotations import Annotations


def memory_format(data: Annotations) -> Format:
    def opened(
        paths: list[Path], splits: list[str], reading: ReadOptions, images: list[Path | None]
    ) -> list[Source]:
        from yolo_encode.formats.memory.source import held_sources

        return [*held_sources(data, images)]

    return Format("Annotations", "Annotations in memory", opened)
