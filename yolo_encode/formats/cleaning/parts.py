"""`--part` and `--group-by`: choosing the images whose names hash into a range."""

import re
from collections.abc import Sequence
from dataclasses import replace
from unicodedata import normalize

import numpy as np
from xxhash import xxh3_64_intdigest

from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.parsed import Parsed
from yolo_encode.images.folders import last_part, stem
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import quote

_SUFFIXES = "(?i:jpe?g|jfif|png|bmp|webp|tiff?|gif|heic|avif)"
_IMAGE_SUFFIX = re.compile(rf"\.{_SUFFIXES}$")
# Roboflow exports copies of `dog.jpg` as `dog_jpg.rf.HASH.jpg`, and each export adds a hash.
_COPY = re.compile(rf"(.+?)(?:_{_SUFFIXES})?\.rf\.[0-9A-Za-z].*\.")


def original_name(file_name: str) -> str | None:
    """Return `dog` for `train/dog_jpg.rf.HASH.jpg`, and None for a file that is no such copy."""
    if ".rf." not in file_name:
        return None
    match = _COPY.match(last_part(file_name))
    return match[1] if match else None


def percent_of(file_name: str, label_file: str = "", group: str = "") -> float:
    """Hash an image to a number from 0 up to 100. Users' splits depend on this never changing."""
    name = stem(file_name.replace("\\", "/"))
    # A label file is named after its image, and is surer than a name written inside it.
    if label_file and (label_name := stem(label_file.replace("\\", "/"))) != name:
        name = _IMAGE_SUFFIX.sub("", label_name)  # as in a.jpg.txt
    key = normalize("NFC", group or original_name(f"{name}.jpg") or name)
    top_bits = xxh3_64_intdigest(key.encode(errors="backslashreplace")) >> 32
    return 100 * top_bits / 2**32


def _match_group(label_file: str, file_name: str, options: ReadOptions) -> str:
    """Return what --group-by matches in an image's path, or else in its label file's."""
    # An XML's <filename> lacks the folders.
    paths = (label_file, file_name) if options.source_format == "voc" else (file_name, label_file)
    for path in paths:
        match = re.search(options.group_by or "", normalize("NFC", path.replace("\\", "/")))
        if match and (group := "/".join(filter(None, match.groups() or [match[0]]))):
            return group
    return ""


def select_part(sources: Sequence[Parsed], options: ReadOptions) -> list[Parsed]:
    """Leave out the images of the other parts. Each source keeps all of its class names."""
    if options.group_by:
        paths = [x for s in sources for x in zip(s.label_files, s.file_names, strict=True)]
        if paths and not any(_match_group(*pair, options) for pair in paths):
            raise InputError(
                f"--group-by {quote(options.group_by)} matches no image's path, "
                f"such as {quote(paths[0][1] or paths[0][0], 200)}."
            )
    return [_select(source, options) for source in sources]


def _select(source: Parsed, options: ReadOptions) -> Parsed:
    low, high = options.part or (0, 100)

    def in_part(label_file: str, file_name: str) -> bool:
        group = _match_group(label_file, file_name, options) if options.group_by else ""
        return low <= percent_of(file_name, label_file, group) < high

    entries = zip(source.label_files, source.file_names, source.ids, strict=True)
    taken = [in_part(label_file, name or image_id) for label_file, name, image_id in entries]
    entry_of = {x[0] or x[1]: x for x in zip(source.label_files, source.file_names, strict=True)}

    def concerns_part(path: str) -> bool:
        """Tell whether a finding is about the whole source, or about a file of this part."""
        return not path or in_part(*entry_of.get(path, (path, "")))

    images = np.flatnonzero(taken).tolist()
    # The last entry is for boxes of no known image, which the first part accounts for.
    boxes = np.flatnonzero(np.array([*taken, low == 0])[source.image])
    new_index = np.append(np.cumsum(taken, dtype=np.int64) - 1, -1)
    written = source.written
    return replace(
        source,
        ids=[source.ids[image] for image in images],
        file_names=[source.file_names[image] for image in images],
        label_files=[source.label_files[image] for image in images],
        sizes=source.sizes[images],
        boxes_read=source.boxes_read - (len(source.image) - len(boxes)),
        corners=source.corners[boxes],
        image=new_index[source.image[boxes]],
        name_index=source.name_index[boxes],
        kind=source.kind[boxes],
        bad_files=[(file, cause) for file, cause in source.bad_files if concerns_part(file)],
        bad_images={int(new_index[i]): x for i, x in source.bad_images.items() if taken[i]},
        notes=[note for note in source.notes if concerns_part(note[1])],
        describe_image=lambda image: source.describe_image(images[image]),
        describe_box=lambda box: source.describe_box(int(boxes[box])),
        written=written and (lambda box: written(int(boxes[box]))),
    )
