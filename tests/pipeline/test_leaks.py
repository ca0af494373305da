"""A store shares no image with its --like store."""

import os

import pytest

from tests.helpers import (
    annotation,
    build,
    coco_file,
    image,
    refusal,
    run_json,
    voc_object,
    voc_xml,
    write,
)

BOX, OTHER = [10, 20, 40, 40], [1, 2, 30, 30]


def source(path, *entries):
    """Each entry is a file name, and then its boxes."""
    images = [image(id=i, file_name=entry[0]) for i, entry in enumerate(entries)]
    boxes = [
        annotation(image_id=i, bbox=box) for i, entry in enumerate(entries) for box in entry[1:]
    ]
    return coco_file(path, boxes, images)


@pytest.fixture
def like(tmp_path, out):
    """Builds a training store of these entries, and gives the command for val/a.json."""

    def command(*entries):
        build(source(tmp_path / "train/a.json", *entries), tmp_path / "t", size=32, dense=False)
        return ["coco", tmp_path / "val/a.json", "-o", out, "--no-dense", "--like", tmp_path / "t"]

    return command


@pytest.mark.parametrize(
    ("entry", "is_shared"),
    [
        (("a.jpg", BOX), True),
        (("/elsewhere/a.JPG", OTHER, BOX), True),
        (("a.jpg", OTHER), False),
        (("b.jpg", BOX), False),
        (("empty.jpg",), False),
    ],
)
def test_the_same_name_size_and_box(tmp_path, like, entry, is_shared):
    source(tmp_path / "val/a.json", entry, ("z.jpg", BOX))
    run_json(*like(("a.jpg", BOX), ("empty.jpg",)), code=int(is_shared))


@pytest.mark.parametrize("name", ["a.jpg", "link.jpg"])
def test_the_same_file_with_other_boxes(tmp_path, like, name):
    source(tmp_path / "val/a.json", (name, OTHER))
    run_json(*(command := like(("a.jpg", BOX))))
    (tmp_path / "val" / name).symlink_to(write(tmp_path / "train/a.jpg", "a"))
    assert "has it too, as 'a.jpg'" in refusal(*command)


def test_frames_of_two_cameras_are_told_apart_by_their_files(tmp_path, like):
    source(tmp_path / "val/a.json", ("cam2/1.jpg", BOX))
    write(tmp_path / "train/cam1/1.jpg", "one")
    write(tmp_path / "val/cam2/1.jpg", "two")
    run_json(*like(("cam1/1.jpg", BOX)))
    write(tmp_path / "val/cam2/1.jpg", "one")
    run_json(*like(("cam1/1.jpg", BOX)), "--force", code=1)


def test_like_named_frames_are_not_compared_in_pairs(tmp_path, like, monkeypatch):
    frames = {x: [(f"{x}{i}/1.jpg", BOX) for i in range(40)] for x in ("train", "val")}
    for side, entries in frames.items():
        for name, _ in entries:
            write(tmp_path / side / name, name)
    source(tmp_path / "val/a.json", *frames["val"])
    command, asked, isfile = like(*frames["train"]), [], os.path.isfile
    monkeypatch.setattr(os.path, "isfile", lambda path: asked.append(path) or isfile(path))
    assert run_json(*command)["images"] == 40
    assert len(asked) < 200


def test_a_name_that_no_file_can_have_is_no_leak(tmp_path, like):
    source(tmp_path / "val/a.json", ("a.jpg", OTHER), (f"{'x' * 300}.jpg", OTHER))
    write(tmp_path / "val/a.jpg", "a")
    assert run_json(*like(("b.jpg", BOX)))["images"] == 2


def test_the_same_bytes_under_any_name_also_on_a_hit(tmp_path, like):
    source(tmp_path / "val/a.json", ("x.jpg", OTHER), ("y.jpg", OTHER))
    content = bytes(20_000)
    write(tmp_path / "train/a.jpg", content)
    write(tmp_path / "val/x.jpg", content[1:] + b"!")  # the same size, and the same middle
    write(tmp_path / "val/y.jpg", b"y")
    run_json(*(command := like(("a.jpg", BOX))))
    write(tmp_path / "val/x.jpg", content)
    assert "'x.jpg'): the --like store has it too, as 'a.jpg'" in refusal(*command)
    assert run_json(*command, "--skip-bad")["images"] == 1
    write(tmp_path / "val/x.jpg", b"mended")
    assert run_json(*command, "--skip-bad")["images"] == 2


def test_a_hit_names_the_training_image_that_a_fresh_build_would(tmp_path, like):
    source(tmp_path / "val/a.json", ("a.jpg", BOX), ("z.jpg", OTHER))
    for name in ("val/a.jpg", "val/z.jpg", "train/t.jpg"):
        write(tmp_path / name, name)
    command = [*like(("a.jpg", BOX), ("t.jpg", BOX)), "--skip-bad"]
    assert run_json(*command)["examples"][0]["text"].endswith("as 'a.jpg'")
    write(tmp_path / "train/t.jpg", "val/a.jpg")
    assert run_json(*command)["examples"][0]["text"].endswith("as 't.jpg'")


def test_copies_of_one_photo_on_both_sides_are_counted(tmp_path, like):
    def copy(name, digit):
        return f"{name}_jpg.rf.{digit * 32}.jpg"

    source(tmp_path / "val/a.json", (copy("dog", "1"), OTHER), (copy("cat", "2"), OTHER))
    assert run_json(*like((copy("dog", "3"), BOX)))["findings"] == {"copies": 1}
    assert run_json(*like((copy("cow", "3"), BOX)))["findings"] == {}


def test_across_formats(tmp_path, like):
    write(tmp_path / "voc/a.xml", voc_xml(voc_object()))
    assert "a.xml" in refusal("voc", tmp_path / "voc", *like(("a.jpg", BOX))[2:])


def test_an_up_to_date_store_follows_its_like_store(tmp_path, like):
    source(tmp_path / "val/a.json", ("a.jpg", BOX), ("b.jpg", BOX), ("c.jpg", BOX))
    run_json(*like(("x.jpg", BOX)))
    assert run_json(*like(("y.jpg", BOX)), "--check")["status"] == "up-to-date"
    command = like(("a.jpg", BOX), ("b.jpg", BOX))
    for more in ([], ["--check"]):
        message = refusal(*command, *more)
        assert all(x in message for x in ("2 images of its 3", "'b.jpg'", "--allow-overlap"))
    assert run_json(*command, "--allow-overlap")["images"] == 3
    assert run_json(*command, "--skip-bad")["images"] == 1
    assert run_json(*command, "--skip-bad")["status"] == "up-to-date"
    run_json(*like(("a.jpg", BOX)), "--skip-bad", "--check", code=3)
    assert run_json(*command, "--skip-bad")["images"] == 2


def test_a_store_may_be_rebuilt_like_itself(tmp_path, like):
    like(("a.jpg", BOX))
    assert build(tmp_path / "train/a.json", tmp_path / "t", like=tmp_path / "t").status == "built"
