"""Box sizes with the anchors on top. No user's text reaches matplotlib, which would read `$`."""

import io

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure
from numpy.typing import NDArray

from yolo_encode.core.anchors import Anchors

_BINS = 56
_BLUES = LinearSegmentedColormap.from_list("", ["#bcd6ee", "#4a8fcb", "#123c6b"])
_MARKERS = [("o", "#ffd600"), ("s", "#ff8a3d"), ("^", "#ff6fb5"), ("D", "#ffffff")]


def size_plot(shapes: NDArray[np.float32], anchors: Anchors, input_side: int) -> bytes:
    """A PNG at twice its display size."""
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
    for number, (stride, level) in enumerate(anchors.items()):
        marker, colour = _MARKERS[number % len(_MARKERS)]
        w, h = np.log2(level).T
        axes.scatter(w, h, 46, colour, marker=marker, edgecolors="black", label=f"stride {stride}")
    if anchors:
        axes.legend(title="anchors", loc="upper left", fontsize=8, title_fontsize=8)
    ticks = list(range(low, int(high) + 1))
    axes.set(
        xlabel="width, input px", ylabel="height, input px", xlim=(low, high), ylim=(low, high)
    )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(ticks, [str(2**tick) for tick in ticks])
    axes.grid(color="black", alpha=0.07)
    figure.savefig(out := io.BytesIO(), format="png", metadata={"Software": None})
    return out.getvalue()
