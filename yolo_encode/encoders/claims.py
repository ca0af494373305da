"""Claims of boxes on slots, and who wins a slot.

A claim is one int64 that holds, from the top: image, slot, strength, box. So a plain sort brings
the claims on a slot together with the winner last, the same way on every device. An indexed write
with repeated indices would not be deterministic on CUDA.
"""

from functools import cached_property

from yolo_encode.core.geometry import Boxes, shape_iou
from yolo_encode.core.grid import Grid
from yolo_encode.encoders.tables import tables
from yolo_encode.support.arrays import Array, device_of, namespace
from yolo_encode.support.errors import UsageError

IGNORE, PLAIN, HOME = range(3)
"""Strengths. A stronger claim beats every weaker one."""


class Claims:
    """Makes, reads and settles the claims of one batch."""

    def __init__(self, grid: Grid, boxes: Boxes, images: int) -> None:
        self.grid, self.boxes, self.images = grid, boxes, images
        self.xp, self.device = namespace(boxes.cx), boxes.cx.device
        self.tables = tables(grid, device_of(boxes.cx))
        self._strength_shift = len(boxes.cx).bit_length()
        self._slot_shift = self._strength_shift + 2
        self._image_shift = self._slot_shift + grid.slots.bit_length()
        if self._image_shift + images.bit_length() > 63:
            raise UsageError("This batch has too many images and boxes. Encode it in parts.")
        self.numbers = self.xp.arange(len(boxes.cx), device=self.device)
        stride = self.tables.levels.stride[:, None]
        self.centres = boxes.cx / stride, boxes.cy / stride  # float64 [L, M], in cells
        self.cells = self._first_slots()

    def _first_slots(self) -> Array:
        """`[L, M]`: each box's plain claim on the first slot of its own cell, at each level."""
        xp, levels = self.xp, self.tables.levels
        col, row = (xp.astype(centre, xp.int64) for centre in self.centres)  # never negative
        slot = (row * levels.cols[:, None] + col) * levels.depth[:, None] + levels.first[:, None]
        image = self.boxes.image << self._image_shift
        return self.moved(image | (PLAIN << self._strength_shift) | self.numbers, slot)

    @cached_property
    def iou(self) -> Array:
        """float64 `[A, M]`."""
        anchors = self.tables.anchors
        return shape_iou(self.boxes.w, self.boxes.h, anchors.w[:, None], anchors.h[:, None])

    def own_cell(self, anchor: Array, box: Array) -> Array:
        """The plain claims of these boxes on these anchors, each at the box's own cell."""
        anchors = self.tables.anchors
        return self.moved(self.cells[anchors.level[anchor], box], anchors.rank[anchor])

    def best(self, box: Array) -> Array:
        """The claims of these boxes on their anchors of highest IoU, the lowest on a tie."""
        return self.own_cell(self.xp.argmax(self.iou.T[box], axis=1), box)

    def above(self, iou: float | None) -> Array:
        """Every box's claims at its own cell on the anchors with more than this IoU."""
        anchors = self.tables.anchors
        return self.moved(self.cells[anchors.level], anchors.rank[:, None])[self.iou > iou]

    def moved(self, claims: Array, slots: Array) -> Array:
        return claims + slots * (1 << self._slot_shift)

    def whole_cells(self, cells: Array) -> Array:
        """For each claim on a cell's first slot, one on every slot of that cell."""
        xp = self.xp
        depth = self.tables.levels.depth[self.tables.slot_level[self.slot(cells)]]
        starts = depth.cumsum(0) - depth
        repeated = xp.repeat(self.moved(cells, -starts), depth)
        return self.moved(repeated, xp.arange(len(repeated), device=self.device))

    def with_strength(self, claims: Array, strength: int) -> Array:
        return (claims & ~(0b11 << self._strength_shift)) | (strength << self._strength_shift)

    def box(self, claims: Array) -> Array:
        return claims & ((1 << self._strength_shift) - 1)

    def strength(self, claims: Array) -> Array:
        return (claims >> self._strength_shift) & 0b11

    def slot(self, claims: Array) -> Array:
        return (claims & ((1 << self._image_shift) - 1)) >> self._slot_shift

    def anchor(self, claims: Array) -> Array:
        return self.tables.slot_anchor[self.slot(claims)]

    def offsets(self, ordered: Array) -> Array:
        """`[images + 1]`: where each image's claims start."""
        starts = self.xp.arange(self.images + 1, device=self.device) << self._image_shift
        return self.xp.searchsorted(ordered, starts)

    def ranked(self, claims: Array, by_iou: bool) -> tuple[Array, Array]:
        """The claims in order of their slots, and which of them wins its slot.

        The strongest wins. Among equals it is the highest IoU if `by_iou`, and then the later box.
        """
        xp = self.xp
        ordered = xp.sort(claims, stable=False)
        place = ordered >> self._slot_shift
        wins = xp.ones_like(place, dtype=xp.bool)
        wins[:-1] = place[1:] != place[:-1]
        if by_iou:
            self._put_best_last(ordered)
        return ordered, wins

    def _put_best_last(self, ordered: Array) -> None:
        """Few claims have an equal on their slot, so only those go through the slow sorts."""
        xp, rank = self.xp, ordered >> self._strength_shift
        tied = xp.nonzero(rank[1:] == rank[:-1])[0]
        if len(tied):
            places = listed_once(rank, tied, tied + 1)
            rivals = ordered[places]
            iou = self.iou[self.anchor(rivals), self.box(rivals)]
            rivals = rivals[xp.argsort(iou, stable=True)]
            ordered[places] = rivals[xp.argsort(rivals >> self._strength_shift, stable=True)]


def listed_once(array: Array, *indices: Array) -> Array:
    """The indices into `array` that any of these lists has, in order."""
    xp = namespace(array)
    listed = xp.zeros_like(array, dtype=xp.bool)
    for some in indices:
        listed[some] = True
    return xp.nonzero(listed)[0]
