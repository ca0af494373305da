"""`--part`: the images whose names hash into a range."""

from dataclasses import replace
from unicodedata import normalize

import numpy as np
from xxhash import xxh3_64_intdigest

from yolo_encode.formats.files import stem
from yolo_encode.formats.parsed import Parsed


def percent_of(name: str) -> float:
    """Where an image falls, from 0 up to 100. Users' splits depend on this never changing."""
    own = normalize("NFC", stem(name.replace("\\", "/")))
    top_bits = xxh3_64_intdigest(own.encode(errors="backslashreplace")) >> 32
    return 100 * top_bits / 2**32


def part_of(source: Parsed, part: tuple[float, float]) -> Parsed:
    """The source without the other images. It keeps all of its class names."""
    low, high = part

    def inside(name: str) -> bool:
        return low <= percent_of(name) < high

    # A label file is named after its image, and is surer than a name written inside it.
    names = zip(source.label_files, source.file_names, source.ids, strict=True)
    taken = [inside(label_file or file_name or own_id) for label_file, file_name, own_id in names]
    images = np.flatnonzero(taken).tolist()
    # The last entry is for boxes of no known image, which the first part accounts for.
    boxes = np.flatnonzero(np.array([*taken, low == 0])[source.image])
    place = np.append(np.cumsum(taken, dtype=np.int64) - 1, -1)
    written = source.written
    return replace(
        source,
        ids=[source.ids[image] for image in images],
        file_names=[source.file_names[image] for image in images],
        label_files=[source.label_files[image] for image in images],
        sizes=source.sizes[images],
        boxes_read=source.boxes_read - (len(source.image) - len(boxes)),
        numbers=source.numbers[boxes],
        image=place[source.image[boxes]],
        name=source.name[boxes],
        kind=source.kind[boxes],
        bad_files=[(file, cause) for file, cause in source.bad_files if not file or inside(file)],
        bad_images={int(place[at]): cause for at, cause in source.bad_images.items() if taken[at]},
        notes=[note for note in source.notes if not note[1] or inside(note[1])],
        name_image=lambda image: source.name_image(images[image]),
        name_box=lambda box: source.name_box(int(boxes[box])),
        written=written and (lambda box: written(int(boxes[box]))),
    )
