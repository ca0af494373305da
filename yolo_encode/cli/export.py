"""The command `export`."""

import os
import re
from pathlib import Path
from typing import Any

import click
from click import option

from yolo_encode.cli import terminal
from yolo_encode.store.locations import locate
from yolo_encode.support.errors import UsageError
from yolo_encode.support.text import count, quote


@terminal.command("export train.zarr val.zarr --to yolo -o dataset", terminal.IMAGES, terminal.JSON)
@click.argument("stores", metavar="[NAME=]STORE...", nargs=-1, required=True)
@option("--to", required=True, type=click.Choice(["yolo", "coco"], case_sensitive=False))
@option("-o", "--output", required=True, metavar="DIR", help="New, empty or an earlier export.")
@option("--link", is_flag=True, help="Link to the image files instead of copying them.")
@option("--labels-only", is_flag=True, help="Write no images, and need none.")
def export(stores: tuple[str, ...], to: str, output: str, as_json: bool, **options: Any) -> None:
    """Write stores as the splits of a YOLO or COCO dataset."""
    from yolo_encode.inspection import export as exporting
    from yolo_encode.store.cache import Cache, as_cache

    caches: dict[str, Cache] = {}
    for name, store in map(_name_and_store, stores):
        if name.casefold() in map(str.casefold, caches):
            raise UsageError(f"Two stores are called {quote(name)}. Name them, as in NAME=STORE.")
        caches[name] = as_cache(store)
    exporting.export(caches, to, output, progress=terminal.progress(), **options)

    splits, lines = [], [f"Wrote {output}"]
    for name, cache in caches.items():
        total = len(cache.boxes.labels)
        boxes = total if to == "coco" else int(cache.boxes.kept(cache.settings.kept_kinds).sum())
        images, left_out = len(cache), total - boxes
        splits.append({"name": name, "images": images, "boxes": boxes, "left_out": left_out})
        note = f", {left_out:,} crowd or difficult left out" if left_out else ""
        lines.append(f"  {name}: {count(images, 'image')}, {count(boxes, 'box')}{note}")
    if as_json:
        terminal.echo_json({"output": output, "splits": splits})
    else:
        terminal.echo(lines)


def _name_and_store(argument: str) -> tuple[str, str]:
    if (named := re.fullmatch(r"([^=/:]+)=(.+)", argument)) and not os.path.exists(argument):
        return named[1], named[2]
    # Of a chain such as zip://train.zarr::stores.zip, the first path names the store.
    paths = re.sub(r"\b(zip|simplecache)(:///?)?::", "", str(locate(argument)))
    return Path(paths.partition("::")[0]).stem, argument
