"""The command `show`."""

import numpy as np
import pytest
from PIL import Image

import yolo_encode as ye
from tests.helpers import (
    SAMPLE,
    annotation,
    build,
    coco_file,
    image,
    refusal,
    run,
)
from yolo_encode.encoders.grid_encoders import AnchorEncoder
from yolo_encode.inspection import drawing, show


def draw(store, index=0, view=None, stride=None):
    panel = show.Visualizer(ye.open(store, views=view), 100, stride=stride).panel(index)
    return np.asarray(panel.image), panel


def has(canvas, colour):
    return (canvas == colour).all(axis=-1)


def test_boxes_are_drawn_from_the_stored_targets(tmp_path, out, monkeypatch):
    values = AnchorEncoder.values

    def twice_as_wide(*args):
        conf, tx, ty, tw, th = values(*args)
        return conf, tx, ty, tw + np.log(2), th

    monkeypatch.setattr(AnchorEncoder, "values", twice_as_wide)
    source = coco_file(
        tmp_path / "a.json", [annotation(bbox=[100, 200, 50, 60])], [image(width=416, height=416)]
    )
    build(source, out, flip=True)
    for view, (left, right) in {"416x416": (75, 175), "416x416-flip": (241, 341)}.items():
        canvas, panel = draw(out, view=view)
        columns = np.flatnonzero(has(canvas[250], show.class_colour(0)))
        assert [columns.min(), columns.max()] == pytest.approx([left, right], abs=1)
        assert (panel.counts, "was not found" in panel.problem) == ("1 encoded", True)


def test_cells_of_one_stride(tmp_path, out):
    source = coco_file(
        tmp_path / "a.json", [annotation(bbox=[0, 100, 200, 300])], [image(width=416, height=416)]
    )
    build(source, out)
    canvas = draw(out, stride=16)[0].astype(int)
    rows, columns = np.nonzero((canvas[..., 0] > 200) & (canvas[..., 0] - canvas[..., 2] > 90))
    assert (columns.min(), columns.max(), rows.min(), rows.max()) == (96, 112, 240, 256)


def test_lost_and_dropped_boxes_look_different(out):
    build(SAMPLE / "coco/train.json", out, collisions="last")
    (lost, first), (crowd, second) = draw(out, 0), draw(out, 2)
    assert has(lost, drawing.RED).sum() > 500
    assert not has(crowd, drawing.RED).any()
    assert "1 lost" in first.counts
    assert ("1 dropped" in second.counts, second.problem) == (True, None)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "9 images in the view 96x96"),
        (
            "--id 7 --index 3 --index -1 --view 160x128-flip --stride 8",
            "3 images in the view 160x128-flip",
        ),
        ("--worst --count 1", "1 image "),
        ("--count 2 --images .", "2 on a blank canvas"),
    ],
)
def test_show(views_store, tmp_path, options, words):
    assert words in run("show", views_store, "-o", tmp_path / "new/a.png", *options.split()).stdout
    with Image.open(tmp_path / "new/a.png") as canvas:
        assert canvas.width > 600


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--id x", "not in the store"),
        ("--index 48", "0 to 47"),
        ("--stride 64", "8, 16, 32"),
        ("--view 1x1", "no view"),
        (f"--font {SAMPLE / 'draw.py'}", "not a TrueType"),
        ("-o a.json", "must end in .png"),
    ],
)
def test_show_refusals(views_store, tmp_path, options, cause):
    assert cause in refusal("show", views_store, "-o", tmp_path / "a.png", *options.split(), code=2)


def test_augment_draws_the_loaders_batch(views_store, tmp_path):
    cache, file = ye.open(views_store, views="160x128"), tmp_path / "a.png"
    (batch,) = ye.Loader(cache, augment=ye.Augment(), seed=5, indices=[3, 9], shuffle=False)
    panels = list(show.Visualizer(cache, 100).augmented_panels([3, 9], seed=5))
    assert len(panels) == 2
    for i, panel in enumerate(panels):
        assert panel.counts == f"{(batch.boxes.image == i).sum()} encoded"
        canvas = np.asarray(panel.image.resize((160, 128)), int)
        assert np.median(np.abs(canvas - batch.images[i].permute(1, 2, 0).numpy())) < 2

    def sheet(*options):
        assert run("show", views_store, "-o", file, "--count", 1, *options).exit_code == 0
        return file.read_bytes()

    assert sheet("--augment") != sheet("--augment", "--seed", 1)
    assert "--augment" in refusal("show", views_store, "-o", file, "--seed", 1, code=2)
