"""Options are declared once, checked by type, and hashed only while they are in use."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import yolo_encode
from tests.helpers import SAMPLE, run, run_json
from yolo_encode import Encoder, UsageError, read_coco, read_voc
from yolo_encode.store.manifest import store_key
from yolo_encode.store.options import Settings
from yolo_encode.support.options import flag, only_with, option, resolve

VOC = ["voc", SAMPLE / "voc"]


def test_python_values_are_stored_like_the_command_lines(out):
    options = {"encoder": "v1", "stride": np.int64(16), "flip": 1, "size": np.int64(64)}
    yolo_encode.build("voc", VOC[1], out, device="cpu", **options)
    arguments = "--encoder v1 --stride 16 --flip --size 64 --check"
    assert run_json(*VOC, "-o", out, *arguments.split())["status"] == "up-to-date"
    with pytest.raises(yolo_encode.UsageError, match="no option sizes"):
        yolo_encode.build("voc", VOC[1], out, sizes=[64])


@pytest.mark.parametrize(
    "options",
    [
        {"flip": "false"},
        {"flip": 2},
        {"check": "no"},
        {"encoder": "v1", "stride": "16"},
        {"encoder": "v1", "stride": 16.5},
        {"encoder": "v1", "stride": True},
        {"classes": {0: "ball", 1: "tree"}},
        {"classes": {"ball"}},
        {"classes": [1, 2]},
        {"assign": "best", "ignore_iou": "0.5"},
        {"assign": "nearest"},
        {"size": 416.5},
        {"anchors": [10, 13]},
        {"anchors": {8: [10, 13]}},
        {"split": 3},
        {"images": 3},
        {"like": 3},
        {"device": 0},
    ],
    ids=str,
)
def test_a_value_of_the_wrong_type(out, options):
    with pytest.raises(UsageError, match=f"{list(options)[-1]} cannot be|has no order"):
        yolo_encode.build(*VOC, out, **options)
    assert not out.parent.exists()


@pytest.mark.parametrize(
    "call",
    [
        lambda: Encoder(3, resize="letterbox"),
        lambda: Encoder(3, flip=True),
        lambda: Encoder(3, classes="a,b,c"),
        lambda: Encoder(["a", "b"]),
        lambda: Encoder(3, size=400),
        lambda: read_coco(SAMPLE / "coco/val.json", size=64),
        lambda: read_coco(SAMPLE / "coco/val.json", pixels="exact"),
        lambda: read_voc(SAMPLE / "voc", dense=False),
        lambda: yolo_encode.build("kitti", "a", "b"),
    ],
)
def test_a_function_takes_only_what_applies_to_it(call):
    with pytest.raises(UsageError):
        call()


def test_only_the_options_in_use_are_in_the_key():
    @dataclass(frozen=True, kw_only=True)
    class Later(Settings):
        blur: bool = flag("Off by default.")
        depth: int = option("For another encoder.", int, default=3, only=only_with("encoder", "v1"))

    def keys(**given):
        return [
            store_key(resolve(group, given, source_format="coco"), ["digest"], [], "")
            for group in (Settings, Later)
        ]

    assert len(set(keys())) == 1
    assert len(set(keys(encoder="v1"))) == 2  # a default that is in use
    assert keys(assign="best") != keys(assign="best", ignore_iou=0)
    settings = resolve(Settings, {}, source_format="coco")
    assert store_key(settings, [], [], "") != store_key(
        replace(settings, resize="other"), [], [], ""
    )


def test_help_and_docstrings_follow_from_the_declarations():
    text = run("coco", "--help").stdout
    assert text.index("Reading:") < text.index("--keep-crowd") < text.index("Encoding:")
    assert "--pixels" not in text
    assert "keep_crowd: Also encode crowd regions." in read_coco.__doc__
    assert "keep_crowd" not in read_voc.__doc__
    assert "ignore_iou:" in yolo_encode.build.__doc__


@pytest.mark.parametrize("wrong", ["--size 400", "--no-such-option", "--encoder v9"])
def test_a_usage_error_is_json_too(out, wrong):
    result = run_json(*VOC, "-o", out, *wrong.split(), code=2)
    assert (result["status"], wrong.split()[-1] in result["error"]) == ("failed", True)
