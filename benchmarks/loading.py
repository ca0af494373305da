"""The Loader alone beside ultralytics', at 640 px with the same augmentation and cores."""

import io
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import yolo_encode
from benchmarks import data, peer
from benchmarks.feeding import CLASSES, SIZE
from benchmarks.measuring import faster, row, within
from benchmarks.workspace import BATCH, Workspace
from yolo_encode.support.parallel import cores

FILES, RAM = "ultralytics from files", 'ultralytics with `cache="ram"`'
_GPU_BATCH, _GPU_CORES = 64, 4


@dataclass(frozen=True)
class Photos:
    """A generated dataset, labelled both as COCO JSON and as YOLO text."""

    name: str
    images: int
    boxes_an_image: int = 7
    size: tuple[int, int] | None = None  # by default COCO's sizes

    def write(self, folder: Path) -> None:
        rng = np.random.default_rng(0)
        boxes = self.images * self.boxes_an_image
        sizes, image, xywh, labels = data.scenes(rng, self.images, boxes, CLASSES)
        fractions = xywh / np.tile(sizes[image], 2)
        if self.size:
            sizes[:] = self.size
        for part in ("images", "labels"):
            (folder / part).mkdir(parents=True)
        jpegs = {size: _jpeg(rng, size) for size in sorted({*map(tuple, sizes.tolist())})}
        entries, objects = [], list[dict[str, object]]()
        for number, (w, h) in enumerate(sizes.tolist()):
            (folder / f"images/{number}.jpg").write_bytes(jpegs[w, h])
            entries.append({"id": number, "file_name": f"{number}.jpg", "width": w, "height": h})
            xywhs, classes = fractions[image == number], labels[image == number]
            lines = np.column_stack([classes, xywhs[:, :2] + xywhs[:, 2:] / 2, xywhs[:, 2:]])
            np.savetxt(folder / f"labels/{number}.txt", lines, "%g")
            for box, label in zip((xywhs * [w, h, w, h]).tolist(), classes.tolist(), strict=True):
                objects.append({"image_id": number, "category_id": label, "bbox": box})
        names = [{"id": label, "name": str(label)} for label in range(CLASSES)]
        content = {"images": entries, "annotations": objects, "categories": names}
        (folder / "a.json").write_text(json.dumps(content))


def _jpeg(rng: np.random.Generator, size: tuple[int, int]) -> bytes:
    """Encode smoothed noise of a photo's bytes: 160 KB at COCO's size, 4 MB at 12 MP."""
    grain, file = (3 if max(size) <= SIZE else 6), io.BytesIO()
    noise = rng.integers(256, size=(size[1] // grain, size[0] // grain, 3), dtype=np.uint8)
    Image.fromarray(noise).resize(size).save(file, "JPEG", quality=90)
    return file.getvalue()


# ultralytics keeps the last 8 batches' images in memory, so from files a set is much larger.
MANY = Photos("photos-many", 4096)
FEW = Photos("photos-few", 512)
CROWDED = Photos("photos-crowded", 256, boxes_an_image=700)
LARGE = Photos("photos-large", 256, size=(4000, 3000))


@dataclass(frozen=True)
class Race:
    space: Workspace
    device: str = "cpu"
    max_cores: int = cores()
    seconds: float = 3

    def compare(
        self, work: str, photos: Photos, batch_size: int, stored: bool, target: float | None = None
    ) -> None:
        ours = self.image_seconds("ours", self.store(photos, stored), batch_size)
        folder = self.space.made(photos.name, photos.write)
        theirs = self.image_seconds("ram" if stored else "files", folder, batch_size)
        source, beside = ("stored images", RAM) if stored else ("files", FILES)
        faster(f"{work}, from {source}, an image", ours, beside, theirs, target)

    def store(self, photos: Photos, stored: bool) -> Path:
        folder = self.space.made(photos.name, photos.write)
        store = folder / ("stored.zarr" if stored else "plain.zarr")
        options: dict[str, Any] = {"resize": "letterbox", "dense": False, "store_images": stored}
        yolo_encode.build("coco", folder / "a.json", store, size=SIZE, device="cpu", **options)
        return store

    def image_seconds(self, kind: str, path: Path, batch_size: int) -> float:
        arguments = kind, path, batch_size, self.device, self.seconds, self.max_cores
        command = [sys.executable, "-m", "benchmarks.feeding", *map(str, arguments)]
        output = subprocess.check_output(command, env=peer.environment(self.space.folder))
        return float(output.split()[-1])


def loading(space: Workspace) -> None:
    race = Race(space)
    race.compare("Loader on the CPU", MANY, BATCH, stored=False, target=3)
    race.compare("Loader on the CPU", FEW, BATCH, stored=True, target=4)


def loading_batches(space: Workspace) -> None:
    race = Race(space, seconds=2)
    race.compare("Loader, batches of 1", FEW, 1, stored=True)
    race.compare("Loader, batches of 256", FEW, 256, stored=True)


def loading_gpu(space: Workspace, device: str = "cuda", batch_size: int = _GPU_BATCH) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        row("Loader on a GPU", "none on this machine")
        return
    race = Race(space, device, _GPU_CORES, seconds=4)
    work = f"Loader on a GPU with {min(cores(), _GPU_CORES)} cores"
    race.compare(work, MANY, batch_size, stored=False, target=4)
    race.compare(work, FEW, batch_size, stored=True, target=8)
    store = race.store(FEW, stored=True)
    fed, alone = (race.image_seconds(kind, store, batch_size) for kind in ("training", "model"))
    work = "Training YOLOv5n from stored images, an image"
    within(work, fed, "the model alone", alone, target=1.05)
