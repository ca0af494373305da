"""Saying what a file seems to be, when it is not COCO detection JSON."""

from yolo_encode.formats.coco.source import JsonFile
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import to_text

_BY_START = {
    "PK\x03\x04": "a zip archive. Unpack it first",
    "version https://git-lfs": "a Git LFS pointer. Run `git lfs pull` first",
    "<": "XML. For Pascal VOC, give its folder to `yolo-encode voc`",
}
_EXPORT = "Export it as COCO"
# What a JSON list seems to be, by the first set of keys that it has all of.
_LISTS = {
    ("result",): f"Label Studio's own JSON. {_EXPORT}",
    ("coordinates",): f"Create ML's JSON. {_EXPORT}",
    ("file_name", "annotations"): (
        "detectron2's list of dataset dicts. Save it with detectron2's convert_to_coco_json"
    ),
    ("image_id",): "a results list, which has no images or categories. Give the instances file",
    (): f"a JSON list, where COCO has an object. {_EXPORT}",
}
_OBJECTS = {
    '"shapes"': f"a labelme file. {_EXPORT} or Pascal VOC",
    '"regions"': f"a VIA or VoTT project. {_EXPORT} or Pascal VOC",
    '"_via_': f"a VIA project. {_EXPORT}",
}


def wrong_kind(file: JsonFile, seems: str) -> InputError:
    return InputError(f"{file.path} seems to be {seems}.")


def _head(file: JsonFile) -> str:
    return to_text(bytes(file.read(0, 1 << 16)), errors="replace").lstrip()


def check_start(file: JsonFile) -> None:
    """Refuse at once what cannot be COCO, however large it is."""
    if file.read(0, 2) == b"\x1f\x8b":
        raise wrong_kind(file, "a gzip archive. Unpack it first")
    head = _head(file)
    for magic, seems in _BY_START.items():
        if head.startswith(magic):
            raise wrong_kind(file, seems)
    if head.startswith("["):
        for keys, seems in _LISTS.items():
            if all(f'"{key}"' in head for key in keys):
                raise wrong_kind(file, seems)
    if head and not head.startswith("{"):
        raise wrong_kind(file, f"no JSON object: it starts with {head[:20]!r}. Give a COCO file")


def lacks_lists(file: JsonFile, missing: list[str]) -> InputError:
    if missing == ["annotations"]:
        return wrong_kind(
            file,
            'image info, with no "annotations" list. '
            'Give the instances file, or add "annotations": [] if every image is background',
        )
    head, lists = _head(file), " or ".join(f'"{name}"' for name in missing)
    other = f"another kind of JSON, as it has no {lists} list. Give a COCO detection file"
    return wrong_kind(file, next((s for mark, s in _OBJECTS.items() if mark in head), other))
