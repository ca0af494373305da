"""The images that a store would share with its `--like` store."""

import filecmp
import os
from collections.abc import Sequence
from functools import cache, partial
from itertools import islice

from yolo_encode.core.annotations import Annotations, BoxColumns
from yolo_encode.images.finding import Entries, ImageFinder
from yolo_encode.images.names import rough_names, rough_stems
from yolo_encode.store.image_files import ImageFiles
from yolo_encode.store.reading import Store
from yolo_encode.support.text import quote

_Marks = set[tuple[object, ...]]


def shared_images(data: Annotations, finder: ImageFinder, like: Store) -> dict[int, str]:
    """For each image of `data` that is also in `like`, the words for that.

    Only images of the same stem are compared, so that few files and boxes are ever looked at.
    """
    ours = Entries(data.label_files, data.file_names)
    theirs = Entries(*(like.strings(f"images/{name}")[:] for name in ("xml_path", "file_name")))
    our_paths = list(map(finder.find, data.sources.tolist(), *ours))
    our_stems, their_stems = rough_stems(*ours), rough_stems(*theirs)
    # A link may have another name than its file.
    targets = [os.path.realpath(p) if p and os.path.islink(p) else "" for p in our_paths]
    our_stems.append(rough_names(targets))
    common = {stem for own in our_stems for stem in own if stem}
    common &= {stem for own in their_stems for stem in own}
    if not common:
        return {}

    def suspects(stems: list[Sequence[str]]) -> list[int]:
        return [at for at, own in enumerate(zip(*stems, strict=True)) if common.intersection(own)]

    their_path, their_boxes = cache(ImageFiles(like, None).find), like.boxes()
    marked: dict[tuple[object, ...], list[int]] = {}
    for other in suspects(their_stems):
        for mark in _marks(other, their_path(other), their_stems, their_boxes):
            marked.setdefault(mark, []).append(other)

    def is_same(image: int, other: int) -> bool:
        """Frames of two cameras may agree in all but their folders. Their files settle that."""
        path, other_path = our_paths[image], their_path(other)
        if not path or not other_path or _path_of(ours, image) == _path_of(theirs, other):
            return True
        return filecmp.cmp(path, other_path, shallow=False)

    shared = {}
    for image in suspects(our_stems):
        marks = _marks(image, our_paths[image], our_stems, data)
        others = sorted({other for mark in marks for other in marked.get(mark, [])})
        if same := list(islice(filter(partial(is_same, image), others), 1)):
            shared[image] = f"the --like store has it too, as {quote(_path_of(theirs, same[0]))}"
    return shared


def _path_of(entries: Entries, image: int) -> str:
    return entries.file_names[image] or entries.label_files[image]


def _marks(image: int, path: str | None, stems: list[Sequence[str]], boxes: BoxColumns) -> _Marks:
    """Two entries that have a mark in common are one image: its file, or a box on its name."""
    name = next((own[image] for own in stems if own[image]), "")
    size = tuple(boxes.sizes[image].tolist())
    corners = boxes.xyxy[boxes.offsets[image] : boxes.offsets[image + 1]].round(2).tolist()
    marks: _Marks = {(name, size, *own) for own in corners}
    if path and (status := os.stat(path)).st_ino:  # some file systems number no file
        marks.add((status.st_dev, status.st_ino))
    return marks
