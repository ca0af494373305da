"""A plan applied to pixels on the CPU, an image at a time. OpenCV releases the GIL."""

import math
import threading
from collections.abc import Sequence

import cv2
import numpy as np

from yolo_encode.images.decoding import Pixels
from yolo_encode.images.resizing import PADDING
from yolo_encode.training.augmentation.params import NO_TILE, Floats, Plan, scale_and_move, spans

_HALF = np.full(2, 0.5)
_LINEAR = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
_NEAREST = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
_FLIP_CODES = {(True, False): 1, (False, True): 0, (True, True): -1}  # for x and y
_kept = threading.local()


class OpenCVPainter:
    """Of each tile, the crop that shows is warped straight into its part of the image.

    The crop is first copied, and mirrored where needed. That halves the time, as the warp is slow
    on pixels that are not in the CPU's cache, and when it reads backwards.
    """

    def __init__(self, plan: Plan, pictures: Sequence[Pixels]) -> None:
        self._plan, self._pictures = plan, pictures
        sizes = np.array([picture.shape[1::-1] for picture in pictures])[plan.source]
        to_picture = scale_and_move(sizes, 0) @ np.linalg.inv(plan.tile_maps)

        # A part has the pixels whose centres lie in the box around its tile.
        around = np.ceil(spans(plan.tile_maps, _HALF, _HALF) - 0.5)
        parts = around.clip(0, [*plan.size, *plan.size]).astype(int)
        start, end = parts[..., :2], parts[..., 2:]
        # A crop has a pixel more on each side, for the interpolation.
        shown = spans(to_picture, (start + end) / 2, (end - start) / 2)
        low = (np.floor(shown[..., :2]) - 1).clip(0, sizes).astype(int)
        high = (np.ceil(shown[..., 2:]) + 1).clip(0, sizes).astype(int)
        self._shows = (plan.source != NO_TILE) & ((end > start) & (high > low)).all(axis=-1)
        mirrored = to_picture[..., [0, 1], [0, 1]] < 0

        # OpenCV counts from the centre of the first pixel, on both sides.
        from_part = scale_and_move(np.ones_like(start), start + 0.5)
        to_crop = scale_and_move(np.where(mirrored, -1, 1), np.where(mirrored, high, -low) - 0.5)
        self._maps = (to_crop @ to_picture @ from_part)[..., :2, :]
        self._parts, self._mirrored = parts.tolist(), mirrored.tolist()
        self._crops = np.concatenate([low, high], axis=-1).tolist()

    def image(self, place: int) -> Pixels:
        """RGB `[H, W, 3]`: one image of the batch, which lasts until this thread's next one."""
        plan = self._plan
        image, spare = (_scratch(name, *plan.size[::-1]) for name in ("image", "spare"))
        self._draw(place, image)
        for layer in np.flatnonzero(plan.image == place)[1:]:
            self._draw(layer, spare)
            cv2.addWeighted(image, 1 - plan.weight[layer], spare, plan.weight[layer], 0, dst=image)
        cv2.transform(image, plan.colour[place], dst=spare)
        return spare

    def _draw(self, layer: int, canvas: Pixels) -> None:
        canvas.fill(PADDING)
        warp = _warp_turned if self._plan.turned else _warp
        for quadrant in np.flatnonzero(self._shows[layer]).tolist():
            x1, y1, x2, y2 = self._parts[layer][quadrant]
            warp(self._crop(layer, quadrant), self._maps[layer, quadrant], canvas[y1:y2, x1:x2])

    def _crop(self, layer: int, quadrant: int) -> Pixels:
        x1, y1, x2, y2 = self._crops[layer][quadrant]
        pixels = self._pictures[self._plan.source[layer, quadrant]][y1:y2, x1:x2]
        crop = _scratch("crop", y2 - y1, x2 - x1)
        code = _FLIP_CODES.get(tuple(self._mirrored[layer][quadrant]))
        if code is None:
            np.copyto(crop, pixels)
        else:
            cv2.flip(pixels, code, dst=crop)
        return crop


def _scratch(name: str, height: int, width: int) -> Pixels:
    """Memory that this thread keeps. Touching new memory can take longer than the painting."""
    shape = height, width, 3
    if len(getattr(_kept, name, ())) < math.prod(shape):
        setattr(_kept, name, np.empty(math.prod(shape), np.uint8))
    return np.ndarray(shape, np.uint8, buffer=getattr(_kept, name))


def _warp(crop: Pixels, to_crop: Floats, part: Pixels) -> None:
    size = part.shape[1], part.shape[0]
    # Repeating the picture's edge keeps a dark or grey line from showing between tiles.
    cv2.warpAffine(crop, to_crop, size, part, _LINEAR, cv2.BORDER_REPLICATE)


def _warp_turned(crop: Pixels, to_crop: Floats, part: Pixels) -> None:
    """A turned tile covers only some of its part."""
    height, width, _ = part.shape
    _warp(crop, to_crop, warped := _scratch("warped", height, width))
    whole = np.ones(crop.shape[:2], np.uint8)
    cv2.copyTo(warped, cv2.warpAffine(whole, to_crop, (width, height), flags=_NEAREST), part)
