"""Pascal VOC: a folder with an XML file for each image."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.reading import Format, read_paths
from yolo_encode.formats.voc.source import open_voc
from yolo_encode.support.files import Paths
from yolo_encode.support.options import documents
from yolo_encode.support.parallel import Progress

if TYPE_CHECKING:
    from yolo_encode.core.annotations import Annotations
    from yolo_encode.formats.parsed import Parsed


def _parse(source: Any, options: ReadOptions, progress: Progress) -> Parsed:
    from yolo_encode.formats.voc.parsing import parse_voc

    return parse_voc(source, options, progress)


VOC = Format("voc", "folders of Pascal VOC XML", open_voc, _parse)


@documents(ReadOptions, source_format=VOC.name)
def read_voc(sources: Paths, *, images: Paths | None = None, **options: Any) -> Annotations:
    """Read and clean folders of Pascal VOC XML, as `yolo-encode voc` does.

    Args:
        sources: One folder, or a list of them.
        images: The images' folder, or one for each source. By default they are found nearby.
        **options: Any of these.
    """
    return read_paths(VOC, sources, images, options)
