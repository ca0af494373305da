"""What a build learned from image files, and so has to check again before it reports a hit."""

from typing import NamedTuple

from yolo_encode.core.views import Size


class Lookup(NamedTuple):
    """An image whose size or whose content was asked of its file."""

    source: int
    name: str  # the file's path inside the source's folder of images
    size: Size | None  # None if no file gave it, or it was not asked
    digest: str | None = None  # of the content; empty if no file gave it, None if it was not asked
