"""COCO: one JSON file for many images."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from yolo_encode.formats.coco.source import open_coco
from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.reading import Format, read_paths
from yolo_encode.support.files import Paths
from yolo_encode.support.options import documents
from yolo_encode.support.parallel import Progress

if TYPE_CHECKING:
    from yolo_encode.core.annotations import Annotations
    from yolo_encode.formats.parsed import Parsed


def _parse(source: Any, options: ReadOptions, progress: Progress) -> Parsed:
    from yolo_encode.formats.coco.parsing import parse_coco

    return parse_coco(source, options.bbox, progress)


COCO = Format("coco", "COCO JSON files", open_coco, _parse)


@documents(ReadOptions, source_format=COCO.name)
def read_coco(sources: Paths, *, images: Paths | None = None, **options: Any) -> Annotations:
    """Read and clean COCO JSON files, as `yolo-encode coco` does.

    Args:
        sources: One file, or a list of them.
        images: The images' folder, or one for each source. By default they are found nearby.
        **options: Any of these.
    """
    return read_paths(COCO, sources, images, options)
