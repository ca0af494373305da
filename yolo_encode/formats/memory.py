"""Annotations in memory, turned back into what a parser gives, so that they are cleaned alike."""

from pathlib import Path

import numpy as np

from yolo_encode.core.annotations import Annotations, Kind
from yolo_encode.formats.files import digest_of, storable
from yolo_encode.formats.parsed import Parsed
from yolo_encode.formats.reading import Format
from yolo_encode.support.errors import UsageError


class HeldSource:
    """The images that came from one source."""

    def __init__(self, whole: Annotations, number: int, images: Path | None) -> None:
        self.path = whole.source_paths[number]
        self.image_folder = images or whole.image_folders[number]
        data = whole.of_images(whole.sources == number)  # a copy: the caller may change theirs
        image = data.image
        own_ids = whole.category_ids[number]
        if len(own_ids) != len(data.classes):  # the caller replaced the classes
            own_ids = [None] * len(data.classes)

        def name_box(box: int) -> str:
            name = data.file_names[image[box]] or "its image"
            return f"box {box - data.offsets[image[box]] + 1} of {name}"

        self.parsed = parsed = Parsed(
            ids=[*map(storable, data.ids)],
            file_names=[*map(storable, data.file_names)],
            label_files=data.label_files,
            sizes=data.sizes.astype(np.float64),
            boxes_read=len(image),
            numbers=data.xyxy.astype(np.float64),
            image=image,
            name=data.labels.astype(np.int64),
            kind=data.kinds.astype(np.uint8),
            names=list(data.classes),
            category_ids=own_ids,
            name_box=name_box,
        )
        arrays = (parsed.sizes, parsed.numbers, parsed.image, parsed.name, parsed.kind)
        self.digest = digest_of(
            [parsed.names, [*map(repr, own_ids)]],
            [*parsed.ids, *parsed.file_names, *parsed.label_files],
            [array.tobytes() for array in arrays],
        )


def memory_format(data: Annotations) -> Format:
    def open_held(
        paths: object, splits: object, options: object, images: list[Path | None], index: object
    ) -> list[HeldSource]:
        _check(data)
        return [HeldSource(data, number, folder) for number, folder in enumerate(images)]

    return Format("Annotations", "Annotations in memory", open_held, lambda held, *_: held.parsed)


def _check(data: Annotations) -> None:
    """The caller may have replaced some columns."""
    columns = (data.ids, data.file_names, data.label_files, data.sources, data.offsets[1:])
    if (
        any(len(column) != len(data) for column in columns)
        or not len(data.xyxy) == len(data.labels) == len(data.kinds) == data.offsets[-1]
        or (np.diff(data.offsets) < 0).any()
    ):
        raise UsageError(
            "The columns of these Annotations differ in length. "
            "Filter them with of_images and of_boxes, or make them with from_boxes."
        )
    ends = {"labels": len(data.classes), "kinds": len(Kind), "sources": len(data.source_paths)}
    for name, end in ends.items():
        column = getattr(data, name)
        if ((column < 0) | (column >= end)).any():
            raise UsageError(f"The {name} of these Annotations must be 0 to {end - 1}.")
