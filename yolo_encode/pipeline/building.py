"""From a request to a store: decide whether there is work, and do it once."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec.structs import replace

from yolo_encode.encoders.settings import Encoding
from yolo_encode.formats.reading import open_sources
from yolo_encode.formats.settings import Reading
from yolo_encode.formats.table import format_named
from yolo_encode.images.finding import ImageFinder
from yolo_encode.pipeline.devices import Device
from yolo_encode.pipeline.freshness import compare
from yolo_encode.pipeline.settings import Running
from yolo_encode.store import publishing
from yolo_encode.store.contents import read_contents
from yolo_encode.store.key import plain
from yolo_encode.store.locations import is_url, locate
from yolo_encode.store.locations.folder import Folder
from yolo_encode.store.locations.locking import locked
from yolo_encode.store.manifest import Manifest, Origin
from yolo_encode.store.settings import Settings, Storing
from yolo_encode.support.errors import StoreError, UsageError
from yolo_encode.support.options import declared, documents, resolve
from yolo_encode.support.paths import Paths, StrPath
from yolo_encode.support.progress import Progress, no_progress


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


@documents(Reading, Encoding, Storing, Running)
def build(
    source_format: str,
    sources: Paths,
    store: StrPath,
    *,
    progress: Progress = no_progress,
    **options: Any,
) -> BuildResult:
    """Bring a store up to date, as the build commands do.

    Args:
        source_format: The name of the command that reads the sources.
        sources: One path, or a list of them.
        store: The folder to write.
        progress: Called as `progress(items, total, label)` for each long stage. It yields the
            items, and may show how far they have come.
        **options: Any of these. Several sizes are a list, and a tuple is one `(width, height)`.
    """
    form, (run, settings) = format_named(source_format), _resolved(source_format, options)
    if is_url(store):
        raise UsageError("A store is built in a folder. Copy it to object storage afterwards.")
    chosen, output = Device("cpu" if run.check else run.device), Folder(store)
    publishing.check_replaceable(output)
    opened = open_sources(form, sources, options.get("split"), settings)
    finder = ImageFinder.for_sources([source.path for source in opened], run.images)
    origins = [Origin.of(s.path, finder.folders[n], output.path) for n, s in enumerate(opened)]

    manifest, changes = compare(output, settings, opened, finder)
    if changes:
        from yolo_encode.encoders.encoder import check_sizes  # a hit is spared NumPy

        check_sizes(settings)
    if run.check:
        return BuildResult("stale" if changes else "up-to-date", manifest, changes)
    if manifest and not changes and not run.force:
        if manifest.origins != origins or publishing.has_leftovers(output.path):
            with suppress(OSError):  # a store on a read-only disk is a hit all the same
                _tidy(output, manifest.key, origins)
        return BuildResult("up-to-date", manifest)

    try:
        with locked(output.path):
            publishing.clear_leftovers(output.path)
            manifest, changes = compare(output, settings, opened, finder)
            if manifest and not changes and not run.force:  # another build did it while this waited
                return BuildResult("up-to-date", manifest)
            from yolo_encode.pipeline.stages import make_store

            manifest = make_store(output.path, opened, settings, finder, origins, chosen, progress)
    except OSError as error:
        raise StoreError(f"{output} could not be built: {error}. It is as it was.") from error
    return BuildResult("built", manifest, changes, chosen.note)


def _resolved(source_format: str, options: dict[str, Any]) -> tuple[Running, Settings]:
    of_the_run = {name: options[name] for name in declared(Running) if name in options}
    run = resolve(Running, of_the_run)
    like = None if run.like is None else read_contents(locate(run.like)).manifest.used_settings
    rest = {name: value for name, value in options.items() if name not in of_the_run}
    return run, resolve(Settings, rest, like, source_format=source_format)


def _tidy(store: Folder, key: str, origins: list[Origin]) -> None:
    """All that a hit changes: the leftovers of killed builds, and the remembered folders."""
    with locked(store.path):
        publishing.clear_leftovers(store.path)
        manifest = read_contents(store).manifest
        if manifest.key == key and manifest.origins != origins:
            publishing.replace_manifest(store.path, replace(manifest, origins=origins))
