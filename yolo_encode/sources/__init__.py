"""Finding the annotation files and fixing their content, without parsing it.

A source's digest covers exactly the bytes that a reader will be given. Nothing here imports NumPy,
because this is all that an up-to-date run has to do.
"""

from collections.abc import Sequence
from pathlib import Path

from yolo_encode.errors import UsageError
from yolo_encode.settings import Settings
from yolo_encode.sources.json_file import JsonFile
from yolo_encode.sources.voc_folder import VocFolder, voc_folders

__all__ = ["JsonFile", "Source", "VocFolder", "open_sources"]

Source = JsonFile | VocFolder


def open_sources(paths: Sequence[str], splits: Sequence[str], settings: Settings) -> list[Source]:
    if not paths:
        raise UsageError("Give at least one source.")
    if len({Path(path).resolve() for path in paths}) < len(paths):
        raise UsageError("A source is given twice, which would double its images.")
    if settings.source_format == "coco":
        return [JsonFile(Path(path)) for path in paths]
    # The class list comes from the whole source, whatever the split, unless it is given.
    return [*voc_folders([Path(path) for path in paths], splits, whole=settings.classes is None)]
