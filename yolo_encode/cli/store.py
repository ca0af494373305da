"""The commands `info` and `verify`."""

import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from yolo_encode.cli import terminal
from yolo_encode.cli.options import IMAGES
from yolo_encode.cli.summary import content_lines, finding_lines, target_lines
from yolo_encode.core.anchors import format_anchors
from yolo_encode.store.locations import locate
from yolo_encode.store.manifest import plain
from yolo_encode.support.text import count

if TYPE_CHECKING:
    from yolo_encode.inspection.description import Description
    from yolo_encode.inspection.verifying import Verdict

_MOST_SHOWN = 20


@click.command(cls=terminal.Command, params=[terminal.JSON])
@click.argument("store")
def info(store: str, as_json: bool) -> None:
    """Show a store's settings, classes, arrays and findings."""
    from yolo_encode.inspection.description import describe

    described = describe(locate(store))
    if as_json:
        terminal.echo_json(described.as_json())
    else:
        terminal.echo(_info_lines(described))


def _info_lines(described: "Description") -> Iterator[str]:
    manifest = described.manifest
    yield from content_lines(described.name, described.contents)
    yield from target_lines(manifest)
    yield f"  Format {manifest.format}, key {manifest.key}, encoded on {manifest.summary.device}"

    yield "Settings"
    settings: dict[str, Any] = plain(manifest.settings) | {
        "sizes": [f"{width}x{height}" for width, height in manifest.settings.sizes],
        "anchors": format_anchors(manifest.anchors) or None,
        "classes": "given" if manifest.settings.classes else "from the annotations",
    }
    for name, value in settings.items():
        text = " ".join(value) if isinstance(value, list | tuple) else str(value)
        if value is not None and text:
            yield f"  {name:<15}{text}"

    yield "Classes"
    yield f"  {'label':>5} {'kept':>10} {'left out':>9}  name"
    for label, own in enumerate(described.classes):
        yield f"  {label:>5} {own.kept:>10,} {own.left_out:>9,}  {own.name}"

    yield "Arrays"
    width = max(len(array.path) for array in described.arrays)
    for path, shape, dtype, size in described.arrays:
        yield f"  {path:<{width}} {shape!s:<26} {dtype:<8} {size:>15,} bytes"

    yield "Findings" if described.findings else "No findings"
    yield from finding_lines(manifest.summary.findings, described.findings, described.sources)


@click.command(cls=terminal.Command, params=[IMAGES, terminal.JSON])
@click.argument("store")
def verify(store: str, images: list[str] | None, as_json: bool) -> None:
    """Check every file, encode the boxes again, and decode the images."""
    from yolo_encode.inspection import verifying

    location = locate(store)
    verdict = verifying.verify(location, images, terminal.progress())
    if as_json:
        terminal.echo_json({"ok": verdict.ok, **asdict(verdict)})
    elif verdict.damage:
        lines = [f"{location} is damaged:", *(f"  {what}" for what in verdict.damage)]
        terminal.echo([*lines, "Rebuild it by running its build command with --force."])
    else:
        terminal.echo(_verdict_lines(verdict, str(location)))
    if not verdict.ok:
        sys.exit(1)


def _verdict_lines(verdict: "Verdict", store: str) -> Iterator[str]:
    yield (
        f"{store} is whole: {count(verdict.files, 'file')} checked, "
        f"{count(verdict.views_encoded, 'view')} encoded again."
    )
    if verdict.images_stored:
        yield f"{count(verdict.images_stored, 'stored image')} checked."
        return
    yield (
        f"{count(verdict.images_checked, 'image')} checked, {len(verdict.wrong_images):,} wrong, "
        f"{verdict.images_not_found:,} not found."
    )
    cut_short = [
        f"{path} is cut short: it lacks its last bytes, but loads." for path in verdict.cut_short
    ]
    for lines in (verdict.wrong_images, verdict.missing_images, cut_short):
        yield from (f"  {line}" for line in lines[:_MOST_SHOWN])
        if len(lines) > _MOST_SHOWN:
            yield f"  and {len(lines) - _MOST_SHOWN:,} more (--json lists them all)"
    if verdict.images_turned:
        yield (
            f"EXIF turns {count(verdict.images_turned, 'image')}. Check with `show` that the boxes "
            "lie on their objects: --exif says whether they were drawn on turned or raw pixels."
        )
