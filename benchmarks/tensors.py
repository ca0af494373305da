"""Benchmarks of layouts, losses, decoding and scoring."""

import io
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import Tensor

import yolo_encode as ye
from benchmarks import data
from benchmarks.measuring import call_seconds, faster, within
from benchmarks.workspace import BATCH, Workspace
from yolo_encode.core.geometry import to_source
from yolo_encode.encoders.tables import tables

_VAL_IMAGES, _FEW_IMAGES, _BOXES_PER_IMAGE = 5000, 1000, 7.4
_PREDICTIONS = 64


def layouts(space: Workspace) -> None:
    _layouts(_store(space), None)


def losses(space: Workspace) -> None:
    _losses(_store(space), "cpu")


def decoding(space: Workspace) -> None:
    _decoding(_store(space), "cpu", target=1)


def gpu_tensors(space: Workspace) -> None:
    if torch.cuda.is_available():
        cache = _store(space)
        _layouts(cache, "cuda")
        _losses(cache, "cuda")
        _decoding(cache, "cuda", target=5)


def _source(space: Workspace, images: int, classes: int = 80) -> Path:
    boxes = round(images * _BOXES_PER_IMAGE)
    write = partial(data.write_coco, images=images, boxes=boxes, classes=classes)
    return space.made(f"val-{images}-{classes}.json", write)


def _store(space: Workspace, images: int = _FEW_IMAGES, classes: int = 80) -> ye.Cache:
    source = _source(space, images, classes)
    ye.build("coco", source, source.with_suffix(".zarr"), size=640, dense=False, device="cpu")
    return ye.open(source.with_suffix(".zarr"))


def _seconds(device: str | None, runs: int, *calls: Callable[[], object]) -> list[float]:
    """Measure each call's median time. They take turns, so that a slow spell hits all alike."""

    def finished(call: Callable[[], object]) -> None:
        call()
        if device == "cuda":
            torch.cuda.synchronize()

    times = [[call_seconds(finished, [call]) for call in calls] for _ in range(runs + 1)]
    return list(np.median(times[1:], axis=0))


def _where(device: str | None) -> str:
    return "on the GPU" if device == "cuda" else "on the CPU"


def _layouts(cache: ye.Cache, device: str | None) -> None:
    """Time each layout beside `dense()` with as many channels, and so as many bytes."""

    def rows(classes: int) -> ye.Rows:
        batch = cache.rows(range(BATCH))
        batch.table[:, 1] %= classes
        batch = ye.Rows(ye.Encoder(classes, cache.settings).grid(), batch.table, batch.offsets)
        return batch.to(device) if device else batch

    for classes, layout in [
        (80, ye.Layout("x y w h conf classes", "fraction")),
        (1, ye.Layout("conf tx ty w h label", "cells", anchors_first=True)),
    ]:
        batch = rows(classes)
        ours, plain = _seconds(device, 200, partial(batch.dense, layout), batch.dense)
        work = f"Layout `{layout.channels}`, batch of {BATCH}, {_where(device)}"
        within(work, ours, "`dense()` of as many bytes", plain, 1.25)


def _logits(rows: ye.Rows, shift: float, device: str) -> dict[int, Tensor]:
    """Make noise around `shift`, raised at the boxes, and permuted as a convolution's output."""
    torch.manual_seed(0)
    logits = {}
    for stride, target in rows.to(device).dense().items():
        images, height, width, anchors, channels = target.shape
        noise = torch.randn(images, anchors, channels, height, width, device=device)
        logits[stride] = noise.permute(0, 3, 4, 1, 2)
        logits[stride][..., 0] += shift + 10 * target[..., 0]
        logits[stride][..., 1:5] = 0.1 * logits[stride][..., 1:5] + target[..., 1:5]
        logits[stride][..., 5:] += 8 * target[..., 5:] - 3
    return logits


def _losses(cache: ye.Cache, device: str) -> None:
    rows = cache.sparse(range(BATCH)).to(device)
    logits = {stride: x.requires_grad_() for stride, x in _logits(rows, -6, device).items()}

    def step(targets: Any) -> None:
        torch.autograd.grad(ye.anchor_loss(logits, targets).total, list(logits.values()))

    ours, dense = _seconds(device, 9, lambda: step(rows), lambda: step(rows.dense()))
    work = f"Loss and gradient on rows, batch of {BATCH}, {_where(device)}"
    faster(work, ours, "on `dense()`", dense)


def _decoding(cache: ye.Cache, device: str, target: float) -> None:
    indices = range(_PREDICTIONS)
    for model, shift in [("a trained", -6), ("an untrained", 0)]:
        logits = _logits(cache.sparse(indices), shift, device)
        ours = partial(ye.decode_predictions, cache, indices, None, logits)
        theirs = partial(_one_at_a_time, cache, logits)
        if not np.allclose(ours()[0].boxes, theirs()[0], atol=0.01):
            raise AssertionError("The baseline decodes other boxes.")
        seconds = _seconds(device, 3, ours, theirs)
        work = f"Decoding {_PREDICTIONS} predictions of {model} model, {_where(device)}"
        faster(work, seconds[0], "one image at a time", seconds[1], target)


def _one_at_a_time(cache: ye.Cache, logits: dict[int, Tensor]) -> list[Any]:
    """Score each image on the device, and then run its NMS in NumPy."""
    slots, found = tables(cache.encoder.grid(), None).slots, []
    levels = [level.flatten(1, -2) for level in logits.values()]
    for image in range(len(levels[0])):
        slot_logits = torch.cat([level[image] for level in levels])
        best, labels = slot_logits[:, 5:].max(dim=1)
        score = slot_logits[:, 0].sigmoid() * best.sigmoid()
        chosen = torch.nonzero(score >= 0.05)[:, 0]
        chosen = chosen[score[chosen].argsort(descending=True, stable=True)[:3000]]
        values = torch.cat(
            [2 * slot_logits[chosen, 1:3].sigmoid() - 0.5, slot_logits[chosen, 3:5].exp()], dim=1
        )
        slot, label, (tx, ty, w, h) = (x.cpu().numpy() for x in (chosen, labels[chosen], values.T))
        stride, col, cell_row, anchor_w, anchor_h = (column[slot] for column in slots)
        cx, cy, w, h = (col + tx) * stride, (cell_row + ty) * stride, w * anchor_w, h * anchor_h
        x1, y1, x2, y2, area = cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2, w * h
        alive, kept = np.ones(len(slot), bool), list[int]()
        while len(kept) < 100 and alive.any():
            kept.append(i := int(alive.argmax()))
            shared = np.maximum(np.minimum(x2, x2[i]) - np.maximum(x1, x1[i]), 0)
            shared *= np.maximum(np.minimum(y2, y2[i]) - np.maximum(y1, y1[i]), 0)
            alive &= (label != label[i]) | (shared <= 0.5 * (area + area[i] - shared))
            alive[i] = False
        xyxy = np.stack([x1, y1, x2, y2], axis=1)[kept]
        found.append(to_source(xyxy, cache.boxes.sizes[image], cache.view(), "stretch"))
    return found


def scoring(space: Workspace) -> None:
    def seconds(cache: ye.Cache) -> float:
        return call_seconds(partial(ye.evaluate, cache), [_detections(cache)] * 3)

    cache = _store(space)
    found, started = _detections(cache), time.perf_counter()
    ap = _cocoeval(_source(space, _FEW_IMAGES), cache, found)
    theirs = time.perf_counter() - started
    if abs(ap - ye.evaluate(cache, found).ap) > 1e-3:
        raise AssertionError("pycocotools gives another AP.")
    work = "`evaluate`, {:,} images with 100 detections each"
    faster(work.format(_FEW_IMAGES), seconds(cache), "pycocotools, all areas as one", theirs)

    few, many = (seconds(_store(space, _VAL_IMAGES, classes)) for classes in (80, 1203))
    within(f"{work.format(_VAL_IMAGES)}, 1,203 classes", many, "80 classes", few)


def _detections(cache: ye.Cache) -> dict[int, ye.Detections]:
    """Make ever worse copies of each image's boxes. An image without any copies the next box."""
    rng, boxes, found = np.random.default_rng(0), cache.boxes, {}
    scores = np.sort(rng.random((len(cache), 100), np.float32))[:, ::-1].copy()
    for index, (start, stop) in enumerate(zip(boxes.offsets, boxes.offsets[1:], strict=False)):
        copied = (start + np.arange(100) % max(stop - start, 1)) % len(boxes.labels)
        sides = boxes.xyxy[copied, 2:] - boxes.xyxy[copied, :2]
        shift = sides * rng.normal(0, np.linspace(0.05, 1, 100)[:, None], (100, 2))
        labels = np.where(
            rng.random(100) < 0.3, rng.integers(len(cache.classes), size=100), boxes.labels[copied]
        )
        columns = boxes.xyxy[copied] + np.tile(shift, 2), labels, scores[index]
        found[index] = ye.Detections(*map(torch.from_numpy, columns))
    return found


def _cocoeval(source: Path, cache: ye.Cache, found: dict[int, ye.Detections]) -> float:
    results = [
        [int(cache.ids[index]), x1, y1, x2 - x1, y2 - y1, score, label + 1]
        for index, detections in found.items()
        for (x1, y1, x2, y2), label, score in zip(*(x.tolist() for x in detections), strict=True)
    ]
    with redirect_stdout(io.StringIO()):
        truth = COCO(source)
        evaluator = COCOeval(truth, truth.loadRes(np.array(results)), "bbox")
        evaluator.params.maxDets, evaluator.params.areaRng = [100], [[0, 1e10]]
        evaluator.evaluate()
        evaluator.accumulate()
    precision = evaluator.eval["precision"]
    return float(precision[precision >= 0].mean())
