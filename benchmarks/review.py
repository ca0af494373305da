"""The speed of `diff`, and of `report` on crowded images."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import yolo_encode
from benchmarks import data
from benchmarks.measuring import OURS, side_by_side, within
from benchmarks.workspace import Workspace


def review(space: Workspace) -> None:
    def build_edited(path: Path, fraction: float) -> None:
        """Shuffle the images, and move a fraction of the boxes. Some get another class."""
        rng, old = np.random.default_rng(0), yolo_encode.read_coco(space.coco)
        chosen = rng.random(len(old.labels)) < fraction
        shrinking = chosen[:, None] * (old.xyxy[:, 2:] - old.xyxy[:, :2]) * 0.1
        xyxy = np.hstack([old.xyxy[:, :2] + shrinking, old.xyxy[:, 2:]])
        labels = np.where(chosen & (old.labels % 3 == 0), old.labels // 2 + 1, old.labels)
        new = replace(old, xyxy=xyxy, labels=labels).of_images(rng.permutation(len(old)))
        yolo_encode.build(new, path, size=640, device="cpu")

    for changed, fraction in (("one box in 1,000", 0.001), ("every box", 1)):
        new = space.made(f"edited-{fraction}.zarr", partial(build_edited, fraction=fraction))
        space.beside_a_build(f"`diff`, {changed} changed", (*OURS, "diff", space.store, new), 1)

    def build_crowded(path: Path) -> None:
        source = space.made("crowded-review.json", partial(data.write_coco, images=1200))
        yolo_encode.build("coco", source, path, size=640, device="cpu")

    stores = space.made("crowded-review.zarr", build_crowded), space.store
    reports = [(*OURS, "report", store, "-o", space.folder / "report.html") for store in stores]
    crowded, usual = side_by_side(reports, runs=3)
    within("`report`, 700 boxes an image", crowded, "as many boxes, 7 an image", usual)
