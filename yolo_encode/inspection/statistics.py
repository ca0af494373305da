"""The numbers in a report."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_encode.core.fates import Fate, count_fates
from yolo_encode.core.geometry import shape_iou, to_input
from yolo_encode.core.summary import ViewCounts
from yolo_encode.core.views import View
from yolo_encode.encoders.encoder import Encoder
from yolo_encode.encoders.rows import IGNORED
from yolo_encode.pipeline.batching import Job
from yolo_encode.pipeline.devices import Device
from yolo_encode.store.cache import Cache
from yolo_encode.support import limits
from yolo_encode.support.errors import UsageError

Counts = NDArray[np.int64]
SIZE_EDGES = (8, 16, 32, 64, 128, 256)
"""Of the square root of a box's area, in input pixels."""
_SAMPLE_IMAGES, _SAMPLE_BOXES = 5000, 50_000
_BLOCK = 1 << 15


class AnchorUse(NamedTuple):
    stride: int
    shape: tuple[float, float]
    slots: int  # owned by some box
    nearest: int  # boxes for which it has the highest IoU


@dataclass(frozen=True)
class ViewStatistics:
    """The tables of fates have a column for each `Fate`."""

    by_class: Counts
    by_size: Counts
    shapes: NDArray[np.float32]  # [2, M] of the boxes that were offered to the encoder
    anchors: list[AnchorUse]


class Comparison(NamedTuple):
    """A sample's counts by size and alternative, the store's own first. None: no such grid."""

    images: int
    boxes: int
    alternatives: list[str]
    counts: dict[View, list[ViewCounts | None]]


def view_statistics(cache: Cache, view: View) -> ViewStatistics:
    data, fates = cache.boxes, cache.fates(view.name)
    boxes = to_input(data.xyxy, data.labels, data.image, data.sizes, view, cache.settings.resize)
    offered = (fates != Fate.LEFT_OUT) & (fates != Fate.TINY)
    shapes = np.stack([boxes.w[offered], boxes.h[offered]], dtype=np.float32)

    def by(group: Counts, groups: int) -> Counts:
        counts = np.bincount(group * len(Fate) + fates, minlength=groups * len(Fate))
        return counts.reshape(groups, len(Fate))

    size_group = np.searchsorted(np.square(SIZE_EDGES), boxes.w * boxes.h, "right")
    by_class = by(data.labels.astype(np.int64), len(cache.classes))
    by_size = by(size_group, len(SIZE_EDGES) + 1)
    return ViewStatistics(by_class, by_size, shapes, _anchor_use(cache, view, shapes))


def _anchor_use(cache: Cache, view: View, shapes: NDArray[np.float32]) -> list[AnchorUse]:
    grid, table = cache.encoder.grid(view.size), cache.all_rows(view.name).table
    owned = np.zeros(grid.slots, np.int64)
    for start in range(0, len(table), 32 * _BLOCK):
        part = table[start : start + 32 * _BLOCK]
        owned += np.bincount(part[:, 0][part[:, 1] != IGNORED].astype(int), minlength=grid.slots)
    flat = [
        (lv, k, shape)
        for lv, own in zip(grid.levels, grid.shapes, strict=True)
        for k, shape in enumerate(own)
    ]
    w, h = np.array([shape for _, _, shape in flat], np.float32).T[:, :, None]
    nearest = np.zeros(len(flat), np.int64)
    for start in range(0, shapes.shape[1], _BLOCK):
        box_w, box_h = shapes[:, start : start + _BLOCK]
        nearest += np.bincount(shape_iou(box_w, box_h, w, h).argmax(axis=0), minlength=len(flat))
    return [
        AnchorUse(
            lv.stride,
            shape,
            int(owned[lv.first + k : lv.first + lv.slots : lv.depth].sum()),
            int(n),
        )
        for (lv, k, shape), n in zip(flat, nearest, strict=True)
    ]


def compare_settings(cache: Cache, view: View) -> Comparison:
    """Encode a seeded sample again at other sizes, and with the rules that lose other boxes."""
    order = np.random.default_rng(0).permutation(len(cache))[:_SAMPLE_IMAGES]
    fitting = np.diff(cache.boxes.offsets)[order].cumsum().searchsorted(_SAMPLE_BOXES, "right")
    sample = cache.boxes.of_images(np.sort(order[: max(int(fitting), 1)]))

    own, encoders = cache.settings, _alternatives(cache, view)
    jobs = [Job(sample, e, Device("cpu"), own.kept_kinds, own.resize) for e in encoders.values()]

    counts = {}
    step = np.lcm.reduce([32, *cache.encoder.grid(view.size).strides]).item()
    for factor in (0.5, 0.75, 1, 1.5, 2):
        sides = [max(round(side * factor / step), 1) * step for side in view.size]
        other = view if factor == 1 else View(sides[0], sides[1], view.flip)
        if max(other.size) <= limits.INPUT_SIDE:
            counts[other] = [_fates(job, other) for job in jobs]
    return Comparison(len(sample), int(sample.kept(own.kept_kinds).sum()), list(encoders), counts)


def _alternatives(cache: Cache, view: View) -> dict[str, Encoder]:
    """By the options that would give them. Each keeps the store's anchors and `--assign`."""
    stride = cache.encoder.grid(view.size).strides[-1]
    choices: dict[str, dict[str, Any]] = {
        "--collisions match": {"encoder": "anchor", "collisions": "match"},
        "--collisions last": {"encoder": "anchor", "collisions": "last"},
        f"--encoder v1 --stride {stride}": {"encoder": "v1", "stride": stride},
    }
    encoders = {"This store": cache.encoder}
    for words, options in choices.items():
        encoder = Encoder(len(cache.classes), cache.settings, **options)
        if encoder.settings != cache.encoder.settings:
            needs_anchors = encoder.settings.anchors and not cache.anchors
            encoders[f"--encoder anchor {words}" if needs_anchors else words] = encoder
    return encoders


def _fates(job: Job, view: View) -> ViewCounts | None:
    try:
        spans = job.spans(view)
    except UsageError:  # this encoder's strides do not fit this size
        return None
    return count_fates(np.concatenate([batch.fate for batch in job.batches(view, spans)]))
