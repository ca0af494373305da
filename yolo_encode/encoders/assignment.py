"""Which slots a box claims, and which it gets. A rule is one function in `RULES`."""

from collections.abc import Callable

from yolo_encode.arrays import Array
from yolo_encode.encoders.claims import HOME, IGNORE, Claims

RATIO_LIMIT = 4


def every_anchor(batch: Claims) -> Array:
    return batch.xp.reshape(batch.own_cell, (-1,))


def best_anchor(batch: Claims) -> Array:
    """YOLOv3's rule. `argmax` takes the lowest anchor on a tie."""
    return batch.own_cell[batch.xp.argmax(batch.iou, axis=0), batch.numbers]


def similar_anchors(batch: Claims) -> Array:
    """YOLOv5's rule: anchors of like shape, at the box's cell and its two nearest neighbours."""
    xp, levels, anchors = batch.xp, batch.tables.levels, batch.tables.anchors

    def alike(side: Array, anchor_side: Array) -> Array:
        other = anchor_side[:, None]
        return xp.maximum(side / other, other / side) < RATIO_LIMIT

    anchor, box = xp.nonzero(alike(batch.boxes.w, anchors.w) & alike(batch.boxes.h, anchors.h))
    own, level = batch.own_cell[anchor, box], anchors.level[anchor]

    def neighbour(centre: Array, cells: Array, slots_a_step: Array) -> Array:
        """Without a near neighbour the step is 0, and repeating a claim changes nothing."""
        within = centre - xp.floor(centre)
        before = (within < 0.5) & (centre > 1)
        after = (within > 0.5) & (centre < cells[:, None] - 1)
        step = xp.astype(after, xp.int64) - xp.astype(before, xp.int64)
        return batch.moved(own, (step * slots_a_step[:, None])[level, box])

    x, y = batch.centres
    beside = neighbour(x, levels.cols, levels.depth)
    above_or_below = neighbour(y, levels.rows, levels.depth * levels.cols)
    return xp.concat([own, beside, above_or_below])


RULES: dict[str, Callable[[Claims], Array]] = {
    "all": every_anchor,
    "best": best_anchor,
    "ratio": similar_anchors,
}


def homes(batch: Claims) -> Array:
    """A slot for each box wherever there is room, as if all pairs were taken by falling IoU.

    Boxes and slots both rank their pairs by that one order, so there is only one stable matching,
    and rounds of proposals find it without going through the pairs one by one.
    """
    xp = batch.xp
    untried = xp.asarray(batch.iou, copy=True)
    held, seeking = batch.numbers[:0], batch.numbers
    while len(seeking):
        anchor = xp.argmax(untried[:, seeking], axis=0)
        left = untried[anchor, seeking] >= 0
        anchor, seeking = anchor[left], seeking[left]
        untried[anchor, seeking] = -1
        held, beaten = batch.best_wins(xp.concat([held, batch.own_cell[anchor, seeking]]))
        seeking = batch.box(beaten)
    return batch.with_strength(held, HOME)


def assign(
    batch: Claims, rule: str, collisions: str, ignore_iou: float | None
) -> tuple[Array, Array]:
    """The winning claim on each slot, in order, and every claim that the rule made."""
    claimed = RULES[rule](batch)
    if collisions == "last":
        entries = [claimed]
    elif rule == "best":
        entries = [homes(batch)]
    else:
        entries = [homes(batch), batch.best_wins(claimed)[0]]
    if ignore_iou is not None:
        entries.append(batch.with_strength(batch.own_cell[batch.iou > ignore_iou], IGNORE))
    return batch.last_wins(batch.xp.concat(entries)), claimed
