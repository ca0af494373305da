"""Refusing a file that is not COCO detection JSON, with a word on what it seems to be."""

from typing import Any, NoReturn

from yolo_encode.formats.coco.pieces import LISTS, Annotation
from yolo_encode.formats.coco.source import JsonFile
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import to_text

_BY_START = {
    "\x1f\ufffd": "a gzip archive. Unpack it first",  # its second byte is not UTF-8
    "PK\x03\x04": "a zip archive. Unpack it first",
    "version https://git-lfs": "a Git LFS pointer. Run `git lfs pull` first",
    "<": "XML. For Pascal VOC, give its folder to `yolo-encode voc`",
}
_EXPORT = "Export it as COCO"
# What a JSON list seems to be, by the first set of keys that it has all of.
_LISTS_BY_KEYS = {
    ("result",): f"Label Studio's own JSON. {_EXPORT}",
    ("coordinates",): f"Create ML's JSON. {_EXPORT}",
    ("file_name", "annotations"): (
        "detectron2's list of dataset dicts. Save it with detectron2's convert_to_coco_json"
    ),
    ("image_id",): "a results list, which has no images or categories. Give the instances file",
    (): f"a JSON list, where COCO has an object. {_EXPORT}",
}
_OBJECTS_BY_KEY = {
    '"shapes"': f"a labelme file. {_EXPORT} or Pascal VOC",
    '"regions"': f"a VIA or VoTT project. {_EXPORT} or Pascal VOC",
    '"_via_': f"a VIA project. {_EXPORT}",
}


def check_start(file: JsonFile) -> None:
    """Refuse at once what cannot be COCO, however large it is."""
    head = _read_head(file)
    for magic, seems in _BY_START.items():
        if head.startswith(magic):
            _refuse(file, seems)
    if head.startswith("["):
        for keys, seems in _LISTS_BY_KEYS.items():
            if all(f'"{key}"' in head for key in keys):
                _refuse(file, seems)
    if head and not head.startswith("{"):
        _refuse(file, f"no JSON object: it starts with {head[:20]!r}. Give a COCO file")


def check_task(file: JsonFile, first: Annotation[Any]) -> None:
    """Refuse COCO's files for other tasks, by their first annotation."""
    if not first.bbox and first.segments_info:
        _refuse(file, "a panoptic file. Give the instances file, or convert it to detection format")
    if not first.bbox and first.caption and not first.segmentation:
        _refuse(file, "a captions file, which has no boxes. Give the instances file")


def check_lists(file: JsonFile, keys: list[str]) -> None:
    """Refuse a JSON object whose `keys` lack one of COCO's three lists."""
    missing = [f'"{name}"' for name in LISTS if name not in keys]
    if missing == ['"annotations"']:
        _refuse(
            file,
            'image info, with no "annotations" list. '
            'Give the instances file, or add "annotations": [] if every image is background',
        )
    if missing:
        head, lists = _read_head(file), " or ".join(missing)
        other = f"another kind of JSON, as it has no {lists} list. Give a COCO detection file"
        _refuse(file, next((x for key, x in _OBJECTS_BY_KEY.items() if key in head), other))


def _read_head(file: JsonFile) -> str:
    return to_text(bytes(file.read(0, 1 << 16)), errors="replace").lstrip("\t\n\r ")


def _refuse(file: JsonFile, seems: str) -> NoReturn:
    raise InputError(f"{file.path} seems to be {seems}.")
