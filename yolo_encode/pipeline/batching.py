"""Cutting a dataset into batches of bounded memory, and encoding them."""

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_encode.core.annotations import BoxColumns
from yolo_encode.core.geometry import to_input
from yolo_encode.core.summary import Fate
from yolo_encode.core.views import View
from yolo_encode.encoders.encoder import Encoder, encode
from yolo_encode.encoders.rows import Rows
from yolo_encode.pipeline.devices import Device
from yolo_encode.store.chunks import BLOCK_BYTES, Chunks, dense_chunks
from yolo_encode.store.options import Settings
from yolo_encode.support.arrays import groups, on_device, to_host
from yolo_encode.support.parallel import in_threads

# (Box, anchor) pairs in a batch: a CPU is fastest within its caches, and a GPU with few launches.
CPU_PAIRS = 1 << 17
GPU_PAIRS = 1 << 21
_MAX_IMAGES = 1 << 13  # leaves a claim enough bits for its box

Span = tuple[int, int]
"""The images from the first index up to the second."""


class EncodedBatch(NamedTuple):
    """The targets of a span of images in one view, on the host."""

    rows: Rows
    fate: NDArray[np.uint8]  # for every box, kept or not
    chunks: Chunks | None


@dataclass(frozen=True)
class Job:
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
        image = groups(offsets, total)
        columns = [x.take(kept, axis=0) for x in (data.xyxy[part], data.labels[part], image)]
        xyxy, label, image, sizes = (on_device(x, gpu) for x in (*columns, data.sizes[start:stop]))
        boxes = to_input(xyxy, label, image, sizes, view, self.settings.resize)
        rows, kept_fate = encode(self.encoder.grid(view.size), boxes, stop - start)
        fate = np.full(total, Fate.LEFT_OUT, np.uint8)
        fate[kept] = to_host(kept_fate)
        on_host = Rows(rows.grid, to_host(rows.table), to_host(rows.offsets))
        return EncodedBatch(on_host, fate, dense_chunks(rows) if self.dense else None)
