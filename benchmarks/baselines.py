"""The baseline: a NumPy loop over boxes that fills dense arrays."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorstore
import torch
from numpy.typing import NDArray

from yolo_encode import Cache
from yolo_encode.core.grid import Level
from yolo_encode.encoders.grid_encoders import GridEncoder

Scene = tuple[NDArray[np.float64], NDArray[np.int32]]


def scene(cache: Cache, index: int) -> Scene:
    """Get an image's plain boxes in input pixels, and their labels."""
    data = cache.boxes
    part = slice(*data.offsets[index : index + 2])
    plain = data.kinds[part] == 0
    scaled = data.xyxy[part] * np.tile(cache.view().size, 2) / np.tile(data.sizes[index], 2)
    return scaled[plain], data.labels[part][plain]


def per_box_loop(cache: Cache, scene: Scene) -> list[NDArray[np.float32]]:
    """Encode one image as the anchor encoder does with `all` and `last`."""
    grid = cache.encoder.grid()
    levels = grid.levels
    targets = [np.zeros(_shape(grid, level), np.float32) for level in levels]
    anchors = [np.array(level) for level in cache.anchors.values()]
    for (x1, y1, x2, y2), label in zip(*scene, strict=True):
        cx, cy, w, h = (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1
        if w < 1 or h < 1:
            continue
        for level, target, shapes in zip(levels, targets, anchors, strict=True):
            shared = np.minimum(shapes[:, 0], w) * np.minimum(shapes[:, 1], h)
            iou = shared / (w * h + shapes[:, 0] * shapes[:, 1] - shared)
            x, y = cx / level.stride, cy / level.stride
            for k, (aw, ah) in enumerate(shapes):
                slot = target[int(y), int(x), k]
                slot[:5] = iou[k], x - int(x), y - int(y), np.log(w / aw), np.log(h / ah)
                slot[5:] = 0
                slot[5 + label] = 1
    return targets


def stacked(targets: Sequence[list[NDArray[np.float32]]]) -> list[torch.Tensor]:
    return [
        torch.stack([torch.from_numpy(x) for x in level]) for level in zip(*targets, strict=True)
    ]


def loop_and_stack(cache: Cache, scenes: Sequence[Scene]) -> list[torch.Tensor]:
    return stacked([per_box_loop(cache, scene) for scene in scenes])


def tensorstore_seconds(cache: Cache, folder: Path, images: int) -> float:
    """Time encoding the first images with the loop and writing them as dense Zarr."""
    codecs = [{"name": "bytes"}, {"name": "zstd", "configuration": {"level": 1}}]
    grid = cache.encoder.grid()
    arrays = [
        tensorstore.open(
            {
                "driver": "zarr3",
                "kvstore": f"file://{folder.resolve()}/{level.stride}/",
                "context": {"file_io_sync": False},  # we do not sync either
                "metadata": {"codecs": codecs},
            },
            create=True,
            delete_existing=True,
            dtype="float32",
            shape=(images, *_shape(grid, level)),
            chunk_layout=tensorstore.ChunkLayout(chunk_shape=(1, *_shape(grid, level))),
        ).result()
        for level in grid.levels
    ]
    scenes, started = [scene(cache, index) for index in range(images)], time.perf_counter()
    for first in range(0, images, 8):  # a few images at a time keep every core busy
        writes = [
            array[index].write(target, can_reference_source_data_indefinitely=True)
            for index in range(first, min(first + 8, images))
            for array, target in zip(arrays, per_box_loop(cache, scenes[index]), strict=True)
        ]
        for write in writes:
            write.result()
    return time.perf_counter() - started


def _shape(grid: GridEncoder, level: Level) -> tuple[int, ...]:
    return *grid.axes(level).values(), grid.channels
