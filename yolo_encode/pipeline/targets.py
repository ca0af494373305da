"""The stage of a build that encodes every view, in batches of bounded memory and on all cores."""

import math
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_encode.core.annotations import Annotations, BoxColumns
from yolo_encode.core.geometry import shapes_alike, to_input
from yolo_encode.core.summary import SMALL_SIDE, BoxFit, Fate, ViewCounts, count_fates
from yolo_encode.core.views import View
from yolo_encode.encoders.encoder import Encoder, encode
from yolo_encode.encoders.rows import Rows
from yolo_encode.pipeline.devices import MAX_GPU_WORKERS, Device, workers_can_start_cuda
from yolo_encode.store import schema
from yolo_encode.store.chunks import BLOCK_BYTES, Chunks, dense_chunks
from yolo_encode.store.locations.folder import Entry
from yolo_encode.store.options import Settings
from yolo_encode.store.writing import DenseShards, SharedTable, Writer
from yolo_encode.support import limits
from yolo_encode.support.arrays import groups, on_device, to_host
from yolo_encode.support.errors import InputError
from yolo_encode.support.parallel import Progress, cores, in_processes, in_threads
from yolo_encode.support.text import count

# (Box, anchor) pairs in a batch: a CPU is fastest within its caches, and a GPU with few launches.
CPU_PAIRS = 1 << 17
GPU_PAIRS = 1 << 21
_MAX_IMAGES = 1 << 13  # leaves a claim enough bits for its box
_FIT_SAMPLE = 10_000  # boxes, which give a fraction to about 1%

Span = tuple[int, int]
"""The images from the first index up to the second."""


def write_targets(
    writer: Writer, data: Annotations, settings: Settings, device: Device, progress: Progress
) -> dict[str, ViewCounts]:
    """Write the annotations and every view. `settings` has the anchors as they are used."""
    job = EncodeJob(data, Encoder(len(data.classes), settings), settings, device, settings.dense)
    if settings.dense:
        _refuse_huge_chunks(job.encoder)
    pairs = data.counts.kept * job.encoder.grid().depth * len(settings.views)
    device.choose(pairs)
    by_view = {view: _split_view(job, view) for view in settings.views}
    parts = [part for view_parts in by_view.values() for part in view_parts]
    tables = {view: SharedTable(writer.folder, view.name, len(by_view[view])) for view in by_view}

    def write(part: _Part | None) -> dict[str, Entry] | _PartResult:
        with Writer(writer.folder) as part_writer:
            if part is None:
                part_writer.annotations(data)
                return part_writer.files
            return _write_part(part_writer, job, part, tables[part.view])

    tasks = [None, *parts]  # None stands for the annotations
    if device.on_gpu and not workers_can_start_cuda():
        results = in_threads(write, tasks, MAX_GPU_WORKERS)
    elif device.on_gpu:
        results = in_processes(write, tasks, MAX_GPU_WORKERS, always_fork=True)
    elif pairs + len(data) * len(by_view) > job.batch_pairs:
        results = in_processes(write, tasks)
    else:  # done sooner than workers could be forked
        results = in_threads(write, tasks, 1)

    counts, pending = {}, []
    with closing(results):
        for part, result in zip(tasks, progress(results, len(tasks), "Encoding"), strict=True):
            if isinstance(result, dict):
                writer.files |= result
                continue
            assert part
            writer.files |= result.files
            device.record(result.device)
            tables[part.view].hash_part(part.index_in_view)
            pending.append(result)
            if part == by_view[part.view][-1]:
                counts[part.view.name] = _close_view(writer, part.view, tables[part.view], pending)
                pending = []
    _refuse_empty_views(data, counts)
    return counts


class EncodedBatch(NamedTuple):
    """The targets of a span of images in one view, on the host."""

    rows: Rows
    fate: NDArray[np.uint8]  # for every box, kept or not
    chunks: Chunks | None


@dataclass(frozen=True)
class EncodeJob:
    """A dataset's boxes, with the encoder and the device that turn them into targets."""

    data: BoxColumns
    encoder: Encoder
    settings: Settings  # for `kept_kinds` and `resize`
    device: Device = field(default_factory=lambda: Device("cpu"))
    dense: bool = False

    @property
    def batch_pairs(self) -> int:
        return GPU_PAIRS if self.device.on_gpu else CPU_PAIRS

    def cost(self, view: View, images: NDArray[np.int64]) -> NDArray[np.int64]:
        """Estimate the work of encoding all that comes before each of these images, in pairs."""
        grid = self.encoder.grid(view.size)
        # An image without boxes still has a dense chunk at each stride, in which ten runs of zeros
        # take as many bytes as a pair's row.
        runs = 4 * grid.slots * grid.channels // BLOCK_BYTES if self.dense else 0
        return self.data.offsets[images] * grid.depth + images * (len(grid.levels) + runs // 10)

    def spans(self, view: View, within: Span | None = None) -> list[Span]:
        """Cut the images into spans of about equal cost, none much more than one batch."""
        start, stop = within or (0, len(self.data))
        cost = self.cost(view, np.arange(start, stop + 1))
        batches = math.ceil((cost[-1] - cost[0]) / self.batch_pairs)
        cuts = start + np.searchsorted(cost, np.linspace(cost[0], cost[-1], batches + 1))
        return list(pairwise(sorted({*range(start, stop, _MAX_IMAGES), *cuts.tolist(), stop})))

    def batches(
        self, view: View, spans: Sequence[Span], threads: int | None = None
    ) -> Generator[EncodedBatch]:
        def encode_span(span: Span) -> EncodedBatch:
            return self.device.run(lambda gpu: self._encode(view, *span, gpu))

        return in_threads(encode_span, spans, threads)

    def _encode(self, view: View, start: int, stop: int, gpu: str | None) -> EncodedBatch:
        data = self.data
        offsets = data.offsets[start : stop + 1]
        part, total = slice(offsets[0], offsets[-1]), offsets[-1] - offsets[0]
        kept = np.flatnonzero(data.kept(self.settings.kept_kinds, part))
        columns = data.xyxy[part], data.labels[part], groups(offsets, total)
        xyxy, label, image = (on_device(column.take(kept, axis=0), gpu) for column in columns)
        sizes = on_device(data.sizes[start:stop], gpu)
        boxes = to_input(xyxy, label, image, sizes, view, self.settings.resize)
        rows, kept_fate = encode(self.encoder.grid(view.size), boxes, stop - start)
        fate = np.full(total, Fate.LEFT_OUT, np.uint8)
        fate[kept] = to_host(kept_fate)
        on_host = Rows(rows.grid, to_host(rows.table), to_host(rows.offsets))
        return EncodedBatch(on_host, fate, dense_chunks(rows) if self.dense else None)


class _Part(NamedTuple):
    """A worker's task: whole shards of one view."""

    view: View
    index_in_view: int
    span: Span
    threads: int


class _PartResult(NamedTuple):
    files: dict[str, Entry]
    row_counts: NDArray[np.int64]  # of each image
    fate: NDArray[np.uint8]
    device: Device  # the worker's copy


def _split_view(job: EncodeJob, view: View) -> list[_Part]:
    """Split a view into parts of as many shards as make up one batch, and at least one."""
    images, views = len(job.data), len(job.settings.views)
    edges = np.append(np.arange(0, images, schema.shard_capacity(images)), images)
    cost = job.cost(view, edges)
    parts: list[_Part] = []
    first = 0
    while first < len(edges) - 1:
        last = max(int(cost.searchsorted(cost[first] + job.batch_pairs, "right")) - 1, first + 1)
        # A part with more than one core's portion of the work, as in a few crowded images, is
        # spread over threads.
        threads = math.ceil(cores() * (cost[last] - cost[first]) / (cost[-1] * views))
        parts.append(_Part(view, len(parts), (int(edges[first]), int(edges[last])), threads))
        first = last
    return parts


def _write_part(writer: Writer, job: EncodeJob, part: _Part, table: SharedTable) -> _PartResult:
    view, row_counts, fates = part.view, [], []
    with table.part(part.index_in_view) as tables:
        grid, images, start = job.encoder.grid(view.size), len(job.data), part.span[0]
        levels = grid.levels if job.dense else ()
        dense = [DenseShards(writer, view.name, grid, level, images, start) for level in levels]
        with closing(job.batches(view, job.spans(view, part.span), part.threads)) as batches:
            for batch in batches:
                tables.append(batch.rows.table)
                row_counts.append(np.diff(batch.rows.offsets))
                fates.append(batch.fate)
                for level, shards in enumerate(dense):
                    assert batch.chunks
                    shards.append(batch.chunks, level, len(batch.rows))
    return _PartResult(writer.files, np.concat(row_counts), np.concat(fates), job.device)


def _close_view(
    writer: Writer, view: View, table: SharedTable, parts: list[_PartResult]
) -> ViewCounts:
    row_counts = np.concatenate([part.row_counts for part in parts])
    offsets = np.cumulative_sum(row_counts, include_initial=True)
    fate = np.concatenate([part.fate for part in parts])
    table.close(writer, int(offsets[-1]))
    writer.column(f"rows/{view.name}/offsets", offsets)
    writer.column(f"rows/{view.name}/fate", fate)
    return count_fates(fate)


def _refuse_huge_chunks(encoder: Encoder) -> None:
    grids = [encoder.grid(size) for size in encoder.settings.sizes]
    largest = max(4 * level.slots * grid.channels for grid in grids for level in grid.levels)
    if largest > limits.DENSE_CHUNK_BYTES:
        raise InputError(
            f"One image's dense tensor would take {largest:,} bytes, over the limit of "
            f"{limits.DENSE_CHUNK_BYTES:,}. Use --no-dense, a smaller --size or fewer --classes."
        )


def _refuse_empty_views(data: Annotations, views: dict[str, ViewCounts]) -> None:
    if data.counts.kept and not any(view.encoded for view in views.values()):
        cause = "Each is under 1 px once resized: use a larger --size"
        if any(view.unmatched for view in views.values()):
            cause = "None fits an anchor: use --anchors auto"
        raise InputError(f"Of {count(data.counts.kept, 'box')}, none is encoded. {cause}.")


def measure_fit(data: BoxColumns, settings: Settings) -> BoxFit | None:
    """Measure how well a sample of the boxes suits the largest size and the anchors as used."""
    total, view = len(data.labels), settings.pixel_view
    sample = np.linspace(0, total - 1, min(total, _FIT_SAMPLE)).round().astype(np.int64)
    sample = sample[np.array(settings.kept_kinds)[data.kinds[sample]]]
    if not len(sample):
        return None
    sizes = data.sizes[data.offsets.searchsorted(sample, "right") - 1]
    boxes = to_input(data.xyxy[sample], sample, np.arange(len(sizes)), sizes, view, settings.resize)
    no_anchor = 0.0
    if isinstance(settings.anchors, dict):
        anchor_w, anchor_h = np.concatenate(list(settings.anchors.values())).T[:, :, None]
        no_anchor = np.mean(~shapes_alike(boxes.w, boxes.h, anchor_w, anchor_h).any(axis=0))
    return BoxFit(view.name, float(np.mean(boxes.w * boxes.h < SMALL_SIDE**2)), float(no_anchor))
