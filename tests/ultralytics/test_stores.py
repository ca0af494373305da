"""Stores as the `train` and `val` of a YAML."""

import shutil
from pathlib import Path

import fsspec
import pytest
from ultralytics.utils import LOGGER

import yolo_encode as ye
from tests.ultralytics.scenes import (
    NAMES,
    SIZE,
    check_boxes,
    epoch,
    make_trainer,
    painted_dataset,
    stems,
    train,
    train_loader,
)


def build_stores(root, **options):
    """Build train.zarr and val.zarr with their images, and delete the files."""
    data = painted_dataset(root / "set")
    options = {"size": SIZE, "resize": "letterbox", "compress_images": True} | options
    for split in ("train", "val"):
        ye.build("yolo", data, root / f"{split}.zarr", split=split, **options)
    shutil.rmtree(data.parent)
    (root / "data.yaml").write_text("train: train.zarr\nval: val.zarr\n")
    return root / "data.yaml"


def test_training_and_validating_from_urls(tmp_path, cache_folder):
    data, bucket = build_stores(tmp_path / "stores"), f"memory://{tmp_path.name}"
    for name in ("train.zarr", "val.zarr"):
        fsspec.filesystem("memory").put(str(data.parent / name), f"{bucket}/{name}", recursive=True)
        shutil.rmtree(data.parent / name)
    data.write_text(f"train: {bucket}/train.zarr\nval: {bucket}/val.zarr\n")
    model, batches = train(data, close_mosaic=0)
    check_boxes(batches)
    assert len(stems(batches)) == 12
    assert list(model.names.values()) == NAMES
    assert model.val(device="cpu", plots=False, project=tmp_path).nt_per_class.tolist() == [2] * 3
    check_boxes(list(model.trainer.test_loader))
    assert len(list(cache_folder.glob("ultralytics/*/export"))) == 1  # only val was exported


def test_fraction_classes_and_single_cls(tmp_path):
    data = build_stores(tmp_path, compress_images=False, store_images=True, flip=True)
    loader = train_loader(data, fraction=0.25, classes=[2], single_cls=True)
    batches = list(loader)
    assert stems(batches) == ["00", "01", "02"]
    check_boxes(batches, colours=[2])
    assert [label["cls"].tolist() for label in loader.dataset.labels] == [[[0]]] * 3


def test_a_store_of_tiles(tmp_path):
    data = build_stores(tmp_path, tile=SIZE, resize=None)
    loader = train_loader(data)
    assert loader.dataset.cache.name == str(tmp_path / "train.zarr")
    assert len(loader.dataset) > 12
    check_boxes(list(loader), max_unboxed=0.15)  # tiles cut objects too


@pytest.mark.parametrize("options", [{"resize": "stretch"}, {"size": 128}])
def test_a_store_without_the_view_is_exported(tmp_path, options, monkeypatch):
    monkeypatch.setattr(LOGGER, "warning", (warnings := []).append)
    check_boxes(epoch(build_stores(tmp_path, **options)))
    assert any(f"--size {SIZE} --resize letterbox" in message for message in warnings)


def test_a_rebuilt_validation_store_is_exported_again(tmp_path):
    def label_files():
        images = Path(make_trainer(data).data["val"])
        return len(list(images.parent.parent.glob("labels/*/*.txt")))

    data = build_stores(tmp_path)
    assert label_files() == 2
    source = painted_dataset(tmp_path / "more", count=5)
    ye.build("yolo", source, tmp_path / "val.zarr", split="train", size=SIZE)
    assert label_files() == 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: train.zarr\nval: val.zarr\nnames: [green, red, blue]", "Leave `names` out"),
        ("train: [train.zarr, val.zarr]\nval: val.zarr", "a list with a store as `train`"),
        ("train: trian.zarr\nval: val.zarr", "no yolo-encode store at .*trian.zarr"),
    ],
)
def test_mistakes_in_the_yaml(tmp_path, text, message):
    (data := build_stores(tmp_path)).write_text(text)
    with pytest.raises(ye.Error, match=message):
        make_trainer(data)
