"""The commands that read a store: `info`, `verify`, `show`, `report`, `diff` and `anchors`."""

import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click import option

from yolo_encode.cli import summary, terminal
from yolo_encode.cli.terminal import IMAGES, Attention
from yolo_encode.core.grid import DEFAULT_ANCHORS, format_anchors, parse_anchors
from yolo_encode.core.summary import EXAMPLES
from yolo_encode.store.contents import read_contents
from yolo_encode.store.locations import locate
from yolo_encode.support.errors import UsageError
from yolo_encode.support.text import count

if TYPE_CHECKING:
    from yolo_encode.inspection.verify import Verdict
    from yolo_encode.store.cache import Cache

_MAX_LISTED = 20
_view = option("--view", help="Such as 416x416-flip. [default: the store's first]")
_font = option("--font", type=click.Path(exists=True), help="A font file, for other scripts.")


@terminal.command("info train.zarr", terminal.JSON)
@click.argument("store")
def info(store: str, as_json: bool) -> None:
    """Show a store's settings, classes, arrays and findings."""
    from yolo_encode.inspection.info import describe, detail_lines

    cache = _open(store, views=[])
    if as_json:
        return terminal.echo_json(describe(cache))
    totals, findings = cache.summary.findings, cache.findings()
    lines = [*summary.content_lines(cache.name, cache.contents)]
    lines += [*summary.target_lines(cache.manifest), *detail_lines(cache)]
    lines.append("Findings" if findings else "No findings")
    terminal.echo([*lines, *summary.finding_lines(totals, findings, cache.source_names)])


@terminal.command("verify train.zarr", IMAGES, terminal.JSON)
@click.argument("store")
def verify(store: str, images: list[str] | None, as_json: bool) -> None:
    """Check a store's files, targets and images."""
    from yolo_encode.inspection.verify import verify as verify_store

    location = locate(store)
    verdict = verify_store(location, images, terminal.progress())
    if as_json:
        terminal.echo_json({"ok": verdict.ok, **asdict(verdict)})
    else:
        terminal.echo(_verdict_lines(verdict, str(location)))
    if not verdict.ok:
        sys.exit(1)


def _verdict_lines(verdict: "Verdict", store: str) -> Iterator[str]:
    if verdict.damage:
        yield Attention(f"{store} is damaged:")
        yield from (f"  {line}" for line in verdict.damage)
        yield "Rebuild it by running its build command with --force."
        return
    files, views = count(verdict.files, "file"), count(verdict.views_encoded, "view")
    yield f"{store} is whole: {files} checked, {views} encoded again."
    if verdict.images_stored:
        yield f"{count(verdict.images_stored, 'stored image')} checked."
        return
    line = (
        f"{count(verdict.images_checked, 'image')} checked, {len(verdict.wrong_images):,} wrong, "
        f"{verdict.images_not_found:,} not found."
    )
    yield line if verdict.ok else Attention(line)
    cut_short = [f"{p} is cut short: it lacks its last bytes but loads." for p in verdict.cut_short]
    for lines in (verdict.wrong_images, verdict.missing_images, cut_short):
        yield from (f"  {line}" for line in lines[:_MAX_LISTED])
        if len(lines) > _MAX_LISTED:
            yield f"  and {len(lines) - _MAX_LISTED:,} more (--json lists them all)"
    if verdict.images_turned:
        yield (
            f"EXIF turns {count(verdict.images_turned, 'image')}. Check with `show` that the boxes "
            "lie on their objects: --exif says whether they were drawn on turned or raw pixels."
        )


def _open(store: str, views: list[str]) -> "Cache":
    """Open only these views, so that no other is fetched from a bucket."""
    from yolo_encode.store.cache import open_store

    return open_store(locate(store), views)


def _open_view(store: str, view: str | None) -> "Cache":
    return _open(store, [view or read_contents(locate(store)).manifest.settings.views[0].name])


def _output_path(path: Path, *suffixes: str) -> Path:
    """Check the suffix, which keeps a slip from overwriting an annotation file."""
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"--output {path} must end in {suffixes[0]}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


@terminal.command("show train.zarr -o sheet.png --worst", IMAGES)
@click.argument("store")
@option("-o", "--output", required=True, type=Path, metavar="FILE.png")
@option("--id", "ids", multiple=True, help="Show the image with this id. Repeatable.")
@option("--index", "indices", multiple=True, type=int, help="Or at this index. Repeatable.")
@option("--worst", is_flag=True, help="Show the images that lose most boxes.")
@option("--count", "limit", default=9, type=click.IntRange(1), help="How many. [default: 9]")
@_view
@option("--stride", type=int, help="Only this stride's grid, cells and boxes.")
@option("--augment", is_flag=True, help="As one batch of the Loader, with mosaic and the rest.")
@option("--seed", type=click.IntRange(0), help="With --augment: another draw. [default: 0]")
@_font
def show(
    store: str,
    output: Path,
    ids: tuple[str, ...],
    indices: tuple[int, ...],
    worst: bool,
    limit: int,
    view: str | None,
    stride: int | None,
    images: list[str] | None,
    augment: bool,
    seed: int | None,
    font: str | None,
) -> None:
    """Draw images with the boxes decoded from their targets."""
    from yolo_encode.inspection.show import Visualizer, find_images, spread_images, worst_images

    if seed is not None and not augment:
        raise UsageError("--seed applies only to --augment.")
    cache = _open_view(store, view)
    losing = worst_images(cache, limit) if worst else []
    chosen = find_images(cache, ids, indices) + losing or spread_images(cache, limit)
    visualizer = Visualizer(cache, len(chosen), images, stride, font)
    if augment:
        panels = [*visualizer.augmented_panels(chosen, seed or 0)]
    else:
        panels = [*map(visualizer.panel, chosen)]
    visualizer.sheet(panels).save(_output_path(output, ".png"), compress_level=3)

    lines = ["No image loses a box."] if worst and not losing else []
    lines.append(f"Wrote {output}: {count(len(panels), 'image')} in the view {cache.views[0]}.")
    if problems := [f"  {panel.problem}" for panel in panels if panel.problem]:
        lines += [Attention(f"{len(problems)} on a blank canvas:"), *problems[:EXAMPLES]]
    terminal.echo(lines)


@terminal.command("report train.zarr -o report.html", IMAGES)
@click.argument("store")
@option("-o", "--output", required=True, type=Path, metavar="FILE.html")
@_view
def report(store: str, output: Path, view: str | None, images: list[str] | None) -> None:
    """Write a page on lost boxes and likely label mistakes."""
    from yolo_encode.inspection.report import make_report

    page = make_report(_open_view(store, view), images)
    _output_path(output, ".html", ".htm").write_bytes(page)
    terminal.echo([f"Wrote {output}"])


@terminal.command("diff old.zarr new.zarr -o changes.png", terminal.JSON, IMAGES)
@click.argument("old")
@click.argument("new")
@option("--markdown", is_flag=True, help="Print Markdown, for a pull request.")
@option("-o", "--output", type=Path, metavar="FILE.png", help="Draw the most changed images.")
@option("--count", "limit", default=6, type=click.IntRange(1, 50), help="How many. [default: 6]")
@_font
def diff(
    old: str,
    new: str,
    as_json: bool,
    markdown: bool,
    output: Path | None,
    limit: int,
    images: list[str] | None,
    font: str | None,
) -> None:
    """Say which images, boxes, classes and settings changed."""
    from yolo_encode.inspection.diff import Difference, as_markdown, as_text

    if as_json and markdown:
        raise UsageError("Give --json or --markdown, not both.")
    difference = Difference(_open(old, views=[]), _open(new, views=[]))
    notes = []
    if output:
        from yolo_encode.inspection.diff_sheet import draw_changes

        sheet, panels = draw_changes(difference, limit, images, font)
        sheet.save(_output_path(output, ".png"), compress_level=3)
        notes += ["", f"Wrote {output}: {count(len(panels), 'image')}, before and after."]
        if blank := sum(panel.problem is not None for panel in panels):
            notes.append(f"{blank} on a blank canvas. Give the images' folder with --images.")
    if as_json:
        terminal.echo_json(difference.as_json())
    elif markdown:
        terminal.echo(as_markdown(difference))
    else:
        terminal.echo([*as_text(difference), *notes])


@terminal.command("anchors train.zarr > anchors.txt", terminal.JSON)
@click.argument("store")
@option("--view", help="Fit at this view's size. [default: all of the store's sizes]")
@option("--seed", default=0, type=click.IntRange(0), help="For the search. [default: 0]")
def anchors(store: str, view: str | None, seed: int, as_json: bool) -> None:
    """Fit anchors to a store's boxes. The output can be given to --anchors as it is."""
    from yolo_encode.encoders.fitting import box_shapes, fit_anchors, measure

    cache = _open_view(store, view)
    settings = cache.settings
    sizes = [cache.view().size] if view else settings.sizes
    shapes = box_shapes(
        cache.boxes, settings.kept_kinds, sizes, settings.resize, bool(settings.tile)
    )
    old = cache.anchors or parse_anchors(DEFAULT_ANCHORS)
    new = fit_anchors(shapes, old, seed)
    before, after = measure(shapes, old), measure(shapes, new)
    if after < before:
        new, after = old, before
    if as_json:
        fits = {"before": before._asdict(), "after": after._asdict()}
        terminal.echo_json({"anchors": format_anchors(new), "boxes": shapes.shape[1], **fits})
        return
    baseline = "the store's anchors" if cache.anchors else DEFAULT_ANCHORS
    lines = [f"# Fitted to {count(shapes.shape[1], 'box')}, beside {baseline}"]
    for name, (iou, recall) in (("before", before), ("after ", after)):
        lines.append(f"# {name}  mean best IoU {iou:.3f}  best possible recall {recall:.3f}")
    terminal.echo([*lines, format_anchors(new)])
