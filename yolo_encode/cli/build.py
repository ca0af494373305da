"""The build commands, one for each format: `voc`, `coco` and `yolo`."""

import sys
import time
from functools import partial
from typing import Any

import click

from yolo_encode.cli import terminal
from yolo_encode.cli.summary import print_summary
from yolo_encode.encoders.options import EncodeOptions
from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.reading import Format
from yolo_encode.pipeline.build import build
from yolo_encode.pipeline.request import RunOptions
from yolo_encode.store.options import StoreOptions
from yolo_encode.support.options import offered

_EXIT_STALE = 3
_COMMON = ("split", "size", "like", "images", "classes")
_EXAMPLE_SOURCES = {"voc": "VOC2012 --split {}", "coco": "{}.json", "yolo": "data.yaml --split {}"}
_HELP = """Build a store from {sources}.

\b
Example:
  yolo-encode {name} {train} -o train.zarr --size 640
  yolo-encode {name} {val} -o val.zarr --like train.zarr
"""


class GroupedCommand(terminal.Command):
    """A command whose --help shows its options under headings."""

    def __init__(self, name: str, groups: dict[str, list[click.Parameter]], **details: Any) -> None:
        super().__init__(name, params=[p for group in groups.values() for p in group], **details)
        self._groups = groups

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, group in self._groups.items():
            records = [p.get_help_record(ctx) for p in group if isinstance(p, click.Option)]
            with formatter.section(heading):
                formatter.write_dl([record for record in records if record], col_max=22)


def build_command(source_format: Format) -> click.Command:
    """Make a format's command, with the declared options that apply to it."""
    name = source_format.name
    groups: dict[str, list[click.Parameter]] = {
        "Common options": [
            click.Argument(["sources"], metavar="SOURCE...", nargs=-1, required=True),
            click.Option(
                ["-o", "--output"],
                required=True,
                metavar="STORE",
                help="The Zarr store to write. With --check, also a URL.",
            ),
        ]
    }
    for heading, group in {
        "Reading": ReadOptions,
        "Encoding": EncodeOptions,
        "Storing": StoreOptions,
        "Running": RunOptions,
    }.items():
        for option in offered(group, source_format=name):
            shown_under = "Common options" if option.keyword in _COMMON else heading
            groups.setdefault(shown_under, []).append(terminal.click_option(option))
    quiet = click.Option(["--quiet"], is_flag=True, help="No progress or summary.")
    groups["Running"] += [terminal.JSON, quiet]

    train, val = map(_EXAMPLE_SOURCES.get(name, "{}").format, ("train", "val"))
    text = _HELP.format(name=name, sources=source_format.sources, train=train, val=val)
    short = f"Build a store from {source_format.sources.partition(':')[0]}."
    return GroupedCommand(name, groups, callback=partial(_run, name), help=text, short_help=short)


def _run(
    name: str, sources: tuple[str, ...], output: str, as_json: bool, quiet: bool, **options: Any
) -> None:
    start = time.perf_counter()
    result = build(name, sources, output, progress=terminal.progress(quiet), **options)
    if as_json:
        terminal.echo_json(result.as_json())
    elif not quiet:
        print_summary(result, output, sources, time.perf_counter() - start)
    if result.status == "stale":
        sys.exit(_EXIT_STALE)
