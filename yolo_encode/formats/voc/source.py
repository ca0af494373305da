"""A VOC source's XML files, held in memory so that the bytes hashed are the bytes parsed."""

from pathlib import Path
from typing import TYPE_CHECKING

from yolo_encode.formats.files import digest_of, read_label_file
from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.voc.splits import Selection, select
from yolo_encode.formats.voc.tree import Root, find_roots
from yolo_encode.support.parallel import Progress

if TYPE_CHECKING:
    from yolo_encode.formats.parsed import Parsed


class VocFolder:
    """The first `taken` of `files` are the split. The rest only add class names."""

    def __init__(self, path: Path, roots: list[Root], selection: Selection, whole: bool) -> None:
        self.path, self.selection, self.taken = path, selection, len(selection.files)
        self.image_folder: Path | None = None
        self.every_file = [name for root in roots for name in root.files]
        rest = [name for name in self.every_file if name not in selection.files]
        self.files = [*selection.files, *rest] if whole else [*selection.files]
        self.unread = [] if whole else rest
        self.contents = self.read(self.files)
        self.digest = digest_of(
            [self.taken, selection.lists],
            [*self.files, "", *self.every_file, *(text for _, _, text in selection.notes)],
            self.contents,
        )

    def read(self, files: list[str]) -> list[bytes | str]:
        folder = f"{self.path}/"
        return [read_label_file(folder + name) for name in files]

    def parse(self, reading: ReadOptions, progress: Progress) -> "Parsed":
        from yolo_encode.formats.voc.parsing import parse_voc

        return parse_voc(self, reading, progress)


def voc_folders(
    paths: list[Path], splits: list[str], reading: ReadOptions, images: object
) -> list[VocFolder]:
    # The class list comes from the whole source, whatever the split, unless it is given.
    whole = reading.classes is None
    trees = [find_roots(path) for path in paths]
    parts = zip(paths, trees, select(trees, splits), strict=True)
    return [VocFolder(path, roots, selection, whole) for path, roots, selection in parts]
