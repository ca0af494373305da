"""Making dense Zarr chunks straight from sparse rows.

A chunk is a Zstandard frame (RFC 8878) of only two kinds of block: runs of zeros, at 4 bytes for
up to 128 KiB, and raw bytes. So it costs what its rows cost, and no dense tensor is ever made:

    head | for each row: full runs, record | full runs, last run | crc32c
    record = run up to the row, raw values [, run up to the label, raw 1.0]

Every part is padded to whole 4-byte words with empty raw blocks. A batch then starts as nothing
but full runs, and the other parts are written over them.
"""

import struct
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from yolo_encode.encoders.grid_encoders import GridEncoder
from yolo_encode.encoders.rows import IGNORED, Rows
from yolo_encode.encoders.tables import tables
from yolo_encode.support.arrays import (
    Array,
    device_of,
    namespace,
    on_device,
    put_runs,
    to_host,
    to_numpy,
)

_BLOCK_BITS = 17
BLOCK_BYTES = 1 << _BLOCK_BITS
_HEAD_WORDS = 4
_MAGIC = 0xFD2FB528
_FOUR_BYTE_CONTENT_SIZE = 0x80
# The low three bits of a block's header; its size follows them.
_RUN_BLOCK, _LAST_BLOCK = 0b010, 0b001
# A run takes 4 bytes, and a raw block's header 3. A record's parts start at these bytes.
_VALUES_OFFSET = 7
_LABEL_RUN_OFFSET = 27
_ONE_OFFSET = 34


class Chunks(NamedTuple):
    """Chunk (level, image) is `data[edges[k] : edges[k + 1]]` for k = level * images + image."""

    data: memoryview
    edges: NDArray[np.int64]


def _run_block(size: Any) -> Any:
    """Make a whole run block as one word: its size, its type, and the byte 0 to repeat."""
    return (size << 3) | _RUN_BLOCK


def _raw_header(size: int) -> bytes:
    return (size << 3).to_bytes(3, "little")


def _padded(part: bytes) -> bytes:
    return part + _raw_header(0) * (len(part) % 4)


def _head(content_size: int) -> bytes:
    # A 4-byte content size and a window of one block, so that any chunk decodes in little memory.
    window = (_BLOCK_BITS - 10) << 3
    return _padded(struct.pack("<IBBI", _MAGIC, _FOUR_BYTE_CONTENT_SIZE, window, content_size))


@lru_cache(maxsize=32)
def _templates(grid: GridEncoder, device: Any) -> tuple[Array, Array]:
    """Make each level's head as words, and the bytes that all records share."""
    heads = b"".join(_head(4 * level.slots * grid.channels) for level in grid.levels)
    leading = 4 * (grid.channels - grid.one_hot)
    record = bytes(4) + _raw_header(leading) + bytes(leading)
    if grid.one_hot:  # the first two bytes of 1.0 are zeros, and so part of the run
        record += bytes(4) + _raw_header(2) + struct.pack("<f", 1)[2:]
    head_words = np.frombuffer(heads, np.int32).reshape(-1, _HEAD_WORDS)
    return on_device(head_words, device), on_device(
        np.frombuffer(_padded(record), np.uint8), device
    )


def dense_chunks(rows: Rows) -> Chunks:
    """Lay out every image's chunk at every stride, on the rows' device."""
    words, starts = _frames(rows)
    host, edges = to_host(words).view(np.uint32), to_numpy(starts) * 4
    data = host.view(np.uint8).data
    # Chained maps spend no Python code on a chunk, of which COCO has a third of a million.
    frames = map(data.__getitem__, map(slice, edges[:-1].tolist(), (edges[1:] - 4).tolist()))
    host[edges[1:] // 4 - 1] = np.fromiter(map(crc32c, frames), np.uint32)
    return Chunks(data, edges)


def shard_index(sizes: NDArray[np.int64], capacity: int) -> bytes:
    """Make the index that ends a shard with chunks of these sizes. All ones mark no chunk."""
    index = np.full((capacity, 2), 2**64 - 1, "<u8")
    index[: len(sizes)] = np.column_stack([np.cumsum(sizes) - sizes, sizes])
    return index.tobytes() + struct.pack("<I", crc32c(index.tobytes()))


def _frames(rows: Rows) -> tuple[Array, Array]:
    """Make the frames as int32 words without checksums, and say at which word each starts."""
    xp, device, grid, images = namespace(rows.table), rows.table.device, rows.grid, len(rows)
    constants, levels = tables(grid, device_of(rows.table)), len(grid.levels)
    heads, template = _templates(grid, device_of(rows.table))
    record, used = _records(rows, template)
    width = record.shape[1]

    # Offsets are bytes in the batch as if it were dense, with its chunks by image and then level.
    slot, image, slot_bytes = rows.slot, rows.image, 4 * grid.channels
    chunk = image * levels + constants.slot_level[slot]
    first_slot = xp.arange(images, device=device)[:, None] * grid.slots + constants.levels.first
    chunk_begin = xp.reshape(first_slot, (-1,)) * slot_bytes
    chunk_end = xp.reshape(first_slot + constants.levels.slots, (-1,)) * slot_bytes
    begin = (image * grid.slots + slot) * slot_bytes
    written = xp.concat([xp.zeros(1, dtype=xp.int64, device=device), begin + used])
    bounds = xp.searchsorted(chunk, xp.arange(images * levels + 1, device=device))
    gap = begin - xp.maximum(written[:-1], chunk_begin[chunk])
    tail = chunk_end - xp.maximum(written[bounds[1:]], chunk_begin)

    # Frames are laid out by level and then image, as each level goes to its own file.
    ends = xp.cumulative_sum((gap >> _BLOCK_BITS) + width, include_initial=True)
    before = ends[bounds]
    size = _HEAD_WORDS + before[1:] - before[:-1] + (tail >> _BLOCK_BITS) + 2
    by_level = xp.reshape(xp.reshape(size, (images, levels)).T, (-1,))
    starts = xp.cumulative_sum(by_level, include_initial=True)
    start = xp.reshape(xp.reshape(starts[:-1], (levels, images)).T, (-1,))

    words = xp.full((int(starts[-1]),), _run_block(BLOCK_BYTES), dtype=xp.int32, device=device)
    put_runs(words, start, xp.tile(heads, (images, 1)))
    record[:, 0] = _run_block(gap & (BLOCK_BYTES - 1))
    put_runs(words, ends[1:] + (start + _HEAD_WORDS - width - before[:-1])[chunk], record)
    words[start + size - 2] = xp.astype(
        _run_block(tail & (BLOCK_BYTES - 1)) | _LAST_BLOCK, xp.int32
    )
    return words, starts


def _records(rows: Rows, template: Array) -> tuple[Array, Any]:
    """Make each row's record but its first word, and count the bytes of its slot that it covers."""
    xp = namespace(rows.table)
    record = xp.empty((len(rows.table), len(template)), dtype=xp.uint8, device=template.device)
    if not len(record):  # torch cannot view an empty tensor as another type
        return xp.zeros((0, len(template) // 4), dtype=xp.int32, device=record.device), 0
    values = rows.grid.leading_channels(rows.table).view(xp.uint8)
    used = values.shape[1]
    record[:] = template
    record[:, _VALUES_OFFSET : _VALUES_OFFSET + used] = values
    if rows.grid.one_hot:
        label = rows.label
        ignored = label == IGNORED
        skipped = 4 * (label + ignored) + 2
        run = xp.astype(_run_block(skipped), xp.int32)[:, None].view(xp.uint8)
        record[:, _LABEL_RUN_OFFSET : _LABEL_RUN_OFFSET + 4] = run
        record[ignored, _ONE_OFFSET:] = 0
        used = used + skipped + 2
    return record.view(xp.int32), used
