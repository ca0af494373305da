"""Pascal VOC: a folder with an XML file for each image."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from yolo_encode.formats.format import Format
from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.reading import read_paths
from yolo_encode.formats.voc.source import voc_folders
from yolo_encode.support.files import Paths
from yolo_encode.support.options import documents

if TYPE_CHECKING:
    from yolo_encode.core.annotations import Annotations

VOC = Format("voc", "folders of Pascal VOC XML", voc_folders)


@documents(ReadOptions, source_format=VOC.name)
def read_voc(sources: Paths, *, images: Paths | None = None, **options: Any) -> Annotations:
    """Read and clean folders of Pascal VOC XML, as `yolo-encode voc` does.

    Args:
        sources: One folder, or a list of them.
        images: The images' folder, or one for each source. By default they are found nearby.
        **options: Any of these.
    """
    return read_paths(VOC, sources, images, options)
