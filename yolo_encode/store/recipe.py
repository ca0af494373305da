"""The `Recipe`: the pre- and post-processing that let a trained model run without its store."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from yolo_encode.core.annotations import BoxColumns
from yolo_encode.core.grid import Anchors
from yolo_encode.core.merging import merge_tiles
from yolo_encode.core.tiles import cut_tile, tile_windows
from yolo_encode.core.views import Size, View
from yolo_encode.encoders.decoding import shapes
from yolo_encode.encoders.encoder import Encoder, check_sizes
from yolo_encode.encoders.grid_encoders import GridEncoder
from yolo_encode.encoders.options import EncodeOptions
from yolo_encode.encoders.postprocess import (
    MAX_DETECTIONS,
    MIN_SCORE,
    NMS_IOU,
    Detections,
    Logits,
    decode_output,
)
from yolo_encode.images.decoding import ImageSource, Pixels, decode
from yolo_encode.images.headers import read_header
from yolo_encode.images.resizing import PADDING, to_input_image, window_of
from yolo_encode.store.options import Settings
from yolo_encode.support.arrays import Array, to_numpy, to_torch
from yolo_encode.support.errors import UsageError
from yolo_encode.support.options import declared, resolve
from yolo_encode.support.parallel import in_threads
from yolo_encode.support.text import count, quote

if TYPE_CHECKING:
    from torch import Tensor

VERSION = 2
_NEW_IN_VERSION_2 = {"most": MAX_DETECTIONS, "tile": None, "tile_overlap": None}


@dataclass(frozen=True)
class Recipe:
    """How images become a model's input, and its output boxes. A store's is `cache.recipe`."""

    classes: list[str]
    resize: str
    exif: str
    settings: EncodeOptions
    most: int = MAX_DETECTIONS  # the default limit on the boxes of an image or a tile
    tile: int | None = None
    tile_overlap: float | None = None

    @classmethod
    def of(cls, classes: Sequence[str], settings: Settings, boxes: BoxColumns) -> Recipe:
        """Make a store's recipe, from its settings with the anchors as they were used."""
        encoding = resolve(EncodeOptions, {}, like=settings)
        fullest = int(np.diff(boxes.offsets).max(initial=0))
        most = max(MAX_DETECTIONS, fullest * 3 // 2)  # with room for false boxes
        tiling = settings.tile, settings.tile_overlap
        return cls(list(classes), settings.resize, settings.exif, encoding, most, *tiling)

    def __repr__(self) -> str:
        sizes = " ".join(View(*size).name for size in self.sizes)
        tiles = f", tiles of {self.tile} px" if self.tile else ""
        classes = count(len(self.classes), "class")
        return f"<Recipe: {classes}, {self.settings.encoder} encoder, {sizes} {self.resize}{tiles}>"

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
        """Return the text to save with a model's weights."""
        return json.dumps({"recipe": VERSION} | msgspec.to_builtins(self, str_keys=True))

    @classmethod
    def from_json(cls, text: str | bytes) -> Recipe:
        """Read the text that `to_json` wrote."""
        try:
            return _from_saved(msgspec.convert(json.loads(text), dict))
        except (ValueError, TypeError, RecursionError) as error:
            cause = str(error).rstrip(".")
            raise UsageError(f"This is not the text of `Recipe.to_json()`: {cause}.") from None

    def predict(
        self,
        model: Callable[[Tensor], Any],
        images: Iterable[ImageSource] | ImageSource,
        size: int | str | Size | None = None,
        *,
        batch_size: int = 16,
        device: Any = None,
        min_score: float = MIN_SCORE,
        nms_iou: float = NMS_IOU,
        most: int | None = None,
    ) -> list[Detections]:
        """Run a model on images, and return each one's boxes in its own pixels.

        A tiled recipe cuts each image as in training, and merges what the tiles show.

        Args:
            model: Takes uint8 RGB `[B, 3, H, W]`, and returns logits as `decode` takes them, or
                for each image a dict of `boxes` in input pixels, `labels` and `scores`.
            images: Paths, PIL images or RGB arrays `[h, w, 3]`; or a single one.
            size: The input's size, as `416` or `(640, 384)`. By default the first of `sizes`.
            batch_size: How many images or tiles the model gets at once.
            device: Where it gets them. By default where a module's weights are, or the CPU.
            min_score: The lowest score that a box may have.
            nms_iou: As in `decode`. Dicts get no NMS.
            most: The limit on the boxes of an image, or of a tile. By default the recipe's.
        """
        if batch_size < 1:
            raise UsageError(f"batch_size is at least 1, not {batch_size}.")
        most = self.most if most is None else most
        grid, sources = self.encoder.grid(size), _iterate(images)
        view, found = View(grid.width, grid.height), []
        tilings: list[tuple[Array, Size]] = []
        if self.tile:
            sources = self._cut_tiles(sources, self.tile, tilings)

        with _inference(model) as model_device:
            while batch := list(islice(sources, batch_size)):
                inputs, sizes = self._resize(batch, view)
                output = model(to_torch(inputs).to(model_device if device is None else device))
                boxes = decode_output(grid, output, len(batch), min_score, nms_iou, most)
                found += boxes.to_source(sizes, [view] * len(batch), self.resize)
        if not self.tile:
            return found
        tiles = ([*map(to_numpy, tile)] for tile in found)
        merged = (merge_tiles([*islice(tiles, len(each))], each, size) for each, size in tilings)
        return [Detections(*map(to_torch, columns)) for columns in merged]

    def _cut_tiles(
        self, sources: Iterable[ImageSource], tile: int, tilings: list[tuple[Array, Size]]
    ) -> Iterator[Pixels]:
        """Yield the tiles of one image after another, and note each one's windows and size."""
        for source in sources:
            image = decode(source, self.exif).pixels
            size = image.shape[1], image.shape[0]
            windows = tile_windows(size, tile, self.tile_overlap or 0)
            tilings.append((windows, size))
            yield from (cut_tile(image, window, PADDING) for window in windows)

    def prepare(
        self, pictures: Iterable[ImageSource] | ImageSource, size: int | str | Size | None = None
    ) -> tuple[Tensor, Tensor]:
        """Resize images as in training, to uint8 RGB `[B, 3, H, W]`, and give their `[B, 2]` sizes.

        Args:
            pictures: Paths, PIL images or RGB arrays `[h, w, 3]`; or a single one.
            size: The input's size, as `416` or `(640, 384)`. By default the first of `sizes`.
        """
        if self.tile:
            raise UsageError("This recipe cuts tiles. Use recipe.predict(model, images).")
        grid = self.encoder.grid(size)
        inputs, sizes = self._resize(list(_iterate(pictures)), View(grid.width, grid.height))
        return to_torch(inputs), to_torch(sizes)

    def _resize(self, sources: list[ImageSource], view: View) -> tuple[Array, Array]:
        inputs = np.empty((len(sources), 3, view.height, view.width), np.uint8)
        sizes = np.empty((len(sources), 2), np.int64)

        def load(index: int) -> None:
            # A large JPEG is decoded at a reduced scale, which must be the one that training had.
            source = sources[index]
            is_path = isinstance(source, str | os.PathLike)
            path: Any = source if is_path else getattr(source, "filename", "")
            header = read_header(os.fspath(path) or None)
            min_size = header and window_of(header.size(self.exif), view, self.resize)[2:]
            image = decode(source, self.exif, min_size)
            sizes[index] = size = image.header.size(self.exif)
            inputs[index] = to_input_image(image.pixels, size, view, self.resize).transpose(2, 0, 1)

        # A PIL image may be given twice, and two threads cannot both load it.
        threads = 1 if len({*map(id, sources)}) < len(sources) else None
        list(in_threads(load, range(len(sources)), threads))
        return inputs, sizes

    def decode(
        self,
        predictions: Logits,
        sizes: Array,
        size: int | str | Size | None = None,
        *,
        min_score: float = MIN_SCORE,
        nms_iou: float = NMS_IOU,
        most: int | None = None,
    ) -> list[Detections]:
        """Decode a model's output into each image's best boxes, in that image's pixels.

        Args:
            predictions: Logits as the loss takes them: `{stride: logits}`, or `(conf, cls, box)`.
            sizes: `[B, 2]`: each image's width and height in pixels, as `prepare` gave them.
            size: The input's size. By default that one of `sizes` which fits the predictions.
            min_score: The lowest objectness times class probability that a box may have.
            nms_iou: A box is dropped if it has more IoU with a better one of its class.
            most: The limit on an image's boxes. By default the recipe's.
        """
        sizes = to_numpy(sizes)
        if not len(sizes):
            return []
        if sizes.shape[1:] != (2,) or not (sizes >= 1).all():
            raise UsageError("sizes is [B, 2]: the width and height of each image, in pixels.")
        grid = self._find_grid(predictions, len(sizes)) if size is None else self.encoder.grid(size)
        most = self.most if most is None else most
        boxes = decode_output(grid, predictions, len(sizes), min_score, nms_iou, most)
        return boxes.to_source(sizes, [View(grid.width, grid.height)] * len(sizes), self.resize)

    def _find_grid(self, predictions: Logits, batch_size: int) -> GridEncoder:
        """Pick the grid that fits, or else the first, whose message then shows the shapes."""
        grids = [self.encoder.grid(size) for size in self.sizes]
        given = {stride: tuple(x.shape) for stride, x in grids[0].logits(predictions).items()}
        fitting = [grid for grid in grids if shapes(grid, 5 + grid.classes, batch_size) == given]
        if len(fitting) > 1:
            names = " and ".join(f"{grid.width}x{grid.height}" for grid in fitting)
            raise UsageError(f"These predictions fit the sizes {names}. Say which with size=.")
        return (fitting or grids)[0]


def _from_saved(fields: dict[str, Any]) -> Recipe:
    """Make a recipe of its JSON's values, and put those through their options' checks."""
    if fields.get("recipe", VERSION) not in (1, VERSION):
        raise UsageError("It is of another version. Upgrade yolo-encode")
    fields = _NEW_IN_VERSION_2 | fields if fields.get("recipe") == 1 else fields
    if odd_keys := fields.keys() ^ {"recipe", *Recipe.__dataclass_fields__}:
        raise UsageError(f"it has missing or unknown keys: {quote(sorted(odd_keys))}")
    saved = msgspec.convert(fields, Recipe, str_keys=True)
    options = declared(Settings)
    written = {name: getattr(saved.settings, name) for name in declared(EncodeOptions)}
    given = {options[name].keyword: value for name, value in written.items()}
    encoding = resolve(EncodeOptions, given | {"size": list(saved.settings.sizes or ())})
    # A default in the place of a missing setting would silently give other boxes.
    if missing := [name for name in written if getattr(encoding, name) and not written[name]]:
        raise UsageError(f"it lacks the setting {missing[0]}")
    if not saved.classes or not encoding.sizes or encoding.anchors == "auto" or saved.most < 0:
        raise UsageError("it needs classes, sizes, fitted anchors, and a `most` from 0")
    check_sizes(encoding)
    names = ["resize", "exif", *(["tile", "tile_overlap"] if saved.tile else [])]
    checked = {name: options[name].value(getattr(saved, name)) for name in names}
    return Recipe(saved.classes, settings=encoding, most=saved.most, **checked)


def _iterate(images: Any) -> Iterator[Any]:
    is_single = isinstance(images, str | bytes) or getattr(images, "ndim", 4) < 4
    return iter([images] if is_single or not isinstance(images, Iterable) else images)


@contextmanager
def _inference(model: object) -> Iterator[Any]:
    """Turn gradients off and a module to eval mode for a while, and yield its device."""
    import torch

    module = model if isinstance(model, torch.nn.Module) else torch.nn.Module()
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        with torch.no_grad():
            yield next((weight.device for weight in module.parameters()), "cpu")
    finally:
        for part, training in modes.items():
            part.training = training
