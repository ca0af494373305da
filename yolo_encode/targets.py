"""Encoding a whole dataset, in batches of bounded memory."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from yolo_encode.annotations import BoxColumns, is_kept
from yolo_encode.arrays import groups, on_device, to_numpy
from yolo_encode.devices import Device
from yolo_encode.encoders.encoder import Encoder, Fate
from yolo_encode.geometry import to_input
from yolo_encode.parallel import in_threads
from yolo_encode.store.chunks import BLOCK_BYTES, Batch, dense_chunks
from yolo_encode.views import View

# (Box, anchor) pairs in a batch: a CPU is fastest within its caches, and a GPU with few launches.
CPU_PAIRS = 1 << 16
GPU_PAIRS = 1 << 21
_MOST_IMAGES = 1 << 13  # leaves a claim enough bits for its box


@dataclass(frozen=True)
class Job:
    data: BoxColumns
    encoder: Encoder
    device: Device
    dense: bool = False

    def spans(self, view: View) -> list[tuple[int, int]]:
        """Ranges of images that each cost about one batch."""
        grid, offsets = self.encoder.grid(view.size), self.data.offsets
        anchors = sum(level.depth for level in grid.levels)
        # Even an empty image has frames, whose runs of zeros take a word each; a row takes ten.
        runs = 4 * grid.slots * grid.channels // BLOCK_BYTES if self.dense else 0
        cost = offsets * anchors + np.arange(len(offsets)) * (len(grid.levels) + runs // 10)
        most = GPU_PAIRS if self.device.wait() else CPU_PAIRS
        cuts = np.searchsorted(cost, np.arange(most, cost[-1], most)).tolist()
        images = len(offsets) - 1
        return list(pairwise(sorted({*range(0, images, _MOST_IMAGES), *cuts, images})))

    def batches(
        self, view: View, spans: Sequence[tuple[int, int]], threads: int | None = None
    ) -> Generator[Batch]:
        def encoded(span: tuple[int, int]) -> Batch:
            return self.device.run(lambda gpu: self._encode(view, *span, gpu))

        return in_threads(encoded, spans, threads)

    def _encode(self, view: View, start: int, stop: int, gpu: Any) -> Batch:
        data, settings = self.data, self.encoder.settings
        offsets = data.offsets[start : stop + 1]
        own = slice(offsets[0], offsets[-1])
        kept = np.flatnonzero(is_kept(data.kinds[own], settings))
        image = groups(offsets, own.stop - own.start)
        columns = [x.take(kept, axis=0) for x in (data.xyxy[own], data.labels[own], image)]
        xyxy, label, image, sizes = (on_device(x, gpu) for x in (*columns, data.sizes[start:stop]))
        boxes = to_input(xyxy, label, image, sizes, view, settings.resize)
        rows, outcome = self.encoder.encode(self.encoder.grid(view.size), boxes, stop - start)
        fate = np.full(own.stop - own.start, Fate.LEFT_OUT, np.uint8)
        fate[kept] = to_numpy(outcome)
        return Batch(rows.numpy(), fate, dense_chunks(rows) if self.dense else None)
