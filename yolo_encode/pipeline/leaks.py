"""Finding the images that a store would share with its `--like` store."""

import os
from collections import defaultdict
from collections.abc import Sequence

from yolo_encode.core.annotations import Annotations
from yolo_encode.core.summary import Finding
from yolo_encode.formats.cleaning.clean import refusal
from yolo_encode.formats.cleaning.parts import original_name
from yolo_encode.images.checksums import Files, SameFiles, same_content
from yolo_encode.images.folders import fold_name, last_part, split_suffix
from yolo_encode.store.cache import open_store
from yolo_encode.store.contents import Contents
from yolo_encode.store.image_files import ImageFiles
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import count, quote


def find_shared(
    data: Annotations, paths: Files, training: Contents
) -> tuple[dict[int, str], SameFiles]:
    """Find the images with a training image's bytes, or with its name, its size and a box."""
    store = open_store(training.location, views=[])
    names, labels = (store.strings(f"images/{x}")[:] for x in ("file_name", "xml_path"))
    their_paths = ImageFiles(store).all_paths() if any(paths) else [None] * len(names)
    same_files = same_content(paths, their_paths)
    shared, boxes, tiles = dict(same_files.pairs), store.boxes, store.tiles

    # Frames of two cameras may agree in all but folders and bytes. So where both files are at hand,
    # their written names must agree too. One that is not at hand is indexed under the name None.
    our_stems = _index_by_stem(data.file_names, data.label_files, None)
    their_stems = _index_by_stem(names, labels, {stem for _, stem in our_stems})
    by_box: dict[tuple[object, ...], dict[str | None, int]] = defaultdict(dict)
    for other, stem in their_stems:
        xyxy, size = boxes.xyxy[slice(*boxes.offsets[other : other + 2])], boxes.sizes[other]
        if tiles is not None:
            xyxy, size = xyxy + tiles[other, [0, 1, 0, 1]], tiles[other, 2:]
        name = names[other] or labels[other] if os.path.isfile(their_paths[other] or "") else None
        for box in xyxy.round(2).tolist():
            by_box[stem, *size.tolist(), *box].setdefault(name, other)

    wanted = {stem for _, stem in their_stems}
    for image, stem in (pair for pair in our_stems if pair[1] in wanted):
        name = data.file_names[image] or data.label_files[image]
        for box in data.xyxy[slice(*data.offsets[image : image + 2])].round(2).tolist():
            others = by_box.get((stem, *data.sizes[image].tolist(), *box), {})
            if others and os.path.isfile(paths[image] or ""):
                others = {key: others[key] for key in (name, None) if key in others}
            if others:
                shared.setdefault(image, next(iter(others.values())))
    causes = {
        image: f"the --like store has it too, as {quote(names[other] or labels[other])}"
        for image, other in sorted(shared.items())
    }
    return causes, same_files


def _index_by_stem(
    names: Sequence[str], labels: Sequence[str], wanted: set[str] | None
) -> list[tuple[int, str]]:
    """Pair each image with what any spelling of its names keeps: no folders, suffix or case."""
    return [
        (i, stem)
        for column in filter(any, (names, labels))
        for i, name in enumerate(column)
        if (stem := split_suffix(fold_name(last_part(name)).removesuffix(".xml"))[0])
        and (wanted is None or stem in wanted)
    ]


def find_copies(data: Annotations, shared: dict[int, str], training: Contents) -> list[Finding]:
    """Find the images that are Roboflow's variants of a training image."""
    ours = {i: name for i, name in enumerate(map(original_name, data.file_names)) if name}
    names = open_store(training.location, views=[]).file_names[:] if ours else []
    theirs = {original_name(name): name for name in names}
    cause = "the --like store has a copy of the same photo, {}"
    return [
        _finding("copies", data, image, cause.format(quote(theirs[original], 200)))
        for image, original in ours.items()
        if original in theirs and image not in shared
    ]


def refuse_shared(
    data: Annotations, shared: dict[int, str], sources: list[str], training: Contents
) -> InputError:
    return refusal(
        f"This store would share {count(len(shared), 'image')} of its {len(data):,} with "
        f"{training.location}, and scores on images that were trained on are too high:",
        [_finding("skipped", data, image, cause) for image, cause in shared.items()],
        sources,
        "Leave them out with --skip-bad, or keep them with --allow-overlap.",
    )


def _finding(kind: str, data: Annotations, image: int, cause: str) -> Finding:
    text = f"image {quote(data.ids[image])} ({quote(data.file_names[image])}): {cause}"
    return Finding(kind, int(data.sources[image]), data.label_files[image], text)
