"""The input formats."""

from typing import Any

from yolo_encode.formats.coco import COCO
from yolo_encode.formats.reading import Format
from yolo_encode.formats.voc import VOC
from yolo_encode.formats.yolo import YOLO
from yolo_encode.support.errors import UsageError
from yolo_encode.support.files import Paths, StrPath
from yolo_encode.support.text import join_truncated, quote

FORMATS = {source_format.name: source_format for source_format in (VOC, COCO, YOLO)}


def format_named(name: str) -> Format:
    if not isinstance(name, str) or name not in FORMATS:
        raise UsageError(
            f"The format is one of {join_truncated(list(FORMATS))}, not {quote(name)}."
        )
    return FORMATS[name]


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
    form = format_named(first)
    if store is None:
        raise UsageError("Files are built with build(format, sources, store).")
    return form, second, store, options
