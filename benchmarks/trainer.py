"""ultralytics' `train()` with our Trainer and with its own, at 640 px and on the same cores."""

import json
import os
import platform
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

import yolo_encode
from benchmarks import peer
from benchmarks.feeding import CLASSES
from benchmarks.loading import CROWDED, LARGE, MANY, Photos
from benchmarks.measuring import duration, faster, row
from benchmarks.workspace import Workspace
from yolo_encode.support.parallel import cores

# Each of ultralytics' workers keeps its last 8 batches' images, so a set is much larger than that.
TYPICAL = Photos("photos-typical", 2048)
TEN_THOUSAND = Photos("photos-10000", 10_000)
VALIDATION = Photos("photos-validation", 4)
FILES, RAM = "ultralytics, `cache=False`", 'ultralytics, `cache="ram"`'

BCCD = Path(os.environ.get("BCCD", "../shared/corpus/voc/bccd"))
BCCD_CLASSES = ["Platelets", "RBC", "WBC"]
BCCD_TRAINING = {"imgsz": 128, "epochs": 50, "nbs": 16}  # two minutes of one core
SEEDS = (0, 1, 2)


@dataclass(frozen=True)
class Runs:
    """Calls of `train()` that share a cache folder."""

    space: Workspace
    scratch: Path

    def measure(self, name: str, side: str, data: Photos | Path, /, **arguments: Any) -> float:
        """Run a function of trainer_runs.py for "ours" or "theirs"."""
        yaml = self._yaml(data) if isinstance(data, Photos) else data
        quiet = {"device": "cpu", "val": False, "plots": False, "project": str(self.scratch)}
        given = json.dumps(quiet | arguments | {"data": str(yaml.absolute())})
        command = [sys.executable, "-m", "benchmarks.trainer_runs", name, side, given]
        variables = peer.environment(self.space.folder) | {"YOLO_ENCODE_CACHE": str(self.scratch)}
        return float(subprocess.check_output(command, env=variables).split()[-1])

    def both(self, name: str, data: Photos, **arguments: Any) -> tuple[float, float]:
        ours, theirs = (self.measure(name, side, data, **arguments) for side in ("ours", "theirs"))
        return ours, theirs

    def _yaml(self, photos: Photos) -> Path:
        train, val = (self.space.made(p.name, p.write).absolute() for p in (photos, VALIDATION))
        config = {"train": str(train / "images"), "val": str(val / "images"), "nc": CLASSES}
        (path := self.scratch / f"{photos.name}.yaml").write_text(json.dumps(config))
        return path


@contextmanager
def new_runs(space: Workspace) -> Iterator[Runs]:
    with tempfile.TemporaryDirectory(dir=space.folder) as scratch:
        yield Runs(space, Path(scratch).absolute())


def cpu_name() -> str:
    fields = dict(re.findall(r"(?m)^(.+?)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    return f"{fields.get('model name', platform.machine())}, {cores()} cores"


def trainer(space: Workspace) -> None:
    """Time the second epoch of `train_loader`, in batches of 16."""
    row("The trainer's batches, on", cpu_name())
    with new_runs(space) as runs:
        ours, from_files = runs.both("image_seconds", TYPICAL)
        faster("Trainer, `cache=False`, an image", ours, FILES, from_files, 3)
        ours = runs.measure("image_seconds", "ours", TYPICAL, cache="disk")
        faster('Trainer, `cache="disk"`, an image', ours, FILES, from_files, 3)
        ours, theirs = runs.both("image_seconds", TYPICAL, cache="ram")
        faster('Trainer, `cache="ram"`, an image', ours, RAM, theirs, 5)


def trainer_shapes(space: Workspace) -> None:
    with new_runs(space) as runs:
        ours, theirs = runs.both("image_seconds", CROWDED, cache="ram")
        faster('Trainer, `cache="ram"`, 700 boxes an image', ours, RAM, theirs)
        ours = runs.measure("image_seconds", "ours", LARGE, batch=4, cache="disk")
        theirs = runs.measure("image_seconds", "theirs", LARGE, batch=4)
        faster('Trainer, `cache="disk"`, a 12-megapixel photo', ours, FILES, theirs, 20)


def trainer_start(space: Workspace) -> None:
    """It needs 13 GB of disk and 18 GB of memory, or else one side caches nothing."""
    with new_runs(space) as runs:
        first = runs.measure("start_seconds", "ours", TEN_THOUSAND, cache="ram")
        ours, theirs = runs.both("start_seconds", TEN_THOUSAND, cache="ram")
    work = '`train()` to the first batch, 10,000 images, `cache="ram"`'
    row(f"{work}, first run", duration(first))
    faster(f"{work}, second run", ours, RAM, theirs, 5)


def trainer_memory(space: Workspace) -> None:
    with new_runs(space) as runs:
        ours, theirs = runs.both("two_ranks_bytes", TYPICAL, cache="ram")
    copies = ours / (TYPICAL.images * 3 * 640**2)
    row(
        f'Memory of two ranks, {TYPICAL.images:,} images, `cache="ram"`',
        f"{ours / 1e9:.2f} GB",
        f"{RAM}: {theirs / 1e9:.2f} GB",
        f"{copies:.2f}x the stored images",
        "one shared copy" if copies < 1.25 else "one shared copy: **missed**",
    )


def trainer_gpu(
    space: Workspace, device: str = "0", photos: Photos = MANY, batch: int = 64
) -> None:
    work = f"A YOLO11n epoch of {photos.images:,} images on a GPU with {min(cores(), 4)} cores"
    if device != "cpu" and not torch.cuda.is_available():
        row(work, "none on this machine")
        return
    amp = False if device == "cpu" else "bf16"  # to check fp16, ultralytics would download weights
    with new_runs(space) as runs:
        arguments = {"device": device, "batch": batch, "cache": "ram", "amp": amp}
        ours, theirs = runs.both("epoch_seconds", photos, **arguments)
    faster(work, ours, RAM, theirs, 2)


def trainer_accuracy(space: Workspace) -> None:
    """Train YOLO11n from random weights, on the VOC folder of BCCD that `$BCCD` names."""
    if not BCCD.is_dir():
        row("mAP50-95 on BCCD", f"set BCCD to its folder, as there is no {BCCD}")
        return
    data = space.made("bccd", write_bccd) / "data.yaml"
    with new_runs(space) as runs, ThreadPoolExecutor(cores()) as pool:

        def score(side: str, seed: int) -> float:
            arguments = {"seed": seed, "name": f"{side}{seed}", **BCCD_TRAINING}
            return runs.measure("accuracy", side, data, **arguments)

        started = [
            [pool.submit(score, side, seed) for seed in SEEDS] for side in ("ours", "theirs")
        ]
        ours, theirs = ([run.result() for run in side] for side in started)

    def describe(scores: list[float]) -> str:
        return f"{statistics.mean(scores):.3f} ({', '.join(f'{x:.3f}' for x in scores)})"

    gain, goal = statistics.mean(ours) - statistics.mean(theirs), "at most 0.01 lower"
    row(
        "mAP50-95 on BCCD, the mean of three seeds",
        describe(ours),
        f"ultralytics' loader: {describe(theirs)}",
        f"{gain:+.3f}",
        goal if gain >= -0.01 else f"{goal}: **missed**",
    )


def write_bccd(folder: Path) -> None:
    """Copy BCCD as a YOLO dataset. Its val and test images together are the validation set."""
    for name, splits in {"train": ["train"], "val": ["val", "test"]}.items():
        boxes = yolo_encode.read_voc(BCCD, split=splits, classes=BCCD_CLASSES, keep_difficult=True)
        for part in ("images", "labels"):
            (folder / part / name).mkdir(parents=True)
        for index, file_name in enumerate(boxes.file_names):
            shutil.copyfile(BCCD / "JPEGImages" / file_name, folder / "images" / name / file_name)
            image = boxes.of_images([index])
            low, high = np.hsplit(image.xyxy / np.tile(image.sizes, 2), 2)
            lines = np.column_stack([image.labels, (low + high) / 2, high - low])
            np.savetxt((folder / "labels" / name / file_name).with_suffix(".txt"), lines, "%g")
    config = {"train": "images/train", "val": "images/val", "names": BCCD_CLASSES}
    (folder / "data.yaml").write_text(json.dumps(config))
