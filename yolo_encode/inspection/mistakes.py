"""Labels that are probably wrong."""

import numpy as np

from yolo_encode.core.annotations import BoxColumns, Kind
from yolo_encode.inspection.overlaps import Overlaps, Places, blocks, overlapping
from yolo_encode.support.arrays import groups
from yolo_encode.support.parallel import in_threads

DOUBLE_IOU = 0.8
FEW_BOXES = 10


def doubles(boxes: BoxColumns) -> Overlaps:
    """Boxes that nearly coincide with an earlier one, beside the nearest such. Closest first."""

    def of_block(images: slice) -> Overlaps:
        offsets = boxes.offsets[images.start : images.stop + 1]
        own = np.arange(offsets[0], offsets[-1])
        is_object = boxes.kinds[own] != Kind.CROWD  # a crowd is meant to lie on other boxes
        own, image = own[is_object], groups(offsets, len(own))[is_object]
        first, second, iou = overlapping(boxes.xyxy[own].T.copy(), image, DOUBLE_IOU)
        earlier, later = own[np.minimum(first, second)], own[np.maximum(first, second)]
        order = np.argsort(-iou, stable=True)
        nearest = order[np.unique(later[order], return_index=True)[1]]
        return Overlaps(earlier[nearest], later[nearest], iou[nearest])

    parts = in_threads(of_block, blocks(np.diff(boxes.offsets)))
    first, second, iou = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(-iou, stable=True)
    return Overlaps(first[order], second[order], iou[order])


def rare_classes(boxes_of_classes: Places) -> list[int]:
    """The labels with very few boxes but not none, fewest first. In a tiny set, few is usual."""
    few = min(FEW_BOXES, boxes_of_classes.max(initial=0) / 2)
    order = np.argsort(boxes_of_classes, stable=True).tolist()
    return [label for label in order if 0 < boxes_of_classes[label] < few]
