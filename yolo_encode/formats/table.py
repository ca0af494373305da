"""The table of input formats, and each one's public reader."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from yolo_encode.formats.coco.source import open_coco
from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.reading import Format, read_paths
from yolo_encode.formats.voc.source import open_voc
from yolo_encode.formats.yolo.source import open_yolo
from yolo_encode.support.errors import UsageError
from yolo_encode.support.files import Paths, StrPath
from yolo_encode.support.options import documents
from yolo_encode.support.text import join_truncated, quote

if TYPE_CHECKING:
    from yolo_encode.core.annotations import Annotations


def _format(name: str, sources: str, open_sources: Any) -> Format:
    """Make a format whose parser is imported on first use, as an up-to-date run is spared NumPy."""
    parser = f"yolo_encode.formats.{name}.parsing:parse_{name}"
    return Format(name, sources, open_sources, lambda *args: resolve_name(parser)(*args))


VOC = _format("voc", "folders of Pascal VOC XML", open_voc)
COCO = _format("coco", "COCO JSON files", open_coco)
YOLO = _format("yolo", "YOLO text labels: a data.yaml, a .data file or a folder", open_yolo)
FORMATS = {source_format.name: source_format for source_format in (VOC, COCO, YOLO)}


@documents(ReadOptions, source_format="voc")
def read_voc(sources: Paths, *, images: Paths | None = None, **options: Any) -> Annotations:
    """Read and clean folders of Pascal VOC XML, as `yolo-encode voc` does.

    Args:
        sources: One folder, or a list of them.
        images: The images' folder, or one for each source. By default they are found nearby.
        **options: Any of these.
    """
    return read_paths(VOC, sources, images, options)


@documents(ReadOptions, source_format="coco")
def read_coco(sources: Paths, *, images: Paths | None = None, **options: Any) -> Annotations:
    """Read and clean COCO JSON files, as `yolo-encode coco` does.

    Args:
        sources: One file, or a list of them.
        images: The images' folder, or one for each source. By default they are found nearby.
        **options: Any of these.
    """
    return read_paths(COCO, sources, images, options)


@documents(ReadOptions, source_format="yolo")
def read_yolo(sources: Paths, *, images: Paths | None = None, **options: Any) -> Annotations:
    """Read and clean YOLO text datasets, as `yolo-encode yolo` does.

    Args:
        sources: A `data.yaml`, a Darknet `.data` file or a folder, or a list of them.
        images: The images' folder, or one for each source, if they are not where it says.
        **options: Any of these.
    """
    return read_paths(YOLO, sources, images, options)


def request(
    first: Any, second: Any, store: StrPath | None, options: dict[str, Any]
) -> tuple[Format, Paths, StrPath, dict[str, Any]]:
    """Return the format, sources, store and options, from either way of calling `build`."""
    if not isinstance(first, str):
        from yolo_encode.core.annotations import Annotations
        from yolo_encode.formats.memory import memory_format

        if isinstance(first, Annotations):
            if (second is None) == (store is None):
                raise UsageError("Annotations are built with build(annotations, store).")
            given = {name: value for name, value in options.items() if value is not None}
            return memory_format(first), first.source_paths, store or second, first.options | given
    if not isinstance(first, str) or first not in FORMATS:
        raise UsageError(f"The format is one of {join_truncated([*FORMATS])}, not {quote(first)}.")
    if store is None:
        raise UsageError("Files are built with build(format, sources, store).")
    return FORMATS[first], second, store, options
