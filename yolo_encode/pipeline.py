"""From a request to a store: decide whether there is work, and do it once."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, Unpack

from msgspec.structs import replace

from yolo_encode.devices import Device
from yolo_encode.errors import StoreError, UsageError
from yolo_encode.images import ImageFinder, ImagesOption
from yolo_encode.parallel import Progress, no_progress
from yolo_encode.settings import Options, StrPath, as_list, resolve
from yolo_encode.sources import open_sources
from yolo_encode.store import publishing
from yolo_encode.store.contents import Folder, is_url, locate, read_contents
from yolo_encode.store.freshness import compare
from yolo_encode.store.key import plain
from yolo_encode.store.manifest import Manifest, Origin


@dataclass(frozen=True)
class BuildResult:
    """`manifest` describes the store as it is now, and is None if `check` found none."""

    status: Literal["built", "up-to-date", "stale"]
    manifest: Manifest | None
    changes: list[str] = field(default_factory=list)
    note: str | None = None

    def as_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        described = dict.fromkeys(["key", "device", "images", "classes", "boxes", "views"])
        if manifest := self.manifest:
            described.update(plain(manifest.summary), key=manifest.key, classes=manifest.classes)
        return {"status": self.status, **described, "changes": self.changes, "note": self.note}


def build(
    source_format: Literal["voc", "coco"],
    sources: StrPath | Sequence[StrPath],
    store: StrPath,
    *,
    like: StrPath | None = None,
    images: ImagesOption = None,
    device: str = "auto",
    check: bool = False,
    force: bool = False,
    progress: Progress = no_progress,
    **options: Unpack[Options],
) -> BuildResult:
    """Bring `store` up to date, as the commands `voc` and `coco` do, with the same options."""
    if check and force:
        raise UsageError("--check never writes, so it cannot go with --force.")
    if is_url(store):
        raise UsageError("A store is built in a folder. Copy it to object storage afterwards.")
    model = None if like is None else read_contents(locate(like)).manifest.used_settings
    settings = resolve(source_format, options, model)
    chosen, output = Device("cpu" if check else device), Folder(store)
    publishing.check_replaceable(output)
    opened = open_sources(as_list(sources), as_list(options.get("split")), settings)
    finder = ImageFinder.for_sources([source.path for source in opened], images)
    origins = [Origin.of(s.path, finder.folders[n], output.path) for n, s in enumerate(opened)]

    manifest, changes = compare(output, settings, opened, finder)
    if check:
        return BuildResult("stale" if changes else "up-to-date", manifest, changes)
    if manifest and not changes and not force:
        if manifest.origins != origins or publishing.has_leftovers(output.path):
            with suppress(OSError):  # a store on a read-only disk is a hit all the same
                _tidy(output, manifest.key, origins)
        return BuildResult("up-to-date", manifest)

    try:
        with publishing.locked(output.path):
            publishing.clear_leftovers(output.path)
            manifest, changes = compare(output, settings, opened, finder)
            if manifest and not changes and not force:  # another build did it while this waited
                return BuildResult("up-to-date", manifest)
            from yolo_encode.making import make_store

            manifest = make_store(output.path, opened, settings, finder, origins, chosen, progress)
    except OSError as error:
        raise StoreError(f"{output} could not be built: {error}. It is as it was.") from error
    return BuildResult("built", manifest, changes, chosen.note)


def _tidy(store: Folder, key: str, origins: list[Origin]) -> None:
    """All that a hit changes: the leftovers of killed builds, and the remembered folders."""
    with publishing.locked(store.path):
        publishing.clear_leftovers(store.path)
        manifest = read_contents(store).manifest
        if manifest.key == key and manifest.origins != origins:
            publishing.replace_manifest(store.path, replace(manifest, origins=origins))
