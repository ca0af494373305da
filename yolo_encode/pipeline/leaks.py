"""Finding the images that a store would share with its `--like` store."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from yolo_encode.core.annotations import Annotations
from yolo_encode.formats.cleaning.parts import original_name
from yolo_encode.images.folders import fold_name, split_suffix
from yolo_encode.images.lookups import SameFiles, same_content
from yolo_encode.store.cache import open_store
from yolo_encode.store.contents import Contents
from yolo_encode.store.image_files import ImageFiles
from yolo_encode.support.text import quote


class Leaks(NamedTuple):
    """The words for each image concerned, by its index."""

    shared: dict[int, str]
    copies: dict[int, str]  # Roboflow's variants of a training image
    same_files: SameFiles


def find_leaks(data: Annotations, paths: Sequence[str | None], training: Contents) -> Leaks:
    """Find the images with a training image's bytes, or with its name, its size and a box."""
    store = open_store(training.location, views=[])
    names, labels = (store.strings(f"images/{x}")[:] for x in ("file_name", "xml_path"))
    their_paths = ImageFiles(store).all_paths() if any(paths) else [None] * len(names)
    same_files = same_content(paths, their_paths)
    shared = dict(same_files.pairs)

    ours = defaultdict(list)
    for image, keys in enumerate(
        zip(_stems(data.file_names), _stems(data.label_files), strict=True)
    ):
        for key in filter(None, set(keys)):
            ours[key].append(image)
    boxes, tiles, by_mark = store.boxes, store.tiles, defaultdict(list)
    for stems in (_stems(names), _stems(labels)):
        for other in (i for i, key in enumerate(stems) if key in ours):
            xyxy, size = boxes.xyxy[slice(*boxes.offsets[other : other + 2])], boxes.sizes[other]
            if tiles is not None:
                xyxy, size = xyxy + tiles[other, [0, 1, 0, 1]], tiles[other, 2:]
            for box in xyxy.round(2).tolist():
                by_mark[stems[other], *size.tolist(), *box].append(other)

    def is_same(image: int, other: int) -> bool:
        """Tell apart the frames of two cameras, which may agree in all but folders and bytes."""
        if (data.file_names[image] or data.label_files[image]) == (names[other] or labels[other]):
            return True
        return not all(os.path.isfile(path or "") for path in (paths[image], their_paths[other]))

    for key in {mark[0] for mark in by_mark}:
        for image in (image for image in ours[key] if image not in shared):
            xyxy = data.xyxy[slice(*data.offsets[image : image + 2])].round(2).tolist()
            marks = [(key, *data.sizes[image].tolist(), *box) for box in xyxy]
            others = (x for mark in marks for x in by_mark.get(mark, []) if is_same(image, x))
            if (same := next(others, None)) is not None:
                shared[image] = same

    originals = {original_name(name): name for name in names if ".rf." in name}
    variants = {i: originals.get(original_name(x) or "") for i, x in enumerate(data.file_names)}
    return Leaks(
        {
            image: f"the --like store has it too, as {quote(names[other] or labels[other])}"
            for image, other in sorted(shared.items())
        },
        {
            image: f"the --like store has a copy of the same photo, {quote(name, 200)}"
            for image, name in variants.items()
            if name and image not in shared
        },
        same_files,
    )


def _stems(names: Sequence[str]) -> list[str]:
    """Reduce names to what any spelling of them keeps: no folders, suffix or letter case."""
    if not any(names):
        return list(names)
    last_parts = (name.replace("\\", "/").rpartition("/")[2] for name in names)
    return [split_suffix(name.removesuffix(".xml"))[0] for name in map(fold_name, last_parts)]
