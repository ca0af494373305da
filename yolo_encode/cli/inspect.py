"""The command `diff`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click
from click import option

from yolo_encode.cli import terminal
from yolo_encode.cli.options import IMAGES
from yolo_encode.core.anchors import DEFAULT_ANCHORS, format_anchors, parse_anchors
from yolo_encode.core.summary import EXAMPLES
from yolo_encode.store.contents import read_contents
from yolo_encode.store.locations import locate
from yolo_encode.support.errors import UsageError
from yolo_encode.support.text import count

if TYPE_CHECKING:
    from yolo_encode.store.cache import Cache

view_option = option("--view", help="Such as 416x416-flip. [default: the store's first]")


def _open(store: str, view: str | None) -> "Cache":
    """With one view only, which is all that has to be fetched from a bucket."""
    from yolo_encode.store.cache import open

    return open(store, views=view or read_contents(locate(store)).manifest.settings.views[0].name)


def output_path(path: Path, *suffixes: str) -> Path:
    """The suffix keeps a slip from overwriting an annotation file."""
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"--output {path} must end in {suffixes[0]}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


@click.command(cls=terminal.Command, params=[IMAGES])
@click.argument("store")
@option("-o", "--output", required=True, type=Path, metavar="FILE.png")
@option("--id", "ids", multiple=True, help="Show the image with this id. Repeatable.")
@option("--index", "indices", multiple=True, type=int, help="Or at this index. Repeatable.")
@option("--worst", is_flag=True, help="Show the images that lose most boxes.")
@option("--count", "most", default=9, type=click.IntRange(1), help="How many. [default: 9]")
@view_option
@option("--stride", type=int, help="Only this stride's grid, cells and boxes.")
@option("--augment", is_flag=True, help="As one batch of the Loader, with mosaic and the rest.")
@option("--seed", type=click.IntRange(0), help="With --augment: another draw. [default: 0]")
@option("--font", type=click.Path(exists=True), help="A font file, for names in other scripts.")
def show(
    store: str,
    output: Path,
    ids: tuple[str, ...],
    indices: tuple[int, ...],
    worst: bool,
    most: int,
    view: str | None,
    stride: int | None,
    images: list[str] | None,
    augment: bool,
    seed: int | None,
    font: str | None,
) -> None:
    """Draw images as the network sees them, with the boxes decoded from their targets."""
    from yolo_encode.inspection import choosing, sheet

    if seed is not None and not augment:
        raise UsageError("--seed applies only to --augment.")
    cache, lines = _open(store, view), []
    chosen = choosing.named(cache, ids, indices)
    if worst:
        chosen += (losing := choosing.worst(cache, view, most))
        if not losing:
            lines.append("No image loses a box.")
    chosen = chosen or choosing.spread(cache, most)
    painter = sheet.painter(cache, view, stride, images, font, len(chosen))
    sheet.check_count(len(chosen))
    if augment:
        from yolo_encode.inspection.augmented import augmented_panels  # imports torch

        panels = augmented_panels(painter, chosen, images, seed or 0)
    else:
        panels = [painter.panel(index) for index in chosen]
    sheet.draw_sheet(painter, panels).save(output_path(output, ".png"), compress_level=3)

    lines.append(f"Wrote {output}: {count(len(panels), 'image')} in the view {painter.view.name}.")
    if problems := [panel.problem for panel in panels if panel.problem]:
        lines.append(f"{len(problems)} on a blank canvas:")
        lines += [f"  {problem}" for problem in problems[:EXAMPLES]]
    terminal.echo(lines)


@click.command(cls=terminal.Command, params=[IMAGES])
@click.argument("store")
@option("-o", "--output", required=True, type=Path, metavar="FILE.html")
@view_option
def report(store: str, output: Path, view: str | None, images: list[str] | None) -> None:
    """Write a self-contained page on where every box went, and what would keep more."""
    from yolo_encode.inspection.report import make_report

    page = make_report(_open(store, view), view, images)
    output_path(output, ".html", ".htm").write_bytes(page)
    terminal.echo([f"Wrote {output}"])


@click.command(cls=terminal.Command, params=[terminal.JSON])
@click.argument("store")
@option("--view", help="Fit at this view's size. [default: all of the store's sizes]")
@option("--seed", default=0, type=click.IntRange(0), help="For the search. [default: 0]")
def anchors(store: str, view: str | None, seed: int, as_json: bool) -> None:
    """Fit anchors to a store's boxes. The output can be given to --anchors as it is."""
    from yolo_encode.encoders.fitting import box_shapes, fit_anchors, measure

    cache = _open(store, view)
    settings = cache.settings
    sizes = [cache.view(view).size] if view else settings.sizes
    shapes = box_shapes(cache.boxes, settings.kept_kinds, sizes, settings.resize)
    old = cache.anchors or parse_anchors(DEFAULT_ANCHORS)
    new = fit_anchors(shapes, old, seed)
    before, after = measure(shapes, old), measure(shapes, new)
    if after < before:
        new, after = old, before
    if as_json:
        fits = {"before": before._asdict(), "after": after._asdict()}
        terminal.echo_json({"anchors": format_anchors(new), "boxes": shapes.shape[1], **fits})
        return
    whose = "the store's anchors" if cache.anchors else DEFAULT_ANCHORS
    terminal.echo(
        [
            f"# Fitted to {count(shapes.shape[1], 'box')}, beside {whose}",
            *(
                f"# {name}  mean best IoU {iou:.3f}  best possible recall {recall:.3f}"
                for name, (iou, recall) in (("before", before), ("after ", after))
            ),
            format_anchors(new),
        ]
    )


COMMANDS = (show, report, anchors)


@click.command(cls=terminal.Command, params=[terminal.JSON, IMAGES])
@click.argument("old")
@click.argument("new")
@option("--markdown", is_flag=True, help="Print Markdown, for a pull request.")
@option("-o", "--output", type=Path, metavar="FILE.png", help="Draw the most changed images.")
@option("--count", "most", default=6, type=click.IntRange(1, 50), help="How many. [default: 6]")
@option("--font", type=click.Path(exists=True), help="A font file, for names in other scripts.")
def diff(
    old: str,
    new: str,
    as_json: bool,
    markdown: bool,
    output: Path | None,
    most: int,
    images: list[str] | None,
    font: str | None,
) -> None:
    """Say which images, boxes, classes and settings differ between two stores."""
    from yolo_encode.inspection.diff import words
    from yolo_encode.inspection.diff.difference import Difference
    from yolo_encode.store.reading import open_store

    if as_json and markdown:
        raise UsageError("Give --json or --markdown, not both.")
    difference = Difference(*(open_store(locate(store), views=[]) for store in (old, new)))
    notes = []
    if output:
        from yolo_encode.inspection.diff.drawing import draw_changes

        picture, panels = draw_changes(difference, most, images, font)
        picture.save(output_path(output, ".png"), compress_level=3)
        notes += ["", f"Wrote {output}: {count(len(panels), 'image')}, before and after."]
        if blank := sum(own.problem is not None for own in panels):
            notes.append(f"{blank} on a blank canvas. Give the images' folder with --images.")
    if as_json:
        terminal.echo_json(difference.as_json())
    elif markdown:
        terminal.echo(words.as_markdown(difference))
    else:
        terminal.echo([*words.as_text(difference), *notes])
