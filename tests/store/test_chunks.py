"""The chunk writer against the reference Zstandard library."""

import google_crc32c
import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from yolo_encode.encoders.encoder import Encoder
from yolo_encode.encoders.rows import Rows
from yolo_encode.store.chunks import BLOCK_BYTES, dense_chunks
from yolo_encode.support.arrays import on_device


def with_anchors(size, strides, classes):
    return Encoder(classes, size=size, anchors=dict.fromkeys(strides, [(1, 1)] * 3)).grid()


GRIDS = {
    "v1": Encoder(20, encoder="v1", size=(1024, 512), stride=8).grid(),
    "one class": with_anchors(32, (16, 32), 1),
    "slots of 256 bytes, which divide a block": with_anchors((256, 128), (8, 16), 59),
    "LVIS": with_anchors((128, 96), (8, 32), 1230),
    "the largest number of classes": with_anchors(32, (16, 32), 30_000),
}


def assert_decodes(grid, images, device):
    """Check the chunks of `images`, which has a `{slot: label}` for each image."""
    slots_and_labels = np.array(
        [pair for image in images for pair in sorted(image.items())]
    ).reshape(-1, 2)
    values = np.random.default_rng(0).normal(size=(len(slots_and_labels), 5))
    table = np.hstack([slots_and_labels, values], dtype=np.float32)
    offsets = np.cumsum([0, *map(len, images)])
    data, edges = dense_chunks(Rows(grid, on_device(table, device), on_device(offsets, device)))

    tensors = [tensor for level in Rows(grid, table, offsets).dense().values() for tensor in level]
    for tensor, start, stop in zip(tensors, edges[:-1], edges[1:], strict=True):
        frame, checksum = bytes(data[start : stop - 4]), data[stop - 4 : stop]
        assert int.from_bytes(checksum, "little") == google_crc32c.value(frame)
        parameters = zstandard.get_frame_parameters(frame)
        assert (parameters.content_size, parameters.window_size) == (tensor.nbytes, BLOCK_BYTES)
        decoder = zstandard.ZstdDecompressor(max_window_size=BLOCK_BYTES)
        assert decoder.decompress(frame, allow_extra_data=False) == tensor.tobytes()
        assert decoder.decompressobj().decompress(frame) == tensor.tobytes()


@pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)
@given(data=st.data())
def test_chunks_decode_to_the_dense_tensors(grid, device, data):
    edges = [level.first + i % level.slots for level in grid.levels for i in (0, 1, -2, -1)]
    slots = st.sampled_from(edges) | st.integers(0, grid.slots - 1)
    labels = st.sampled_from([-1, 0, grid.classes - 1]) | st.integers(0, grid.classes - 1)
    images = st.lists(st.dictionaries(slots, labels, max_size=8), min_size=1, max_size=3)
    assert_decodes(grid, data.draw(images), device)


def test_runs_at_and_around_the_block_limit(device):
    grid = GRIDS["slots of 256 bytes, which divide a block"]
    block_slots = BLOCK_BYTES // 256
    # After the last class a gap is whole slots, and after the one before it 4 bytes more.
    images = [
        {0: label, 1 + blocks * block_slots + extra: 0}
        for label in (57, 58)
        for blocks in (1, 2)
        for extra in (-1, 0, 1)
    ]
    assert_decodes(
        grid, [*images, {block_slots: 0}, {grid.levels[0].slots - block_slots - 1: 58}, {}], device
    )
