"""Every argument that affects the training data is honoured or refused by name."""

import importlib.machinery
import os
import re
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import psutil
import pytest
from PIL import Image
from ultralytics.data import YOLODataset
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.utils import LOGGER, IterableSimpleNamespace

import yolo_encode as ye
from tests.ultralytics.scenes import (
    NO_AUGMENTATION,
    check_boxes,
    epoch,
    make_trainer,
    painted_dataset,
    stems,
    train_loader,
)
from yolo_encode.ultralytics import Trainer, caching
from yolo_encode.ultralytics.arguments import AUGMENT_FIELDS, UNSUPPORTED


@pytest.fixture
def data(tmp_path):
    return painted_dataset(tmp_path / "set")


@pytest.fixture
def warnings(monkeypatch):
    monkeypatch.setattr(LOGGER, "warning", (messages := []).append)
    return messages


def test_we_know_every_argument_that_ultralytics_reads_for_its_own_batches(data):
    class Spy(IterableSimpleNamespace):
        def __getattribute__(self, name):
            read.add(name)
            return super().__getattribute__(name)

    trainer, read = make_trainer(data, DetectionTrainer), set()
    trainer.args = Spy(**vars(trainer.args))
    next(iter(trainer.get_dataloader(trainer.data["train"], 4, rank=-1)))
    honoured = {"imgsz", "cache", "fraction", "classes", "single_cls", "workers", "compile"}
    honoured |= {"task", "deterministic", *AUGMENT_FIELDS}
    for_masks = {"mask_ratio", "overlap_mask", "copy_paste_mode"}
    assert {"mosaic", "cache"} <= read
    assert {name for name in read if name[0] != "_"} - honoured - for_masks <= set(UNSUPPORTED)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("rect", True), ("perspective", 0.001), ("bgr", 0.5), ("cutmix", 0.1)],
        *[("copy_paste", 0.1), ("task", "segment"), ("cache", "gpu"), ("scale", 1.0)],
        *[("degrees", 200.0), ("augmentations", [{"transform": "Blur"}])],
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(data, name, value):
    trainer = make_trainer(data)
    setattr(trainer.args, name, value)
    for step in (trainer.get_dataset, lambda: trainer.get_dataloader(trainer.data["train"])):
        with pytest.raises(ye.UsageError, match=re.escape(f"does not support {name}={value}.")):
            step()


def test_each_augmentation_argument_reaches_its_field(data):
    colours = {"hsv_h": 0.01, "hsv_s": 0.02, "hsv_v": 0.03, "mosaic": 0.4, "mixup": 0.5}
    moves = {"degrees": 6.0, "translate": 0.07, "scale": 0.08, "shear": 9.0}
    loader = train_loader(data, **colours, **moves, fliplr=0.1, flipud=0.2).loader
    expected = {"hue": 0.01, "saturation": 0.02, "value": 0.03, "mosaic": 0.4, "mixup": 0.5}
    expected |= {"rotate": 6, "shift": 0.07, "scale": 0.08, "shear": 9, "flip": 0.1, "vflip": 0.2}
    assert loader.augment == ye.Augment(**expected)


def test_scale_as_a_range_of_zooms(data):
    trainer = make_trainer(data, **NO_AUGMENTATION)
    trainer.args.scale = [0.5, 0.5]  # as a checkpoint holds it
    halved = list(trainer.get_dataloader(trainer.data["train"], 4, rank=-1))
    for plain, small in zip(epoch(data, **NO_AUGMENTATION), halved, strict=True):
        assert small["bboxes"][:, 2:].allclose(plain["bboxes"][:, 2:] / 2, atol=1e-4)


def test_rotated_and_sheared_boxes_stay_around_their_objects(data):
    check_boxes(epoch(data, degrees=10.0, shear=5.0, mosaic=0.0, scale=0.1), min_fill=0.6)


def test_closing_the_mosaic_also_ends_mixup(data):
    trainer = make_trainer(data, **NO_AUGMENTATION, mixup=1.0)
    trainer.train_loader = trainer.get_dataloader(trainer.data["train"], 4, rank=-1)
    assert [len(batch["cls"]) for batch in trainer.train_loader] == [24] * 3
    trainer._close_dataloader_mosaic()
    assert [len(batch["cls"]) for batch in trainer.train_loader] == [12] * 3


def test_the_seed_decides_the_batches(data):
    first, again, other = (epoch(data, seed=seed)[0]["img"] for seed in (1, 1, 2))
    assert first.equal(again)
    assert not first.equal(other)


def test_fraction_classes_and_single_cls(data):
    batches = epoch(data, fraction=0.5, classes=[2], single_cls=True)
    assert stems(batches) == ["00", "01", "02", "03", "04", "05"]
    check_boxes(batches, colours=[2])


def test_workers_are_threads_and_compile_drops_the_last_batch(data):
    trainer = make_trainer(data)
    trainer.args.workers, trainer.args.compile = 1, True
    loader = trainer.get_dataloader(trainer.data["train"], 5, rank=-1)
    assert (loader.num_workers, [len(batch["img"]) for batch in loader]) == (1, [5, 5])


def test_the_default_albumentations_are_announced_as_left_out(data, monkeypatch, warnings):
    module = ModuleType("albumentations")
    module.__spec__ = importlib.machinery.ModuleSpec("albumentations", None)
    monkeypatch.setitem(sys.modules, "albumentations", module)
    train_loader(data)
    assert sum("leaves out the blur" in message for message in warnings) == 1


def test_a_dataset_with_its_own_transforms_is_refused(data):
    class Blurred(YOLODataset):
        def build_transforms(self, hyp=None):
            return super().build_transforms(hyp)

    class Custom(Trainer):
        def build_dataset(self, img_path, mode="train", batch=None):
            return Blurred(img_path, data=self.data, hyp=self.args)

    with pytest.raises(ye.UsageError, match="its own build_transforms"):
        train_loader(data, trainer=Custom)


@pytest.mark.parametrize("change", [lambda x: x.pop("shape"), lambda x: x.update(normalized=False)])
def test_labels_of_another_form_are_refused(data, change):
    class Custom(Trainer):
        def build_dataset(self, img_path, mode="train", batch=None):
            dataset = super().build_dataset(img_path, mode, batch)
            change(dataset.labels[-1])
            return dataset

    with pytest.raises(ye.UsageError, match="labels without"):
        train_loader(data, trainer=Custom)


def test_images_that_validation_would_read_differently_are_refused(tmp_path):
    data = painted_dataset(tmp_path / "set", suffix=".png")
    check_boxes(epoch(data))
    for path in data.parent.glob("images/train/*"):  # a sensor that uses 12 of its 16 bits
        with Image.open(path) as image:
            values = np.asarray(image)[..., 0].astype(np.uint16) * 16
        Image.fromarray(values).save(path)
    with pytest.raises(ye.UsageError, match=r"16-bit images such as .*00\.png"):
        train_loader(data)
    data.write_text(f"{data.read_text()}channels: 1\n")
    with pytest.raises(ye.UsageError, match="channels: 1"):
        train_loader(data)


@pytest.mark.parametrize(
    ("cache", "lacking"), [("ram", "memory"), ("ram", "disk"), ("disk", "disk")]
)
def test_images_that_would_not_fit_are_read_from_their_files(
    data, cache, lacking, monkeypatch, warnings, cache_folder
):
    little = SimpleNamespace(available=1000, free=1000)
    owner, name = (
        (psutil, "virtual_memory") if lacking == "memory" else (caching.shutil, "disk_usage")
    )
    monkeypatch.setattr(owner, name, lambda *_: little)
    check_boxes(epoch(data, cache=cache))
    assert any(f"of {lacking} is free" in message for message in warnings)
    assert [ye.open(s).settings.store_images for s in cache_folder.glob("*/*/*.zarr")] == [False]


def test_a_store_that_is_up_to_date_needs_no_more_disk(data, monkeypatch):
    train_loader(data, cache="ram")
    monkeypatch.setattr(caching.shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    assert train_loader(data, cache=True).dataset.cache.settings.store_images


def test_the_store_follows_the_labels_and_images(data, monkeypatch, capsys):
    monkeypatch.setattr(caching, "VERBOSE", True)
    for _ in range(2):
        train_loader(data, cache="ram")
    assert re.search(r"Built .*12 images, 36 boxes.*is up to date", capsys.readouterr().out, re.S)

    Image.new("RGB", (192, 144), "blue").save(data.parent / "images/train/00.jpg")
    (data.parent / "labels/train/00.txt").write_text("2 0.5 0.5 1 1")
    batches = epoch(data, cache="ram", **NO_AUGMENTATION)
    check_boxes(batches)
    assert sum(len(batch["cls"]) for batch in batches) == 34


def test_stores_that_were_not_used_for_a_month_are_deleted(data):
    used, unused = (Path(train_loader(data, imgsz=x).dataset.cache.name) for x in (64, 96))
    (marker := used.parent / "marker").touch()
    (foreign := used.parents[1] / "models").mkdir()
    for folder in (used.parent, unused.parent, foreign):
        os.utime(folder, (0, 0))
    train_loader(data, imgsz=64)
    assert (marker.exists(), unused.exists(), foreign.exists()) == (True, False, True)
