"""Panels of what the Loader gives: `show --augment`."""

from collections.abc import Sequence

import numpy as np

from yolo_encode.core.annotations import Kind
from yolo_encode.encoders.encoder import encode
from yolo_encode.encoders.rows import Rows
from yolo_encode.inspection.panel import Painter, Panel
from yolo_encode.support.files import Paths
from yolo_encode.training.augmentation.params import Augment
from yolo_encode.training.loader import Loader


def augmented_panels(
    using: Painter, indices: Sequence[int], images: Paths | None, seed: int
) -> list[Panel]:
    """The images as one batch, with the default augmentation."""
    (batch,) = Loader(
        using.cache,
        len(indices),
        augment=Augment(),
        seed=seed,
        images=images,
        indices=indices,
        shuffle=False,
    )
    rows, boxes = batch.rows.numpy(), batch.boxes.numpy().centred()
    _, fates = encode(rows.grid, boxes, len(rows))
    kinds, panels = np.full_like(fates, Kind.PLAIN), []
    for place, index in enumerate(indices):
        first, last = rows.offsets[place : place + 2]
        own_rows = Rows(rows.grid, rows.table[first:last], np.array([0, last - first]))
        pixels, own = batch.images[place].permute(1, 2, 0).numpy(), boxes.image == place
        picture, counts = using.drawn(pixels, own_rows, boxes.take(own), fates[own], kinds[own])
        panels.append(Panel(picture, f"with {using.title(index)}", counts, None))
    return panels
