"""The small inputs with two readings, which are not part of the project."""

import numpy as np
import pytest

import yolo_encode as ye
from tests.helpers import FAULTS, needs_faults, refusal, run_json

pytestmark = needs_faults
BOXES = {"cat": [8, 12, 32, 36], "dog": [48, 24, 72, 54]}
VAL = "yolo . --split val"


@pytest.fixture
def command(tmp_path, out, monkeypatch):
    """Give the words of a command in a fault's folder, after building its training store."""

    def words(folder, text, train_options=""):
        monkeypatch.chdir(FAULTS / "reading" / folder)
        if text != VAL:
            return [*text.split(), "-o", out, "--size", 64]
        run_json("yolo", ".", "--split", "train", "-o", tmp_path / "t", *train_options.split())
        return [*text.split(), "-o", out, "--like", tmp_path / "t"]

    return words


@pytest.mark.parametrize(
    ("folder", "text", "images"),
    [
        ("other-labels-win", "yolo labels_fixed --images images", 1),
        ("voc-names-cross", "voc . --pair-by filename", 2),
        ("like-renames-nameless", VAL, 1),
        ("confidence-and-track", "yolo . --lines box", None),
        ("confidence-column", "yolo . --lines box", None),
        ("unknown-subset", "yolo . --split all", 3),
        ("repeated-list-lines", "yolo .", 6),
        ("makesense-names", "yolo .", 1),
        ("images-listed-in-yaml", "yolo .", 2),
        ("annotations-folder", "yolo annotations --images images", 1),
        ("xmp-orientation", "yolo .", None),
    ],
)
def test_each_box_lies_on_its_animal(command, out, folder, text, images):
    run_json(*command(folder, text, "--classes dog,cat"))
    cache = ye.open(out)
    assert len(cache) == (images or len(cache)) and len(cache.boxes.labels)
    for image, label, box in zip(
        cache.boxes.image, cache.boxes.labels, cache.boxes.xyxy, strict=True
    ):
        name = cache.classes[label]
        assert box == pytest.approx(BOXES[name], abs=1.01)
        pixels = cache.pictures().load(image, view := cache.view())
        x, y = (box[:2] + box[2:]) / 2 / (80, 60) * view.size
        assert np.argmax(pixels[int(y), int(x)]) == {"cat": 0, "dog": 2}[name]


@pytest.mark.parametrize(
    ("folder", "text", "words"),
    [
        ("voc-names-cross", "voc .", "--pair-by filename"),
        ("one-based-ids", "yolo .", "start at 1"),
        ("classes-txt-contradicts-yaml", VAL, "number the classes differently"),
        ("confidence-and-track", "yolo .", "--lines box"),
        ("landmarks-as-polygon", "yolo .", "--lines box"),
        ("confidence-column", "yolo .", "--lines box"),
        ("corners-as-centres", "yolo .", "--bbox xyxy"),
        ("copied-val-images", VAL, "2 images of its 2"),
        ("folder-all-background", "yolo .", "no image of 'day2/images' has a label file"),
        ("all-labels-empty", "yolo .", "failed export"),
        ("extra-channels", "yolo .", "`channels` is 4"),
        ("annotations-folder", "yolo .", "yolo annotations --images images"),
        ("label-studio-prefix", "yolo export --images photos", "-a.txt', and one image 'a.png'"),
        ("zipped-export", "yolo export.zip", "Unpack"),
        ("heic", "yolo .", "it is HEIC"),
    ],
)
def test_refusals_name_the_cause(command, folder, text, words):
    assert words in refusal(*command(folder, text))


@pytest.mark.parametrize(
    ("folder", "text", "names", "labels"),
    [
        ("digit-class-names", VAL, ["1", "2", "5"], [1, 2]),
        ("one-name-twice", "yolo .", ["crane", "cat", "crane (2)", "dog"], [1, 3]),
    ],
)
def test_class_numbers_keep_their_meaning(command, out, folder, text, names, labels):
    assert run_json(*command(folder, text))["classes"] == names
    assert sorted(set(ye.open(out).boxes.labels.tolist())) == labels


def test_landmarks_are_passed_over(command, out):
    run_json(*command("landmarks-as-polygon", "yolo . --lines box"))
    assert {tuple(box) for box in ye.open(out).boxes.xyxy.round().tolist()} <= {
        tuple(box) for box in BOXES.values()
    }


def test_another_source_does_not_get_the_remembered_folder(command, out):
    run_json(*command("remembered-folder", "coco day.json --images day"))
    run_json(*command("remembered-folder", "coco night.json"))
    assert ye.open(out).pictures().files.path(0).endswith("night/1.png")
