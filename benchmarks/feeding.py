"""Print the seconds that one loader takes for an image, once it runs steadily.

Each runs in a process of its own, as ultralytics changes the settings of OpenCV and torch.
"""

import os
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch

import yolo_encode
from yolo_encode.support.parallel import cores

SIZE, CLASSES = 640, 80
_COCO_EPOCH = 118_287


def ours(store: Path, batch_size: int, device: str) -> Iterator[yolo_encode.Batch]:
    """Yield one long epoch, as ultralytics' loader never stops between epochs either."""
    cache = yolo_encode.open(store)
    indices, augment = np.arange(_COCO_EPOCH) % len(cache), yolo_encode.Augment()
    yield from yolo_encode.Loader(
        cache, batch_size, device=device, augment=augment, indices=indices
    )


def theirs(folder: Path, batch_size: int, device: str, in_memory: bool) -> Iterator[Any]:
    """Yield ultralytics' images as its trainer would. Its default augmentation is YOLOv5's."""
    from ultralytics.cfg import get_cfg
    from ultralytics.data.build import build_dataloader, build_yolo_dataset

    settings = get_cfg(overrides={"imgsz": SIZE, "cache": "ram" if in_memory else False})
    data = {"names": dict(enumerate(map(str, range(CLASSES)))), "channels": 3}
    dataset = build_yolo_dataset(settings, str(folder / "images"), batch_size, data)
    loader = build_dataloader(dataset, batch_size, cores(), device=device)
    while True:
        for batch in loader:
            yield batch["img"].to(device, non_blocking=True)


def trained_on(batches: Iterator[yolo_encode.Batch], device: str) -> Iterator[None]:
    """Train steps of ultralytics' YOLOv5n, with its own loss and mixed precision."""
    from ultralytics.cfg import get_cfg
    from ultralytics.nn.tasks import DetectionModel

    model = DetectionModel("yolov5n.yaml", nc=CLASSES, verbose=False).to(device)
    model.args = get_cfg()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-5, momentum=0.9)
    for batch in batches:
        image, label, xyxy = batch.boxes
        low, high = xyxy[:, :2] / SIZE, xyxy[:, 2:] / SIZE
        boxes = torch.cat([(low + high) / 2, high - low], dim=1)
        given = {"img": batch.images / 255, "batch_idx": image, "cls": label, "bboxes": boxes}
        with torch.autocast("cuda", torch.bfloat16, enabled=device != "cpu"):
            loss = model(given)[0].sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield None


def batch_seconds(batches: Iterator[Any], device: str, min_seconds: float) -> float:
    def timed(seconds: float) -> float:
        started, taken = time.perf_counter(), 0
        # Workers finish their batches together, so the same number is taken from each.
        while time.perf_counter() < started + seconds or taken % cores():
            next(batches)
            taken += 1
        if device != "cpu":
            torch.cuda.synchronize()
        return (time.perf_counter() - started) / taken

    timed(0.01)  # starts it
    timed(min_seconds / 4)  # takes what was made meanwhile
    return timed(min_seconds)


@click.command(help=__doc__)
@click.argument("kind", type=click.Choice(["ours", "files", "ram", "training", "model"]))
@click.argument("path", type=Path)
@click.argument("batch_size", type=int)
@click.argument("device")
@click.argument("seconds", type=float)
@click.argument("max_cores", type=int)
def main(
    kind: str, path: Path, batch_size: int, device: str, seconds: float, max_cores: int
) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:max_cores])
    torch.set_num_threads(cores())
    batches: Iterator[Any]
    if kind in ("files", "ram"):
        batches = theirs(path, batch_size, device, in_memory=kind == "ram")
    elif kind == "ours":
        batches = ours(path, batch_size, device)
    elif kind == "training":
        batches = trained_on(ours(path, batch_size, device), device)
    else:
        batches = trained_on(cycle([*islice(ours(path, batch_size, device), 8)]), device)
    print(batch_seconds(batches, device, seconds) / batch_size)


if __name__ == "__main__":
    main()
