"""One self-contained page about a store: what `report` writes."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from yolo_encode.core.fates import LOST, Fate
from yolo_encode.core.summary import FINDING_TITLES, ViewCounts, first_few
from yolo_encode.core.views import View
from yolo_encode.encoders.fitting import measure
from yolo_encode.inspection import choosing, sheet
from yolo_encode.inspection.page import Node, document, figure, folded, picture, share, table, tag
from yolo_encode.inspection.plot import size_plot
from yolo_encode.inspection.report_mistakes import Mistakes
from yolo_encode.inspection.statistics import (
    SIZE_EDGES,
    Counts,
    ViewStatistics,
    compare_settings,
    view_statistics,
)
from yolo_encode.store.cache import Cache
from yolo_encode.support.files import Paths
from yolo_encode.support.text import count

_CLASSES_SHOWN, _FINDINGS_SHOWN, _PICTURES = 20, 200, 6


def make_report(cache: Cache, view_name: str | None = None, images: Paths | None = None) -> bytes:
    view = cache.view(view_name)
    name = cache.name.rstrip("/").rpartition("/")[2]
    statistics = view_statistics(cache, view)
    return document(
        f"{name}: targets report",
        tag("h1", name),
        *_overview(cache, view),
        *_accounting(cache),
        *Mistakes(cache, images).section(),
        *_classes(cache, statistics.by_class),
        *_sizes(cache, view, statistics),
        *_anchors(cache, statistics),
        *_comparison(cache, view),
        *_findings(cache),
        *_pictures(cache, view, images),
    )


def _overview(cache: Cache, view: View) -> Iterator[Node]:
    settings, summary = cache.settings, cache.summary
    yield tag("p.note", f"{settings.describe()}. Details are for the view {view.name}.")
    own = summary.views[view.name]
    tiles = {"images": len(cache), "classes": len(cache.classes), "boxes read": summary.boxes.read}
    tiles |= {"encoded": own.encoded, "lost": own.lost}
    yield tag("div.tiles", *(tag("div", tag("b", f"{n:,}"), what) for what, n in tiles.items()))
    for line in cache.advice(view.name):
        yield tag("p.advice", line)


def _accounting(cache: Cache) -> Iterator[Node]:
    summary = cache.summary
    boxes = summary.boxes
    yield tag("h2", "Where every box went")
    yield tag(
        "p.note",
        "Kept boxes go to the encoder. There a box is tiny (under 1 px), is encoded, or is "
        "lost: it owns no slot.",
    )
    kinds = ("kept", "difficult", "crowd", "unlisted", "invalid")
    read = [(kind, getattr(boxes, kind), share(getattr(boxes, kind), boxes.read)) for kind in kinds]
    views = [
        (
            name,
            v.encoded,
            v.tiny,
            v.lost - v.unmatched,
            v.unmatched,
            share(v.lost, boxes.kept, "bad"),
        )
        for name, v in summary.views.items()
    ]
    head = ["View", "Encoded", "Tiny", "Shared a cell", "No anchor", "Lost"]
    yield tag("div.pair", table(["On reading", "Boxes", "Share"], read), table(head, views))


def _fate_table(title: str, names: Sequence[Node], fates: Counts, left_out: bool) -> Node:
    """A row for each name. The red bars are scaled to the worst share."""
    kept = (fates.sum(axis=1) - fates[:, Fate.LEFT_OUT]).tolist()
    lost = fates[:, LOST].sum(axis=1).tolist()
    worst = max([0.05, *(part / whole for part, whole in zip(lost, kept, strict=True) if whole)])
    columns = {
        title: names,
        **({"Difficult or crowd": fates[:, Fate.LEFT_OUT].tolist()} if left_out else {}),
        "Kept": kept,
        "Tiny": fates[:, Fate.TINY].tolist(),
        "Lost": lost,
        "Share lost": [share(*pair, "bad", worst) for pair in zip(lost, kept, strict=True)],
    }
    return table(list(columns), zip(*columns.values(), strict=True))


def _classes(cache: Cache, fates: Counts) -> Iterator[Node]:
    def listing(labels: list[int]) -> Node:
        names = [tag("span", tag("bdi", cache.classes[n]), tag("small", f" #{n}")) for n in labels]
        return _fate_table("Class", names, fates[labels], left_out=True)

    totals, lost = fates.sum(axis=1), fates[:, LOST].sum(axis=1)
    order = sorted(range(len(fates)), key=lambda label: (-lost[label], -totals[label]))
    yield tag("h2", "Classes")
    yield tag("p.note", "Those that lose most boxes come first, then the most common.")
    yield listing(order[:_CLASSES_SHOWN])
    if rest := order[_CLASSES_SHOWN:]:
        yield tag(
            "details", tag("summary", f"The other {count(len(rest), 'class')}"), listing(rest)
        )


def _sizes(cache: Cache, view: View, statistics: ViewStatistics) -> Iterator[Node]:
    names = [f"{low} to {high} px" for low, high in pairwise(SIZE_EDGES)]
    names = [f"under {SIZE_EDGES[0]} px", *names, f"{SIZE_EDGES[-1]} px and over"]
    plot = size_plot(statistics.shapes, cache.anchors, max(view.size))
    yield tag("h2", "Box sizes")
    yield tag(
        "p.note",
        "In input pixels. Darker squares hold more boxes. In the table, a box's "
        "size is the square root of its area.",
    )
    yield tag(
        "div.pair",
        picture(plot, "png", "The widths and heights of the boxes and the anchors"),
        _fate_table("Size", names, statistics.by_size, left_out=False),
    )


def _anchors(cache: Cache, statistics: ViewStatistics) -> Iterator[Node]:
    uses, boxes = statistics.anchors, statistics.shapes.shape[1]
    slots = sum(use.slots for use in uses)
    yield tag("h2", "Anchors and strides")
    if not cache.anchors:
        yield tag(
            "p.note",
            f"This encoder has no anchors. {slots:,} cells of stride {uses[0].stride} hold a box.",
        )
        return
    if boxes:
        fit = measure(statistics.shapes, cache.anchors)
        yield tag(
            "p.note",
            f"Mean best IoU {fit.mean_best_iou:.3f}, best possible recall "
            f"{fit.best_possible_recall:.1%}. The command ",
            tag("code", "yolo-encode anchors"),
            " shows what fitted anchors would reach.",
        )

    def row(name: Node, owned: int, nearest: int) -> list[Node]:
        return [name, owned, share(owned, slots), nearest, share(nearest, boxes)]

    rows = []
    for stride in cache.anchors:
        own = [use for use in uses if use.stride == stride]
        title = tag("b", f"stride {stride}")
        rows.append(row(title, sum(use.slots for use in own), sum(use.nearest for use in own)))
        rows += [row("{:g} x {:g}".format(*use.shape), use.slots, use.nearest) for use in own]
    yield table(["Anchor", "Slots owned", "Share of slots", "Best fit for", "Share of boxes"], rows)


def _comparison(cache: Cache, view: View) -> Iterator[Node]:
    images, boxes, alternatives, counts = compare_settings(cache, view)
    worst = max(own.lost for row in counts.values() for own in row if own) / max(boxes, 1)

    def cell(own: ViewCounts | None) -> Node:
        if own is None:
            return tag("span.zero", "size does not fit")
        return tag(
            "span",
            tag("small", count(own.lost, "box") if own.lost else ""),
            share(own.lost, boxes, "bad", max(worst, 0.05)),
        )

    sample = (
        f"all {count(images, 'image')}"
        if images == len(cache)
        else f"a random sample of {images:,} of the {len(cache):,} images"
    )
    yield tag("h2", "Boxes lost with other settings")
    yield tag(
        "p.note",
        f"Encoded again for {sample}, with {count(boxes, 'kept box')}. "
        "The first column has this store's rules, and the others name the options that differ. "
        "Anchors do not scale with the size.",
    )
    rows = [
        [
            tag("b", f"{size.name} (this store)") if size == view else size.name,
            *map(cell, row),
            max(own.tiny for own in row if own) if any(row) else "",
        ]
        for size, row in counts.items()
    ]
    yield table(["Size", *alternatives, "Tiny"], rows)


def _findings(cache: Cache) -> Iterator[Node]:
    totals = cache.summary.findings
    shown = first_few(cache.findings(), _FINDINGS_SHOWN)
    yield tag("h2", "Findings of the build")
    if not shown:
        yield tag(
            "p.note", "None: no file was skipped, and no box was invalid or far outside its image."
        )
    for kind, title in FINDING_TITLES.items():
        if lines := [f.describe(cache.source_names) for f in shown if f.kind == kind]:
            if (rest := totals[kind] - len(lines)) > 0:
                lines.append(f"and {rest:,} more: yolo-encode info lists them all")
            items = tag("ul", *(tag("li", line) for line in lines))
            yield folded(f"{title} ({totals[kind]:,})", items, len(lines))


def _pictures(cache: Cache, view: View, images: Paths | None) -> Iterator[Node]:
    chosen = choosing.worst(cache, view.name, _PICTURES // 2) + choosing.spread(cache, _PICTURES)
    painter, figures = sheet.painter(cache, view.name, images=images), []
    for panel in map(painter.panel, list(dict.fromkeys(chosen))[:_PICTURES]):
        caption = f"{panel.title}: {panel.counts}"
        figures.append(figure(panel.picture, caption, blank=panel.problem is not None))
    yield tag("h2", "Pictures")
    yield tag(
        "p.note",
        "Images that lose most boxes come first. Solid boxes are decoded from the stored targets, "
        "and yellow cells are responsible for them. Crossed red boxes are lost, and dashed ones "
        "dropped.",
    )
    yield tag("div.pictures", *figures)
