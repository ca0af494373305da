"""`build`: decide whether a store is up to date, and otherwise run the stages that make it."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from yolo_encode.core.grid import DEFAULT_ANCHORS, parse_anchors
from yolo_encode.core.summary import EXAMPLES, Fate, Summary, compare_classes, first_of_each_kind
from yolo_encode.encoders.options import EncodeOptions
from yolo_encode.formats.options import ReadOptions
from yolo_encode.images.locate import Entries, recorded_paths
from yolo_encode.pipeline.devices import Device
from yolo_encode.pipeline.freshness import compare
from yolo_encode.pipeline.request import CleanEntries, Request, RunOptions, parse_call
from yolo_encode.store import publishing
from yolo_encode.store.contents import read_manifest
from yolo_encode.store.locations import locate
from yolo_encode.store.locations.folder import Folder, Location, locked
from yolo_encode.store.manifest import ENCODER_VERSION, Manifest, plain, store_key
from yolo_encode.store.options import Settings, StoreOptions
from yolo_encode.support.errors import InputError, StoreError, UsageError
from yolo_encode.support.files import Paths, StrPath
from yolo_encode.support.options import documents
from yolo_encode.support.parallel import Progress, no_progress
from yolo_encode.support.text import count, join_truncated, printable, quote

if TYPE_CHECKING:
    from yolo_encode.core.annotations import Annotations


@dataclass(frozen=True)
class BuildResult:
    """What `build` did. `manifest` describes the store now, and is None if `check` found none."""

    status: Literal["built", "up-to-date", "stale"]
    manifest: Manifest | None
    changes: list[str] = field(default_factory=list)
    note: str | None = None
    renumbered: list[str] = field(default_factory=list)  # classes whose labels a rebuild changed
    anchors_changed: bool = False

    def __repr__(self) -> str:
        details = [self.manifest.describe()] if self.manifest else []
        details += [join_truncated(self.changes)] * (self.status == "stale")
        return f"<BuildResult {self.status}: {'; '.join(details)}>"

    def as_json(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        described = dict.fromkeys(["key", "device", "images", "classes", "boxes", "views"])
        if manifest := self.manifest:
            described.update(plain(manifest.summary), key=manifest.key, classes=manifest.classes)
            described["pixel_bytes"] = manifest.pixel_bytes
        for name in ("changes", "note", "renumbered", "anchors_changed"):
            described[name] = getattr(self, name)
        return {"status": self.status, **described}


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
    form, sources, store, options = parse_call(source_format, sources, store, options)
    output = locate(store)
    if not isinstance(output, Folder) and not options.get("check"):
        raise UsageError("A store is built in a folder. Copy it to object storage afterwards.")
    if isinstance(output, Folder):
        publishing.check_replaceable(output)
    request = Request(form, sources, output, options, progress)
    run = request.run
    device = Device("cpu" if run.check else run.device)

    old, changes = _compare(request)
    if changes:
        from yolo_encode.encoders.encoder import check_sizes  # a hit is spared NumPy

        check_sizes(request.settings)
    if run.check:
        return BuildResult("stale" if changes else "up-to-date", old, changes)
    assert isinstance(output, Folder)
    if old and not changes and not run.force:
        with suppress(OSError):  # a store on a read-only disk is a hit all the same
            _tidy(output, old)
        return BuildResult("up-to-date", old)

    try:
        with locked(output.path):
            publishing.clear_leftovers(output.path)
            current = read_manifest(output)
            if (current and current.key) != (old and old.key):  # another build ran meanwhile
                old, changes = _compare(request)
                if old and not changes and not run.force:
                    return BuildResult("up-to-date", old)
            new = _make_store(output.path, request, device)
    except OSError as error:
        raise StoreError(f"{output} could not be built: {error}. It is as it was.") from error
    renumbered = compare_classes(old.classes, new.classes).renumbered if old else []
    anchors_changed = old is not None and old.anchors != new.anchors
    return BuildResult("built", new, changes, device.note, renumbered, anchors_changed)


def _compare(request: Request) -> tuple[Manifest | None, list[str]]:
    old, changes = compare(request)
    if old and not changes:
        _check_dropped(request.output, old.summary, request.run.max_dropped)
    return old, changes


def _tidy(store: Folder, manifest: Manifest) -> None:
    """Clear up after killed builds, and record where the images are now. A hit does no more."""
    if read_manifest(store) != manifest or publishing.has_leftovers(store.path):
        with locked(store.path):
            publishing.clear_leftovers(store.path)
            current = read_manifest(store)
            version = manifest.key, manifest.listing_digest
            if current and (current.key, current.listing_digest) == version:
                publishing.replace_manifest(store.path, manifest)


def _make_store(store: Path, request: Request, device: Device) -> Manifest:
    """Read the sources, store the images, encode each view, and put the store in place."""
    # These import NumPy, which an up-to-date run is spared.
    from yolo_encode.pipeline.targets import measure_fit, write_targets
    from yolo_encode.store.writing import Writer

    settings, entries = request.settings, CleanEntries(request)
    with publishing.staged(store) as folder, Writer(folder) as writer:
        data, tiles = entries.data, None
        if settings.store_images:
            from yolo_encode.pipeline.store_images import store_images

            data, tiles = store_images(writer, entries, request)
        entries.forget_parsed()
        names = Entries(data.label_files, data.file_names)
        writer.strings("images/path", recorded_paths(entries.found, data.sources.tolist(), names))

        used = _fit_anchors(settings, data)
        views = write_targets(writer, data, used, device, request.progress)
        findings = dict(Counter(finding.kind for finding in data.findings))
        summary = Summary(
            device.name, len(data), data.counts, views, findings, first_of_each_kind(data.findings)
        )
        summary.tiles, summary.fit = tiles, measure_fit(data, used)
        manifest = Manifest(
            key=store_key(settings, request.digests, data.lookups, entries.left_out),
            classes=data.classes,
            category_ids=data.category_ids,
            settings=settings,
            anchors=used.anchors if isinstance(used.anchors, dict) else {},
            summary=summary,
            encoder_version=ENCODER_VERSION,
            source_digests=request.digests,
            lookups=len(data.lookups),
            left_out=entries.left_out,
            origins=entries.origins,
            checked_with=entries.checked_with,
            yolo_names=data.yolo_names,
        )
        manifest = writer.finish(manifest)
        _check_dropped(Folder(folder), summary, request.run.max_dropped)
        return manifest


def _fit_anchors(settings: Settings, data: Annotations) -> Settings:
    """Return the settings with `--anchors auto` replaced by fitted anchors."""
    if settings.anchors != "auto":
        return settings
    from yolo_encode.encoders.fitting import box_shapes, fit_anchors  # numpy.random loads slowly

    tiled = bool(settings.tile)
    shapes = box_shapes(data, settings.kept_kinds, settings.sizes, settings.resize, tiled)
    return replace(settings, anchors=fit_anchors(shapes, parse_anchors(DEFAULT_ANCHORS)))


def _check_dropped(location: Location, summary: Summary, max_percent: float | None) -> None:
    """Raise if, in any view, more than `max_percent` of the boxes read are dropped."""
    boxes = summary.boxes
    name, view = max(summary.views.items(), key=lambda item: item[1].tiny + item[1].lost)
    dropped = boxes.invalid + boxes.unlisted + view.tiny + view.lost
    total, missed = boxes.read, ""
    if tiles := summary.tiles:  # a box that tiles show counts once for each of them
        total += tiles.pieces - tiles.whole - tiles.cut
        dropped, missed = dropped + tiles.missed, f"{tiles.missed:,} in no tile, "
    if max_percent is None or not dropped or 100 * dropped / total <= max_percent:
        return
    from yolo_encode.store.cache import open_store

    store = open_store(location, [name])
    found = [x for x in summary.examples if x.kind in ("invalid", "unlisted")]
    examples = [finding.describe(store.source_names) for finding in found]
    fates, columns = store.fates(), store.boxes
    for box in ((fates != Fate.ENCODED) & (fates != Fate.LEFT_OUT)).nonzero()[0][:EXAMPLES]:
        image, label = int(columns.offsets.searchsorted(box, "right")) - 1, columns.labels[box]
        file = store.file_names[image] or store.strings("images/xml_path")[image]
        cause = "tiny" if fates[box] == Fate.TINY else "lost"
        examples.append(f"{file}: a box of {quote(store.classes[label])} is {cause}")
    raise InputError(
        f"{dropped:,} of {count(total, 'box')} ({dropped / total:.2%}) are dropped, "
        f"which is over --max-dropped {max_percent:g}: {boxes.invalid:,} invalid, "
        f"{boxes.unlisted:,} unlisted, {missed}and at {name} {view.tiny:,} tiny and "
        f"{view.lost:,} lost. Among them:" + "".join(f"\n  {printable(x)}" for x in examples)
    )
