"""Encoding a whole dataset, in batches of bounded memory."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from yolo_encode.encoders.encoder import Encoder, encode
from yolo_encode.model.annotations import BoxColumns
from yolo_encode.model.fates import Fate
from yolo_encode.model.geometry import to_input
from yolo_encode.model.views import View
from yolo_encode.pipeline.devices import Device
from yolo_encode.store.chunks import BLOCK_BYTES, dense_chunks
from yolo_encode.store.settings import Settings
from yolo_encode.store.writing import Encoded
from yolo_encode.support.arrays import groups, on_device, to_numpy
from yolo_encode.support.parallel import in_threads

# (Box, anchor) pairs in a batch: a CPU is fastest within its caches, and a GPU with few launches.
CPU_PAIRS = 1 << 16
GPU_PAIRS = 1 << 21
_MOST_IMAGES = 1 << 13  # leaves a claim enough bits for its box


@dataclass(frozen=True)
class Job:
    data: BoxColumns
    encoder: Encoder
    device: Device
    kept_kinds: Sequence[bool]
    resize: str
    dense: bool = False

    @classmethod
    def of(cls, data: BoxColumns, classes: int, settings: Settings, device: Device) -> "Job":
        encoder = Encoder(classes, settings)
        return cls(data, encoder, device, settings.kept_kinds, settings.resize, settings.dense)

    def spans(self, view: View) -> list[tuple[int, int]]:
        """Ranges of images that each cost about one batch."""
        grid, offsets = self.encoder.grid(view.size), self.data.offsets
        anchors = sum(level.depth for level in grid.levels)
        # The cost is counted in rows. An image without boxes still has a dense chunk at each
        # stride, in which ten runs of zeros take as many bytes as one row.
        runs = 4 * grid.slots * grid.channels // BLOCK_BYTES if self.dense else 0
        cost = offsets * anchors + np.arange(len(offsets)) * (len(grid.levels) + runs // 10)
        most = GPU_PAIRS if self.device.wait() else CPU_PAIRS
        cuts = np.searchsorted(cost, np.arange(most, cost[-1], most)).tolist()
        images = len(offsets) - 1
        return list(pairwise(sorted({*range(0, images, _MOST_IMAGES), *cuts, images})))

    def batches(
        self, view: View, spans: Sequence[tuple[int, int]], threads: int | None = None
    ) -> Generator[Encoded]:
        def encoded(span: tuple[int, int]) -> Encoded:
            return self.device.run(lambda gpu: self._encode(view, *span, gpu))

        return in_threads(encoded, spans, threads)

    def _encode(self, view: View, start: int, stop: int, gpu: Any) -> Encoded:
        data = self.data
        offsets = data.offsets[start : stop + 1]
        own = slice(offsets[0], offsets[-1])
        kept = np.flatnonzero(data.kept(self.kept_kinds, own))
        image = groups(offsets, own.stop - own.start)
        columns = [x.take(kept, axis=0) for x in (data.xyxy[own], data.labels[own], image)]
        xyxy, label, image, sizes = (on_device(x, gpu) for x in (*columns, data.sizes[start:stop]))
        boxes = to_input(xyxy, label, image, sizes, view, self.resize)
        rows, outcome = encode(self.encoder.grid(view.size), boxes, stop - start)
        fate = np.full(own.stop - own.start, Fate.LEFT_OUT, np.uint8)
        fate[kept] = to_numpy(outcome)
        return Encoded(rows.numpy(), fate, dense_chunks(rows) if self.dense else None)
