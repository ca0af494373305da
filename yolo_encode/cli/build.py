"""The commands `voc` and `coco`."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, Literal

import click
from click import option

from yolo_encode.anchors import PRESETS
from yolo_encode.cli import account, terminal
from yolo_encode.pipeline import BuildResult, build
from yolo_encode.settings import CHOICES

Command = Callable[..., None]
STALE = 3


def _choice(name: str, text: str) -> Callable[[Command], Command]:
    # No default here: an option that was not given may come from --like.
    values = CHOICES[name]
    kind = click.Choice(values, case_sensitive=False)
    return option(f"--{name}", type=kind, help=f"{text} [default: {values[0]}]")


def _flag(name: str, text: str) -> Callable[[Command], Command]:
    return option(f"--{name}", is_flag=True, help=text)


_SHARED = [
    option("-o", "--output", required=True, metavar="STORE", help="The Zarr store to write."),
    _choice("encoder", "Anchors at several strides, or the YOLOv1 grid."),
    option(
        "--size",
        multiple=True,
        metavar="SIZE",
        help="416, 640x384 (width x height) or the range 320:608:32. Repeatable. [default: 416]",
    ),
    _flag("flip", "Also store each size mirrored."),
    _choice("resize", "How an image is fitted to the size."),
    option("--stride", type=int, help="v1: the side of a cell in pixels. [default: 32]"),
    option(
        "--anchors",
        help=f'{", ".join(PRESETS)}, auto, "10,13 16,30 ...", "16: 23,27 37,58; 32: 81,82", '
        "or a file that holds a list. [default: yolov3]",
    ),
    _choice("assign", "Which anchors a box claims."),
    _choice("collisions", "The later box wins a shared slot, or each box is matched to its own."),
    option(
        "--ignore-iou", type=float, help="With --assign best: ignore free slots above this IoU."
    ),
    option("--classes", help="a,b,c or a file with a name a line: fixes the list and its order."),
    option("--like", metavar="STORE", help="Take the classes and encoding settings of this store."),
    _flag("keep-difficult", "Also encode difficult objects."),
    terminal.images_option,
    option("--device", default="auto", help="auto, cpu, cuda or cuda:N. [default: auto]"),
    _flag("no-dense", "Store the sparse rows only."),
    _flag("strict", "Fail on a box that is invalid, or over 1 px outside its image."),
    _flag("skip-bad", "Leave out bad files and image entries, and name them."),
    _flag("check", "Write nothing; exit 3 if the store is missing or stale."),
    _flag("force", "Build even if the store is up to date."),
    terminal.json_option,
    _flag("quiet", "No progress or summary."),
]


def _shared(command: Command) -> Command:
    for add in reversed(_SHARED):
        command = add(command)
    return command


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@_shared
@option(
    "--split",
    multiple=True,
    metavar="NAME",
    help="A list in ImageSets/Main, a subfolder, a list's path, or `all`. Repeatable.",
)
@_choice("pixels", "voc takes 1 from xmin and ymin, exact nothing, darknet 1 from all four.")
@terminal.explained
def voc(split: tuple[str, ...], **options: Any) -> None:
    """Build a store from folders of Pascal VOC XML."""
    _run("voc", split=split, **options)


@click.command()
@click.argument("sources", metavar="FILE...", nargs=-1, required=True)
@_shared
@_flag("keep-crowd", "Also encode crowd regions.")
@terminal.explained
def coco(**options: Any) -> None:
    """Build a store from COCO JSON files."""
    _run("coco", **options)


def _run(
    source_format: Literal["voc", "coco"],
    sources: tuple[str, ...],
    output: str,
    size: tuple[str, ...],
    no_dense: bool,
    as_json: bool,
    quiet: bool,
    **options: Any,
) -> None:
    options |= {"size": list(size) or None, "dense": not no_dense}
    result = build(source_format, sources, output, progress=terminal.progress(quiet), **options)
    if result.note:
        terminal.echo([result.note], err=True)
    if as_json:
        terminal.echo_json(result.as_json())
    elif not quiet:
        terminal.echo(_lines(result, output, list(sources)))
    if result.status == "stale":
        sys.exit(STALE)


def _lines(result: BuildResult, output: str, sources: list[str]) -> Iterator[str]:
    if result.status == "stale" or result.manifest is None:
        yield f"{output} is stale:"
        yield from (f"  {change}" for change in result.changes)
        return
    yield f"Built {output}" if result.status == "built" else f"{output} is up to date"
    yield from account.account(result.manifest)
    summary = result.manifest.summary
    yield from account.findings(summary.findings, summary.examples, sources)
