"""Opening a COCO file: it is hashed in blocks, so that later reads can prove it unchanged."""

import stat
from pathlib import Path

from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from yolo_encode.formats.files import suggest_command
from yolo_encode.support import limits
from yolo_encode.support.errors import InputError
from yolo_encode.support.parallel import in_threads

_BLOCK = 1 << 18  # small enough to be hashed while it is still in the core's cache
_TASK_BYTES = 64 * _BLOCK


class JsonFile:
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


def open_coco(paths: list[Path], *_: object) -> list[JsonFile]:
    return [JsonFile(path) for path in paths]
