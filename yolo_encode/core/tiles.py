"""Cutting images and their boxes into square tiles, alike for a build and for prediction."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from yolo_encode.core.annotations import Annotations
from yolo_encode.core.summary import TileCounts
from yolo_encode.core.views import Size
from yolo_encode.support.arrays import Array, ranges
from yolo_encode.support.errors import InputError

MAX_TILES = 10_000_000
MAX_TILE_BOXES = 50_000_000
_MIN_VISIBLE = 0.1  # of a box's area
_FEWER = "Use a larger --tile or a smaller --tile-overlap."


def tile_starts(length: int, tile: int, overlap: float) -> Array:
    """List where the tiles start along one side. The last moves inwards, to end with the image."""
    last, step = max(length - tile, 0), max(tile - round(tile * overlap), 1)
    return np.append(np.arange(0, last, step), last)


def tile_windows(size: Size, tile: int, overlap: float) -> Array:
    """List the tiles of an image as `[T, 4]` x1, y1, x2, y2 in its pixels, row by row.

    Each is `tile` px a side, so it reaches past the right or bottom edge of a smaller image.
    """
    x, y = np.meshgrid(*(tile_starts(length, tile, overlap) for length in size))
    return np.stack([x, y, x + tile, y + tile], axis=-1).reshape(-1, 4)


def cut_tile(image: Array, window: Array, fill: int) -> Array:
    """Return a window of an `[h, w, 3]` image, with `fill` where it reaches past the image.

    A window that lies inside is not copied.
    """
    x1, y1, x2, y2 = window.tolist()
    crop = image[y1:y2, x1:x2]
    bottom, right = y2 - y1 - crop.shape[0], x2 - x1 - crop.shape[1]
    if bottom or right:
        return np.pad(crop, [(0, bottom), (0, right), (0, 0)], constant_values=fill)
    return crop


class Tiles(NamedTuple):
    """The tiles that a build stores."""

    data: Annotations  # an entry for each tile, by image and then row by row
    image: Array  # [T]: the image that each was cut from
    windows: Array  # [T, 4]: its corners in that image
    counts: TileCounts


def count_tiles(sizes: Array, tile: int, overlap: float) -> int:
    """Count the tiles of images of these `[N, 2]` sizes, and refuse too many."""
    per_side = cache(lambda length: len(tile_starts(length, tile, overlap)))
    total: int = sum(per_side(width) * per_side(height) for width, height in sizes.tolist())
    if total > MAX_TILES:
        raise InputError(f"{total:,} tiles are over the limit of {MAX_TILES:,}. {_FEWER}")
    return total


def cut_annotations(
    data: Annotations, kept_kinds: Sequence[bool], tile: int, overlap: float, empty_fraction: float
) -> Tiles:
    """Cut every image into tiles, and clip each box to those that show a tenth of it."""
    by_image = [tile_windows(size, tile, overlap) for size in data.sizes.tolist()]
    image, windows = np.arange(len(data)).repeat([*map(len, by_image)]), np.concatenate(by_image)
    tile_index, box, xyxy, is_whole = _cut_boxes(data, windows, tile, overlap)
    box_counts = np.bincount(tile_index, minlength=len(image))

    names = zip(image.tolist(), windows[:, :2].tolist(), strict=True)
    ids = [f"{data.ids[i]}_x{left}_y{top}" for i, (left, top) in names]
    # A hash of the id keeps the same tiles in every build, whatever other images there are.
    max_hash = empty_fraction * 2**64
    stored = (box_counts > 0) | [xxh3_64_intdigest(name.encode()) < max_hash for name in ids]
    kept = data.kept(kept_kinds)[box]
    shown, whole = len(np.unique(box[kept])), len(np.unique(box[kept & is_whole]))
    if data.counts.kept and not shown:
        raise InputError(f"No tile of {tile} px shows a tenth of any box. Use a larger --tile.")
    if not stored.any():
        raise InputError("No tile has a box, so --empty-tiles leaves none to store.")

    entries = replace(
        data.of_boxes([]).of_images(image[stored]),
        ids=list(compress(ids, stored)),
        sizes=np.full((stored.sum(), 2), tile, np.int32),
        offsets=np.cumulative_sum(box_counts[stored], include_initial=True),
        xyxy=xyxy,
        labels=data.labels[box],
        kinds=data.kinds[box],
    )
    counts = TileCounts(
        images=len(data),
        empty=int((box_counts[stored] == 0).sum()),
        empty_dropped=len(stored) - len(entries),
        whole=whole,
        cut=shown - whole,
        missed=data.counts.kept - shown,
        pieces=int(kept.sum()),
    )
    return Tiles(entries, image[stored], windows[stored], counts)


def _cut_boxes(data: Annotations, windows: Array, tile: int, overlap: float) -> list[Array]:
    """Return each piece's tile, its box, its corners in the tile, and whether it is whole."""
    parts, first_tile, max_pairs = [], 0, MAX_TILE_BOXES
    for size, (start, stop) in zip(data.sizes.tolist(), pairwise(data.offsets), strict=True):
        starts = [tile_starts(length, tile, overlap) for length in size]
        index, box = _find_touching(data.xyxy[start:stop], starts, tile, max_pairs)
        index, box = index + first_tile, box + start
        shifted = data.xyxy[box] - np.tile(windows[index, :2], 2)
        clipped = shifted.clip(0, tile)
        visible = _area(clipped) >= _MIN_VISIBLE * _area(shifted)
        is_whole = (clipped == shifted).all(axis=1)
        parts.append([column[visible] for column in (index, box, clipped, is_whole)])
        first_tile += len(starts[0]) * len(starts[1])
        max_pairs -= len(box)
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _find_touching(
    xyxy: Array, starts: list[Array], tile: int, max_pairs: int
) -> tuple[Array, Array]:
    """Return the tile and the box of each pair that overlaps in one image, ordered by tile."""
    first_col, first_row = (starts[k].searchsorted(xyxy[:, k] - tile, "right") for k in (0, 1))
    end_col, end_row = (starts[k].searchsorted(xyxy[:, k + 2]) for k in (0, 1))
    cols, rows = end_col - first_col, end_row - first_row
    # A box that is far larger than a tile touches many, and none shows enough of it.
    largest_piece = np.minimum(xyxy[:, 2:] - xyxy[:, :2], tile).prod(axis=1)
    pairs = cols * rows * (largest_piece >= _MIN_VISIBLE * _area(xyxy))
    if pairs.sum() > max_pairs:
        raise InputError(f"The tiles would be over the limit of {MAX_TILE_BOXES:,} boxes. {_FEWER}")
    box, pair = ranges(np.zeros_like(pairs), pairs)
    row, col = np.divmod(pair, cols[box])
    index = (first_row[box] + row) * len(starts[0]) + first_col[box] + col
    order = index.argsort(kind="stable")
    return index[order], box[order]


def _area(xyxy: Array) -> Array:
    return (xyxy[:, 2] - xyxy[:, 0]) * (xyxy[:, 3] - xyxy[:, 1])
