"""From a request to a store: decide whether there is work, and do it once."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from msgspec.structs import replace

from yolo_encode.core.summary import compare_classes
from yolo_encode.encoders.options import EncodeOptions
from yolo_encode.formats import table
from yolo_encode.formats.options import ReadOptions
from yolo_encode.pipeline.devices import Device
from yolo_encode.pipeline.freshness import compare
from yolo_encode.pipeline.gate import check_dropped
from yolo_encode.pipeline.options import RunOptions
from yolo_encode.pipeline.request import Request, open_request
from yolo_encode.store import publishing
from yolo_encode.store.contents import read_contents
from yolo_encode.store.locations import locate
from yolo_encode.store.locations.folder import Folder, locked
from yolo_encode.store.manifest import Manifest, plain
from yolo_encode.store.options import StoreOptions
from yolo_encode.support.errors import Damaged, NoStore, StoreError, UsageError
from yolo_encode.support.files import Paths, StrPath
from yolo_encode.support.options import documents
from yolo_encode.support.parallel import Progress, no_progress

if TYPE_CHECKING:
    from yolo_encode.core.annotations import Annotations


@dataclass(frozen=True)
class BuildResult:
    """`manifest` describes the store as it is now, and is None if `check` found none."""

    status: Literal["built", "up-to-date", "stale"]
    manifest: Manifest | None
    changes: list[str] = field(default_factory=list)
    note: str | None = None
    renumbered: list[str] = field(default_factory=list)  # classes whose labels a rebuild changed
    anchors_changed: bool = False

    def as_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        described = dict.fromkeys(["key", "device", "images", "classes", "boxes", "views"])
        if manifest := self.manifest:
            described.update(plain(manifest.summary), key=manifest.key, classes=manifest.classes)
            described["pixel_bytes"] = manifest.pixel_bytes
        of_the_run = ("changes", "note", "renumbered", "anchors_changed")
        return {"status": self.status, **described, **{x: getattr(self, x) for x in of_the_run}}


@documents(ReadOptions, EncodeOptions, StoreOptions, RunOptions)
def build(
    source_format: str | Annotations,
    sources: Paths | None = None,
    store: StrPath | None = None,
    *,
    progress: Progress = no_progress,
    **options: Any,
) -> BuildResult:
    """Bring a store up to date, as the build commands do.

    Args:
        source_format: The name of the command that reads the sources. Or `Annotations`, as in
            `build(annotations, store)`.
        sources: One path, or a list of them.
        store: The folder to write. With `check`, it may be a URL.
        progress: Called as `progress(items, total, label)` for each long stage. It yields the
            items, and may show how far they have come.
        **options: Any of these. Several sizes are a list, and a tuple is one `(width, height)`.
    """
    form, sources, store, options = table.request(source_format, sources, store, options)
    output = locate(store)
    if not isinstance(output, Folder) and not options.get("check"):
        raise UsageError("A store is built in a folder. Copy it to object storage afterwards.")
    if isinstance(output, Folder):
        publishing.check_replaceable(output)
    request = open_request(form, sources, output, options, progress)
    run = request.run
    device = Device("cpu" if run.check else run.device)

    old, changes = _compared(request)
    if changes:
        from yolo_encode.encoders.encoder import check_sizes  # a hit is spared NumPy

        check_sizes(request.settings)
    if run.check:
        return BuildResult("stale" if changes else "up-to-date", old, changes)
    assert isinstance(output, Folder)
    if old and not changes and not run.force:
        if _noted(old, request) != old or publishing.has_leftovers(output.path):
            with suppress(OSError):  # a store on a read-only disk is a hit all the same
                _tidy(output, old.key, request)
        return BuildResult("up-to-date", old)

    try:
        with locked(output.path):
            publishing.clear_leftovers(output.path)
            if _key_of(output) != (old and old.key):  # another build ran while this one waited
                old, changes = _compared(request)
                if old and not changes and not run.force:
                    return BuildResult("up-to-date", old)
            from yolo_encode.pipeline.stages import make_store

            new = make_store(output.path, request, device)
    except OSError as error:
        raise StoreError(f"{output} could not be built: {error}. It is as it was.") from error
    renumbered = compare_classes(old.classes, new.classes).renumbered if old else []
    anchors_changed = old is not None and old.anchors != new.anchors
    return BuildResult("built", new, changes, device.note, renumbered, anchors_changed)


def _compared(request: Request) -> tuple[Manifest | None, list[str]]:
    """As `compare`. An up-to-date store must also pass the checks that are not in its key."""
    old, changes = compare(request)
    if old and not changes and old.checked_with != request.checked_with:
        from yolo_encode.pipeline.entries import CleanEntries

        if CleanEntries(request).left_out != old.left_out:
            changes = ["other images have to be left out"]
    if old and not changes:
        check_dropped(old.summary, request.run.max_dropped)
    return old, changes


def _key_of(store: Folder) -> str | None:
    try:
        return read_contents(store).manifest.key
    except (NoStore, Damaged):
        return None


def _noted(manifest: Manifest, request: Request) -> Manifest:
    return replace(manifest, origins=request.origins, checked_with=request.checked_with)


def _tidy(store: Folder, key: str, request: Request) -> None:
    """All that a hit changes: the leftovers of killed builds, and what is not in the key."""
    with locked(store.path):
        publishing.clear_leftovers(store.path)
        manifest = read_contents(store).manifest
        if manifest.key == key and (noted := _noted(manifest, request)) != manifest:
            publishing.replace_manifest(store.path, noted)
