"""The command `export`."""

import os
import re
from pathlib import Path
from typing import Any

import click
from click import option

from yolo_encode.cli import terminal
from yolo_encode.cli.terminal import IMAGES
from yolo_encode.store.locations import locate
from yolo_encode.support.errors import UsageError
from yolo_encode.support.text import count, quote


@click.command(cls=terminal.Command, params=[IMAGES, terminal.JSON])
@click.argument("stores", metavar="[NAME=]STORE...", nargs=-1, required=True)
@option("--to", required=True, type=click.Choice(["yolo", "coco"]), help="The format to write.")
@option("-o", "--output", required=True, metavar="DIR", help="New, empty or an earlier export.")
@option("--link", is_flag=True, help="Link to the image files instead of copying them.")
@option("--labels-only", is_flag=True, help="Write no images, and need none.")
def export(stores: tuple[str, ...], output: str, as_json: bool, **options: Any) -> None:
    """Write stores as the splits of a YOLO or COCO dataset.

    \b
    Example:
      yolo-encode export train.zarr val.zarr --to yolo -o dataset
    """
    from yolo_encode.inspection import export as exporting

    named: dict[str, str] = {}
    for name, store in map(_name_and_store, stores):
        if name.casefold() in map(str.casefold, named):
            raise UsageError(f"Two stores are called {quote(name)}. Name them, as in NAME=STORE.")
        named[name] = store
    splits = exporting.export(named, output=output, progress=terminal.progress(), **options)
    if as_json:
        terminal.echo_json({"output": output, "splits": [split._asdict() for split in splits]})
        return
    terminal.echo([f"Wrote {output}"])
    for split in splits:
        parts = [count(split.images, "image"), count(split.boxes, "box")]
        if split.left_out:
            parts.append(f"{split.left_out:,} crowd or difficult left out")
        if split.converted:
            parts.append(f"{count(split.converted, 'image')} encoded anew")
        terminal.echo([f"  {split.name}: {', '.join(parts)}"])


def _name_and_store(argument: str) -> tuple[str, str]:
    if (named := re.fullmatch(r"([^=/:]+)=(.+)", argument)) and not os.path.exists(argument):
        return named[1], named[2]
    # Of a chain such as zip://train.zarr::stores.zip, the first path names the store.
    paths = re.sub(r"\b(zip|simplecache)(:///?)?::", "", str(locate(argument)))
    return Path(paths.partition("::")[0]).stem, argument
