"""The commands `show`, `report` and `anchors`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click
from click import option

from yolo_encode.anchors import DEFAULT_ANCHORS, format_anchors, parse_anchors
from yolo_encode.cli import terminal
from yolo_encode.errors import UsageError
from yolo_encode.store.contents import locate, read_contents
from yolo_encode.text import count

if TYPE_CHECKING:
    from yolo_encode.cache import Cache

view_option = option("--view", help="Such as 416x416-flip. [default: the store's first]")


def _open(store: str, view: str | None) -> "Cache":
    """With one view only, which is all that has to be fetched from a bucket."""
    from yolo_encode.cache import open

    return open(store, views=view or read_contents(locate(store)).manifest.settings.views[0].name)


def _output(path: Path, *suffixes: str) -> Path:
    """The suffix keeps a slip from overwriting an annotation file."""
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"--output {path} must end in {suffixes[0]}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


@click.command()
@click.argument("store")
@option("-o", "--output", required=True, type=Path, metavar="FILE.png")
@option("--id", "ids", multiple=True, help="Show the image with this id. Repeatable.")
@option("--index", "indices", multiple=True, type=int, help="Or at this index. Repeatable.")
@option("--worst", is_flag=True, help="Show the images that lose most boxes.")
@option("--count", "most", default=9, type=click.IntRange(1), help="How many. [default: 9]")
@view_option
@option("--stride", type=int, help="Only this stride's grid, cells and boxes.")
@terminal.images_option
@option("--font", type=click.Path(exists=True), help="A font file, for names in other scripts.")
@terminal.explained
def show(
    store: str,
    output: Path,
    ids: tuple[str, ...],
    indices: tuple[int, ...],
    worst: bool,
    most: int,
    view: str | None,
    stride: int | None,
    images: tuple[str, ...],
    font: str | None,
) -> None:
    """Draw images as the network sees them, with the boxes decoded from their targets."""
    from yolo_encode.inspection import choosing, sheet

    cache, lines = _open(store, view), []
    chosen = choosing.named(cache, ids, indices)
    if worst:
        chosen += (losing := choosing.worst(cache, view, most))
        lines += ["No image loses a box."] * (not losing)
    chosen = chosen or choosing.spread(cache, most)
    painter = sheet.painter(cache, view, stride, images, font, len(chosen))
    picture, panels = sheet.draw_sheet(painter, chosen)
    picture.save(_output(output, ".png"), compress_level=3)

    lines.append(f"Wrote {output}: {count(len(panels), 'image')} in the view {painter.view.name}.")
    if problems := [panel.problem for panel in panels if panel.problem]:
        lines.append(f"{len(problems)} on a blank canvas. Give the images' folder with --images.")
        lines += [f"  {problem}" for problem in dict.fromkeys(problems)]
    terminal.echo(lines)


@click.command()
@click.argument("store")
@option("-o", "--output", required=True, type=Path, metavar="FILE.html")
@view_option
@terminal.images_option
@terminal.explained
def report(store: str, output: Path, view: str | None, images: tuple[str, ...]) -> None:
    """Write a self-contained page on where every box went, and what would keep more."""
    from yolo_encode.inspection.report import make_report

    page = make_report(_open(store, view), view, images)
    _output(output, ".html", ".htm").write_bytes(page)
    terminal.echo([f"Wrote {output}"])


@click.command()
@click.argument("store")
@option("--view", help="Fit at this view's size. [default: all of the store's sizes]")
@option("--seed", default=0, type=click.IntRange(0), help="For the search. [default: 0]")
@terminal.json_option
@terminal.explained
def anchors(store: str, view: str | None, seed: int, as_json: bool) -> None:
    """Fit anchors to a store's boxes. The output can be given to --anchors as it is."""
    from yolo_encode.fitting import box_shapes, fit_anchors, measure

    cache = _open(store, view)
    shapes = box_shapes(cache.boxes, cache.settings, cache.view(view).size if view else None)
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
