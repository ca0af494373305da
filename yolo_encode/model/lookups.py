"""What a build learned from image files, and so has to check again before it reports a hit."""

from typing import NamedTuple

from yolo_encode.model.views import Size


class Lookup(NamedTuple):
    """An image whose size was asked of its file. `size` is None if no file gave it."""

    source: int
    label_file: str
    file_name: str
    size: Size | None
