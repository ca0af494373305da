"""What training pays for its targets."""

import statistics
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

import yolo_encode
from benchmarks import baselines, data
from benchmarks.measuring import call_seconds, faster, python, within
from benchmarks.workspace import BATCH, Workspace
from yolo_encode.images.decoding import decode
from yolo_encode.images.resizing import to_input_image

LOOP = "per-box loop and `torch.stack`"
_FIRST_BATCH = """
import sys, time, torch
started = time.perf_counter()
import yolo_encode
yolo_encode.open(sys.argv[1]).dense(range(0, 96000, 3000))
print(time.perf_counter() - started)
"""
_EPOCH_IMAGES = 1024


def _read(tensors: Iterable[torch.Tensor]) -> float:
    return sum(tensor.sum().item() for tensor in tensors)


def dense(space: Workspace) -> None:
    cache = space.cache
    # Our zeros are pages that the system only provides when they are read, so both sides read.
    ours = call_seconds(lambda batch: _read(cache.dense(batch).values()), space.batches(60))
    loop = call_seconds(
        lambda scenes: _read(baselines.loop_and_stack(cache, scenes)), space.scenes(30)
    )
    faster("`cache.dense`, batch of 32, and one read of all of it", ours, f"{LOOP}, read too", loop)


def reading(space: Workspace) -> None:
    cache = space.cache
    faster(
        "`cache.sparse`, batch of 32",
        call_seconds(cache.sparse, space.batches(3000)),
        LOOP,
        space.loop,
        500,
    )
    ragged = [
        [[torch.from_numpy(x) for x in part] for part in zip(*scenes, strict=True)]
        for scenes in space.scenes(500)
    ]
    seconds = call_seconds(lambda batch: cache.encoder(*batch), ragged)
    faster("Encoding on the fly, batch of 32", seconds, LOOP, space.loop, 250)
    command = [str(word) for word in python(_FIRST_BATCH, space.store)]
    first = statistics.median(float(subprocess.check_output(command)) for _ in range(5))
    faster("Import, open and first batch", first, "pycocotools' load", space.pycocotools, 75)


class _Uncached(Dataset[Any]):
    """The same images, with targets made by the loop in the workers, or with none."""

    def __init__(self, cache: yolo_encode.Cache, folder: Path, targets: bool) -> None:
        self.cache, self.folder, self.targets = cache, folder, targets

    def __len__(self) -> int:
        return len(self.cache)

    def __getitem__(self, index: int) -> Any:
        cache = self.cache
        path, size = self.folder / cache.file_names[index], tuple(cache.boxes.sizes[index].tolist())
        image = to_input_image(decode(str(path)).pixels, size, cache.view(), "stretch")
        targets = (
            baselines.per_box_loop(cache, baselines.scene(cache, index)) if self.targets else []
        )
        return torch.from_numpy(image).permute(2, 0, 1), targets


def loader(space: Workspace) -> None:
    def write(folder: Path) -> None:
        folder.mkdir()
        data.write_coco(folder / "a.json", _EPOCH_IMAGES, _EPOCH_IMAGES * 7)
        entries, rng = yolo_encode.read_coco(folder / "a.json"), np.random.default_rng(0)
        for name, size in zip(entries.file_names, entries.sizes.tolist(), strict=True):
            noise = Image.fromarray(rng.integers(256, size=(90, 120, 3), dtype=np.uint8))
            noise.resize(size).save(folder / name, quality=90)

    folder = space.made("epoch", write)
    yolo_encode.build("coco", folder / "a.json", folder / "a.zarr", size=640, device="cpu")
    cache = yolo_encode.open(folder / "a.zarr")

    def epoch(dataset: Dataset[Any], **options: Any) -> float:
        def once(_: int) -> None:
            for batch in DataLoader(dataset, BATCH, shuffle=True, num_workers=2, **options):
                if isinstance(batch, yolo_encode.Batch):
                    batch.dense()

        return call_seconds(once, range(3))

    cached = epoch(yolo_encode.Dataset(cache), collate_fn=yolo_encode.collate)
    work = f"DataLoader epoch, {_EPOCH_IMAGES:,} JPEGs, 2 workers"
    faster(work, cached, "the per-box loop in the workers", epoch(_Uncached(cache, folder, True)))
    within(work, cached, "the images alone", epoch(_Uncached(cache, folder, False)))
