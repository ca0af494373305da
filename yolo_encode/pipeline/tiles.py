"""`--tile`: cutting clean annotations into tiles, each of which is an ordinary entry."""

from dataclasses import replace
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from yolo_encode.core.annotations import Annotations
from yolo_encode.core.summary import TileCounts
from yolo_encode.core.tiles import tile_starts, tile_windows
from yolo_encode.store import schema
from yolo_encode.store.options import Settings
from yolo_encode.store.writing import Writer
from yolo_encode.support.errors import InputError

MAX_TILES = 10_000_000
MAX_TILE_BOXES = 50_000_000
_MIN_VISIBLE = 0.1  # of a box's area
_FEWER = "Use a larger --tile or a smaller --tile-overlap."

Indices = NDArray[np.int64]
Corners = NDArray[np.float64]


class Tiles(NamedTuple):
    data: Annotations  # an entry for each tile, by image and then row by row
    image: Indices  # [T]: the image that each was cut from
    origins: Indices  # [T, 4]: its left and top in that image, and the image's width and height
    counts: TileCounts


class _Pieces(NamedTuple):
    """Boxes as tiles show them, ordered by tile and then by box."""

    tile: Indices
    box: Indices
    xyxy: Corners  # in the tile's pixels
    is_whole: NDArray[np.bool_]


def write_tiles(
    writer: Writer, data: Annotations, settings: Settings
) -> tuple[Annotations, TileCounts | None]:
    """Return the entries to store, which are `data` itself without `--tile`, and their account."""
    if not settings.tile:
        return data, None
    tiles = cut_tiles(data, settings)
    writer.column(schema.TILES, tiles.origins)
    return tiles.data, tiles.counts


def count_tiles(data: Annotations, settings: Settings) -> int:
    """Count the tiles before any is thinned out, and refuse too many without making them."""
    tile, overlap = settings.tile or 0, settings.tile_overlap or 0
    lengths, which = np.unique(data.sizes.ravel(), return_inverse=True)
    per_side = np.array([len(tile_starts(length, tile, overlap)) for length in lengths.tolist()])
    total = int(per_side[which].reshape(-1, 2).prod(axis=1, dtype=float).sum())
    if total > MAX_TILES:
        raise InputError(f"{total:,} tiles are over the limit of {MAX_TILES:,}. {_FEWER}")
    return total


def cut_tiles(data: Annotations, settings: Settings) -> Tiles:
    """Cut every image into tiles, and clip each box to those that show a tenth of it."""
    tile, overlap = settings.tile or 0, settings.tile_overlap or 0
    windows = [tile_windows(size, tile, overlap) for size in data.sizes.tolist()]
    image = np.arange(len(data)).repeat([*map(len, windows)])
    corners = np.concatenate(windows)[:, :2]
    pieces = _cut_boxes(data, corners, tile, overlap)
    box_counts = np.bincount(pieces.tile, minlength=len(image))

    names = zip(image.tolist(), *corners.T.tolist(), strict=True)
    ids = [f"{data.ids[i]}_x{left}_y{top}" for i, left, top in names]
    # A hash of the id keeps the same tiles in every build, whatever other images there are.
    max_hash = (settings.empty_tiles or 0) * 2**64
    stored = (box_counts > 0) | [xxh3_64_intdigest(name.encode()) < max_hash for name in ids]
    if data.counts.kept and not data.kept(settings.kept_kinds)[pieces.box].any():
        raise InputError(f"No tile of {tile} px shows a tenth of any box. Use a larger --tile.")
    if not stored.any():
        raise InputError("No tile has a box, so --empty-tiles leaves none to store.")

    entries = replace(
        data.of_boxes([]).of_images(image[stored]),
        ids=list(compress(ids, stored)),
        sizes=np.full((stored.sum(), 2), tile, np.int32),
        offsets=np.cumulative_sum(box_counts[stored], include_initial=True),
        xyxy=pieces.xyxy,
        labels=data.labels[pieces.box],
        kinds=data.kinds[pieces.box],
    )
    origins = np.hstack([corners, data.sizes[image]])[stored]
    return Tiles(entries, image[stored], origins, _count(data, entries, pieces, stored, settings))


def _cut_boxes(data: Annotations, corners: Indices, tile: int, overlap: float) -> _Pieces:
    """Clip the boxes to the tiles of all images, whose left and top are `corners`."""
    parts, first_tile, room = [], 0, MAX_TILE_BOXES
    for size, (start, stop) in zip(data.sizes.tolist(), pairwise(data.offsets), strict=True):
        starts = [tile_starts(length, tile, overlap) for length in size]
        index, box = _find_touching(data.xyxy[start:stop], starts, tile, room)
        index, box = index + first_tile, box + start
        shifted = data.xyxy[box] - np.tile(corners[index], 2)
        clipped = shifted.clip(0, tile)
        visible = _area(clipped) >= _MIN_VISIBLE * _area(shifted)
        is_whole = (clipped == shifted).all(axis=1)
        parts.append([column[visible] for column in (index, box, clipped, is_whole)])
        first_tile += len(starts[0]) * len(starts[1])
        room -= len(box)
    return _Pieces(*map(np.concatenate, zip(*parts, strict=True)))


def _find_touching(
    xyxy: Corners, starts: list[Indices], tile: int, max_pairs: int
) -> tuple[Indices, Indices]:
    """Return the tile and the box of each pair that overlaps in one image, ordered by tile."""
    first_col, first_row = (starts[k].searchsorted(xyxy[:, k] - tile, "right") for k in (0, 1))
    end_col, end_row = (starts[k].searchsorted(xyxy[:, k + 2]) for k in (0, 1))
    cols, rows = end_col - first_col, end_row - first_row
    # A box that is far larger than a tile touches many, and none shows enough of it.
    largest_piece = np.minimum(xyxy[:, 2:] - xyxy[:, :2], tile).prod(axis=1)
    pairs = cols * rows * (largest_piece >= _MIN_VISIBLE * _area(xyxy))
    if pairs.sum() > max_pairs:
        raise InputError(f"The tiles would be over the limit of {MAX_TILE_BOXES:,} boxes. {_FEWER}")
    box = np.arange(len(xyxy)).repeat(pairs)
    row, col = np.divmod(np.arange(len(box)) - (pairs.cumsum() - pairs)[box], cols[box])
    index = (first_row[box] + row) * len(starts[0]) + first_col[box] + col
    order = index.argsort(kind="stable")
    return index[order], box[order]


def _area(xyxy: Corners) -> NDArray[np.float64]:
    return (xyxy[:, 2] - xyxy[:, 0]) * (xyxy[:, 3] - xyxy[:, 1])


def _count(
    data: Annotations,
    entries: Annotations,
    pieces: _Pieces,
    stored: NDArray[np.bool_],
    settings: Settings,
) -> TileCounts:
    kept = data.kept(settings.kept_kinds)
    shown = int(kept[np.unique(pieces.box)].sum())
    whole = int(kept[np.unique(pieces.box[pieces.is_whole])].sum())
    return TileCounts(
        images=len(data),
        empty=int((np.diff(entries.offsets) == 0).sum()),
        empty_dropped=len(stored) - len(entries),
        whole=whole,
        cut=shown - whole,
        missed=data.counts.kept - shown,
        pieces=int(kept[pieces.box].sum()),
    )
