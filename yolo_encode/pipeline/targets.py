"""The stage of a build that encodes every view and writes its targets."""

import math
from contextlib import closing

from yolo_encode.model.annotations import Annotations
from yolo_encode.model.summary import ViewCounts
from yolo_encode.model.views import View
from yolo_encode.pipeline.batching import Job
from yolo_encode.pipeline.devices import Device
from yolo_encode.store.settings import Settings
from yolo_encode.store.writing import Writer, Written
from yolo_encode.support import limits
from yolo_encode.support.errors import InputError
from yolo_encode.support.parallel import cores, in_processes, in_threads
from yolo_encode.support.progress import Progress
from yolo_encode.support.text import count

_GPU_THREADS = 4  # they spend their time writing; each holds a batch on the GPU


def write_targets(
    writer: Writer, data: Annotations, settings: Settings, device: Device, progress: Progress
) -> dict[str, ViewCounts]:
    """`settings` has the anchors as they are used."""
    job = Job.of(data, len(data.classes), settings, device)
    _refuse_huge_chunks(job)
    views = _write_views(writer, job, settings.views, progress)
    _refuse_empty_views(data, views)
    return views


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
