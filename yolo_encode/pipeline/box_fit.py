"""How well a dataset's boxes suit the input size and the anchors, for the summary's warnings."""

import numpy as np

from yolo_encode.core.annotations import BoxColumns
from yolo_encode.core.geometry import shapes_alike, to_input
from yolo_encode.core.summary import SMALL_SIDE, BoxFit
from yolo_encode.store.options import Settings

_SAMPLE = 10_000  # boxes, which give a fraction to about 1%


def measure_fit(data: BoxColumns, settings: Settings) -> BoxFit | None:
    """Measure boxes from all through the dataset, at the largest size and the anchors as used."""
    total, view = len(data.labels), settings.pixel_view
    sample = np.linspace(0, total - 1, min(total, _SAMPLE)).round().astype(np.int64)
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
