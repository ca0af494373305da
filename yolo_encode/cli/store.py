"""The commands `info` and `verify`, which print what a store holds and whether it is whole."""

import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from yolo_encode.cli import summary, terminal
from yolo_encode.cli.options import IMAGES
from yolo_encode.cli.terminal import Attention
from yolo_encode.core.anchors import format_anchors
from yolo_encode.store.locations import locate
from yolo_encode.support.options import declared, in_use
from yolo_encode.support.text import count

if TYPE_CHECKING:
    from yolo_encode.inspection.verify import Verdict
    from yolo_encode.store.reading import Store

_MAX_LISTED = 20


@terminal.command("info train.zarr", terminal.JSON)
@click.argument("store")
def info(store: str, as_json: bool) -> None:
    """Show a store's settings, classes, arrays and findings."""
    from yolo_encode.inspection.info import describe
    from yolo_encode.store.reading import open_store

    opened = open_store(locate(store), views=[])
    if as_json:
        terminal.echo_json(describe(opened))
    else:
        terminal.echo(_info_lines(opened))


def _info_lines(store: "Store") -> Iterator[str]:
    from yolo_encode.inspection.info import count_classes, format_setting, list_arrays

    manifest, settings = store.manifest, store.manifest.settings
    yield from summary.content_lines(str(store.contents.location), store.contents)
    yield from summary.target_lines(manifest)
    yield f"  Format {manifest.format}, key {manifest.key}, encoded on {manifest.summary.device}"

    yield "Settings"
    values = {name: getattr(settings, name) for name in ("source_format", *declared(settings))}
    values["anchors"] = format_anchors(manifest.anchors) or None
    values["classes"] = "given" if settings.classes else "from the annotations"
    for name, value in values.items():
        if in_use(value):
            yield f"  {name:<18} {format_setting(value)}"

    yield "Classes"
    yield f"  {'label':>5} {'kept':>10} {'left out':>9}  name"
    for label, counts in enumerate(count_classes(store)):
        yield "  {:>5} {kept:>10,} {left_out:>9,}  {name}".format(label, **counts)

    yield "Arrays"
    arrays = list_arrays(store.contents)
    width = max(len(array["path"]) for array in arrays)
    for array in arrays:
        yield "  {path:<{}} {shape!s:<26} {dtype!s:<8} {bytes:>15,} bytes".format(width, **array)

    findings = store.findings()
    yield "Findings" if findings else "No findings"
    yield from summary.finding_lines(manifest.summary.findings, findings, store.source_names)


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
