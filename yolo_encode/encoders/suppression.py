"""Non-maximum suppression for a whole batch at once, on NumPy or torch."""

from yolo_encode.support.arrays import Array, namespace

_STEPS_A_LOOK = 8  # a look at which images are finished has to wait for the GPU


def nms(xyxy: Array, labels: Array, alive: Array, limit: float, most: int) -> Array:
    """bool `[B, K]`: up to `most` boxes an image that no earlier kept box of their class overlaps.

    Args:
        xyxy: `[B, K, 4]`, each image's boxes from the best down.
        labels: `[B, K]`.
        alive: bool `[B, K]`, False for padding.
        limit: The most IoU that two kept boxes of one class may have.
        most: Each step keeps one more box in every image, so this is the most steps.
    """
    xp = namespace(xyxy)
    x1, y1, x2, y2 = (xyxy[..., corner] for corner in range(4))
    boxes = xp.stack([x1, y1, x2, y2, (x2 - x1) * (y2 - y1), xp.astype(labels, xyxy.dtype)])
    kept, alive = xp.zeros_like(alive), xp.asarray(alive, copy=True)
    images = rows = xp.arange(len(alive), device=alive.device)
    zero = xp.zeros(1, dtype=xyxy.dtype, device=alive.device)
    for step in range(min(most, alive.shape[1])):
        if step % _STEPS_A_LOOK == 0:
            busy = xp.nonzero(xp.any(alive, axis=1))[0]
            if not len(busy):
                break
            if len(busy) < len(rows):
                images, rows = images[busy], rows[: len(busy)]
                alive, boxes = alive[busy], xp.take(boxes, busy, axis=1)
        first = alive.view(xp.uint8).argmax(1)  # torch has no argmax of booleans
        kept[images, first] |= alive[rows, first]
        best = boxes[:, rows, first, None]
        sides = xp.minimum(boxes[2:4], best[2:4]) - xp.maximum(boxes[:2], best[:2])
        sides = xp.maximum(sides, zero)
        shared = sides[0] * sides[1]
        alive &= (boxes[5] != best[5]) | (shared <= limit * (boxes[4] + best[4] - shared))
        alive[rows, first] = False
    return kept
