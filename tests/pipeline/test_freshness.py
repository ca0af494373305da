"""A hit exactly when a fresh build would give the same store."""

import os
import shutil
import tarfile
from pathlib import Path

import pytest

import yolo_encode
from tests.helpers import (
    SAMPLE,
    build,
    coco_file,
    image,
    run,
    run_json,
    tree,
    voc_object,
    voc_xml,
    write,
    write_image,
)
from yolo_encode import InputError
from yolo_encode.formats.reading import OpenSources
from yolo_encode.pipeline import build as building
from yolo_encode.store import manifest as key

VOC = ["voc", "data/voc", "-o", "cache/s.zarr", "--device", "cpu"]
COCO = ["coco", "data/coco/val.json", "-o", "cache/s.zarr", "--device", "cpu"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    shutil.copytree(SAMPLE, tmp_path / "project/data")
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def edit(path, old, new):
    """An edit that keeps the file's size and times."""
    path, before = Path(path), os.stat(path)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def assert_miss(command, cause):
    before = tree(Path("cache"))
    assert cause in " ".join(run_json(*command, "--check", code=3)["changes"])
    assert tree(Path("cache")) == before
    assert run_json(*command)["status"] == "built"
    assert run_json(*command, "--check")["status"] == "up-to-date"


@pytest.mark.parametrize(
    ("option", "name"),
    [
        ("--encoder v1", "encoder"),
        ("--size 320", "sizes"),
        ("--flip", "flip"),
        ("--resize letterbox", "resize"),
        ("--anchors yolov4", "anchors"),
        ("--anchors auto", "anchors"),
        ("--assign best", "assign"),
        ("--collisions last", "collisions"),
        ("--classes tree,ball,house", "classes"),
        ("--keep-difficult", "keep_difficult"),
        ("--no-dense", "dense"),
        ("--strict", "strict"),
        ("--exif ignore", "exif"),
        ("--skip-bad", "skip_bad"),
        ("--split val", "splits"),
        ("--pixels exact", "pixels"),
        ("--keep-crowd", "keep_crowd"),
        ("--encoder v1 + --stride 16", "stride"),
        ("--assign best + --ignore-iou 0.5", "ignore_iou"),
    ],
)
def test_each_setting_is_a_miss(option, name):
    before, _, added = option.rpartition(" + ")
    command = [*(COCO if name == "keep_crowd" else VOC), *before.split()]
    run_json(*command)
    assert_miss([*command, *added.split()], f"setting {name} changed")


XML = Path("data/voc/Annotations/scene00.xml")
EDITS = {
    "a coordinate": (VOC, lambda: edit(XML, "113", "114")),
    "a file's name": (VOC, lambda: XML.rename(XML.with_name("scene00b.xml"))),
    "a new file": (VOC, lambda: write(XML.with_name("z.xml"), voc_xml())),
    "a deleted file": (VOC, XML.unlink),
    "a class outside the split": ([*VOC, "--split", "val"], lambda: edit(XML, "house", "abode")),
    "a list": (
        [*VOC, "--split", "val"],
        lambda: edit("data/voc/ImageSets/Main/val.txt", "48", "47"),
    ),
    "JSON": (COCO, lambda: edit("data/coco/val.json", "ball", "bell")),
}


@pytest.mark.parametrize(("command", "change"), EDITS.values(), ids=EDITS)
def test_each_edit_is_a_miss(command, change):
    run_json(*command)
    change()
    assert_miss(command, f"{command[1]} changed")


@pytest.mark.parametrize(
    ("option", "text", "old", "new"),
    [("classes", "ball\ntree", "tree", "frog"), ("anchors", "32: 10,20", "20", "30")],
)
def test_files_that_settings_name(option, text, old, new):
    command = [*VOC, f"--{option}", write(Path("list"), text)]
    run_json(*command)
    edit("list", old, new)
    assert_miss(command, option)


def test_sources_their_order_the_model_store_and_the_version(monkeypatch):
    files, rest = ["data/coco/train.json", "data/coco/val.json"], COCO[2:]
    run_json(*COCO)
    assert_miss(["coco", *files, *rest], "from 1 source")
    assert_miss(["coco", *files[::-1], *rest], "val.json changed")
    build(files[0], "model")
    run_json(*COCO, "--like", "model")
    build(files[0], "model", size=64)
    assert_miss([*COCO, "--like", "model"], "sizes")
    run_json(*COCO)
    monkeypatch.setattr(key, "ENCODER_VERSION", key.ENCODER_VERSION + 1)
    assert_miss(COCO, "another version")


def test_sizes_that_were_looked_up():
    coco_file(Path(COCO[1]), images=[image(width=0), image(id=2, file_name="b.jpg", width=0)])
    command = [*COCO, "--skip-bad"]
    write_image(Path("data/coco/a.jpg"), (100, 80))
    assert run_json(*command)["images"] == 1
    write_image(Path("data/coco/a.jpg"), (100, 80), colour="blue")
    assert run_json(*command)["status"] == "up-to-date"
    write_image(Path("data/coco/a.jpg"), (100, 80), orientation=6)
    assert_miss(command, "'a.jpg'")
    write_image(Path("data/coco/b.jpg"), (100, 80))
    assert_miss(command, "'b.jpg'")


def test_an_image_to_store_that_arrives_under_another_spelling():
    coco_file(Path(COCO[1]), images=[image(), image(id=2, file_name="b.jpg")])
    command = [*COCO, "--skip-bad", "--store-images", "--size", 32]
    write_image(Path("data/coco/a.jpg"), (100, 80))
    assert run_json(*command)["images"] == 1
    write_image(Path("data/coco/B.JPG"), (100, 80))
    assert run_json(*command)["images"] == 2


@pytest.mark.parametrize("command", [VOC, COCO])
def test_a_hit_parses_nothing_and_repeats_the_summary(command, monkeypatch):
    built, before = run_json(*command), tree(Path("cache"))
    for path in Path("data").rglob("*"):
        os.utime(path, (0, 0))
    with monkeypatch.context() as patch:
        patch.delattr(OpenSources, "parse")
        assert run_json(*command) == built | {"status": "up-to-date", "changes": []}
    assert tree(Path("cache")) == before
    assert run_json(*command, "--force")["status"] == "built"
    assert tree(Path("cache")) == before


def test_moved_data_is_a_hit_that_remembers_the_new_folders():
    run_json(*VOC, "--split", "data/voc/ImageSets/Main/val.txt")
    Path("data").rename("moved")
    command = [
        "voc",
        "moved/voc",
        *VOC[2:],
        "--split",
        Path("moved/voc/ImageSets/Main/val.txt").resolve(),
    ]
    assert run_json(*command, "--check")["status"] == "up-to-date"
    assert run_json("verify", "cache/s.zarr")["images_checked"] == 0
    assert run_json(*command)["status"] == "up-to-date"
    assert run_json("verify", "cache/s.zarr")["images_checked"] == 12


def test_a_store_restored_by_tar_elsewhere_is_a_hit(tmp_path, project, monkeypatch):
    run_json(*VOC)
    assert not any(bytes(tmp_path) in content for content in tree(Path("cache")).values())
    with tarfile.open(tmp_path / "saved.tar", "w") as archive:
        archive.add(project, "restored", filter=lambda member: member.replace(mtime=5, deep=False))
    with tarfile.open(tmp_path / "saved.tar") as archive:
        archive.extractall(tmp_path / "elsewhere", filter="data")
    monkeypatch.chdir(tmp_path / "elsewhere/restored")
    shutil.rmtree(project)
    assert run_json(*VOC)["status"] == "up-to-date"
    assert yolo_encode.Dataset("cache/s.zarr")[0].image.shape == (3, 416, 416)


def test_check_of_a_missing_store_writes_nothing():
    result = run(*VOC, "--check")
    assert (result.exit_code, "missing" in result.stdout) == (3, True)
    assert not Path("cache").exists()


def test_a_store_on_a_read_only_disk_is_a_hit(monkeypatch):
    run_json(*VOC)

    def read_only(store):
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr(building, "locked", read_only)  # every write is under this lock
    assert run_json(*VOC, "--images", "data/images")["status"] == "up-to-date"
    assert len(yolo_encode.open("cache/s.zarr")) == 60
    assert "Read-only" in run_json(*VOC, "--flip", code=1)["error"]


def edit_before_parsing(monkeypatch, change):
    parse = OpenSources.parse
    monkeypatch.setattr(OpenSources, "parse", lambda *args: (change(), parse(*args))[1])


def test_json_edited_during_a_build_is_refused(monkeypatch):
    edit_before_parsing(monkeypatch, EDITS["JSON"][1])
    with pytest.raises(InputError, match="changed while"):
        build(COCO[1], "cache/s.zarr")
    assert not Path("cache/s.zarr").exists()


def test_xml_edited_during_a_build_leaves_a_true_key(monkeypatch):
    with monkeypatch.context() as patch:
        edit_before_parsing(patch, lambda: write(XML, voc_xml(voc_object("new"))))
        assert "new" not in run_json(*VOC)["classes"]
    assert_miss(VOC, "data/voc changed")
