"""What a trained model needs in order to run without its store."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from yolo_encode.core.anchors import Anchors
from yolo_encode.core.annotations import BoxColumns
from yolo_encode.core.views import Size, View
from yolo_encode.encoders.base import GridEncoder
from yolo_encode.encoders.decoding import shapes
from yolo_encode.encoders.encoder import Encoder, check_sizes
from yolo_encode.encoders.options import EncodeOptions
from yolo_encode.encoders.postprocess import (
    MAX_DETECTIONS,
    MIN_SCORE,
    NMS_IOU,
    Detections,
    Logits,
    decode_logits,
    max_detections,
)
from yolo_encode.store.options import Settings
from yolo_encode.support.arrays import Array, to_numpy, to_torch
from yolo_encode.support.errors import UsageError
from yolo_encode.support.options import declared, resolve
from yolo_encode.support.parallel import in_threads

if TYPE_CHECKING:
    from torch import Tensor

    from yolo_encode.images.decoding import ImageSource

VERSION = 1


class _Saved(msgspec.Struct, forbid_unknown_fields=True):
    """A recipe's JSON. The options' own checks then apply to its values."""

    recipe: int
    classes: list[str]
    resize: str
    exif: str
    settings: EncodeOptions


@dataclass(frozen=True)
class Recipe:
    """How pictures become a model's input, and its output boxes. A store's is `cache.recipe`."""

    classes: list[str]
    resize: str
    exif: str
    settings: EncodeOptions
    most: int = MAX_DETECTIONS

    @classmethod
    def of(
        cls, classes: Sequence[str], settings: Settings, boxes: BoxColumns | None = None
    ) -> Recipe:
        """From a store's classes and its settings, with the anchors as they were used."""
        encoding = resolve(EncodeOptions, {}, like=settings)
        return cls(
            list(classes),
            settings.resize,
            settings.exif,
            encoding,
            max_detections(boxes) if boxes else MAX_DETECTIONS,
        )

    @property
    def sizes(self) -> list[Size]:
        """The width and height of each input that the store has, in pixels."""
        return list(self.settings.sizes)

    @property
    def anchors(self) -> Anchors:
        """`{stride: [(w, h), ...]}` in input pixels, and empty for v1."""
        grid = self.encoder.grid()
        return dict(zip(grid.strides, map(list, grid.anchors or ()), strict=False))

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(len(self.classes), self.settings)

    def to_json(self) -> str:
        saved = _Saved(VERSION, self.classes, self.resize, self.exif, self.settings)
        return json.dumps(msgspec.to_builtins(saved, str_keys=True))

    @classmethod
    def from_json(cls, text: str | bytes) -> Recipe:
        """The recipe that `to_json` wrote as `text`."""
        try:
            fields = json.loads(text)
            if isinstance(fields, dict) and fields.get("recipe", VERSION) != VERSION:
                raise UsageError("It is of another version. Upgrade yolo-encode")
            return cls._checked(msgspec.convert(fields, _Saved, str_keys=True))
        except (ValueError, TypeError, RecursionError, msgspec.ValidationError) as error:
            cause = str(error).rstrip(".")
            raise UsageError(f"This is not the text of `Recipe.to_json()`: {cause}.") from None

    @classmethod
    def _checked(cls, saved: _Saved) -> Recipe:
        options, written = declared(Settings), vars(saved.settings)
        given = {options[name].keyword: value for name, value in written.items()}
        encoding = resolve(EncodeOptions, given | {"size": list(saved.settings.sizes or ())})
        # A default in the place of a missing setting would silently give other boxes.
        if missing := [
            name for name, value in vars(encoding).items() if value and not written[name]
        ]:
            raise UsageError(f"it lacks the setting {missing[0]}")
        if not saved.classes or not encoding.sizes or encoding.anchors == "auto":
            raise UsageError("it needs classes, sizes and fitted anchors")
        check_sizes(encoding)
        resize, exif = options["resize"].value(saved.resize), options["exif"].value(saved.exif)
        return cls(saved.classes, resize, exif, encoding)

    def prepare(
        self, pictures: Iterable[ImageSource] | ImageSource, size: int | str | Size | None = None
    ) -> tuple[Tensor, Tensor]:
        """Pictures as the model saw its own: uint8 RGB `[B, 3, H, W]`, and `[B, 2]` for `decode`.

        The second has each picture's own width and height in pixels.

        Args:
            pictures: Paths, PIL images or RGB arrays `[h, w, 3]`; or a single one.
            size: The input's size, as `416` or `(640, 384)`. By default the first of `sizes`.
        """
        # Only those who want pictures pay for importing OpenCV.
        from yolo_encode.images.decoding import decode
        from yolo_encode.images.headers import read_header
        from yolo_encode.images.resizing import placed, window_of

        grid, sources = self.encoder.grid(size), _several(pictures)
        view = View(grid.width, grid.height)
        images = np.empty((len(sources), 3, view.height, view.width), np.uint8)
        sizes = np.empty((len(sources), 2), np.int64)

        def place(index: int) -> None:
            # A large JPEG is decoded at a reduced scale, which must be the one that training had.
            source = sources[index]
            path = (
                source if isinstance(source, str | os.PathLike) else getattr(source, "filename", "")
            )
            header = read_header(os.fspath(path) or None)
            at_least = header and window_of(header.size(self.exif), view, self.resize)[2:]
            picture = decode(source, self.exif, at_least)
            sizes[index] = own = picture.header.size(self.exif)
            images[index] = placed(picture.pixels, own, view, self.resize).transpose(2, 0, 1)

        # A PIL image may be given twice, and two threads cannot both load it.
        threads = 1 if len({*map(id, sources)}) < len(sources) else None
        list(in_threads(place, range(len(sources)), threads))
        return to_torch(images), to_torch(sizes)

    def decode(
        self,
        predictions: Logits,
        sizes: Array,
        size: int | str | Size | None = None,
        *,
        min_score: float = MIN_SCORE,
        nms_iou: float = NMS_IOU,
        most: int = MAX_DETECTIONS,
    ) -> list[Detections]:
        """A model's output as each picture's best boxes, in that picture's own pixels.

        Args:
            predictions: Logits as the loss takes them: `{stride: logits}`, or `(conf, cls, box)`.
            sizes: `[B, 2]`: each picture's width and height in pixels, as `prepare` gave them.
            size: The input's size. By default that one of `sizes` which fits the predictions.
            min_score: The least objectness times class probability that a box may have.
            nms_iou: A box is dropped if it has more IoU with a better one of its class.
            most: The most boxes a picture.
        """
        sizes = to_numpy(sizes)
        if not len(sizes):
            return []
        if sizes.shape[1:] != (2,) or not (sizes >= 1).all():
            raise UsageError("sizes is [B, 2]: the width and height of each picture, in pixels.")
        grid = self._grid_of(predictions, len(sizes)) if size is None else self.encoder.grid(size)
        found = decode_logits(grid, predictions, len(sizes), min_score, nms_iou, most)
        return found.to_source(sizes, [View(grid.width, grid.height)] * len(sizes), self.resize)

    def _grid_of(self, predictions: Logits, images: int) -> GridEncoder:
        """The grid that fits, or else the first, whose message then shows the shapes."""
        grids = [self.encoder.grid(size) for size in self.sizes]
        given = {stride: tuple(x.shape) for stride, x in grids[0].logits(predictions).items()}
        fitting = [grid for grid in grids if shapes(grid, 5 + grid.classes, images) == given]
        if len(fitting) > 1:
            names = " and ".join(f"{grid.width}x{grid.height}" for grid in fitting)
            raise UsageError(f"These predictions fit the sizes {names}. Say which with size=.")
        return (fitting or grids)[0]


def _several(pictures: Any) -> list[Any]:
    one = isinstance(pictures, str | bytes) or getattr(pictures, "ndim", 4) < 4
    return [pictures] if one or not isinstance(pictures, Iterable) else list(pictures)
