"""Damaged stores are refused and named, and `info` and `verify` describe whole ones."""

import json
import os
import shutil

import pytest

import yolo_encode
from tests.helpers import (
    SAMPLE,
    annotation,
    build,
    coco_file,
    flip_byte,
    refusal,
    run,
    run_json,
    tree,
    write_image,
)
from yolo_encode import StoreError
from yolo_encode.pipeline import targets
from yolo_encode.store import columns

HARM = {
    "deleted": os.unlink,
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "altered": flip_byte,
}
TABLE = "rows/32x32/table/c/0/0"


@pytest.fixture
def command(tmp_path, out):
    source = coco_file(tmp_path / "a.json", [annotation(), annotation(image_id=9)])
    arguments = ["coco", source, "-o", out, "--size", 32, "--encoder", "v1", "--device", "cpu"]
    run_json(*arguments)
    return arguments


@pytest.fixture(params=["copied", "too large to copy"])
def columns_of_any_size(request, monkeypatch):
    if request.param != "copied":
        monkeypatch.setattr(columns, "_MAX_COPY_BYTES", 0)


@pytest.mark.parametrize("harm", HARM)
def test_each_file_in_turn(command, out, harm):
    whole = tree(out)
    assert len(whole) > 30
    for name in whole:
        if (name, harm) == ("zarr.json", "altered"):
            flip_byte(out / name, whole[name].index(b"cat"))
        else:
            HARM[harm](out / name)
        assert name in " ".join(run_json("verify", out, code=1)["damage"])
        read_by_us = name in ("zarr.json", "meta/zarr.json", TABLE, "rows/32x32/offsets/c/0")
        if harm != "altered" or read_by_us:
            with pytest.raises(StoreError, match=f"{name}.*--force"):
                yolo_encode.open(out)[0]
        assert run_json(*command, *["--force"] * (harm == "altered"))["status"] == "built"
        assert tree(out) == whole


@pytest.mark.usefixtures("columns_of_any_size")
@pytest.mark.parametrize("harm", ["cut", "altered"])
def test_damage_under_an_open_reader(command, out, harm):
    cache = yolo_encode.open(out)
    os.utime(out / TABLE, (0, 0))
    assert cache[0][32].any()
    HARM[harm](out / TABLE)
    for _ in range(2):
        with pytest.raises(StoreError, match="damaged"):
            cache[0]


def test_a_newer_format_is_refused(command, out):
    root = json.loads((out / "zarr.json").read_text())
    root["attributes"]["yolo_encode"]["format"] += 1
    (out / "zarr.json").write_text(json.dumps(root))
    before = tree(out)
    for arguments in (["info", out], ["verify", out], [*command, "--force"]):
        assert "Upgrade yolo-encode" in refusal(*arguments)
    with pytest.raises(StoreError, match="newer"):
        yolo_encode.open(out)
    assert tree(out) == before


def test_no_store(tmp_path):
    assert "no yolo-encode store" in refusal("info", tmp_path)
    assert run_json("verify", tmp_path / "gone", code=1)["status"] == "failed"


def test_verify_finds_rows_that_were_encoded_wrongly(out, monkeypatch):
    to_input = targets.to_input
    with monkeypatch.context() as patch:
        patch.setattr(targets, "to_input", lambda xyxy, *rest: to_input(xyxy * 0.9999, *rest))
        build(SAMPLE / "voc", out)
    assert "differs from its boxes" in run_json("verify", out, code=1)["damage"][0]


def test_verify_checks_the_images_at_hand(tmp_path, out):
    build(SAMPLE / "voc", out, size=32)
    assert "60 images checked, 0 wrong" in run("verify", out).stdout
    images = shutil.copytree(SAMPLE / "images", tmp_path / "images")
    write_image(images / "scene00.png", (240, 320))
    write_image(images / "scene01.png", (120, 160))  # a smaller copy is fine
    (images / "scene02.png").unlink()
    verdict = run_json("verify", out, "--images", images, code=1)
    assert (verdict["images_not_found"], len(verdict["wrong_images"])) == (1, 1)
    assert "'scene02.png'" in verdict["missing_images"][0]
    assert "scene00.png is 240x320, but its annotation says 320x240" in verdict["wrong_images"][0]


def test_info_shows_classes_arrays_and_every_finding(tmp_path, out):
    boxes = [
        annotation(),
        annotation(iscrowd=1),
        *(annotation(id=i, image_id=9) for i in range(30)),
    ]
    assert "and 27 more" in run("coco", coco_file(tmp_path / "a.json", boxes), "-o", out).stdout
    described = run_json("info", out)
    assert described["class_counts"] == [{"name": "cat", "kept": 1, "left_out": 1}]
    assert (described["settings"]["assign"], len(described["findings"])) == ("all", 30)
    dense = next(a for a in described["arrays"] if a["path"] == "targets/416x416/stride8")
    assert dense["shape"] == [1, 52, 52, 3, 6]
    assert dense["bytes"] == (out / dense["path"] / "c/0/0/0/0/0").stat().st_size
    text = run("info", out).stdout
    for words in ("a.json: annotation 32 (id 29", "[1, 52, 52, 3, 6]", "8: 10,13 16,30", "stretch"):
        assert words in text


@pytest.mark.usefixtures("columns_of_any_size")
@pytest.mark.parametrize("augment", [None, yolo_encode.Augment()], ids=["plain", "augmented"])
@pytest.mark.parametrize("name", ["pixels/c/0/0/0/0", "boxes/xyxy/c/0/0", TABLE])
def test_a_file_that_is_cut_just_after_its_check_is_an_error(out, name, augment, monkeypatch):
    """`cp -r` empties each file first. Reading on through a map would kill the process."""
    build(SAMPLE / "coco/val.json", out, size=32, store_images=True)
    loader, fstat = yolo_encode.Loader(out, 4, augment=augment, threads=1), os.fstat
    list(loader)

    def fstat_then_truncate(descriptor):
        if os.path.samestat(status := fstat(descriptor), os.stat(out / name)):
            os.truncate(out / name, 0)
        return status

    monkeypatch.setattr(os, "fstat", fstat_then_truncate)
    with pytest.raises(StoreError, match=f"{name} has changed its size"):
        for batch in loader:
            loader.cache.rows([0])  # augmented batches do not read these
            assert len(batch.images) == 4
