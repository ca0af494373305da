"""The work of a build: read, encode each view, write, and put in place."""

from collections import Counter
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

from yolo_encode import limits
from yolo_encode.anchors import DEFAULT_ANCHORS, parse_anchors
from yolo_encode.annotations import Annotations
from yolo_encode.devices import Device
from yolo_encode.encoders.encoder import Encoder
from yolo_encode.errors import InputError
from yolo_encode.fitting import box_shapes, fit_anchors
from yolo_encode.images import ImageFinder
from yolo_encode.parallel import Progress
from yolo_encode.readers import read
from yolo_encode.settings import Settings
from yolo_encode.sources import Source
from yolo_encode.store.key import ENCODER_VERSION, store_key
from yolo_encode.store.manifest import Manifest, Origin
from yolo_encode.store.publishing import staged
from yolo_encode.store.writing import StoreWriter
from yolo_encode.summary import Summary, ViewCounts, first_few
from yolo_encode.targets import Job
from yolo_encode.text import count


def make_store(
    store: Path,
    sources: list[Source],
    settings: Settings,
    finder: ImageFinder,
    origins: list[Origin],
    device: Device,
    progress: Progress,
) -> Manifest:
    data = read(sources, settings, finder, progress)
    used = settings
    if settings.anchors == "auto":
        fitted = fit_anchors(box_shapes(data, settings), parse_anchors(DEFAULT_ANCHORS))
        used = replace(settings, anchors=fitted)
    job = Job(data, Encoder(len(data.classes), used), device, settings.dense)
    _refuse_huge_chunks(job)
    digests = [source.digest for source in sources]

    with staged(store) as folder, StoreWriter(folder) as writer:
        writer.annotations(data)
        views = _write_views(writer, job, progress)
        _refuse_empty_views(data, views)
        findings = Counter(finding.kind for finding in data.findings)
        manifest = Manifest(
            key=store_key(settings, digests, data.lookups),
            classes=data.classes,
            category_ids=data.category_ids,
            settings=settings,
            anchors=used.anchors if isinstance(used.anchors, dict) else {},
            summary=Summary(
                device.name, len(data), data.counts, views, dict(findings), first_few(data.findings)
            ),
            encoder_version=ENCODER_VERSION,
            source_digests=digests,
            lookups=len(data.lookups),
            origins=origins,
        )
        return writer.finish(manifest)


def _write_views(writer: StoreWriter, job: Job, progress: Progress) -> dict[str, ViewCounts]:
    """One stream of batches for all views, so that encoding never waits between them."""
    spans = {view: job.spans(view) for view in job.encoder.settings.views}
    work = [(view, *span) for view, own in spans.items() for span in own]
    with closing(job.batches(work)) as batches:
        stream = iter(progress(batches, len(work), "Encoding"))
        counts = {
            view.name: writer.view(
                view.name, job.encoder.grid(view.size), len(job.data), islice(stream, len(own))
            )
            for view, own in spans.items()
        }
        next(stream, None)  # lets a progress bar end
    return counts


def _refuse_huge_chunks(job: Job) -> None:
    grids = [job.encoder.grid(size) for size in job.encoder.settings.sizes]
    largest = max(4 * level.slots * grid.channels for grid in grids for level in grid.levels)
    if job.dense and largest > limits.DENSE_CHUNK_BYTES:
        raise InputError(
            f"One image's dense tensor would take {largest:,} bytes, over the limit of "
            f"{limits.DENSE_CHUNK_BYTES:,}. Use --no-dense, a smaller --size or fewer --classes."
        )


def _refuse_empty_views(data: Annotations, views: dict[str, ViewCounts]) -> None:
    if data.counts.kept and not any(view.encoded for view in views.values()):
        unmatched = any(view.unmatched for view in views.values())
        cause = (
            "None fits an anchor: use --anchors auto"
            if unmatched
            else "Each is under 1 px once resized: use a larger --size"
        )
        raise InputError(f"Of {count(data.counts.kept, 'box')}, none is encoded. {cause}.")
