"""COCO JSON to columns."""

from bisect import bisect_right
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from yolo_encode.formats.coco import forms
from yolo_encode.formats.coco.boxes import BoxPart, box_part
from yolo_encode.formats.coco.columns import Ids, floats, id_column, joined, places, spelled
from yolo_encode.formats.coco.entries import LISTS, Category, Image, Piece, twice
from yolo_encode.formats.coco.kinds import check_start, lacks_lists, wrong_kind
from yolo_encode.formats.coco.pieces import PIECE_BYTES, map_pieces
from yolo_encode.formats.coco.source import JsonFile
from yolo_encode.formats.parsed import BadFile, Parsed, listed, refuse_normalised
from yolo_encode.support.parallel import Progress
from yolo_encode.support.text import clean_name, quote

_BOX_SAMPLE = 10_000
_POLYGON_SAMPLE = 64  # over the whole file; each piece gives at least a few


@dataclass
class _Images:
    ids: Ids
    spelled_ids: list[str]  # empty where an image has none
    file_names: list[str]
    sizes: NDArray[np.float64]


@dataclass
class _Part:
    """One piece of the file as columns."""

    started: list[str]  # the lists whose keys it has
    images: _Images
    boxes: BoxPart
    boxes_read: int
    categories: list[Category]
    seems: str | None


def parse_coco(file: JsonFile, form: str | None, progress: Progress) -> Parsed:
    """`form` is what --bbox says."""
    check_start(file)
    sample = max(_POLYGON_SAMPLE // (file.size // PIECE_BYTES + 1), 2)
    try:
        if not file.size:
            raise BadFile("the file is empty")
        columns = partial(_columns, form=form or forms.USUAL, sample=sample)
        parts = list(map_pieces(file, columns, progress))
        _check_lists(file, parts)
        return _join(str(file.path), parts, form)
    except BadFile as error:
        return Parsed(bad_files=[("", str(error))], category_ids=[])


def _columns(piece: Piece[Any], form: str, sample: int) -> _Part:
    seems = None
    if piece.annotations and not (first := piece.annotations[0]).bbox:
        if first.segments_info:
            seems = "a panoptic file. Give the instances file, or convert it to detection format"
        elif first.caption and not first.segmentation:
            seems = "a captions file, which has no boxes. Give the instances file"
    annotations = piece.annotations or piece.more_annotations
    return _Part(
        started=piece.started,
        images=_images(piece.images or piece.more_images),
        boxes=box_part(annotations, form, sample),
        boxes_read=len(annotations),
        categories=piece.categories or [],
        seems=seems,
    )


def _images(images: list[Image]) -> _Images:
    sizes = [side for image in images for side in (image.width, image.height)]
    ids = id_column([image.id for image in images])
    return _Images(
        ids,
        [key or "" for key in spelled(ids)],
        [str(image.file_name or _name_in_url(image)) for image in images],
        floats(sizes, lambda at: f"image {quote(images[at // 2].id)}").reshape(-1, 2),
    )


def _name_in_url(image: Image) -> str:
    """LVIS gives `http://host/val2017/1.jpg`, and mixes the folders of several splits."""
    with suppress(ValueError):
        url = msgspec.json.decode(image.coco_url, type=str)
        return "/".join(url.rpartition("://")[2].split("/")[1:][-2:]) or url
    return ""


def _check_lists(file: JsonFile, parts: list[_Part]) -> None:
    for part in parts:
        if part.seems:
            raise wrong_kind(file, part.seems)
    started = Counter(name for part in parts for name in part.started)
    if missing := [name for name in LISTS if not started[name]]:
        raise lacks_lists(file, missing)
    for name, times in started.items():
        if times > 1:
            raise twice(name)


def _join(path: str, parts: list[_Part], form: str | None) -> Parsed:
    boxes = [part.boxes for part in parts]
    image_ids = joined([part.images.ids for part in parts])
    sizes = np.concatenate([part.images.sizes for part in parts])
    categories = _in_order([category for part in parts for category in part.categories])
    corners = np.concatenate([part.corners for part in boxes])
    image = places([part.image_ids for part in boxes], image_ids)

    starts = [0, *accumulate(len(part.kind) for part in boxes)]
    placed = list(zip(starts, boxes, strict=False))
    written = {start + at: text for start, part in placed for at, text in part.written.items()}
    relative = np.array([start + at for start, part in placed for at in part.relative], np.int64)
    relative = relative[image[relative] >= 0]
    corners[relative] *= np.tile(sizes[image[relative]], 2)
    # Normalised numbers may give corners above 1, which cleaning would let through.
    step = len(corners) // _BOX_SAMPLE + 1
    refuse_normalised(path, forms.to_written(corners[::step], form or forms.USUAL))
    if form is None:
        sample = [own for part in boxes for own in part.outlined]
        forms.refuse_other_polygons(path, sample, sum(part.sampled for part in boxes))
        undeclared = image.copy() if written else image
        undeclared[list(written)] = -1
        forms.refuse_other_form(path, corners[::step], undeclared[::step], sizes)

    references = [(part.ids, part.image_ids, part.category_ids) for part in boxes]

    def name_box(box: int) -> str:
        part = bisect_right(starts, box) - 1
        own, image, category = (quote(ids.item(box - starts[part])) for ids in references[part])
        return f"annotation {box + 1} (id {own}, image_id {image}, category_id {category})"

    def as_written(box: int) -> str:
        return written.get(box) or listed(forms.to_written(corners[[box]], form or forms.USUAL)[0])

    ids = list(chain.from_iterable(part.images.spelled_ids for part in parts))
    without_id = [at for at, key in enumerate(image_ids) if key is None] if "" in ids else []
    return Parsed(
        ids=ids,
        file_names=list(chain.from_iterable(part.images.file_names for part in parts)),
        label_files=[""] * len(ids),
        sizes=sizes,
        boxes_read=sum(part.boxes_read for part in parts),
        numbers=corners,
        image=image,
        name=places([part.category_ids for part in boxes], id_column([c.id for c in categories])),
        kind=np.concatenate([part.kind for part in boxes]),
        names=[category.name for category in categories],
        category_ids=[category.id for category in categories],
        bad_images=dict.fromkeys(without_id, "it has no id"),
        name_box=name_box,
        written=as_written,
        nameless="its category is unknown or has no name",
    )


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
