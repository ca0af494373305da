"""The largest inputs that are accepted. docs/limits.md gives the reasons."""

from pathlib import Path

from yolo_encode.support.errors import InputError

JSON_BYTES = 64 << 30
XML_BYTES = 32 << 20
YAML_BYTES = 4 << 20
LIST_BYTES = 256 << 20
IMAGE_BYTES = (2 << 30) - 1  # the most that OpenCV decodes from memory
IMAGE_PIXELS = 500_000_000
IMAGE_SIDE = 1_000_000
BOXES_AN_IMAGE = 1_000_000  # an image is encoded in one batch
INPUT_SIDE = 8192
VIEWS = 128
ANCHORS = 64
# A row's one-hot part must fit in one Zstandard block of 128 KiB.
CLASSES = 30_000
# Rows hold slot numbers as float32, which is exact up to here.
SLOTS = 1 << 24
DENSE_CHUNK_BYTES = (2 << 30) - 1


def too_large(size: int, limit: int) -> str:
    return f"its {size:,} bytes are over the limit of {limit:,} for this kind of file"


def check_file_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{path}: {too_large(size, limit)}. Split it into several files.")
