"""Which slots a box claims, and which it gets. A rule is one function in `RULES`.

The default, `all`, has a quicker path of its own.
"""

from collections.abc import Callable

from yolo_encode.core.geometry import shapes_alike
from yolo_encode.encoders.claims import HOME, IGNORE, Claims, listed_once
from yolo_encode.encoders.options import EncodeOptions
from yolo_encode.support.arrays import Array


def best_anchor(claims: Claims, rules: EncodeOptions) -> Array:
    """YOLOv3's rule."""
    return claims.best(claims.numbers)


def best_at_each_stride(claims: Claims, rules: EncodeOptions) -> Array:
    """The anchor of highest IoU at each stride, the lowest on a tie."""
    xp, claimed, first = claims.xp, [], 0
    for level in claims.grid.levels:
        best = first + xp.argmax(claims.iou[first : first + level.depth], axis=0)
        claimed.append(claims.own_cell(best, claims.numbers))
        first += level.depth
    return xp.concat(claimed)


def best_and_close_anchors(claims: Claims, rules: EncodeOptions) -> Array:
    """YOLOv4's rule. Repeating the best anchor's claim changes nothing."""
    return claims.xp.concat([best_anchor(claims, rules), claims.above(rules.assign_iou)])


def similar_anchors(claims: Claims, rules: EncodeOptions) -> Array:
    """YOLOv5's rule: anchors of like shape, at the box's cell and its two nearest neighbours."""
    xp, levels, anchors = claims.xp, claims.tables.levels, claims.tables.anchors
    alike = shapes_alike(claims.boxes.w, claims.boxes.h, anchors.w[:, None], anchors.h[:, None])
    anchor, box = xp.nonzero(alike)
    own, level = claims.own_cell(anchor, box), anchors.level[anchor]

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


RULES: dict[str, Callable[[Claims, EncodeOptions], Array]] = {
    "best": best_anchor,
    "each": best_at_each_stride,
    "iou": best_and_close_anchors,
    "ratio": similar_anchors,
}


def assign(claims: Claims, rules: EncodeOptions) -> tuple[Array, Array]:
    """The winning claim on each slot, in order, and a claim of every box that made any."""
    assert rules.assign
    match = rules.collisions == "match"
    if rules.assign == "all":
        return every_anchor(claims, match), claims.cells[0]
    claimed = RULES[rules.assign](claims, rules)
    if not match:
        entries = [claimed]
    elif rules.assign == "best":
        entries = [homes(claims, claimed)]
    else:
        entries = [homes(claims, best_anchor(claims, rules)), claimed]
    if rules.ignore_iou is not None:
        entries.append(claims.with_strength(claims.above(rules.ignore_iou), IGNORE))
    ordered, wins = claims.ranked(claims.xp.concat(entries), by_iou=match)
    return ordered[wins], claimed


def every_anchor(claims: Claims, match: bool) -> Array:
    """The winners under `all`. It claims whole cells, so there are fewer claims to sort.

    Each cell first goes to its last box. Few cells have several, and only those need matching.
    """
    xp = claims.xp
    cells, wins = claims.ranked(claims.cells.ravel(), by_iou=False)
    winners = claims.whole_cells(cells[wins])
    beaten = xp.nonzero(~wins)[0]
    if match and len(beaten):
        shared = cells[listed_once(cells, beaten, beaten + 1)]
        crowded = listed_once(claims.numbers, claims.box(shared))
        entries = [homes(claims, claims.best(crowded)), claims.whole_cells(shared)]
        ordered, wins = claims.ranked(xp.concat(entries), by_iou=True)
        matched = ordered[wins]
        # The weakest claim on a slot sorts just before the one that holds the slot now.
        winners[xp.searchsorted(winners, claims.with_strength(matched, IGNORE))] = matched
    return winners


def homes(claims: Claims, best: Array) -> Array:
    """A slot for each box wherever there is room, as if all pairs were taken by falling IoU.

    Boxes and slots both rank their pairs by that one order, so there is only one stable matching.
    Rounds of proposals find it: each box starts with its claim in `best`, and tries its next
    anchor whenever it is beaten.
    """
    xp, proposals = claims.xp, best
    untried = xp.asarray(claims.iou, copy=True)
    while True:
        ordered, wins = claims.ranked(proposals, by_iou=True)
        beaten = ordered[~wins]
        if not len(beaten):
            return claims.with_strength(ordered, HOME)
        seeking = claims.box(beaten)
        untried[claims.anchor(beaten), seeking] = -1
        anchor = xp.argmax(untried[:, seeking], axis=0)
        left = untried[anchor, seeking] >= 0
        proposals = xp.concat([ordered[wins], claims.own_cell(anchor, seeking)[left]])
