"""The report's numbers for a cache's first view, and its plot of box sizes."""

import io
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure
from numpy.typing import NDArray

from yolo_encode.core.anchors import Anchors
from yolo_encode.core.geometry import shape_iou, to_input
from yolo_encode.core.summary import Fate, ViewCounts, count_fates
from yolo_encode.core.views import View
from yolo_encode.encoders.encoder import Encoder
from yolo_encode.encoders.rows import IGNORED
from yolo_encode.pipeline.batching import Job
from yolo_encode.store.cache import Cache
from yolo_encode.support import limits
from yolo_encode.support.errors import UsageError

Counts = NDArray[np.int64]
Shapes = NDArray[np.float32]  # [2, M] widths and heights in input pixels
SIZE_EDGES = (8, 16, 32, 64, 128, 256)  # for the square root of a box's area, in input pixels
_SAMPLE_IMAGES, _SAMPLE_BOXES = 5000, 50_000
_BLOCK = 1 << 15
_BINS = 56
_BLUES = LinearSegmentedColormap.from_list("", ["#bcd6ee", "#4a8fcb", "#123c6b"])
_MARKERS = [("o", "#ffd600"), ("s", "#ff8a3d"), ("^", "#ff6fb5"), ("D", "#ffffff")]


class Comparison(NamedTuple):
    """A sample's counts by size and alternative, the store's first. None: the grid does not fit."""

    images: int
    boxes: int
    alternatives: list[str]
    counts: dict[View, list[ViewCounts | None]]


def tabulate_fates(cache: Cache) -> tuple[Counts, Counts, Shapes]:
    """Count each `Fate` by class and by size, and give the shapes that the encoder was offered."""
    data, fates, resize = cache.boxes, cache.fates(), cache.settings.resize
    boxes = to_input(data.xyxy, data.labels, data.image, data.sizes, cache.view(), resize)

    def count_by(group: Counts, num_groups: int) -> Counts:
        counts = np.bincount(group * len(Fate) + fates, minlength=num_groups * len(Fate))
        return counts.reshape(num_groups, len(Fate))

    by_class = count_by(data.labels.astype(np.int64), len(cache.classes))
    size_group = np.searchsorted(np.square(SIZE_EDGES), boxes.w * boxes.h, "right")
    offered = (fates != Fate.LEFT_OUT) & (fates != Fate.TINY)
    shapes = np.stack([boxes.w[offered], boxes.h[offered]], dtype=np.float32)
    return by_class, count_by(size_group, len(SIZE_EDGES) + 1), shapes


def count_anchor_use(cache: Cache, shapes: Shapes) -> Counts:
    """Count `[A, 2]`: each anchor's owned slots, and the boxes for which it has the best IoU."""
    rows = cache.all_rows()
    owned = np.zeros(rows.grid.slots, np.int64)
    for start in range(0, len(rows.table), 32 * _BLOCK):
        slot, label = rows.table[start : start + 32 * _BLOCK, :2].T
        owned += np.bincount(slot[label != IGNORED].astype(int), minlength=len(owned))
    slots = [
        owned[level.first : level.first + level.slots].reshape(-1, level.depth).sum(axis=0)
        for level in rows.grid.levels
    ]
    anchor_w, anchor_h = np.concatenate(rows.grid.shapes, dtype=np.float32).T[:, :, None]
    best = np.zeros(len(anchor_w), np.int64)
    for start in range(0, shapes.shape[1], _BLOCK):
        w, h = shapes[:, start : start + _BLOCK]
        best += np.bincount(shape_iou(w, h, anchor_w, anchor_h).argmax(axis=0), minlength=len(best))
    return np.stack([np.concatenate(slots), best], axis=1)


def compare_settings(cache: Cache) -> Comparison:
    """Encode a seeded sample again at other sizes, and with the rules that lose other boxes."""
    order = np.random.default_rng(0).permutation(len(cache))[:_SAMPLE_IMAGES]
    num_images = np.diff(cache.boxes.offsets)[order].cumsum().searchsorted(_SAMPLE_BOXES, "right")
    sample = cache.boxes.of_images(np.sort(order[: max(int(num_images), 1)]))

    view, kept_kinds = cache.view(), cache.settings.kept_kinds
    strides = cache.encoder.grid(view.size).strides
    encoders = _alternative_encoders(cache, strides[-1])
    jobs = [Job(sample, encoder, cache.settings) for encoder in encoders.values()]
    counts, step = {}, np.lcm.reduce([32, *strides]).item()
    for factor in (0.5, 0.75, 1, 1.5, 2):
        width, height = (max(round(side * factor / step), 1) * step for side in view.size)
        scaled = view if factor == 1 else View(width, height, view.flip)
        if max(scaled.size) <= limits.INPUT_SIDE:
            counts[scaled] = [_encode_and_count(job, scaled) for job in jobs]
    return Comparison(len(sample), int(sample.kept(kept_kinds).sum()), list(encoders), counts)


def _alternative_encoders(cache: Cache, stride: int) -> dict[str, Encoder]:
    """Name each encoder by the flags that give it. All keep the store's anchors and `--assign`."""
    prefix = "" if cache.anchors else "--encoder anchor "
    alternatives: dict[str, dict[str, Any]] = {
        f"{prefix}--collisions match": {"encoder": "anchor", "collisions": "match"},
        f"{prefix}--collisions last": {"encoder": "anchor", "collisions": "last"},
        f"--encoder v1 --stride {stride}": {"encoder": "v1", "stride": stride},
    }
    encoders = {"This store": cache.encoder}
    for flags, options in alternatives.items():
        encoder = Encoder(len(cache.classes), cache.settings, **options)
        if encoder.settings != cache.encoder.settings:
            encoders[flags] = encoder
    return encoders


def _encode_and_count(job: Job, view: View) -> ViewCounts | None:
    try:
        spans = job.spans(view)
    except UsageError:  # this encoder's strides do not fit this size
        return None
    return count_fates(np.concatenate([batch.fate for batch in job.batches(view, spans)]))


def plot_sizes(shapes: Shapes, anchors: Anchors, input_side: int) -> bytes:
    """Plot box sizes under the anchors, as a PNG. It has no user's text: matplotlib reads `$`."""
    sides = [side for level in anchors.values() for anchor in level for side in anchor]
    low = int(np.log2(min([shapes.min(initial=16), *sides]) / 1.1).clip(0))
    high = float(np.log2(max([input_side, 32, *sides]) * 1.15))
    col, row = ((np.log2(shapes) - low) * (_BINS / (high - low))).astype(int).clip(0, _BINS - 1)
    counts = np.bincount(row * _BINS + col, minlength=_BINS**2).reshape(_BINS, _BINS)

    figure = Figure((5.4, 4.5), dpi=200)
    axes = figure.add_axes((0.13, 0.11, 0.70, 0.86))
    edges, scale = np.linspace(low, high, _BINS + 1), LogNorm(1, max(counts.max(), 10))
    mesh = axes.pcolormesh(edges, edges, np.ma.masked_equal(counts, 0), cmap=_BLUES, norm=scale)
    bar = figure.colorbar(mesh, figure.add_axes((0.85, 0.11, 0.025, 0.86)), format="%d")
    bar.ax.minorticks_off()
    for i, (stride, level) in enumerate(anchors.items()):
        marker, colour = _MARKERS[i % len(_MARKERS)]
        w, h = np.log2(level).T
        axes.scatter(w, h, 46, colour, marker=marker, edgecolors="black", label=f"stride {stride}")
    if anchors:
        axes.legend(title="anchors", loc="upper left", fontsize=8, title_fontsize=8)
    axes.set(xlim=(low, high), ylim=(low, high))
    ticks = range(low, int(high) + 1)
    for axis, side in ((axes.xaxis, "width"), (axes.yaxis, "height")):
        axis.set_label_text(f"{side}, input px")
        axis.set_ticks(ticks, [str(2**tick) for tick in ticks])
    axes.grid(color="black", alpha=0.07)
    figure.savefig(png := io.BytesIO(), format="png", metadata={"Software": None})
    return png.getvalue()
