"""A YOLO text dataset's whole build, beside ultralytics only scanning it."""

import subprocess
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import data, peer
from benchmarks.measuring import OURS, faster, process_seconds, python
from benchmarks.workspace import Workspace

IMAGES, BOXES, CLASSES = 20_000, 145_000, 80

# It prints the time of its scan alone, without the seconds that its imports take.
SCAN = """
import sys, time
from pathlib import Path
from ultralytics.data.dataset import YOLODataset

root = Path(sys.argv[1])
(root / "labels/train.cache").unlink(missing_ok=True)
names = dict(enumerate(map(str, range(int(sys.argv[2])))))
started = time.perf_counter()
dataset = YOLODataset(str(root / "images/train"), data={"names": names}, augment=False)
print(len(dataset), time.perf_counter() - started)
"""


def write_yolo(root: Path) -> None:
    size, image, xywh, label = data.scenes(np.random.default_rng(2), IMAGES, BOXES, CLASSES)
    fractions = np.hstack([xywh[:, :2] + xywh[:, 2:] / 2, xywh[:, 2:]]) / np.tile(size[image], 2)
    texts = [""] * IMAGES
    for at, number, box in zip(image.tolist(), label.tolist(), fractions.tolist(), strict=True):
        texts[at] += "{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(number, *box)
    pictures = {}
    for width, height in data.SIZES.tolist():
        Image.new("RGB", (width, height), "grey").save(file := BytesIO(), "JPEG")
        pictures[width, height] = file.getvalue()
    for folder in ("images/train", "labels/train"):
        (root / folder).mkdir(parents=True)
    for at, (width, height) in enumerate(size.tolist()):
        (root / f"images/train/{at:06}.jpg").write_bytes(pictures[width, height])
        (root / f"labels/train/{at:06}.txt").write_text(texts[at])
    names = "".join(f"  {number}: class {number}\n" for number in range(CLASSES))
    (root / "data.yaml").write_text(f"train: images/train\nnames:\n{names}")


def yolo(space: Workspace) -> None:
    root = space.made("yolo", write_yolo)
    build = (*OURS, "yolo", root, "-o", space.scratch, "--device", "cpu", "--size", 640)

    def scan() -> float:
        words = [str(word) for word in python(SCAN, root, CLASSES)]
        output = subprocess.check_output(words, env=peer.environment(space.folder), text=True)
        images, seconds = output.split()[-2:]
        if int(images) != IMAGES:
            raise AssertionError("ultralytics took other images than we did.")
        return float(seconds)

    rounds = [(process_seconds(build, space.scratch, runs=3), scan()) for _ in range(2)]
    ours, theirs = np.median(rounds, axis=0).tolist()
    beside = "ultralytics' first scan, without its imports"
    faster(f"YOLO build, {IMAGES:,} images", ours, beside, theirs, 4)
    faster("YOLO up-to-date run", process_seconds(build, runs=3), beside, theirs)
