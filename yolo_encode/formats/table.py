"""The input formats."""

from yolo_encode.formats.coco import COCO
from yolo_encode.formats.format import Format
from yolo_encode.formats.voc import VOC
from yolo_encode.support.errors import UsageError
from yolo_encode.support.text import quote, some

FORMATS = {own.name: own for own in (VOC, COCO)}


def format_named(name: str) -> Format:
    if not isinstance(name, str) or name not in FORMATS:
        raise UsageError(f"The format is one of {some(list(FORMATS))}, not {quote(name)}.")
    return FORMATS[name]
