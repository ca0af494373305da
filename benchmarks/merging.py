"""Merging the boxes of an image's tiles, and what tiles gain in accuracy."""

import runpy
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

import yolo_encode as ye
from benchmarks.measuring import call_seconds, faster, row, within
from benchmarks.workspace import Workspace
from yolo_encode.core.merging import merge_tiles
from yolo_encode.core.tiles import tile_windows
from yolo_encode.core.views import Size

_REPO = Path(__file__).parents[1]
_TILE, _PHOTO, _OBJECTS, _CLASSES = 640, (4000, 3000), 3000, 10
_SCENES, _INPUT, _STEPS = ("--width", 1600, "--count", 32), 256, 600


def merging(space: Workspace) -> None:
    from sahi.postprocess.combine import GreedyNMMPostprocess
    from sahi.prediction import ObjectPrediction

    tiles, windows = _perfect_tiles(_PHOTO, _OBJECTS)
    if len(merge_tiles(tiles, windows, _PHOTO)[0]) != _OBJECTS:
        raise AssertionError("Merging gives another number of objects.")
    ours = call_seconds(lambda _: merge_tiles(tiles, windows, _PHOTO), range(9))

    # These are the defaults of get_sliced_prediction. Making its objects is not timed.
    sahi = GreedyNMMPostprocess(match_threshold=0.5, match_metric="IOS", class_agnostic=False)
    predictions = [
        ObjectPrediction(box, label, str(label), score=score)
        for (boxes, labels, scores), (x, y, _, _) in zip(tiles, windows, strict=True)
        for box, label, score in zip(
            np.add(boxes, [x, y, x, y]).tolist(), labels.tolist(), scores.tolist(), strict=True
        )
    ]
    theirs = call_seconds(sahi, [predictions] * 5)
    faster(f"Merging 48 tiles with {_OBJECTS:,} objects", ours, "SAHI's default", theirs, 2)

    large = 4 * _PHOTO[0], 4 * _PHOTO[1]
    tiles, windows = _perfect_tiles(large, 16 * _OBJECTS)
    seconds = call_seconds(lambda _: merge_tiles(tiles, windows, large), range(3))
    within("Merging 16 times the area and the objects", seconds, "one photo", ours)


def _perfect_tiles(size: Size, count: int) -> tuple[list[Any], Any]:
    """Cut objects of 10 to 80 px to each tile that shows a tenth of them."""
    rng, windows, tiles = np.random.default_rng(0), tile_windows(size, _TILE, 0.2), []
    sides = rng.uniform(10, 80, (count, 2))
    start, labels = rng.uniform(0, size - sides), rng.integers(_CLASSES, size=count)
    boxes = np.hstack([start, start + sides])
    for x, y, _, _ in windows:
        parts = np.subtract(boxes, [x, y, x, y]).clip(0, _TILE)
        shown = (parts[:, 2:] - parts[:, :2]).prod(axis=1) >= 0.1 * sides.prod(axis=1)
        tiles.append((parts[shown], labels[shown], rng.uniform(0.5, 1, shown.sum())))
    return tiles, windows


def tile_gain(space: Workspace) -> None:
    """Train the example's model with and without tiles, and score both on the whole images."""
    scenes = space.made("scenes", lambda path: _run("sample_data/draw_large.py", path, *_SCENES))
    whole, tiled = (_train_and_score(space, scenes, tile) for tile in (0, _INPUT))
    row(
        f"AP and AP50 on painted scenes of 1600x1200, in tiles of {_INPUT} px",
        f"{tiled.ap:.2f}, {tiled.ap50:.2f}",
        f"shrunk to {_INPUT} px: {whole.ap:.2f}, {whole.ap50:.2f}",
    )


def _train_and_score(space: Workspace, scenes: Path, tile: int) -> ye.Score:
    train, val, weights = (
        space.folder / f"scenes-{tile}{x}" for x in (".zarr", "-val.zarr", ".pt")
    )
    options: dict[str, Any] = {"size": _INPUT, "dense": False, "store_images": True}
    anchors = None if tile else "auto"  # no default anchor is as small as the shrunk objects
    ye.build("yolo", scenes, train, split="train", tile=tile, anchors=anchors, **options)
    ye.build("yolo", scenes, val, split="val", like=train, tile=0, **options)
    _run("examples/train.py", train, val, "--steps", _STEPS, "--device", "cpu", "--save", weights)

    cache, recipe = ye.open(val), ye.open(train).recipe
    model = runpy.run_path(str(_REPO / "examples/train.py"))["Detector"](recipe)
    model.load_state_dict(torch.load(weights)["weights"])
    paths = sorted((scenes / "images/val").iterdir())
    by_name = dict(zip((p.name for p in paths), recipe.predict(model, paths), strict=True))
    found = [by_name[Path(name).name] for name in cache.file_names]
    return ye.evaluate(cache, dict(enumerate(found)))


def _run(script: str, *arguments: object) -> None:
    command = [sys.executable, str(_REPO / script), *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
