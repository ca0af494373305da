"""Parsing a COCO file into columns: each piece in a worker, and then the ids of all of them."""

from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain
from typing import Any

import msgspec
import numpy as np

from yolo_encode.formats.bbox import Floats, from_corners, refuse_other_form
from yolo_encode.formats.coco import columns, other_files
from yolo_encode.formats.coco.boxes import PieceBoxes, parse_boxes
from yolo_encode.formats.coco.pieces import (
    PIECE_BYTES,
    Category,
    Image,
    Piece,
    map_pieces,
    refuse_repeated_lists,
)
from yolo_encode.formats.coco.segmentations import refuse_boxes_off_polygons
from yolo_encode.formats.coco.source import JsonFile
from yolo_encode.formats.parsed import BadFile, Parsed, format_box, refuse_normalised
from yolo_encode.support.parallel import Progress
from yolo_encode.support.text import clean_name, quote

_SAMPLED_BOXES = 10_000
_SAMPLED_POLYGONS = 64  # over the whole file; each piece gives at least a few


@dataclass
class _ParsedPiece:
    keys: list[str]  # of the lists that start in it
    image_ids: columns.Ids
    image_id_strings: list[str]  # empty where an image has none
    file_names: list[str]
    sizes: Floats
    boxes: PieceBoxes
    boxes_read: int
    categories: list[Category]


def parse_coco(file: JsonFile, form: str | None, progress: Progress) -> Parsed:
    other_files.check_start(file)
    try:
        if not file.size:
            raise BadFile("the file is empty")
        pieces = list(map_pieces(file, partial(_parse_piece, file, form or "xywh"), progress))
        keys = [key for piece in pieces for key in piece.keys]
        other_files.check_lists(file, keys)
        refuse_repeated_lists(keys)
        return _join_pieces(str(file.path), pieces, form)
    except BadFile as error:
        return Parsed(bad_files=[("", str(error))], category_ids=[])


def _parse_piece(file: JsonFile, form: str, piece: Piece[Any]) -> _ParsedPiece:
    if piece.annotations:
        other_files.check_task(file, piece.annotations[0])
    images = piece.images or piece.more_images
    annotations = piece.annotations or piece.more_annotations
    image_ids = columns.id_column([image.id for image in images])
    sides = [side for image in images for side in (image.width, image.height)]
    sizes = columns.float_column(sides, lambda i: f"image {quote(images[i // 2].id)}")
    sample_size = max(_SAMPLED_POLYGONS // (file.size // PIECE_BYTES + 1), 2)
    return _ParsedPiece(
        keys=piece.started,
        image_ids=image_ids,
        image_id_strings=[key or "" for key in columns.id_strings(image_ids)],
        file_names=[str(image.file_name or _name_in_url(image)) for image in images],
        sizes=sizes.reshape(-1, 2),
        boxes=parse_boxes(annotations, form, sample_size),
        boxes_read=len(annotations),
        categories=piece.categories or [],
    )


def _name_in_url(image: Image) -> str:
    """Take `val2017/1.jpg` from `http://host/val2017/1.jpg`, as LVIS mixes several folders."""
    with suppress(ValueError):
        url = msgspec.json.decode(image.coco_url, type=str)
        return "/".join(url.rpartition("://")[2].split("/")[1:][-2:]) or url
    return ""


def _join_pieces(path: str, pieces: list[_ParsedPiece], given_form: str | None) -> Parsed:
    form, boxes = given_form or "xywh", [piece.boxes for piece in pieces]
    image_ids = columns.concat_ids([piece.image_ids for piece in pieces])
    sizes = np.concatenate([piece.sizes for piece in pieces])
    names = _category_names([category for piece in pieces for category in piece.categories])
    corners = np.concatenate([part.corners for part in boxes])
    image = columns.look_up_ids([part.image_ids for part in boxes], image_ids)

    starts = [0, *accumulate(len(part.kind) for part in boxes)]
    parts = list(zip(starts, boxes, strict=False))
    written = {start + i: text for start, part in parts for i, text in part.written.items()}
    relative = np.array([start + i for start, part in parts for i in part.relative], np.int64)
    relative = relative[image[relative] >= 0]
    corners[relative] *= np.tile(sizes[image[relative]], 2)

    sample = np.arange(0, len(corners), len(corners) // _SAMPLED_BOXES + 1)
    # Normalised numbers may give corners above 1, which cleaning would let through.
    refuse_normalised(path, from_corners(corners[sample], form))
    if given_form is None:
        refuse_boxes_off_polygons(path, [box for part in boxes for box in part.samples])
        sample = sample[(image[sample] >= 0) & ~np.isin(sample, list(written))]
        refuse_other_form(path, from_corners(corners[sample], form), sizes[image[sample]], form)

    id_columns = [(part.ids, part.image_ids, part.category_ids) for part in boxes]

    def describe_box(box: int) -> str:
        part = bisect_right(starts, box) - 1
        ids = (quote(column.item(box - starts[part])) for column in id_columns[part])
        return "annotation {} (id {}, image_id {}, category_id {})".format(box + 1, *ids)

    ids = list(chain.from_iterable(piece.image_id_strings for piece in pieces))
    without_id = [i for i, key in enumerate(image_ids) if key is None] if "" in ids else []
    return Parsed(
        ids=ids,
        file_names=list(chain.from_iterable(piece.file_names for piece in pieces)),
        label_files=[""] * len(ids),
        sizes=sizes,
        boxes_read=sum(piece.boxes_read for piece in pieces),
        corners=corners,
        image=image,
        name_index=columns.look_up_ids(
            [part.category_ids for part in boxes], columns.id_column([*names])
        ),
        kind=np.concatenate([part.kind for part in boxes]),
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
        if (text := columns.id_string(category.id)) is None:
            raise BadFile(f"the category {quote(category.name)} has no id")
        key = int(text) if text.removeprefix("-").isdecimal() and len(text) < 19 else text
        name = clean_name("" if category.name is None else str(category.name))
        if name and names.setdefault(key, name) != name:
            both = f"{quote(names[key])} and {quote(name)}"
            raise BadFile(f"the category id {key} stands for both {both}")
    return {key: names[key] for key in sorted(names, key=lambda key: (isinstance(key, str), key))}
