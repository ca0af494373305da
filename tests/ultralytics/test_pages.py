"""The docs' `py` examples that need torchvision or ultralytics, on less data than they show."""

import re
import shutil
from pathlib import Path

import yolo_encode as ye
from tests.helpers import REPO, SAMPLE


def run_example(page, replacements):
    code = re.search(r"^```py\n(.*?)^```", (REPO / "docs" / page).read_text(), re.M | re.S)[1]
    for old, new in replacements.items():
        assert old in code
        code = code.replace(old, new)
    names = {}
    exec(compile(code, page, "exec"), names)
    return names


def build_stores(**options):
    for split, images in [("train", [4, 5]), ("val", [6, 7])]:
        annotations = ye.read_coco(SAMPLE / "coco/train.json").of_images(images)
        ye.build(annotations, f"{split}.zarr", dense=False, **options)


def test_a_torchvision_detector_trains_and_is_scored():
    Path("sample_data").symlink_to(SAMPLE)
    build_stores(size=128, resize="letterbox")
    names = run_example("detectors.md", {})
    assert list(names["found"]) == [0, 1]
    labels = names["detections"].labels.tolist()
    assert labels
    assert set(labels) <= {0, 1, 2}


def test_ultralytics_trains_on_tiles_and_predicts_a_whole_photo():
    build_stores(tile=128)
    Path("photos/images/val").mkdir(parents=True)
    shutil.copy(SAMPLE / "images/scene00.png", "photos/images/val/0.png")
    replacements = {
        "yolo11n.pt": "yolo11n.yaml",
        "epochs=20": "epochs=1, device='cpu', workers=0, plots=False",
        "conf=0.05": "conf=1e-9, max_det=20",  # so short a training gives no higher score
        '0.jpg")': '0.png", min_score=0)',
    }
    boxes = run_example("tiles.md", replacements)["found"].boxes
    assert 128 < boxes[:, 2].max() <= 320
    assert 128 < boxes[:, 3].max() <= 240
