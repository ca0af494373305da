"""The self-contained HTML page that `report` writes about a cache's first view."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from msgspec.structs import asdict

from yolo_encode.core.summary import FINDING_TITLES, LOST, Fate, ViewCounts, first_of_each_kind
from yolo_encode.encoders.fitting import measure
from yolo_encode.inspection import html, show, statistics
from yolo_encode.inspection.html import Node, note, percent_bar, table, tag
from yolo_encode.inspection.label_issues import LabelIssues
from yolo_encode.inspection.statistics import SIZE_EDGES, Counts, Shapes
from yolo_encode.store.cache import Cache
from yolo_encode.support.files import Paths
from yolo_encode.support.text import count

_MAX_CLASSES, _MAX_FINDINGS, _MAX_IMAGES = 20, 200, 6


def make_report(cache: Cache, image_dirs: Paths | None = None) -> bytes:
    name = cache.name.rstrip("/").rpartition("/")[2]
    by_class, by_size, shapes = statistics.tabulate_fates(cache)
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
    worst = max([0.05, *(part / whole for part, whole in zip(lost, kept, strict=True) if whole)])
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
    names = [f"{low} to {high} px" for low, high in pairwise(SIZE_EDGES)]
    names = [f"under {SIZE_EDGES[0]} px", *names, f"{SIZE_EDGES[-1]} px and over"]
    png = statistics.plot_sizes(shapes, cache.anchors, max(cache.view().size))
    plot = html.inline_image(png, "png", "The widths and heights of the boxes and the anchors")
    yield tag("h2", "Box sizes")
    yield note(
        "In input pixels. Darker squares hold more boxes. In the table, a box's size is the "
        "square root of its area."
    )
    yield tag("div.pair", plot, _fate_table("Size", names, fates, left_out=False))


def _anchors(cache: Cache, shapes: Shapes) -> Iterator[Node]:
    use = statistics.count_anchor_use(cache, shapes)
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
        return [
            name,
            slots,
            percent_bar(slots, all_slots),
            boxes,
            percent_bar(boxes, all_boxes),
        ]

    rows = []
    for stride, anchors in cache.anchors.items():
        level, use = use[: len(anchors)], use[len(anchors) :]
        rows.append(row(tag("b", f"stride {stride}"), level.sum(axis=0)))
        rows += map(row, [f"{w:g} x {h:g}" for w, h in anchors], level)
    yield table(["Anchor", "Slots owned", "Share of slots", "Best fit for", "Share of boxes"], rows)


def _comparison(cache: Cache) -> Iterator[Node]:
    images, boxes, alternatives, counts = statistics.compare_settings(cache)
    worst = max(cell.lost for row in counts.values() for cell in row if cell) / max(boxes, 1)

    def lost_cell(cell: ViewCounts | None) -> Node:
        if cell is None:
            return tag("span.zero", "size does not fit")
        number = tag("small", count(cell.lost, "box") if cell.lost else "")
        return tag("span", number, percent_bar(cell.lost, boxes, "bad", max(worst, 0.05)))

    sample = f"a random sample of {images:,} of the" if images < len(cache) else "all"
    yield tag("h2", "Boxes lost with other settings")
    yield note(
        f"Encoded again for {sample} {count(len(cache), 'image')}, with {count(boxes, 'kept box')}"
        ". The first column has this store's rules, and the others name the options that differ. "
        "Anchors do not scale with the size."
    )
    rows = [
        [
            tag("b", f"{view.name} (this store)") if view == cache.view() else view.name,
            *map(lost_cell, row),
            max((cell.tiny for cell in row if cell), default=""),
        ]
        for view, row in counts.items()
    ]
    yield table(["Size", *alternatives, "Tiny"], rows)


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
