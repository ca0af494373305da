"""The trainer, and our own YOLO reader, find the images and boxes that ultralytics finds."""

import re
import shutil

import numpy as np
import pytest
from PIL import Image
from ultralytics.models.yolo.detect import DetectionTrainer

import yolo_encode as ye
from tests.helpers import CORPUS, SAMPLE
from tests.ultralytics.scenes import (
    NO_AUGMENTATION,
    check_boxes,
    epoch,
    make_trainer,
    painted_dataset,
    stems,
    train_loader,
)


def by_image(names, boxes):
    """Sort each image's class numbers and corners, as fractions that are clipped to the image."""
    tables = [np.column_stack([labels, xyxy.clip(0, 1)]) for labels, xyxy in boxes]
    pairs = sorted(zip(names, tables, strict=True), key=lambda pair: pair[0])
    return [(name, table[np.lexsort(table.round(3).T)]) for name, table in pairs]


def read_by_ultralytics(data, split="train"):
    trainer = make_trainer(data, DetectionTrainer)
    labels = trainer.build_dataset(trainer.data[split], "train", 4).labels
    halves = [np.hsplit(label["bboxes"], 2) for label in labels]
    corners = [np.hstack([centre - sides / 2, centre + sides / 2]) for centre, sides in halves]
    names = [label["im_file"].rpartition("/")[2] for label in labels]
    return by_image(names, zip([label["cls"] for label in labels], corners, strict=True))


def read_by_us(columns, file_names, indices):
    images = [columns.of_images(np.array([index])) for index in indices]
    boxes = [(image.labels, image.xyxy / np.tile(image.sizes, 2)) for image in images]
    return by_image([file_names[index].rpartition("/")[2] for index in indices], boxes)


def assert_same(ours, theirs):
    assert [name for name, _ in ours] == [name for name, _ in theirs]
    for (name, our_boxes), (_, their_boxes) in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(our_boxes, their_boxes, atol=1e-5, err_msg=name)


def assert_trainer_agrees(data):
    dataset = train_loader(data).dataset
    ours = read_by_us(dataset.cache.boxes, dataset.cache.file_names, dataset.indices)
    assert_same(ours, read_by_ultralytics(data))


@pytest.mark.parametrize(
    "source",
    [SAMPLE / "yolo/data.yaml", *sorted(CORPUS.glob("yolo/*/*.yaml"))],
    ids=lambda path: path.parent.name,
)
def test_real_datasets(source, tmp_path):
    # ultralytics writes beside the labels, so it gets a copy.
    if source.is_relative_to(SAMPLE):
        data = shutil.copytree(SAMPLE, tmp_path / "set") / source.relative_to(SAMPLE)
    else:
        data = shutil.copytree(source.parent, tmp_path / "set") / source.name
    data.write_text(re.sub(r"(?m)^path:.*", "", data.read_text()))  # of its author's machine
    for split in ("train", "val"):
        read = ye.read_yolo(data, split=split)
        ours = read_by_us(read, read.file_names, range(len(read)))
        assert_same(ours, read_by_ultralytics(data, split))
    assert_trainer_agrees(data)


def test_an_untidy_dataset(tmp_path):
    data = painted_dataset(tmp_path / "set")
    images, labels = data.parent / "images/train", data.parent / "labels/train"
    data.write_text("train: [images/train, again.txt]\nval: images/val\nnames: ['7', a, a]\n")
    (data.parent / "again.txt").write_text("./images/train/00.jpg\n")
    (images / "01.jpg").write_bytes(b"not an image")
    (labels / "02.txt").write_text("0 0.5 0.5 0.2 0.2\n3 0.5 0.5 0.2 0.2")  # no such class
    (labels / "03.txt").write_text("0 50 50 20 20")
    (labels / "04.txt").unlink()
    (labels / "05.txt").write_text("1 0.5 0.5 0.2 0.2\n" * 2)
    (labels / "06.txt").write_text("2 0.1 0.1 0.6 0.2 0.3 0.7")
    (labels / "07.txt").write_text("2 0.95 0.5 0.3 0.2")
    (labels / "orphan.txt").write_text("0 0.5 0.5 0.2 0.2")
    assert_trainer_agrees(data)
    assert stems(epoch(data)) == ["00", "00", *(f"{number:02}" for number in range(4, 12))]


@pytest.mark.parametrize("cache", [False, "ram"])
def test_photos_that_exif_turns(tmp_path, cache):
    data = painted_dataset(tmp_path / "set", count=4)
    for path in data.parent.glob("images/train/*"):
        (exif := Image.Exif())[274] = 6
        with Image.open(path) as image:
            image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, subsampling=0)
    check_boxes(epoch(data, cache=cache, **NO_AUGMENTATION))
