"""Opening and hashing a COCO file, and saying what a file seems to be that is not one."""

import stat
from pathlib import Path
from typing import NoReturn

from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from yolo_encode.formats.files import suggest_command
from yolo_encode.support import limits
from yolo_encode.support.errors import InputError
from yolo_encode.support.parallel import in_threads
from yolo_encode.support.text import to_text

LISTS = ("images", "annotations", "categories")
_BLOCK = 1 << 18  # small enough to be hashed while it is still in the core's cache
_TASK_BYTES = 64 * _BLOCK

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


class JsonFile:
    """A file that is hashed in blocks, so that later reads can prove it unchanged."""

    image_folder: Path | None = None

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            status = path.stat()
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(f"{path}: there is no such file.") from None
        if stat.S_ISDIR(status.st_mode):
            advice = suggest_command(["any.xml", "any.txt"], "coco")
            raise InputError(f"{path} is a folder. Give the COCO JSON file itself.{advice}")
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path} is a pipe or a device. Save its JSON to a file first.")
        self.size = status.st_size
        limits.check_file_size(path, self.size, limits.JSON_BYTES)
        with path.open("rb") as file:
            self._head = to_text(file.read(1 << 16), errors="replace").lstrip("\t\n\r ")
        self._check_start()
        tasks = in_threads(self._hash_blocks, range(0, self.size, _TASK_BYTES))
        self._blocks = [digest for task in tasks for digest in task]
        self.digest = xxh3_128_hexdigest(b"".join(self._blocks))

    def _hash_blocks(self, start: int) -> list[bytes]:
        with self.path.open("rb") as file:
            file.seek(start)
            starts = range(start, min(start + _TASK_BYTES, self.size), _BLOCK)
            return [xxh3_128_digest(file.read(min(_BLOCK, self.size - i))) for i in starts]

    def read(self, start: int, stop: int, before: bytes = b"", after: bytes = b"") -> bytearray:
        """Return the bytes `start:stop` as they were hashed, between `before` and `after`."""
        out, stop = bytearray(before), min(stop, self.size)
        with self.path.open("rb") as file:
            file.seek(first := start - start % _BLOCK)
            for offset in range(first, stop, _BLOCK):
                block = file.read(min(_BLOCK, self.size - offset))
                if xxh3_128_digest(block) != self._blocks[offset // _BLOCK]:
                    raise InputError(f"{self.path} changed while it was being read. Run again.")
                out += memoryview(block)[max(start - offset, 0) : stop - offset]
        out += after
        return out

    def _check_start(self) -> None:
        """Refuse at once what cannot be COCO, however large it is."""
        for magic, seems in _BY_START.items():
            if self._head.startswith(magic):
                self.refuse(seems)
        for keys, seems in _LISTS_BY_KEYS.items():
            if self._head.startswith("[") and all(f'"{key}"' in self._head for key in keys):
                self.refuse(seems)
        if self._head and not self._head.startswith("{"):
            self.refuse(f"no JSON object: it starts with {self._head[:20]!r}. Give a COCO file")

    def check_lists(self, keys: list[str]) -> None:
        """Refuse a JSON object whose `keys` lack one of COCO's three lists."""
        missing = " or ".join(f'"{name}"' for name in LISTS if name not in keys)
        if missing == '"annotations"':
            self.refuse(
                'image info, with no "annotations" list. '
                'Give the instances file, or add "annotations": [] if every image is background'
            )
        if missing:
            other = f"another kind of JSON, as it has no {missing} list. Give a COCO detection file"
            self.refuse(next((x for key, x in _OBJECTS_BY_KEY.items() if key in self._head), other))

    def refuse(self, seems: str) -> NoReturn:
        raise InputError(f"{self.path} seems to be {seems}.")


def open_coco(paths: list[Path], *_: object) -> list[JsonFile]:
    return [JsonFile(path) for path in paths]
