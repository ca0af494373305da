"""The real `model.train()` with our trainer."""

import os
import signal
import subprocess
import sys
import threading

import pytest
import torch
from ultralytics import YOLO
from ultralytics.cfg import DEFAULT_CFG_DICT

from benchmarks.cpu_ranks import OnTwoCpuRanks
from tests.helpers import REPO
from tests.ultralytics.scenes import (
    SIZE,
    check_boxes,
    painted_dataset,
    recording,
    stems,
    train,
)
from yolo_encode.ultralytics import Trainer

ALL = [f"{number:02}" for number in range(12)]


@pytest.fixture
def data(tmp_path):
    return painted_dataset(tmp_path / "set")


def boxes_per_image(batches):
    return max(int(batch["batch_idx"].long().bincount().max()) for batch in batches)


@pytest.mark.parametrize("cache", [False, "ram", "disk"])
def test_every_box_that_reaches_the_loss_lies_on_its_object(data, cache):
    model, batches = train(data, cache=cache, epochs=2, close_mosaic=1, flipud=0.5)
    check_boxes(batches)
    assert stems(batches[:3]) == stems(batches[3:]) == ALL
    assert boxes_per_image(batches[:3]) > 3 == boxes_per_image(batches[3:])
    settings = model.trainer.train_loader.dataset.cache.settings
    assert (settings.store_images, settings.compress_images) == (bool(cache), cache == "disk")
    assert type(model.trainer.test_loader.dataset).__name__ == "YOLODataset"
    assert not list(data.parent.glob("images/train/*.npy"))


def test_plots_class_weights_auto_batch_and_multi_scale(data):
    for path in sorted(data.parent.glob("labels/train/*.txt"))[3:]:
        path.write_text("\n".join(path.read_text().splitlines()[:2]))  # 12 red, 12 green, 3 blue
    weighting = {"cls_pw": 1.0} if "cls_pw" in DEFAULT_CFG_DICT else {}
    scaling = True if DEFAULT_CFG_DICT["multi_scale"] is False else 0.34
    model, batches = train(data, plots=True, batch=-1, epochs=4, multi_scale=scaling, **weighting)
    assert {batch["img"].shape[-1] for batch in batches} - {SIZE}
    assert model.trainer.batch_size == 16  # ultralytics' choice for a CPU
    for name in ("labels.jpg", "train_batch0.jpg", "results.png"):
        assert (model.trainer.save_dir / name).stat().st_size
    if weighting:
        assert model.trainer.model.class_weights.tolist() == pytest.approx([0.5, 0.5, 2])


def test_a_subclass_with_callbacks_fine_tunes_weights_that_load_without_us(data):
    class Custom(Trainer):
        def build_dataset(self, img_path, mode="train", batch=None):
            dataset = super().build_dataset(img_path, mode, batch)
            dataset.labels = dataset.labels[:8]
            return dataset

        def build_loader(self, cache, **options):
            def to_bgr(image, boxes, labels):
                return image[..., ::-1], boxes, labels

            return super().build_loader(cache, transform=to_bgr, **options)

    first, _ = train(data)
    model, sizes = YOLO(first.trainer.best), []
    model.add_callback("on_train_epoch_start", lambda t: sizes.append(len(t.train_loader.dataset)))
    model, batches = train(data, model, Custom)
    assert (sizes, stems(batches)) == ([8], ALL[:8])
    check_boxes(batches, colours=(2, 1, 0))

    code = "import sys; sys.modules['yolo_encode'] = None; from ultralytics import YOLO; "
    code += "print(YOLO(sys.argv[1]).predict(sys.argv[2])[0].names)"
    command = [sys.executable, "-c", code, model.trainer.best, data.parent / "images/val/00.jpg"]
    assert "{0: 'red', 1: 'green', 2: 'blue'}" in subprocess.check_output(command, text=True)


def test_ctrl_c_ends_the_threads_and_resuming_gives_the_remaining_batches(data):
    arguments = {"epochs": 3, "close_mosaic": 1, "seed": 5}
    _, whole = train(data, **arguments)

    def interrupt(trainer):
        if trainer.epoch == 1:
            signal.raise_signal(signal.SIGINT)

    model, threads = YOLO("yolo11n.yaml"), set(threading.enumerate())
    model.add_callback("on_train_batch_end", interrupt)
    with pytest.raises(KeyboardInterrupt) as interrupted:  # which keeps the traceback
        train(data, model, **arguments)
    assert interrupted.traceback
    assert [t for t in set(threading.enumerate()) - threads if "yolo-encode" in t.name] == []

    with recording(resumed := []):
        YOLO(model.trainer.last).train(resume=True, trainer=Trainer)
    for expected, batch in zip(whole[3:], resumed, strict=True):
        assert batch["img"].equal(expected["img"])
        assert batch["bboxes"].equal(expected["bboxes"])
    assert not whole[0]["img"].equal(whole[3]["img"])


class RecordingRank(OnTwoCpuRanks, Trainer):
    def _do_train(self, *args):
        with recording(batches := []):
            super()._do_train(*args)
        torch.save(batches, f"rank{os.environ['RANK']}.pt")


def test_two_ranks_share_one_store_and_see_each_image_once(data, cache_folder, capfd, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(REPO), prepend=os.pathsep)
    monkeypatch.setenv("YOLO_VERBOSE", "true")
    model, _ = train(data, trainer=RecordingRank, cache="ram", epochs=2, close_mosaic=1)
    ranks = [torch.load(f"rank{rank}.pt") for rank in range(2)]
    for batches in ranks:
        check_boxes(batches)
        assert boxes_per_image(batches[:3]) > 3 == boxes_per_image(batches[3:])
    assert stems(ranks[0][:3] + ranks[1][:3]) == stems(ranks[0][3:] + ranks[1][3:]) == ALL
    assert stems(ranks[0][:3]) != stems(ranks[0][3:])
    assert len(list(cache_folder.glob("ultralytics/*/*.zarr"))) == 1
    output = capfd.readouterr().out
    assert (output.count("Built "), output.count("is up to date")) == (1, 0)
    assert model.trainer.best.exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("sys.modules['ultralytics'] = None", "needs its extra `ultralytics`"),
        (
            "import ultralytics.engine.trainer as t; del t.BaseTrainer._close_dataloader_mosaic",
            "has no DetectionTrainer._close_dataloader_mosaic",
        ),
    ],
)
def test_an_ultralytics_that_is_missing_or_lacks_a_hook(change, message):
    code = f"import sys; {change}; import yolo_encode.ultralytics"
    result = subprocess.run([sys.executable, "-c", code], cwd=REPO, capture_output=True, text=True)
    assert message in result.stderr.splitlines()[-1]
