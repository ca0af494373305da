"""Parsing a COCO file into columns: each piece in a worker, and then the ids of all of them."""

import struct
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from yolo_encode.formats.bbox import (
    Floats,
    format_box,
    from_corners,
    refuse_normalised,
    refuse_other_form,
)
from yolo_encode.formats.coco.boxes import (
    PieceBoxes,
    float_column,
    parse_boxes,
    refuse_boxes_off_polygons,
)
from yolo_encode.formats.coco.pieces import PIECE_BYTES, Category, Image, Piece, map_pieces
from yolo_encode.formats.coco.source import JsonFile
from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.parsed import BadFile, Parsed, join_columns
from yolo_encode.support.parallel import Progress
from yolo_encode.support.text import clean_name, quote

_SAMPLED_BOXES = 10_000
_SAMPLED_POLYGONS = 64  # over the whole file; each piece gives at least a few
_TABLE_IDS = 1 << 24  # ids below this are looked up in a table, 20 times faster than by a search
_Ids = NDArray[Any]  # integers, or else objects, with strings and None for no id


class _Entries(NamedTuple):
    """The images, categories and annotations' ids of one piece, or of all of them."""

    categories: list[Category]
    image_ids: _Ids
    image_id_strings: list[str]  # empty where an image has none
    file_names: list[str]
    sizes: Floats
    box_ids: _Ids
    box_image_ids: _Ids
    box_category_ids: _Ids


def parse_coco(file: JsonFile, options: ReadOptions, progress: Progress) -> Parsed:
    try:
        pieces = map_pieces(file, partial(_parse_piece, file, options.bbox or "xywh"), progress)
        entries, boxes = map(join_columns, zip(*pieces, strict=True))
        return _link_boxes(str(file.path), entries, boxes, options.bbox)
    except BadFile as error:
        return Parsed(bad_files=[("", str(error))], category_ids=[])


def _parse_piece(file: JsonFile, form: str, piece: Piece[Any]) -> tuple[_Entries, PieceBoxes]:
    images = piece.images or piece.more_images
    annotations = piece.annotations or piece.more_annotations
    image_ids = _id_column([image.id for image in images])
    sides = [side for image in images for side in (image.width, image.height)]
    entries = _Entries(
        categories=piece.categories or [],
        image_ids=image_ids,
        image_id_strings=["" if key is None else str(key) for key in image_ids.tolist()],
        file_names=[str(image.file_name or _name_in_url(image)) for image in images],
        sizes=float_column(sides, lambda i: f"image {quote(images[i // 2].id)}").reshape(-1, 2),
        box_ids=_id_column([a.id for a in annotations]),
        box_image_ids=_id_column([a.image_id for a in annotations]),
        box_category_ids=_id_column([a.category_id for a in annotations]),
    )
    sample_size = max(_SAMPLED_POLYGONS // (file.size // PIECE_BYTES + 1), 2)
    return entries, parse_boxes(annotations, form, sample_size)


def _name_in_url(image: Image) -> str:
    """Take `val2017/1.jpg` from `http://host/val2017/1.jpg`, as LVIS mixes several folders."""
    with suppress(ValueError):
        url = msgspec.json.decode(image.coco_url, type=str)
        return "/".join(url.rpartition("://")[2].split("/")[1:][-2:]) or url
    return ""


def _link_boxes(path: str, entries: _Entries, boxes: PieceBoxes, given_form: str | None) -> Parsed:
    """Give each box its image and category, and check that the bboxes are in the form assumed."""
    form, corners, sizes = given_form or "xywh", boxes.corners, entries.sizes
    names = _category_names(entries.categories)
    image = _look_up(entries.box_image_ids, entries.image_ids)
    relative = np.flatnonzero(boxes.is_relative & (image >= 0))
    corners[relative] *= np.tile(sizes[image[relative]], 2)

    sample = np.arange(0, len(corners), len(corners) // _SAMPLED_BOXES + 1)
    # Normalised numbers may give corners above 1, which cleaning would let through.
    refuse_normalised(path, from_corners(corners[sample], form))
    if given_form is None:
        refuse_boxes_off_polygons(path, boxes.samples)
        sample = sample[(image[sample] >= 0) & ~boxes.is_derived[sample]]
        refuse_other_form(path, from_corners(corners[sample], form), sizes[image[sample]], form)

    def describe_box(box: int) -> str:
        columns = entries.box_ids, entries.box_image_ids, entries.box_category_ids
        ids = (quote(column.item(box)) for column in columns)
        return "annotation {} (id {}, image_id {}, category_id {})".format(box + 1, *ids)

    written = dict(zip(np.flatnonzero(boxes.is_derived).tolist(), boxes.derived_from, strict=True))
    without_id = [i for i, key in enumerate(entries.image_ids.tolist()) if key is None]
    return Parsed(
        ids=entries.image_id_strings,
        file_names=entries.file_names,
        label_files=[""] * len(sizes),
        sizes=sizes,
        boxes_read=len(entries.box_ids),
        corners=corners,
        image=image,
        name_index=_look_up(entries.box_category_ids, _id_column([*names])),
        kind=boxes.kind,
        names=list(names.values()),
        category_ids=list(names),
        bad_images=dict.fromkeys(without_id, "it has no id"),
        describe_box=describe_box,
        written=lambda box: written.get(box) or format_box(from_corners(corners[[box]], form)[0]),
        nameless="its category is unknown or has no name",
    )


def _category_names(categories: list[Category]) -> dict[int | str, str]:
    """Map ids to names, in rising order with numbers first. Nameless categories are left out."""
    names: dict[int | str, str] = {}
    for category in categories:
        if (text := _id_string(category.id)) is None:
            raise BadFile(f"the category {quote(category.name)} has no id")
        key = int(text) if text.removeprefix("-").isdecimal() and len(text) < 19 else text
        name = clean_name("" if category.name is None else str(category.name))
        if name and names.setdefault(key, name) != name:
            both = f"{quote(names[key])} and {quote(name)}"
            raise BadFile(f"the category id {key} stands for both {both}")
    return {key: names[key] for key in sorted(names, key=lambda key: (isinstance(key, str), key))}


def _id_column(values: list[Any]) -> _Ids:
    for code in "Iq":  # 32 bits are less to send from a worker
        with suppress(struct.error):  # NumPy would cut 1.5 to 1
            return np.frombuffer(struct.pack(f"{len(values)}{code}", *values), code)
    return np.array([_id_string(value) for value in values], object)


def _id_string(value: Any) -> str | None:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip() if isinstance(value, int | float | str) else None


def _look_up(ids: _Ids, known: _Ids) -> NDArray[np.int64]:
    """Return each id's index in `known`, or -1. `"007"` and 7 match, unless another id could."""
    if ids.dtype != object and known.dtype == np.uint32 and known.max(initial=0) < _TABLE_IDS:
        # The table is shifted by one, so that its two ends stand for all the ids beyond them.
        table = np.full(known.max(initial=0) + 3, -1, np.int32)
        table[known + 1] = np.arange(len(known))
        return table.take(np.add(ids, 1, dtype=np.int64), mode="clip").astype(np.int64)
    exact = {str(key): index for index, key in enumerate(known.tolist()) if key is not None}
    unpadded: dict[str, int] = {}
    for key, index in exact.items():
        unpadded[_strip_zeros(key)] = -1 if _strip_zeros(key) in unpadded else index

    @cache
    def find(key: int | str | None) -> int:
        text = str(key) if str(key) in exact else _strip_zeros(str(key))
        return -1 if key is None else exact.get(text, unpadded.get(text, -1))

    return np.array([*map(find, ids.tolist())], np.int64)


def _strip_zeros(key: str) -> str:
    return key.lstrip("0") or "0" if key.isdecimal() else key
