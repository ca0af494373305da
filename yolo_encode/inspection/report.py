"""The self-contained HTML page that `report` writes about a cache's first view."""

import io
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure
from msgspec.structs import asdict
from numpy.typing import NDArray

from yolo_encode.core.annotations import BoxColumns
from yolo_encode.core.geometry import shape_iou, to_input
from yolo_encode.core.grid import Anchors
from yolo_encode.core.summary import (
    FINDING_TITLES,
    LOST,
    Fate,
    ViewCounts,
    count_fates,
    first_of_each_kind,
)
from yolo_encode.core.views import View
from yolo_encode.encoders.encoder import Encoder
from yolo_encode.encoders.fitting import Shapes, measure
from yolo_encode.encoders.rows import IGNORED
from yolo_encode.encoders.tables import tables
from yolo_encode.inspection import html, show
from yolo_encode.inspection.html import Node, note, percent_bar, table, tag
from yolo_encode.inspection.label_issues import LabelIssues
from yolo_encode.pipeline.targets import EncodeJob
from yolo_encode.store.cache import Cache
from yolo_encode.support import limits
from yolo_encode.support.arrays import crosstab
from yolo_encode.support.errors import UsageError
from yolo_encode.support.files import Paths
from yolo_encode.support.text import count

Counts = NDArray[np.int64]
_SIZE_EDGES = (8, 16, 32, 64, 128, 256)  # for the square root of a box's area, in input pixels
_SAMPLE_IMAGES, _SAMPLE_BOXES = 5000, 50_000
_BLOCK = 1 << 15
_BINS = 56
_BLUES = LinearSegmentedColormap.from_list("", ["#bcd6ee", "#4a8fcb", "#123c6b"])
_MARKERS = [("o", "#ffd600"), ("s", "#ff8a3d"), ("^", "#ff6fb5"), ("D", "#ffffff")]
_MAX_CLASSES, _MAX_FINDINGS, _MAX_IMAGES = 20, 200, 6


def make_report(cache: Cache, image_dirs: Paths | None = None) -> bytes:
    name = cache.name.rstrip("/").rpartition("/")[2]
    by_class, by_size, shapes = _tabulate_fates(cache)
    return html.document(
        f"{name}: targets report",
        tag("h1", name),
        *_overview(cache),
        *_accounting(cache),
        *LabelIssues(cache, image_dirs).section(),
        *_classes(cache, by_class),
        *_sizes(cache, by_size, shapes),
        *_anchors(cache, shapes),
        *_comparison(cache),
        *_findings(cache),
        *_images(cache, image_dirs),
    )


def _overview(cache: Cache) -> Iterator[Node]:
    summary, view = cache.summary, cache.view().name
    yield note(f"{cache.settings.describe()}. Details are for the view {view}.")
    totals = {
        "tiles" if summary.tiles else "images": len(cache),
        "classes": len(cache.classes),
        "boxes read": summary.boxes.read,
        "encoded": summary.views[view].encoded,
        "lost": summary.views[view].lost,
    }
    yield tag("div.totals", *(tag("div", tag("b", f"{n:,}"), name) for name, n in totals.items()))
    yield from (tag("p.advice", line) for line in (*summary.warnings(), *cache.advice()))


def _accounting(cache: Cache) -> Iterator[Node]:
    summary = cache.summary
    yield tag("h2", "Where every box went")
    yield note(
        "Kept boxes go to the encoder. There a box is tiny (under 1 px), is encoded, or is "
        "lost: it owns no slot."
    )
    if summary.tiles:
        yield note(f"{summary.tiles.describe()}. The rest of this page counts the tiles' boxes.")
    kinds = asdict(summary.boxes)
    total = kinds.pop("read")
    read = [(kind, number, percent_bar(number, total)) for kind, number in kinds.items()]
    views = [
        (name, v.encoded, v.tiny, v.collided, v.unmatched, percent_bar(v.lost, v.total, "bad"))
        for name, v in summary.views.items()
    ]
    head = ["View", "Encoded", "Tiny", "Shared a cell", "No anchor", "Lost"]
    yield tag("div.pair", table(["On reading", "Boxes", "Share"], read), table(head, views))


def _fate_table(title: str, names: Sequence[Node], fates: Counts, left_out: bool) -> Node:
    """Make a row for each name, with red bars that are scaled to the worst loss."""
    kept = (fates.sum(axis=1) - fates[:, Fate.LEFT_OUT]).tolist()
    lost = fates[:, LOST].sum(axis=1).tolist()
    worst = max([0.05, *(part / total for part, total in zip(lost, kept, strict=True) if total)])
    columns = {
        title: names,
        **({"Difficult or crowd": fates[:, Fate.LEFT_OUT].tolist()} if left_out else {}),
        "Kept": kept,
        "Tiny": fates[:, Fate.TINY].tolist(),
        "Lost": lost,
        "Share lost": [percent_bar(*pair, "bad", worst) for pair in zip(lost, kept, strict=True)],
    }
    return table(list(columns), zip(*columns.values(), strict=True))


def _classes(cache: Cache, fates: Counts) -> Iterator[Node]:
    def listing(labels: list[int]) -> Node:
        names = [tag("span", tag("bdi", cache.classes[n]), tag("small", f" #{n}")) for n in labels]
        return _fate_table("Class", names, fates[labels], left_out=True)

    totals, lost = fates.sum(axis=1), fates[:, LOST].sum(axis=1)
    order = sorted(range(len(fates)), key=lambda label: (-lost[label], -totals[label]))
    yield tag("h2", "Classes")
    yield note("Those that lose most boxes come first, then the most common.")
    yield listing(order[:_MAX_CLASSES])
    if rest := order[_MAX_CLASSES:]:
        yield html.collapsible(f"The other {count(len(rest), 'class')}", listing(rest), len(order))


def _sizes(cache: Cache, fates: Counts, shapes: Shapes) -> Iterator[Node]:
    names = [f"{low} to {high} px" for low, high in pairwise(_SIZE_EDGES)]
    names = [f"under {_SIZE_EDGES[0]} px", *names, f"{_SIZE_EDGES[-1]} px and over"]
    png = _plot_sizes(shapes, cache.anchors, max(cache.view().size))
    plot = html.inline_image(png, "png", "The widths and heights of the boxes and the anchors")
    yield tag("h2", "Box sizes")
    yield note(
        "In input pixels. Darker squares hold more boxes. In the table, a box's size is the "
        "square root of its area."
    )
    yield tag("div.pair", plot, _fate_table("Size", names, fates, left_out=False))


def _anchors(cache: Cache, shapes: Shapes) -> Iterator[Node]:
    use = _count_anchor_use(cache, shapes)
    all_slots, all_boxes = use.sum(axis=0).tolist()
    yield tag("h2", "Anchors and strides")
    if not cache.anchors:
        cells = f"{all_slots:,} cells of stride {cache.settings.stride}"
        yield note(f"This encoder has no anchors. {cells} hold a box.")
        return
    if all_boxes:
        iou, recall = measure(shapes, cache.anchors)
        yield note(
            f"Mean best IoU {iou:.3f}, best possible recall {recall:.1%}. The command ",
            tag("code", "yolo-encode anchors"),
            " shows what fitted anchors would reach.",
        )

    def row(name: Node, counts: Counts) -> list[Node]:
        slots, boxes = counts.tolist()
        return [name, slots, percent_bar(slots, all_slots), boxes, percent_bar(boxes, all_boxes)]

    rows = []
    for stride, anchors in cache.anchors.items():
        level, use = use[: len(anchors)], use[len(anchors) :]
        rows.append(row(tag("b", f"stride {stride}"), level.sum(axis=0)))
        rows += map(row, [f"{w:g} x {h:g}" for w, h in anchors], level)
    yield table(["Anchor", "Slots owned", "Share of slots", "Best fit for", "Share of boxes"], rows)


def _comparison(cache: Cache) -> Iterator[Node]:
    sample = _sample_boxes(cache)
    counts, boxes = compare_settings(cache, sample), sample.kept(cache.settings.kept_kinds).sum()
    cells = [cell for row in counts.values() for cell in row.values() if cell]
    worst = max(cell.lost for cell in cells) / max(boxes, 1)

    def lost_cell(cell: ViewCounts | None) -> Node:
        if cell is None:
            return tag("span.zero", "size does not fit")
        number = tag("small", count(cell.lost, "box") if cell.lost else "")
        return tag("span", number, percent_bar(cell.lost, boxes, "bad", max(worst, 0.05)))

    which = f"a random sample of {len(sample):,} of the" if len(sample) < len(cache) else "all"
    yield tag("h2", "Boxes lost with other settings")
    yield note(
        f"Encoded again for {which} {count(len(cache), 'image')}, with {count(boxes, 'kept box')}"
        ". The first column has this store's rules, and the others name the options that differ. "
        "Anchors do not scale with the size."
    )
    rows = [
        [
            tag("b", f"{view.name} (this store)") if view == cache.view() else view.name,
            *map(lost_cell, row.values()),
            max((cell.tiny for cell in row.values() if cell), default=""),
        ]
        for view, row in counts.items()
    ]
    yield table(["Size", *counts[cache.view()], "Tiny"], rows)


def _findings(cache: Cache) -> Iterator[Node]:
    totals, findings = cache.summary.findings, first_of_each_kind(cache.findings(), _MAX_FINDINGS)
    yield tag("h2", "Findings of the build")
    if not findings:
        yield note("None: no file was skipped, and no box was invalid or far outside its image.")
    for kind, title in FINDING_TITLES.items():
        if lines := [f.describe(cache.source_names) for f in findings if f.kind == kind]:
            if (rest := totals[kind] - len(lines)) > 0:
                lines.append(f"and {rest:,} more: yolo-encode info lists them all")
            items = tag("ul", *(tag("li", line) for line in lines))
            yield html.collapsible(f"{title} ({totals[kind]:,})", items, len(lines))


def _images(cache: Cache, image_dirs: Paths | None) -> Iterator[Node]:
    indices = show.worst_images(cache, _MAX_IMAGES // 2) + show.spread_images(cache, _MAX_IMAGES)
    visualizer = show.Visualizer(cache, _MAX_IMAGES, image_dirs)
    panels = map(visualizer.panel, list(dict.fromkeys(indices))[:_MAX_IMAGES])
    yield tag("h2", "Images")
    yield note(
        "Images that lose most boxes come first. Solid boxes are decoded from the stored targets, "
        "and yellow cells are responsible for them. Crossed red boxes are lost, and dashed ones "
        "dropped."
    )
    shown = [html.figure(p.image, f"{p.title}: {p.counts}", blank=bool(p.problem)) for p in panels]
    yield tag("div.images", *shown)


def _tabulate_fates(cache: Cache) -> tuple[Counts, Counts, Shapes]:
    """Count each `Fate` by class and by size, and give the shapes that the encoder was offered."""
    data, fates, resize = cache.boxes, cache.fates(), cache.settings.resize
    boxes = to_input(data.xyxy, data.labels, data.image, data.sizes, cache.view(), resize)
    by_class = crosstab(data.labels, fates, len(cache.classes), len(Fate))
    size_group = np.searchsorted(np.square(_SIZE_EDGES), boxes.w * boxes.h, "right")
    offered = (fates != Fate.LEFT_OUT) & (fates != Fate.TINY)
    shapes = np.stack([boxes.w[offered], boxes.h[offered]], dtype=np.float32)
    return by_class, crosstab(size_group, fates, len(_SIZE_EDGES) + 1, len(Fate)), shapes


def _count_anchor_use(cache: Cache, shapes: Shapes) -> Counts:
    """Count `[A, 2]`: each anchor's owned slots, and the boxes for which it has the best IoU."""
    rows = cache.all_rows()
    constants, (owned, best) = tables(rows.grid, None), np.zeros((2, rows.grid.depth), np.int64)
    for start in range(0, len(rows.table), 32 * _BLOCK):
        slot, label = rows.table[start : start + 32 * _BLOCK, :2].T
        anchor = constants.slot_anchor[slot[label != IGNORED].astype(int)]
        owned += np.bincount(anchor, minlength=len(owned))
    anchor_w, anchor_h = np.concatenate(rows.grid.shapes, dtype=np.float32).T[:, :, None]
    for start in range(0, shapes.shape[1], _BLOCK):
        w, h = shapes[:, start : start + _BLOCK]
        best += np.bincount(shape_iou(w, h, anchor_w, anchor_h).argmax(axis=0), minlength=len(best))
    return np.stack([owned, best], axis=1)


def _sample_boxes(cache: Cache) -> BoxColumns:
    order = np.random.default_rng(0).permutation(len(cache))[:_SAMPLE_IMAGES]
    num_images = np.diff(cache.boxes.offsets)[order].cumsum().searchsorted(_SAMPLE_BOXES, "right")
    return cache.boxes.of_images(np.sort(order[: max(int(num_images), 1)]))


def compare_settings(cache: Cache, sample: BoxColumns) -> dict[View, dict[str, ViewCounts | None]]:
    """Encode a sample again at other sizes, and with the rules that lose other boxes."""
    view, strides = cache.view(), cache.encoder.grid(cache.view().size).strides
    encoders = _alternative_encoders(cache, strides[-1])
    jobs = {name: EncodeJob(sample, encoder, cache.settings) for name, encoder in encoders.items()}
    counts, step = {}, np.lcm.reduce([32, *strides]).item()
    for factor in (0.5, 0.75, 1, 1.5, 2):
        width, height = (max(round(side * factor / step), 1) * step for side in view.size)
        scaled = view if factor == 1 else View(width, height, view.flip)
        if max(scaled.size) <= limits.INPUT_SIDE:
            counts[scaled] = {name: _encode_and_count(job, scaled) for name, job in jobs.items()}
    return counts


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


def _encode_and_count(job: EncodeJob, view: View) -> ViewCounts | None:
    try:
        spans = job.spans(view)
    except UsageError:  # this encoder's strides do not fit this size
        return None
    return count_fates(np.concatenate([batch.fate for batch in job.batches(view, spans)]))


def _plot_sizes(shapes: Shapes, anchors: Anchors, input_side: int) -> bytes:
    """Plot box sizes under the anchors, as a PNG. It has no user's text: matplotlib reads `$`."""
    sides = [side for level in anchors.values() for anchor in level for side in anchor]
    low = int(np.log2(min([shapes.min(initial=16), *sides]) / 1.1).clip(0))
    high = float(np.log2(max([input_side, 32, *sides]) * 1.15))
    col, row = ((np.log2(shapes) - low) * (_BINS / (high - low))).astype(int).clip(0, _BINS - 1)
    counts = crosstab(row, col, _BINS, _BINS)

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
