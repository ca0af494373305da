"""A plan applied to pixels on the CPU, an image at a time."""

from collections.abc import Sequence

import cv2
import numpy as np

from yolo_encode.images.pixels import Pixels
from yolo_encode.images.resizing import PADDING
from yolo_encode.training.augmentation.plan import NO_TILE, Floats, Plan, scale_and_move, spans

_HALF = np.full(2, 0.5)
_LINEAR = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
_NEAREST = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP


class OpenCVPainter:
    """Each tile is warped straight into its own part of the image. OpenCV releases the GIL."""

    def __init__(self, plan: Plan, pictures: Sequence[Pixels]) -> None:
        self._plan, self._pictures = plan, pictures
        # The pixels whose centres lie in the box around each tile.
        around = np.ceil(spans(plan.tile_maps, _HALF, _HALF) - 0.5)
        parts = around.clip(0, [*plan.size, *plan.size]).astype(int)
        parts[plan.source == NO_TILE] = 0
        self._parts = parts.tolist()
        # From a part's pixels to its picture's. OpenCV counts from the first pixel's centre.
        sizes = np.array([picture.shape[1::-1] for picture in pictures])[plan.source]
        from_part = scale_and_move(np.ones_like(sizes), parts[..., :2] + 0.5)
        maps = scale_and_move(sizes, -0.5) @ np.linalg.inv(plan.tile_maps) @ from_part
        self._maps = maps[..., :2, :]

    def image(self, place: int) -> Pixels:
        """RGB `[H, W, 3]`: one image of the batch."""
        plan, image = self._plan, self._layer(place)
        for layer in np.flatnonzero(plan.image == place)[1:]:
            weight, second = plan.weight[layer], self._layer(layer)
            cv2.addWeighted(image, 1 - weight, second, weight, 0, dst=image)
        cv2.transform(image, plan.colour[place], dst=image)
        return image

    def _layer(self, layer: int) -> Pixels:
        plan = self._plan
        canvas = np.full((*plan.size[::-1], 3), PADDING, np.uint8)
        turned = plan.to_output[layer, 0, 1] != 0
        tiles = zip(plan.source[layer], self._parts[layer], self._maps[layer], strict=True)
        for source, (x1, y1, x2, y2), to_picture in tiles:
            if x2 > x1 and y2 > y1:
                warp = _warp_turned if turned else _warp
                warp(self._pictures[source], to_picture, canvas[y1:y2, x1:x2])
        return canvas


def _warp(picture: Pixels, to_picture: Floats, part: Pixels) -> None:
    size = part.shape[1], part.shape[0]
    # Repeating the picture's edge keeps a dark or grey line from showing between tiles.
    cv2.warpAffine(picture, to_picture, size, part, _LINEAR, cv2.BORDER_REPLICATE)


def _warp_turned(picture: Pixels, to_picture: Floats, part: Pixels) -> None:
    """A turned tile covers only some of its part."""
    size, warped = (part.shape[1], part.shape[0]), np.empty_like(part)
    _warp(picture, to_picture, warped)
    covered = cv2.warpAffine(np.ones(picture.shape[:2], np.uint8), to_picture, size, flags=_NEAREST)
    cv2.copyTo(warped, covered, part)
