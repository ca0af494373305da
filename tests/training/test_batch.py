"""What a Batch offers to any detector, and to a notebook."""

import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import yolo_encode as ye
from tests.helpers import annotation, build, coco_file, image, write_image


@pytest.fixture
def store(tmp_path, out):
    """Two black images of 100x80, of which only the first has a box."""
    images = [image(id=number, file_name=f"{number}.png") for number in (1, 2)]
    for entry in images:
        write_image(tmp_path / entry["file_name"], (100, 80), colour="black")
    objects, names = [annotation(bbox=[10, 20, 40, 40], category_id=2)], {1: "a", 2: "<b>é\tx"}
    source = coco_file(tmp_path / "a.json", objects, images, names)
    build(source, out, size="320x160", resize="letterbox", dense=False)
    return out


def test_targets_are_torchvisions(store):
    (batch,) = ye.Loader(store, indices=[1, 0, 1], shuffle=False)
    targets = batch.targets()
    assert [x["boxes"].shape for x in targets] == [(0, 4), (1, 4), (0, 4)]
    assert {name: (x.dtype, x.tolist()) for name, x in targets[1].items()} == {
        "boxes": (torch.float32, [[80, 40, 160, 120]]),
        "labels": (torch.int64, [1]),
    }
    targets[1]["labels"] += 1  # as for a detector whose class 0 is the background
    assert batch.boxes.label.tolist() == [1]
    assert repr(batch) == "<Batch: 3 images of 320x160 with 1 box, on cpu>"


@pytest.mark.parametrize("collated", [False, True])
def test_to_source_undoes_every_view(views_store, collated):
    cache, loader = ye.open(views_store), ye.Loader(views_store, 6)
    if collated:
        sampler = loader.batch_sampler
        loader = DataLoader(ye.Dataset(cache), batch_sampler=sampler, collate_fn=ye.collate)
    views = set()
    for batch in loader:
        batch = pickle.loads(pickle.dumps(batch.to("cpu")))
        dicts = [x | {"scores": torch.ones(len(x["labels"]))} for x in batch.targets()]
        for predictions in (dicts, [ye.Detections(**x) for x in dicts]):
            for index, found in zip(batch.indices, batch.to_source(predictions), strict=True):
                source = cache.read_boxes([index])
                kept = source.kept(cache.settings.kept_kinds)
                assert found.boxes.numpy() == pytest.approx(source.xyxy[kept], abs=1e-3)
                assert found.labels.tolist() == source.labels[kept].tolist()
        views.update(batch.views)
    assert views == set(cache.views)
    with pytest.raises(ye.UsageError, match="5 predictions for 6 images"):
        batch.to_source(dicts[1:])


def test_show_draws_each_box_on_its_image(store):
    (batch,) = ye.Loader(store, indices=[1, 0, 1], shuffle=False)
    before, sheet = batch.images.clone(), np.asarray(batch.show(), int)
    assert sheet.shape == (320, 640, 3)
    assert (sheet[:160, :320] == batch.images[0].permute(1, 2, 0).numpy()).all()
    ys, xs = np.nonzero(np.ptp(sheet, axis=2) > 100)
    assert [xs.min() - 320, ys.min(), xs.max() - 320, ys.max()] == [80, 40, 160, 120]
    assert sheet[44:56, 404:450].any()  # its class's name
    assert batch.images.equal(before)
    assert next(iter(ye.Loader(store, 64, indices=[0] * 64))).show().size == (1920, 960)
