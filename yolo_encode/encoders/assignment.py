"""Which slots a box claims, and which it gets. A rule is one function in `RULES`."""

from collections.abc import Callable

from yolo_encode.encoders.claims import HOME, IGNORE, Claims
from yolo_encode.encoders.settings import Encoding
from yolo_encode.model.geometry import shapes_alike
from yolo_encode.support.arrays import Array


def every_anchor(claims: Claims, rules: Encoding) -> Array:
    return claims.xp.reshape(claims.own_cell, (-1,))


def best_anchor(claims: Claims, rules: Encoding) -> Array:
    """YOLOv3's rule. `argmax` takes the lowest anchor on a tie."""
    return claims.own_cell[claims.xp.argmax(claims.iou, axis=0), claims.numbers]


def best_at_each_stride(claims: Claims, rules: Encoding) -> Array:
    xp, claimed, first = claims.xp, [], 0
    for level in claims.grid.levels:
        best = first + xp.argmax(claims.iou[first : first + level.depth], axis=0)
        claimed.append(claims.own_cell[best, claims.numbers])
        first += level.depth
    return xp.concat(claimed)


def best_and_close_anchors(claims: Claims, rules: Encoding) -> Array:
    """YOLOv4's rule. Repeating the best anchor's claim changes nothing."""
    close = claims.own_cell[claims.iou > rules.assign_iou]
    return claims.xp.concat([best_anchor(claims, rules), close])


def similar_anchors(claims: Claims, rules: Encoding) -> Array:
    """YOLOv5's rule: anchors of like shape, at the box's cell and its two nearest neighbours."""
    xp, levels, anchors = claims.xp, claims.tables.levels, claims.tables.anchors
    alike = shapes_alike(claims.boxes.w, claims.boxes.h, anchors.w[:, None], anchors.h[:, None])
    anchor, box = xp.nonzero(alike)
    own, level = claims.own_cell[anchor, box], anchors.level[anchor]

    def neighbour(centre: Array, cells: Array, slots_a_step: Array) -> Array:
        """Without a near neighbour the step is 0, and repeating a claim changes nothing."""
        within = centre - xp.floor(centre)
        before = (within < 0.5) & (centre > 1)
        after = (within > 0.5) & (centre < cells[:, None] - 1)
        step = xp.astype(after, xp.int64) - xp.astype(before, xp.int64)
        return claims.moved(own, (step * slots_a_step[:, None])[level, box])

    x, y = claims.centres
    beside = neighbour(x, levels.cols, levels.depth)
    above_or_below = neighbour(y, levels.rows, levels.depth * levels.cols)
    return xp.concat([own, beside, above_or_below])


RULES: dict[str, Callable[[Claims, Encoding], Array]] = {
    "all": every_anchor,
    "best": best_anchor,
    "each": best_at_each_stride,
    "iou": best_and_close_anchors,
    "ratio": similar_anchors,
}


def homes(claims: Claims) -> Array:
    """A slot for each box wherever there is room, as if all pairs were taken by falling IoU.

    Boxes and slots both rank their pairs by that one order, so there is only one stable matching,
    and rounds of proposals find it without going through the pairs one by one.
    """
    xp = claims.xp
    untried = xp.asarray(claims.iou, copy=True)
    held, seeking = claims.numbers[:0], claims.numbers
    while len(seeking):
        anchor = xp.argmax(untried[:, seeking], axis=0)
        left = untried[anchor, seeking] >= 0
        anchor, seeking = anchor[left], seeking[left]
        untried[anchor, seeking] = -1
        held, beaten = claims.best_wins(xp.concat([held, claims.own_cell[anchor, seeking]]))
        seeking = claims.box(beaten)
    return claims.with_strength(held, HOME)


def assign(claims: Claims, rules: Encoding) -> tuple[Array, Array]:
    """The winning claim on each slot, in order, and every claim that the rule made."""
    assert rules.assign
    claimed = RULES[rules.assign](claims, rules)
    if rules.collisions == "last":
        entries = [claimed]
    elif rules.assign == "best":
        entries = [homes(claims)]
    else:
        entries = [homes(claims), claims.best_wins(claimed)[0]]
    if rules.ignore_iou is not None:
        near_misses = claims.own_cell[claims.iou > rules.ignore_iou]
        entries.append(claims.with_strength(near_misses, IGNORE))
    return claims.last_wins(claims.xp.concat(entries)), claimed
