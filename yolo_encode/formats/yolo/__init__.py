"""YOLO text: a file of `class cx cy w h` lines for each image."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.reading import Format, read_paths
from yolo_encode.formats.yolo.source import open_yolo
from yolo_encode.support.files import Paths
from yolo_encode.support.options import documents
from yolo_encode.support.parallel import Progress

if TYPE_CHECKING:
    from yolo_encode.core.annotations import Annotations
    from yolo_encode.formats.parsed import Parsed


def _parse(source: Any, options: ReadOptions, progress: Progress) -> Parsed:
    from yolo_encode.formats.yolo.parsing import parse_yolo

    return parse_yolo(source, options, progress)


YOLO = Format("yolo", "YOLO text labels: a data.yaml, a .data file or a folder", open_yolo, _parse)


@documents(ReadOptions, source_format=YOLO.name)
def read_yolo(sources: Paths, *, images: Paths | None = None, **options: Any) -> Annotations:
    """Read and clean YOLO text datasets, as `yolo-encode yolo` does.

    Args:
        sources: A `data.yaml`, a Darknet `.data` file or a folder, or a list of them.
        images: The images' folder, or one for each source, if they are not where it says.
        **options: Any of these.
    """
    return read_paths(YOLO, sources, images, options)
