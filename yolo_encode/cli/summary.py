"""Printing a build's summary: what was made, and then what needs attention."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import asdict

from yolo_encode.cli.terminal import Attention, echo
from yolo_encode.core.summary import (
    FINDING_TITLES,
    Finding,
    ViewCounts,
    format_bytes,
    nonzero_counts,
)
from yolo_encode.pipeline.build import BuildResult
from yolo_encode.store.contents import Contents, read_contents
from yolo_encode.store.locations import is_url, locate
from yolo_encode.store.locations.folder import Folder
from yolo_encode.store.manifest import Manifest
from yolo_encode.support.text import count, join_truncated, quote


def print_summary(
    result: BuildResult, store: str, sources: Sequence[str], seconds: float, targets: bool = True
) -> None:
    """Print what `build` did. A trainer that assigns its own `targets` leaves ours out."""
    location = locate(store)
    name = str(location) if is_url(store) else store  # without a URL's password
    if result.status == "stale" or not result.manifest:
        echo([Attention(f"{name} is stale:"), *(f"  {change}" for change in result.changes)])
        return
    contents = read_contents(location)
    summary = result.manifest.summary
    time = f"{seconds:.1f} s" if seconds >= 1 else f"{1000 * seconds:.0f} ms"
    device = "" if summary.device == "cpu" else f" on {summary.device}"
    built = result.status == "built"
    headline = f"Built {name} in {time}{device}" if built else f"{name} is up to date ({time})"
    lines = [*content_lines(headline, contents)]
    if isinstance(location, Folder):
        lines[1:1] = _found_lines(result.manifest, location.path)
    if targets:
        lines += [*target_lines(result.manifest), *_rebuild_lines(result)]
    echo([*lines, *finding_lines(summary.findings, summary.examples, sources)])


def content_lines(headline: str, contents: Contents) -> Iterator[str]:
    """Say what a store holds, and which of the boxes read it kept."""
    manifest = contents.manifest
    summary, boxes = manifest.summary, manifest.summary.boxes
    size = format_bytes(sum(entry.size for entry in contents.files.values()))
    images = count(summary.images, "image")
    if tiles := summary.tiles:
        images = f"{count(summary.images, 'tile')} of {count(tiles.images, 'image')}"
    classes = count(len(manifest.classes), "class")
    yield f"{headline}: {images}, {count(boxes.kept, 'box')}, {classes}, {size}"
    if manifest.pixel_bytes:
        view = manifest.settings.pixel_view.name
        yield f"  Images stored at {view}: {format_bytes(manifest.pixel_bytes)} of disk"
    if boxes.read != boxes.kept:
        kinds = asdict(boxes)
        line = f"  {count(kinds.pop('read'), 'box')} read: {nonzero_counts(kinds)}"
        yield Attention(line) if boxes.invalid or boxes.unlisted else line
    if tiles:
        yield Attention(f"  {tiles.describe()}") if tiles.missed else f"  {tiles.describe()}"
        if empty := nonzero_counts({"kept": tiles.empty, "left out": tiles.empty_dropped}):
            yield f"  Tiles without boxes: {empty}"


def _found_lines(manifest: Manifest, store: Path) -> Iterator[str]:
    for origin in manifest.origins:
        if folder := origin.recorded_folder(store):
            short = folder.removeprefix(os.getcwd() + os.sep)
            yield f"  {count(origin.images_found, 'image')} found in {short}"
        else:
            yield f"  No images found for {Path(origin.path).name}: --images gives their folder"


def target_lines(manifest: Manifest) -> Iterator[str]:
    """Say what became of the kept boxes in each view, and what would serve them better."""
    summary, views_by_outcome = manifest.summary, defaultdict(list)
    for view, counts in summary.views.items():
        views_by_outcome[_outcome(counts)].append(view)
    for outcome, views in views_by_outcome.items():
        line = f"  {join_truncated(views)}: {outcome}"
        counts = summary.views[views[0]]
        yield Attention(line) if counts.tiny or counts.lost else line
    for line in (*summary.warnings(), *manifest.settings.advice(summary.views.values())):
        yield Attention(f"  {line}")


def _outcome(view: ViewCounts) -> str:
    counts = nonzero_counts({"encoded": view.encoded, "tiny": view.tiny, "lost": view.lost})
    if not view.lost:
        return counts or "no boxes"
    causes = {"shared a cell": view.collided, "fit no anchor": view.unmatched}
    return f"{counts} ({view.lost / view.total:.1%}: {nonzero_counts(causes)})"


def _rebuild_lines(result: BuildResult) -> Iterator[str]:
    if result.note:
        yield f"  {result.note}"
    if result.renumbered:
        yield Attention(
            f"  Labels were renumbered, for {join_truncated([*map(quote, result.renumbered)])}: "
            "weights trained on the old store no longer fit. --classes fixes the order."
        )
    if result.anchors_changed:
        yield Attention("  The anchors changed: weights trained on the old store no longer fit.")


def finding_lines(
    totals: dict[str, int], findings: list[Finding], sources: Sequence[str]
) -> Iterator[str]:
    """List the `findings` under the title of their kind, and count the rest of `totals`."""
    for kind, title in FINDING_TITLES.items():
        if total := totals.get(kind):
            lines = [f"    {f.describe(sources)}" for f in findings if f.kind == kind]
            yield Attention(f"  {title} ({total:,}):")
            yield from lines
            if total > len(lines):
                yield f"    and {total - len(lines):,} more: `yolo-encode info` lists them all"
