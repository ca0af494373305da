"""The summary that a build prints."""

import re

import pytest
from click.testing import CliRunner

from tests.helpers import (
    SAMPLE,
    annotation,
    coco_file,
    image,
    run,
    run_json,
    tree,
    write_image,
)
from yolo_encode.cli import cli
from yolo_encode.store.schema import LISTING, ROOT

COCO = ["coco", SAMPLE / "coco/train.json"]


def test_the_summary_accounts_for_every_box(out):
    last = ["--collisions", "last"]
    result = run_json(*COCO, "-o", out, "--device", "cpu", *last)
    assert (result["status"], result["device"], result["images"]) == ("built", "cpu", 48)
    counts = {"read": 161, "kept": 159, "difficult": 1, "crowd": 1, "unlisted": 0, "invalid": 0}
    assert result["boxes"] == counts
    assert result["views"] == {"416x416": {"encoded": 158, "tiny": 0, "lost": 1, "unmatched": 0}}

    text = run(*COCO, "-o", out, *last).stdout
    for words in (
        "up to date",
        "161 boxes read: 159 kept",
        "1 lost",
        "--collisions match",
    ):
        assert words in text
    assert run(*COCO, "-o", out, "--quiet").output == ""
    assert run_json(*COCO, "-o", out)["views"]["416x416"]["lost"] == 0


def test_boxes_that_fit_no_anchor(tmp_path, out):
    source = coco_file(tmp_path / "a.json", [annotation(), annotation(bbox=[0, 0, 99, 0.3])])
    text = run("coco", source, "-o", out, "--assign", "ratio", "--collisions", "last").stdout
    assert "1 fit no anchor" in text
    assert "--anchors auto" in text


def test_a_rebuild_says_what_trained_weights_depend_on(tmp_path, out):
    source = coco_file(tmp_path / "a.json", categories={1: "cat", 3: "dog"})
    command = ["coco", source, "-o", out, "--size", 32, "--no-dense"]
    run_json(*command)
    coco_file(source, categories={1: "cat", 2: "cow", 3: "dog"})
    text = run(*command).stdout
    assert "renumbered, for 'dog'" in text and "anchors changed" not in text
    text = run(*command, "--anchors", "yolov4").stdout
    assert "anchors changed" in text and "renumbered" not in text
    result = run_json(*command, "--classes", "cat,dog,cow")
    assert (result["renumbered"], result["anchors_changed"]) == (["dog", "cow"], True)


def test_the_summary_leads_with_what_was_made_and_has_no_zeros(tmp_path, out):
    source = coco_file(tmp_path / "a.json")
    headline, *rest = run(
        "coco", source, "-o", out, "--flip", "--device", "cpu"
    ).stdout.splitlines()
    pattern = rf"Built {out} in [\d.]+ m?s: 1 image, 1 box, 1 class, (\d+) kB"
    arrays = [data for name, data in tree(out).items() if name not in (ROOT, LISTING)]
    on_disk = sum(map(len, arrays))
    assert int(re.fullmatch(pattern, headline)[1]) == pytest.approx(on_disk / 1000, abs=1)
    assert rest == [
        "  No images found for a.json: --images gives their folder",
        "  416x416, 416x416-flip: 1 encoded",
    ]


def test_the_summary_says_where_the_images_were_found(tmp_path, out, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        write_image(tmp_path / f"data/images/{name}.jpg", (100, 80))
    entries = [image(id=i, file_name=f"{name}.jpg") for i, name in enumerate("abc")]
    command = ["coco", coco_file(tmp_path / "data/a.json", images=entries), "-o", out]
    assert run(*command).stdout.splitlines()[1] == "  2 images found in data/images"
    (tmp_path / "data/images").rename(tmp_path / "moved")
    assert "\n  2 images found in moved\n" in run(*command, "--images", "moved").stdout


@pytest.mark.parametrize(("terminal", "no_color"), [(True, ""), (True, "1"), (False, "")])
def test_only_what_needs_attention_is_coloured(tmp_path, out, terminal, no_color):
    source = coco_file(tmp_path / "a.json", [annotation(), annotation(bbox=[0, 0, 0, 0])])
    command = ["coco", str(source), "-o", str(out), "--size", "64"]
    text = CliRunner().invoke(cli, command, color=terminal, env={"NO_COLOR": no_color}).stdout
    expected = ["  2 boxes read: 1 kept, 1 invalid", "  Invalid boxes, dropped (1):"]
    assert re.findall("\x1b\\[33m(.*)\x1b", text) == (expected if terminal and not no_color else [])


def test_the_summary_accounts_for_tiles(tmp_path, out):
    write_image(tmp_path / "a.jpg", (256, 64))
    boxes = [annotation(bbox=bbox) for bbox in ([5, 5, 20, 20], [50, 5, 30, 30], [0, 0, 0, 0])]
    source = coco_file(tmp_path / "a.json", boxes, [image(width=256, height=64)])
    text = run("coco", source, "-o", out, "--tile", 64, "--tile-overlap", 0).stdout
    for words in (
        "4 tiles of 1 image, 2 boxes",
        "3 boxes read: 2 kept, 1 invalid",
        "3 boxes in the tiles, from 1 whole in a tile, 1 only in parts",
        "Tiles without boxes: 2 kept",
        "64x64: 3 encoded",
        "a larger --tile or --tile-overlap",
    ):
        assert words in text


@pytest.mark.parametrize("source", ["yolo", "yolo/data.yaml"])
def test_a_finding_outside_its_source_has_a_tidy_path(out, source):
    text = run("yolo", SAMPLE / source, "--split", "train", "-o", out).stdout
    assert f"    {SAMPLE / 'labels/scene03.txt'}: it is empty" in text
