"""COCO JSON to columns."""

import math
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from yolo_encode.formats.coco.ids import Ids, id_column, places, spelled
from yolo_encode.formats.coco.kinds import check_start, lacks_lists, wrong_kind
from yolo_encode.formats.coco.masks import enclosing_box
from yolo_encode.formats.coco.pieces import Annotation, Category, Image, Piece, map_pieces
from yolo_encode.formats.coco.source import JsonFile
from yolo_encode.formats.parsed import BadFile, Parsed
from yolo_encode.formats.values import flag, number
from yolo_encode.model.annotations import Kind
from yolo_encode.support.progress import Progress
from yolo_encode.support.text import clean_name, quote


@dataclass
class _Images:
    ids: Ids
    file_names: list[str]
    sizes: NDArray[np.float64]


@dataclass
class _Boxes:
    ids: Ids
    image_ids: Ids
    category_ids: Ids
    xywh: NDArray[np.float64]
    kind: NDArray[np.uint8]


@dataclass
class _Part:
    """One piece of the file as columns. None where it has no such list."""

    images: _Images | None
    annotations: _Boxes | None
    categories: list[Category] | None
    seems: str | None
    boxes_read: int


def parse_coco(file: JsonFile, progress: Progress) -> Parsed:
    check_start(file)
    try:
        if not file.size:
            raise BadFile("the file is empty")
        return _join(file, list(map_pieces(file, _columns, progress)))
    except BadFile as error:
        return Parsed(bad_files=[("", str(error))], category_ids=[])


def _columns(piece: Piece) -> _Part:
    seems = None
    if piece.annotations and not (first := piece.annotations[0]).bbox:
        if first.segments_info:
            seems = "a panoptic file. Give the instances file, or convert it to detection format"
        elif first.caption and not first.segmentation:
            seems = "a captions file, which has no boxes. Give the instances file"
    return _Part(
        None if piece.images is None else _images(piece.images),
        None if piece.annotations is None else _boxes(piece.annotations),
        piece.categories,
        seems,
        len(piece.annotations or []),
    )


def _images(images: list[Image]) -> _Images:
    sizes = [side for image in images for side in (image.width, image.height)]
    return _Images(
        id_column([image.id for image in images]),
        [str(image.file_name or _name_in_url(image)) for image in images],
        _floats(sizes, lambda at: f"image {quote(images[at // 2].id)}").reshape(-1, 2),
    )


def _name_in_url(image: Image) -> str:
    """LVIS gives `http://host/val2017/1.jpg`, and mixes the folders of several splits."""
    with suppress(ValueError):
        url = msgspec.json.decode(image.coco_url, type=str)
        return "/".join(url.rpartition("://")[2].split("/")[1:][-2:]) or url
    return ""


def _boxes(annotations: list[Annotation]) -> _Boxes:
    def name(at: int) -> str:
        return f"annotation id {quote(annotations[at].id)}"

    boxes = [
        a.bbox if type(a.bbox) is list and len(a.bbox) == 4 else _no_bbox(a) for a in annotations
    ]
    crowd = _flags([a.iscrowd for a in annotations], "iscrowd", name)
    difficult = _flags([a.ignore for a in annotations], "ignore", name)
    return _Boxes(
        id_column([a.id for a in annotations]),
        id_column([a.image_id for a in annotations]),
        id_column([a.category_id for a in annotations]),
        _floats(list(chain.from_iterable(boxes)), lambda at: name(at // 4)).reshape(-1, 4),
        np.where(crowd, Kind.CROWD, difficult * Kind.DIFFICULT).astype(np.uint8),
    )


def _no_bbox(annotation: Annotation) -> list[float]:
    return [math.nan] * 4 if annotation.bbox else enclosing_box(annotation.segmentation)


def _floats(values: list[Any], name: Callable[[int], str]) -> NDArray[np.float64]:
    try:
        return np.frombuffer(array("d", values))
    except (TypeError, OverflowError):
        return np.array(_each(number, values, name), np.float64)


def _flags(values: list[Any], key: str, name: Callable[[int], str]) -> NDArray[np.bool_]:
    try:
        return np.frombuffer(bytes(values), np.uint8) > 0
    except (TypeError, ValueError):
        return np.array(_each(lambda value: flag(value, key), values, name), bool)


def _each(
    convert: Callable[[Any], Any], values: list[Any], name: Callable[[int], str]
) -> list[Any]:
    done: list[Any] = []
    try:
        done.extend(map(convert, values))
    except BadFile as error:
        raise BadFile(f"{name(len(done))}: {error}") from None
    return done


def _join(file: JsonFile, parts: list[_Part]) -> Parsed:
    if parts[0].seems:
        raise wrong_kind(file, parts[0].seems)
    lists = {
        name: [value for part in parts if (value := getattr(part, name)) is not None]
        for name in ("images", "annotations", "categories")
    }
    if missing := [name for name, found in lists.items() if not found]:
        raise lacks_lists(file, missing)
    images: _Images = lists["images"][-1]
    boxes: list[_Boxes] = lists["annotations"]
    categories = _in_order(lists["categories"][-1])
    starts = [0, *accumulate(len(part.kind) for part in boxes)]
    references = [(part.ids, part.image_ids, part.category_ids) for part in boxes]

    def name_box(box: int) -> str:
        part = bisect_right(starts, box) - 1
        own, image, category = (quote(ids.item(box - starts[part])) for ids in references[part])
        return f"annotation {box + 1} (id {own}, image_id {image}, category_id {category})"

    ids = spelled(images.ids)
    return Parsed(
        ids=[key or "" for key in ids],
        file_names=images.file_names,
        label_files=[""] * len(ids),
        sizes=images.sizes,
        numbers=np.concatenate([part.xywh for part in boxes]),
        boxes_read=sum(part.boxes_read for part in parts),
        to_corners=_from_corner_and_size,
        image=places([part.image_ids for part in boxes], images.ids),
        name=places([part.category_ids for part in boxes], id_column([c.id for c in categories])),
        kind=np.concatenate([part.kind for part in boxes]),
        names=[category.name for category in categories],
        category_ids=[category.id for category in categories],
        bad_images={at: "it has no id" for at, key in enumerate(ids) if key is None},
        name_box=name_box,
        nameless="its category is unknown or has no name",
    )


def _from_corner_and_size(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    numbers[2:] += numbers[:2]
    return numbers


def _in_order(categories: list[Category]) -> list[Category]:
    """The categories that have a name, by rising id, with numbers before other ids."""
    named: dict[tuple[int | str, str], None] = {}
    keys = spelled(id_column([category.id for category in categories]))
    for key, category in zip(keys, categories, strict=True):
        if key is None:
            raise BadFile(f"the category {quote(category.name)} has no id")
        if name := clean_name("" if category.name is None else str(category.name)):
            whole = key.removeprefix("-").isdecimal() and len(key) < 19
            named[int(key) if whole else key, name] = None
    for key_or_number, uses in Counter(key for key, _ in named).items():
        if uses > 1:
            names = " and ".join(quote(name) for key, name in named if key == key_or_number)
            raise BadFile(f"the category id {key_or_number} stands for both {names}")
    ordered = sorted(named, key=lambda entry: (isinstance(entry[0], str), entry[0]))
    return [Category(*entry) for entry in ordered]
