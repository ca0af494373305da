"""The stage of a build that encodes every view and writes its targets, on all cores."""

import math
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_encode.core.annotations import Annotations
from yolo_encode.core.fates import count_fates
from yolo_encode.core.summary import ViewCounts
from yolo_encode.core.views import View
from yolo_encode.encoders.encoder import ENCODERS
from yolo_encode.pipeline.batching import Job, Span
from yolo_encode.pipeline.devices import Device, Outcome
from yolo_encode.store import schema
from yolo_encode.store.options import Settings
from yolo_encode.store.writing import Shards, SharedTable, Writer, Written
from yolo_encode.support import limits
from yolo_encode.support.errors import InputError
from yolo_encode.support.parallel import Progress, cores, in_processes, in_threads
from yolo_encode.support.text import count

_GPU_THREADS = 4  # they spend their time writing; each holds a batch on the GPU
_SOURCE_BYTES_A_BOX = 600  # at most, in ordinary files with polygons


class _Part(NamedTuple):
    """A worker's task: whole shards of one view."""

    view: View
    number: int  # within its view
    span: Span
    threads: int


class _Done(NamedTuple):
    written: Written
    rows: NDArray[np.int64]  # how many each image has
    fate: NDArray[np.uint8]
    outcome: Outcome


def expected_pairs(sources: Sequence[Path], settings: Settings) -> int:
    """A low guess at the work of encoding, for before the sources are parsed."""
    boxes = sum(path.stat().st_size for path in sources if path.is_file()) // _SOURCE_BYTES_A_BOX
    return _pairs(boxes, settings)


def _pairs(boxes: int, settings: Settings) -> int:
    grid = ENCODERS[settings.encoder].of(settings, settings.sizes[0], classes=1)
    return boxes * grid.depth * len(settings.views)


def write_targets(
    writer: Writer, data: Annotations, settings: Settings, device: Device, progress: Progress
) -> dict[str, ViewCounts]:
    """Write the annotations and every view. `settings` has the anchors as they are used."""
    job = Job.of(data, len(data.classes), settings, device)
    _refuse_huge_chunks(job)
    pairs = _pairs(data.counts.kept, settings)
    device.choose(pairs)
    by_view = {view: _parts(job, view, len(settings.views)) for view in settings.views}
    parts = [part for own in by_view.values() for part in own]
    tables = {
        view: SharedTable(writer.folder, view.name, len(own)) for view, own in by_view.items()
    }

    def write(part: _Part | None) -> Written | _Done:
        with Writer(writer.folder) as own:
            if part is None:
                own.annotations(data)
                return own.written
            return _write_part(own, job, part, tables[part.view])

    tasks = [None, *parts]
    if not device.in_workers:
        results = in_threads(write, tasks, _GPU_THREADS)
    elif device.on_gpu or pairs + len(data) * len(by_view) > job.batch_pairs:
        results = in_processes(write, tasks, apart=device.on_gpu)
    else:  # done sooner than workers could be forked
        results = in_threads(write, tasks, 1)

    counts, pending = {}, []
    with closing(results):
        for part, done in zip(tasks, progress(results, len(tasks), "Encoding"), strict=True):
            if isinstance(done, Written):
                writer.written.add(done)
                continue
            assert part
            writer.written.add(done.written)
            device.record(done.outcome)
            tables[part.view].hash_part(part.number)
            pending.append(done)
            if part == by_view[part.view][-1]:
                counts[part.view.name] = _close_view(writer, part.view, tables[part.view], pending)
                pending = []
    _refuse_empty_views(data, counts)
    return counts


def _parts(job: Job, view: View, views: int) -> list[_Part]:
    """Each has as many shards as make up one batch, and at least one."""
    images = len(job.data)
    edges = np.append(np.arange(0, images, schema.shard_capacity(images)), images)
    cost = job.cost(view, edges)
    parts: list[_Part] = []
    first = 0
    while first < len(edges) - 1:
        last = max(int(cost.searchsorted(cost[first] + job.batch_pairs, "right")) - 1, first + 1)
        # A part with more than one core's share of the work, as in a few crowded images, is
        # spread over threads.
        threads = math.ceil(cores() * (cost[last] - cost[first]) / (cost[-1] * views))
        parts.append(_Part(view, len(parts), (int(edges[first]), int(edges[last])), threads))
        first = last
    return parts


def _write_part(writer: Writer, job: Job, part: _Part, table: SharedTable) -> _Done:
    view, rows, fates = part.view, [], []
    with table.part(part.number) as tables:
        grid, images, start = job.encoder.grid(view.size), len(job.data), part.span[0]
        levels = grid.levels if job.dense else ()
        dense = [Shards(writer, view.name, grid, level, images, start) for level in levels]
        with closing(job.batches(view, job.spans(view, part.span), part.threads)) as batches:
            for batch in batches:
                tables.append(batch.rows.table)
                rows.append(np.diff(batch.rows.offsets))
                fates.append(batch.fate)
                for level, shards in enumerate(dense):
                    assert batch.chunks
                    shards.append(batch.chunks, level, len(batch.rows))
    return _Done(writer.written, np.concatenate(rows), np.concatenate(fates), job.device.outcome)


def _close_view(writer: Writer, view: View, table: SharedTable, parts: list[_Done]) -> ViewCounts:
    offsets = np.cumulative_sum(np.concatenate([p.rows for p in parts]), include_initial=True)
    fate = np.concatenate([part.fate for part in parts])
    table.close(writer, int(offsets[-1]))
    writer.column(f"rows/{view.name}/offsets", offsets)
    writer.column(f"rows/{view.name}/fate", fate)
    return count_fates(fate)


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
