"""The work of a build: read, encode each view, write, and put in place."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from yolo_encode.encoders.fitting import box_shapes, fit_anchors
from yolo_encode.formats.format import Source
from yolo_encode.formats.reading import read
from yolo_encode.images.finding import ImageFinder
from yolo_encode.model.anchors import DEFAULT_ANCHORS, parse_anchors
from yolo_encode.model.annotations import Annotations
from yolo_encode.model.summary import Summary, ViewCounts, first_few
from yolo_encode.model.views import View
from yolo_encode.pipeline.batching import Job
from yolo_encode.pipeline.devices import Device
from yolo_encode.store.key import ENCODER_VERSION, store_key
from yolo_encode.store.manifest import Manifest, Origin
from yolo_encode.store.publishing import staged
from yolo_encode.store.settings import Settings
from yolo_encode.store.writing import Writer, Written
from yolo_encode.support import limits
from yolo_encode.support.errors import InputError
from yolo_encode.support.parallel import cores, in_processes, in_threads
from yolo_encode.support.progress import Progress
from yolo_encode.support.text import count

_GPU_THREADS = 4  # they spend their time writing; each holds a batch on the GPU


def make_store(
    store: Path,
    sources: Sequence[Source],
    settings: Settings,
    finder: ImageFinder,
    origins: list[Origin],
    device: Device,
    progress: Progress,
) -> Manifest:
    device.start()
    data = read(sources, settings, finder, progress)
    used = settings
    if settings.anchors == "auto":
        shapes = box_shapes(data, settings.kept_kinds, settings.sizes, settings.resize)
        used = replace(settings, anchors=fit_anchors(shapes, parse_anchors(DEFAULT_ANCHORS)))
    job = Job.of(data, len(data.classes), used, device)
    _refuse_huge_chunks(job)
    digests = [source.digest for source in sources]

    with staged(store) as folder, Writer(folder) as writer:
        writer.annotations(data)
        views = _write_views(writer, job, settings.views, progress)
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


def _write_views(
    writer: Writer, job: Job, views: list[View], progress: Progress
) -> dict[str, ViewCounts]:
    """One view spreads its batches over the cores. Several views are spread themselves."""
    gpu = job.device.wait()

    def write(view: View) -> tuple[ViewCounts, Written]:
        spans = job.spans(view)
        threads = math.ceil((min(cores(), _GPU_THREADS) if gpu else cores()) / len(views))
        with Writer(writer.folder) as own, closing(job.batches(view, spans, threads)) as batches:
            shown = progress(batches, len(spans), "Encoding") if len(views) == 1 else batches
            counts = own.view(view.name, job.encoder.grid(view.size), len(job.data), shown)
        return counts, own.written

    # Processes do not wait for each other's GIL, but CUDA does not survive a fork.
    results = in_threads(write, views, _GPU_THREADS) if gpu else in_processes(write, views)
    counts = {}
    with closing(results):
        shown = progress(results, len(views), "Encoding") if len(views) > 1 else results
        for view, (own_counts, written) in zip(views, shown, strict=True):
            counts[view.name] = own_counts
            writer.written.add(written)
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
