"""Options, messages and limits of the build commands."""

import os
import re
import resource
import subprocess
import sys

import pytest

import yolo_encode
from tests.helpers import (
    SAMPLE,
    annotation,
    coco_file,
    finish,
    image,
    refusal,
    run,
    run_json,
    start,
    voc_folder,
    write,
    write_image,
)
from yolo_encode.cli import cli
from yolo_encode.core.grid import parse_anchors
from yolo_encode.support import limits

VOC = ["voc", SAMPLE / "voc"]
COCO = ["coco", SAMPLE / "coco/train.json"]


def test_both_formats_of_the_sample_agree(tmp_path):
    run_json(*VOC, "--split", "train", "-o", tmp_path / "a")
    run_json(*COCO, "-o", tmp_path / "b")
    first, second = (yolo_encode.open(tmp_path / name).sparse(range(48)) for name in "ab")
    assert first.table.equal(second.table)


def test_sizes_and_ranges(out):
    result = run_json(*VOC, "-o", out, "--size", "32:96:32", "--size", "64X32", "--size", 64)
    assert list(result["views"]) == ["32x32", "64x64", "96x96", "64x32"]


@pytest.mark.parametrize(
    "text",
    [
        "yolov3-tiny",
        "344,319 10,14 23,27 37,58 81,82 135,169",
        "10,14,  23,27,  37,58,  81,82,  135,169,  344,319",
        "[(10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344.0, 319)]",
        "32: 81,82 135,169 344,319; 16: 10,14 23,27 37,58;",
        "16: 10,14 23,27 37,58\r\n32: 81,82 135,169 344,319\r\n",
    ],
)
def test_anchor_spellings(tmp_path, text):
    expected = {16: [(10, 14), (23, 27), (37, 58)], 32: [(81, 82), (135, 169), (344, 319)]}
    assert list(parse_anchors(text).items()) == list(expected.items())
    if "," in text:
        assert parse_anchors(write(tmp_path / "a", f"# mine\n{text}".encode("utf-16"))) == expected


def test_like_takes_the_classes_and_settings(tmp_path, out):
    train = coco_file(tmp_path / "train.json", categories={1: "dog", 2: "cat"})
    val = coco_file(tmp_path / "val.json", categories={1: "cat"})
    options = (
        "--size 64 --size 96 --resize letterbox --anchors yolov4 --assign best --ignore-iou 0.5"
    )
    run_json("coco", train, "-o", tmp_path / "train", "--flip", *options.split())
    like = ["coco", val, "-o", out, "--like", tmp_path / "train", "--allow-overlap"]

    assert list(run_json(*like)["views"]) == ["64x64", "96x96"]
    cache = yolo_encode.open(out)
    assert (cache.classes, cache.boxes.labels.tolist()) == (["dog", "cat"], [1])
    assert (cache.settings.resize, cache.settings.ignore_iou) == ("letterbox", 0.5)
    assert cache.anchors == parse_anchors("yolov4")
    assert list(run_json(*like, "--size", 32, "--assign", "all")["views"]) == ["32x32"]
    run_json(*like, "--encoder", "v1")
    assert yolo_encode.open(out)[0][32].shape == (4, 7)


def test_like_passes_on_the_pixel_convention(tmp_path, out):
    source = voc_folder(tmp_path / "voc", "a")
    run_json("voc", source, "-o", tmp_path / "train", "--pixels", "exact")
    run_json("voc", source, "-o", out, "--like", tmp_path / "train", "--allow-overlap")
    assert yolo_encode.open(out).boxes.xyxy[0, 0] == 11
    assert run_json(*COCO, "-o", out, "--like", tmp_path / "train", "--classes", "ball")["images"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--stride 16", "only to --encoder v1"),
        ("--encoder v1 --anchors yolov3", "only to --encoder anchor"),
        ("--encoder v1 --collisions match", "only to --encoder anchor"),
        ("--encoder v1 --stride 0", "at least 1"),
        ("--ignore-iou 0.5", "only to --assign best"),
        ("--assign best --ignore-iou nan", "between 0 and 1"),
        ("--size 400", "Try 416x416"),
        ("--size big", "640x384"),
        ("--size 320:600:32", "never reach"),
        ("--size 0", "limits"),
        ("--size 64000", "limits"),
        ("--size 32:8192:32", "256 views"),
        ("--size 8192 --encoder v1 --stride 1", "slots"),
        ("--anchors yolov9", "not a preset"),
        ("--anchors 1,2,3,4", "6, 9 or 12"),
        ("--anchors 8:1,2,3", "pairs"),
        ("--anchors 8:0,2", "positive"),
        ("--anchors 8:1,2;8:3,4", "each stride once"),
        ("--classes a,b,a", "more than once"),
        ("--classes gone.txt", "no file"),
        ("--images gone", "no such folder"),
        ("--images . --images .", "once for each"),
        ("--device tpu", "cuda:N"),
        ("--check --force", "never writes"),
        (str(VOC[1]), "given twice"),
    ],
)
def test_usage_errors(out, options, cause):
    assert cause in refusal(*VOC, "-o", out, *options.split(), code=2)
    assert not out.parent.exists()


def test_users_text_cannot_steer_the_terminal(tmp_path, out):
    boxes = [annotation(), annotation(bbox=[0, 0, 0, 0])]
    source = coco_file(tmp_path / "\x1b[2J.json", boxes, categories={1: "\x1b]0;x\x07\n\u202e猫"})
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    for command in (["coco", source, "-o", out], ["info", out]):
        code, stdout, _ = finish(start(*command, env=environment))
        assert code == 0
        assert stdout.replace("\n", "").isprintable()
        assert r"\x1b]0;x\x07\n\u202e" in stdout


def test_a_progress_bar_shows_only_on_a_terminal(out):
    slow = (
        "import time; from yolo_encode.pipeline import targets; targets.CPU_PAIRS = 200\n"
        "encode = targets.EncodeJob._encode\n"
        "targets.EncodeJob._encode = lambda *args: time.sleep(0.3) or encode(*args)"
    )
    command = [*COCO, "-o", out, "--force", "--device", "cpu"]
    assert finish(start(*command, before=slow))[2] == ""
    terminal = "import sys; sys.stderr.isatty = lambda: True\n"
    assert "Encoding" in finish(start(*command, before=terminal + slow))[2]


@pytest.mark.parametrize("command", ["voc", "coco"])
def test_files_past_the_limit_are_refused_under_a_cap(tmp_path, out, command):
    file = write(tmp_path / "in/a.xml", "{")
    os.truncate(file, limits.JSON_BYTES + 1)  # sparse, so it takes no room

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20,) * 2)

    source = file if command == "coco" else file.parent
    code, _, stderr = finish(start(command, source, "-o", out, "--device", "cpu", preexec_fn=cap))
    assert code == 1
    assert "over the limit" in stderr


def test_limits_on_classes_and_chunks(tmp_path, out):
    many = {i: f"c{i}" for i in range(limits.CLASSES + 1)}
    source = coco_file(tmp_path / "a.json", categories=many)
    assert "limit of 30,000" in refusal("coco", source, "-o", out)
    del many[0]
    command = ["coco", coco_file(source, categories=many), "-o", out, "--size", 640]
    assert "--no-dense" in refusal(*command)
    assert run_json(*command, "--no-dense")["status"] == "built"


def test_the_limit_on_an_images_boxes(out, monkeypatch):
    monkeypatch.setattr(limits, "BOXES_AN_IMAGE", 3)
    assert "limit of 3 boxes" in refusal(*COCO, "-o", out)


def test_no_command_but_a_gpu_build_imports_torch(tmp_path, out):
    report = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules))"
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    commands = [["--help"], [*COCO, "-o", out], [*COCO, "-o", out], ["info", out], ["verify", out]]
    for command in [*commands, ["anchors", out], ["show", out, "-o", tmp_path / "a.png"]]:
        code, stdout, _ = finish(start(*command, before=report, env=hidden))
        assert (code, stdout.splitlines()[-1]) == (0, "False"), command


def test_version_and_public_names():
    printed = subprocess.check_output([sys.executable, "-m", "yolo_encode", "--version"], text=True)
    assert yolo_encode.__version__ in printed
    assert all(getattr(yolo_encode, name).__name__ == name for name in yolo_encode.__all__)


@pytest.mark.parametrize("command", ["", *cli.commands])
def test_help_opens_with_an_example(command):
    before_options = re.split("(?i)options:", run(*command.split(), "--help").stdout)[0]
    assert f"\n    yolo-encode {command}" in before_options


def test_the_list_of_commands_cuts_no_sentence():
    assert "..." not in run("--help").stdout.partition("Commands:")[2]


def test_help_puts_the_common_options_first():
    common, _, rest = run("yolo", "--help").stdout.partition("Reading:")
    flags = re.findall(r"^  (?:-o, )?(--[\w-]+)", common, re.M)
    assert flags == ["--output", "--split", "--classes", "--size", "--like", "--images"]
    assert rest.index("Storing:") < rest.index("  --flip") < rest.index("Running:")


def test_accents_in_an_ascii_locale(tmp_path):
    write_image(tmp_path / "été/é.png", (100, 80))
    coco_file(tmp_path / "é.json", images=[image(file_name="été/é.png")], categories={1: "é"})
    ascii_locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for command, expected in {
        "coco é.json -o é.zarr --size 32 --rename é=è --classes è,ü": "1 box, 2 classes",
        "info é.zarr": "rename             é=è",
        "verify é.zarr": "1 image checked",
    }.items():
        process = start(*command.split(), env=ascii_locale, cwd=tmp_path, encoding="utf-8")
        _, stdout, stderr = finish(process)
        assert expected in stdout, stderr
