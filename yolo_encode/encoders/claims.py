"""Claims of boxes on slots, and who wins a slot.

A claim is one int64 that holds, from the top: image, slot, strength, box. So a plain sort brings
the claims on a slot together with the winner last, the same way on every device. An indexed write
with repeated indices would not be deterministic on CUDA.
"""

from functools import cached_property

from yolo_encode.encoders.tables import tables
from yolo_encode.model.geometry import Boxes, shape_iou
from yolo_encode.model.grid import Grid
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

    @cached_property
    def centres(self) -> tuple[Array, Array]:
        """float64 `[L, M]` x and y, in cells of each level."""
        stride = self.tables.levels.stride[:, None]
        return self.boxes.cx / stride, self.boxes.cy / stride

    @cached_property
    def own_cell(self) -> Array:
        """`[A, M]`: each box's plain claim at its own cell, for every anchor."""
        xp, levels, anchors = self.xp, self.tables.levels, self.tables.anchors
        col, row = (xp.astype(centre, xp.int64) for centre in self.centres)  # never negative
        slot = (row * levels.cols[:, None] + col) * levels.depth[:, None] + levels.first[:, None]
        who = (
            (self.boxes.image << self._image_shift) | (PLAIN << self._strength_shift) | self.numbers
        )
        return self.moved(self.moved(who, slot)[anchors.level], anchors.rank[:, None])

    @cached_property
    def iou(self) -> Array:
        """float64 `[A, M]`."""
        anchors = self.tables.anchors
        return shape_iou(self.boxes.w, self.boxes.h, anchors.w[:, None], anchors.h[:, None])

    def moved(self, claims: Array, slots: Array) -> Array:
        return claims + slots * (1 << self._slot_shift)

    def with_strength(self, plain: Array, strength: int) -> Array:
        return plain + (strength - PLAIN) * (1 << self._strength_shift)

    def box(self, claims: Array) -> Array:
        return claims & ((1 << self._strength_shift) - 1)

    def strength(self, claims: Array) -> Array:
        return (claims >> self._strength_shift) & 0b11

    def slot(self, claims: Array) -> Array:
        return (claims & ((1 << self._image_shift) - 1)) >> self._slot_shift

    def offsets(self, ordered: Array) -> Array:
        """`[images + 1]`: where each image's claims start."""
        starts = self.xp.arange(self.images + 1, device=self.device) << self._image_shift
        return self.xp.searchsorted(ordered, starts)

    def last_wins(self, claims: Array) -> Array:
        """One claim for each slot, in order: the strongest, and of those the latest box's."""
        ordered = self.xp.sort(claims, stable=False)
        return ordered[self._last_on_slot(ordered)]

    def best_wins(self, claims: Array) -> tuple[Array, Array]:
        """Winners and losers, when a slot goes to the highest IoU and then to the later box."""
        xp, slots = self.xp, self.tables.slots
        ordered = xp.sort(claims, stable=False)
        wins = self._last_on_slot(ordered)
        # Few slots are contested, so only their claims go through the slow, stable sorts.
        contested = xp.nonzero(~(wins & xp.roll(wins, 1)))[0]
        rivals = ordered[contested]
        box, slot = self.box(rivals), self.slot(rivals)
        iou = shape_iou(self.boxes.w[box], self.boxes.h[box], slots.w[slot], slots.h[slot])
        rivals = rivals[xp.argsort(iou, stable=True)]
        ordered[contested] = rivals[xp.argsort(rivals >> self._slot_shift, stable=True)]
        return ordered[wins], ordered[~wins]

    def _last_on_slot(self, ordered: Array) -> Array:
        place = ordered >> self._slot_shift
        last = self.xp.ones_like(place, dtype=self.xp.bool)
        last[:-1] = place[1:] != place[:-1]
        return last
