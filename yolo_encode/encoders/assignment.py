"""Target assignment: which slots each box claims, and which box wins each slot.

A claim is one int64 that holds, from the top: image, slot, priority, box. So a plain sort brings
the claims on a slot together with the winner last, the same way on every device. An indexed write
with repeated indices would not be deterministic on CUDA.

Shapes: M boxes, A anchors over all strides, L levels (strides).
"""

from collections.abc import Callable
from functools import cached_property

from yolo_encode.core.geometry import Boxes, shape_iou, shapes_alike
from yolo_encode.core.grid import Grid
from yolo_encode.encoders.options import EncodeOptions
from yolo_encode.encoders.tables import tables
from yolo_encode.support.arrays import Array, device_of, namespace
from yolo_encode.support.errors import UsageError

IGNORE, PLAIN, MATCHED = range(3)
"""Priorities. A claim beats every claim of a lower one."""


class Claims:
    """Packs, unpacks and ranks the claims of one batch."""

    def __init__(self, grid: Grid, boxes: Boxes, images: int) -> None:
        self.grid, self.boxes, self.images = grid, boxes, images
        self.xp, self.device = namespace(boxes.cx), boxes.cx.device
        self.tables = tables(grid, device_of(boxes.cx))
        self._priority_shift = len(boxes.cx).bit_length()
        self._slot_shift = self._priority_shift + 2
        self._image_shift = self._slot_shift + grid.slots.bit_length()
        if self._image_shift + images.bit_length() > 63:
            raise UsageError("This batch has too many images and boxes. Encode it in parts.")
        self.box_indices = self.xp.arange(len(boxes.cx), device=self.device)
        stride = self.tables.levels.stride[:, None]
        self.centres = boxes.cx / stride, boxes.cy / stride  # float64 [L, M], in cells

    @cached_property
    def pairs(self) -> Array:
        """`[A, M]`: each box's plain claim on each anchor of the cell that holds its centre."""
        xp, levels, anchors = self.xp, self.tables.levels, self.tables.anchors
        col, row = (xp.astype(centre, xp.int64) for centre in self.centres)  # never negative
        slot = (row * levels.cols[:, None] + col) * levels.depth[:, None] + levels.first[:, None]
        image = self.boxes.image << self._image_shift
        cells = self.move(image | (PLAIN << self._priority_shift) | self.box_indices, slot)
        return self.move(cells[anchors.level], anchors.rank[:, None])

    @cached_property
    def iou(self) -> Array:
        """float64 `[A, M]`: the IoU of each anchor's shape with each box's."""
        anchors = self.tables.anchors
        return shape_iou(self.boxes.w, self.boxes.h, anchors.w[:, None], anchors.h[:, None])

    def move(self, claims: Array, slots: Array) -> Array:
        return claims + slots * (1 << self._slot_shift)

    def with_priority(self, claims: Array, priority: int) -> Array:
        return (claims & ~(0b11 << self._priority_shift)) | (priority << self._priority_shift)

    def box(self, claims: Array) -> Array:
        return claims & ((1 << self._priority_shift) - 1)

    def priority(self, claims: Array) -> Array:
        return (claims >> self._priority_shift) & 0b11

    def slot(self, claims: Array) -> Array:
        return (claims & ((1 << self._image_shift) - 1)) >> self._slot_shift

    def anchor(self, claims: Array) -> Array:
        return self.tables.slot_anchor[self.slot(claims)]

    def offsets(self, ordered: Array) -> Array:
        """Find where each image's claims start, as `[images + 1]`."""
        starts = self.xp.arange(self.images + 1, device=self.device) << self._image_shift
        return self.xp.searchsorted(ordered, starts)

    def rank(self, claims: Array, by_iou: bool) -> tuple[Array, Array]:
        """Sort the claims by slot, and mark the one that wins each slot.

        The highest priority wins, then the highest IoU if `by_iou`, and then the later box.
        """
        xp = self.xp
        ordered = xp.sort(claims, stable=False)
        slot = ordered >> self._slot_shift
        wins = xp.ones_like(slot, dtype=xp.bool)
        wins[:-1] = slot[1:] != slot[:-1]
        if by_iou:
            self._break_ties_by_iou(ordered, xp.nonzero(~wins)[0])
        return ordered, wins

    def _break_ties_by_iou(self, ordered: Array, losers: Array) -> None:
        """Reorder the few claims that share a slot and a priority, as stable sorts are slow."""
        xp, shift = self.xp, self._priority_shift
        tied = losers[ordered[losers] >> shift == ordered[losers + 1] >> shift]
        if len(tied):
            is_rival = xp.zeros_like(ordered, dtype=xp.bool)
            is_rival[tied], is_rival[tied + 1] = True, True
            positions = xp.nonzero(is_rival)[0]
            rivals = ordered[positions]
            iou = self.iou[self.anchor(rivals), self.box(rivals)]
            rivals = rivals[xp.argsort(iou, stable=True)]
            ordered[positions] = rivals[xp.argsort(rivals >> shift, stable=True)]


def _first_best(iou: Array) -> Array:
    """Compute `argmax(iou, axis=0)`, for which NumPy takes five times as long."""
    xp, anchors = namespace(iou), len(iou)
    countdown = xp.arange(anchors, 0, -1, dtype=xp.uint8, device=iou.device)[:, None]
    return anchors - xp.astype(xp.max((iou == xp.max(iou, axis=0)) * countdown, axis=0), xp.int64)


def all_anchors(claims: Claims, options: EncodeOptions) -> Array:
    """Claim every anchor of the box's cell at each stride."""
    return claims.pairs.ravel()


def best_anchor(claims: Claims, options: EncodeOptions) -> Array:
    """Claim the anchor of highest IoU, or the first of several, as YOLOv3 does."""
    return claims.pairs[_first_best(claims.iou), claims.box_indices]


def best_at_each_stride(claims: Claims, options: EncodeOptions) -> Array:
    """Claim the anchor of highest IoU at each stride, or the first of several."""
    xp, claimed, first = claims.xp, [], 0
    for level in claims.grid.levels:
        best = first + _first_best(claims.iou[first : first + level.depth])
        claimed.append(claims.pairs[best, claims.box_indices])
        first += level.depth
    return xp.concat(claimed)


def best_and_close_anchors(claims: Claims, options: EncodeOptions) -> Array:
    """Claim the best anchor and all above an IoU, as YOLOv4 does. A repeated claim is harmless."""
    close = claims.pairs[claims.iou > options.assign_iou]
    return claims.xp.concat([best_anchor(claims, options), close])


def similar_anchors(claims: Claims, options: EncodeOptions) -> Array:
    """Claim anchors of like shape in the box's cell and the two nearest, as YOLOv5 does."""
    xp, levels, anchors = claims.xp, claims.tables.levels, claims.tables.anchors
    alike = shapes_alike(claims.boxes.w, claims.boxes.h, anchors.w[:, None], anchors.h[:, None])
    anchor, box = xp.nonzero(alike)
    central, level = claims.pairs[anchor, box], anchors.level[anchor]

    def neighbour(centre: Array, cells: Array, slots_per_step: Array) -> Array:
        # Without a near neighbour the step is 0, which repeats the central claim.
        offset = centre - xp.floor(centre)
        before = (offset < 0.5) & (centre > 1)
        after = (offset > 0.5) & (centre < cells[:, None] - 1)
        step = xp.astype(after, xp.int64) - xp.astype(before, xp.int64)
        return claims.move(central, (step * slots_per_step[:, None])[level, box])

    x, y = claims.centres
    beside = neighbour(x, levels.cols, levels.depth)
    above_or_below = neighbour(y, levels.rows, levels.depth * levels.cols)
    return xp.concat([central, beside, above_or_below])


RULES: dict[str, Callable[[Claims, EncodeOptions], Array]] = {
    "all": all_anchors,
    "best": best_anchor,
    "each": best_at_each_stride,
    "iou": best_and_close_anchors,
    "ratio": similar_anchors,
}


def assign(claims: Claims, options: EncodeOptions) -> tuple[Array, Array]:
    """Return the winning claim on each slot, in order, and all claims that the rule made."""
    match = options.collisions == "match"
    claimed = RULES[options.assign or "all"](claims, options)  # v1 has one slot in a cell
    candidates = [claimed]
    if match and options.assign == "best":
        candidates = [match_boxes(claims, claimed)]
    elif match:
        candidates.append(match_boxes(claims, best_anchor(claims, options)))
    if options.ignore_iou is not None:
        close = claims.pairs[claims.iou > options.ignore_iou]
        candidates.append(claims.with_priority(close, IGNORE))
    ordered, wins = claims.rank(claims.xp.concat(candidates), by_iou=match)
    return ordered[wins], claimed


def match_boxes(claims: Claims, best: Array) -> Array:
    """Give each box one slot wherever there is room, as if all pairs were taken by falling IoU.

    Boxes and slots both rank their pairs by that one order, so there is only one stable matching.
    Gale-Shapley rounds find it: each box starts with its claim in `best`, and proposes to its next
    anchor whenever it is beaten.
    """
    xp, proposals = claims.xp, best
    untried = xp.asarray(claims.iou, copy=True)
    while True:
        ordered, wins = claims.rank(proposals, by_iou=True)
        beaten = ordered[~wins]
        if not len(beaten):
            return claims.with_priority(ordered, MATCHED)
        box = claims.box(beaten)
        untried[claims.anchor(beaten), box] = -1
        anchor = xp.argmax(untried[:, box], axis=0)
        has_next = untried[anchor, box] >= 0
        proposals = xp.concat([ordered[wins], claims.pairs[anchor, box][has_next]])
