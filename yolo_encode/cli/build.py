"""The build commands: one for each format."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import click

from yolo_encode.cli import account, terminal
from yolo_encode.cli.options import GroupedCommand, click_option
from yolo_encode.encoders.options import EncodeOptions
from yolo_encode.formats.format import Format
from yolo_encode.formats.options import ReadOptions
from yolo_encode.pipeline.build import BuildResult, build
from yolo_encode.pipeline.options import RunOptions
from yolo_encode.store.locations import is_url, locate
from yolo_encode.store.options import StoreOptions
from yolo_encode.support.options import offered
from yolo_encode.support.text import join_truncated, quote

STALE = 3


def build_command(source_format: Format) -> click.Command:
    def options(group: type) -> list[click.Parameter]:
        return [click_option(own) for own in offered(group, source_format=source_format.name)]

    sources = click.Argument(["sources"], metavar="SOURCE...", nargs=-1, required=True)
    output = click.Option(
        ["-o", "--output"],
        required=True,
        metavar="STORE",
        help="The Zarr store to write. With --check, also a URL.",
    )
    quiet = click.Option(["--quiet"], is_flag=True, help="No progress or summary.")
    groups = {
        "Reading": [sources, *options(ReadOptions)],
        "Encoding": options(EncodeOptions),
        "Storing": [output, *options(StoreOptions)],
        "Running": [*options(RunOptions), terminal.JSON, quiet],
    }
    return GroupedCommand(
        source_format.name,
        groups,
        callback=partial(_run, source_format.name),
        help=f"Build a store from {source_format.sources}.",
    )


def _run(
    name: str, sources: tuple[str, ...], output: str, as_json: bool, quiet: bool, **options: Any
) -> None:
    result = build(name, sources, output, progress=terminal.progress(quiet), **options)
    if as_json:
        terminal.echo_json(result.as_json())
    elif not quiet:
        terminal.echo(
            _lines(result, str(locate(output)) if is_url(output) else output, list(sources))
        )
    if result.status == "stale":
        sys.exit(STALE)


def _lines(result: BuildResult, output: str, sources: list[str]) -> Iterator[str]:
    if result.status == "stale" or result.manifest is None:
        yield f"{output} is stale:"
        yield from (f"  {change}" for change in result.changes)
        return
    yield f"Built {output}" if result.status == "built" else f"{output} is up to date"
    yield from account.account(result.manifest)
    if result.note:
        yield f"  {result.note}"
    if result.renumbered:
        yield (
            f"  Labels were renumbered, for {join_truncated([*map(quote, result.renumbered)])}: "
            "weights trained on the old store no longer fit. --classes fixes the order."
        )
    if result.anchors_changed:
        yield "  The anchors changed: weights trained on the old store no longer fit."
    summary = result.manifest.summary
    yield from account.findings(summary.findings, summary.examples, sources)
