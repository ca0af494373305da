"""The example scripts train a model and draw what it finds."""

import json
import runpy

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import yolo_encode as ye
from tests.helpers import REPO, SAMPLE, build
from tests.reference import box_iou


def run_example(script, *arguments):
    main = runpy.run_path(str(REPO / "examples" / script))["main"]
    result = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout.splitlines()


@pytest.mark.parametrize("options", [{}, {"encoder": "v1", "stride": 8}], ids=["anchor", "v1"])
def test_the_example_learns_and_its_companion_predicts(out, tmp_path, monkeypatch, options):
    """Training differs a little from CPU to CPU, so nothing here depends on any one box."""
    monkeypatch.syspath_prepend(REPO / "examples")
    build(SAMPLE / "voc", out, split="val", size=64, flip=True, **options)
    weights, photo, drawing = (tmp_path / name for name in ("weights.pt", "new.png", "found.png"))
    log = run_example("train.py", out, out, "--steps", 80, "--batch-size", 4, "--save", weights)
    assert float(log[-1].split()[-1]) > 0.3

    cache, true_positives = ye.open(out), 0
    for index in range(6):
        with Image.open(SAMPLE / "images" / cache.file_names[index]) as image:
            image.resize((image.width * 2, image.height * 2)).save(photo, compress_level=0)
        lines = run_example("predict.py", weights, photo, "-o", drawing, "--min-score", 0.1)
        found = [(line.split()[0], json.loads(line.split(maxsplit=2)[2])) for line in lines]
        truth = cache.boxes.of_images(np.array([index]))
        true_positives += sum(
            any(name == cache.classes[label] and box_iou(box, true) > 0.5 for name, box in found)
            for true, label in zip(2 * truth.xyxy, truth.labels, strict=True)
        )
        with Image.open(drawing) as image:
            is_red = (np.array(image) == (255, 0, 0)).all(axis=2)
        for _, (x1, _, x2, y2) in found:  # a caption may hide a part of the box's lower side
            assert is_red[max(y2 - 3, 0) : y2 + 2, x1 : x2 + 1].any(axis=0).mean() > 0.5
    assert true_positives >= 0.5 * cache.boxes.offsets[6]
