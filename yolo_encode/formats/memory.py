"""`Annotations` as a format: turned back into what a parser gives, so they are cleaned alike."""

from pathlib import Path

import numpy as np

from yolo_encode.core.annotations import Annotations, Kind
from yolo_encode.formats.files import digest_of, storable
from yolo_encode.formats.parsed import Parsed
from yolo_encode.formats.reading import Format
from yolo_encode.support.errors import UsageError


def memory_format(data: Annotations) -> Format:
    def open_sources(
        paths: object, splits: object, options: object, images: list[Path | None], index: object
    ) -> list["MemorySource"]:
        _check_columns(data)
        return [MemorySource(data, i, folder) for i, folder in enumerate(images)]

    return Format("Annotations", "Annotations in memory", open_sources, lambda x, *_: x.parsed)


class MemorySource:
    """The images of the annotations that came from one source."""

    def __init__(self, annotations: Annotations, index: int, images: Path | None) -> None:
        self.path = annotations.source_paths[index]
        self.image_folder = images or annotations.image_folders[index]
        # This is a copy, as the caller may change theirs.
        data = annotations.of_images(annotations.sources == index)
        image, category_ids = data.image, data.category_ids[index]
        if len(category_ids) != len(data.classes):  # the caller replaced the classes
            category_ids = [None] * len(data.classes)

        def describe_box(box: int) -> str:
            name = data.file_names[image[box]] or "its image"
            return f"box {box - data.offsets[image[box]] + 1} of {name}"

        self.parsed = parsed = Parsed(
            ids=[*map(storable, data.ids)],
            file_names=[*map(storable, data.file_names)],
            label_files=data.label_files,
            sizes=data.sizes.astype(np.float64),
            boxes_read=len(image),
            corners=data.xyxy.astype(np.float64),
            image=image,
            name_index=data.labels.astype(np.int64),
            kind=data.kinds.astype(np.uint8),
            names=list(data.classes),
            category_ids=category_ids,
            yolo_names=data.yolo_names,
            describe_box=describe_box,
        )
        arrays = (parsed.sizes, parsed.corners, parsed.image, parsed.name_index, parsed.kind)
        self.digest = digest_of(
            [parsed.names, [*map(repr, category_ids)], data.yolo_names],
            [*parsed.ids, *parsed.file_names, *parsed.label_files],
            [array.tobytes() for array in arrays],
        )


def _check_columns(data: Annotations) -> None:
    """Check that the columns still fit together, as the caller may have replaced some."""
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
