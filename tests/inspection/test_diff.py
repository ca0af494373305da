"""The command `diff`."""

import random

import numpy as np
import pytest
from markdown_it import MarkdownIt
from PIL import Image

from tests.helpers import (
    DATA,
    annotation,
    build,
    coco_file,
    image,
    refusal,
    run,
    run_json,
    write,
    write_image,
)
from yolo_encode.inspection import matching
from yolo_encode.inspection.drawing import GREEN, RED

BOX, FAR = [10, 20, 40, 40], [60, 5, 30, 10]
NOTHING = {"added": 0, "removed": 0, "moved": 0, "relabelled": 0}


@pytest.fixture
def store(tmp_path):
    """A store from `(file name, [(class, bbox, other fields...)])` for each image."""

    def make(name, scenes, classes=("cat", "dog"), side=100, **options):
        images = [
            image(id=n, file_name=file, width=side, height=side)
            for n, (file, _) in enumerate(scenes)
        ]
        boxes = [
            annotation(image_id=n, category_id=classes.index(label), bbox=box, **dict(more))
            for n, (_, objects) in enumerate(scenes)
            for label, box, *more in objects
        ]
        source = coco_file(tmp_path / f"{name}.json", boxes, images, dict(enumerate(classes)))
        build(source, tmp_path / name, **{"size": 32, "encoder": "v1", "dense": False} | options)
        return tmp_path / name

    return make


def test_each_kind_of_change(store):
    scenes = {
        "same": ([("cat", BOX)], [("cat", [10.0001, 20, 40, 40])]),
        "moved": ([("cat", BOX), ("dog", [12, 20, 40, 40])], [("cat", [20, 28, 40, 40])]),
        "relabelled": ([("cat", BOX), ("cat", FAR)], [("dog", BOX), ("dog", [61, 5, 30, 10])]),
        "crowd": ([("dog", BOX)], [("dog", BOX, ("iscrowd", 1))]),
        "elsewhere": ([("cat", BOX)], [("cat", FAR)]),
    }
    old = store("old", [(n, was) for n, (was, _) in scenes.items()] + [("gone", [("dog", BOX)])])
    new_scenes = [("come", [("ant", BOX)])] + [(n, now) for n, (_, now) in scenes.items()]
    new = store("new", new_scenes, ("ant", "dog", "cat"))
    found = run_json("diff", old, new)
    assert found["images"] == {"added": 1, "removed": 1}
    assert found["boxes"] == {"added": 2, "removed": 3, "moved": 1, "relabelled": 3}
    assert found["classes"] == {"added": ["ant"], "removed": [], "renumbered": ["cat"]}
    assert found["by_class"]["dog"] == NOTHING | {"removed": 2, "relabelled": 1}
    assert (found["names"]["added"], found["names"]["removed"]) == (["come"], ["gone"])
    assert set(found["names"]["edited"]) == scenes.keys() - {"same"}
    text = " ".join(run("diff", old, new).stdout.split())
    assert "moved moved cat 10 20 50 60 -> 20 28 60 68" in text
    assert "crowd relabelled dog -> dog (crowd) 10 20 50 60" in text
    assert "cat 0 -> 2 Weights trained on the old store do not fit" in text


def test_reordering_is_no_change_even_where_names_repeat(store):
    rng = random.Random(0)

    def box():
        return rng.choice(["cat", "dog"]), [rng.randrange(50), rng.randrange(50), 30, 30]

    scenes = [(f"{n % 7}.jpg", [box() for _ in range(n % 5)]) for n in range(30)]
    shuffled = [(name, boxes[::-1]) for name, boxes in rng.sample(scenes, len(scenes))]
    old = store("old", scenes)
    assert "No changes: 30 images" in run("diff", old, store("new", shuffled)).stdout
    shuffled[3][1].append(("cat", FAR))
    found = run_json("diff", old, store("new", [*shuffled, ("0.jpg", [])]))
    assert (found["boxes"], found["images"]) == (NOTHING | {"added": 1}, {"added": 1, "removed": 0})


def test_entries_without_a_file_name_go_by_their_ids(store):
    old = store("old", [("", [("cat", BOX)]), ("", [("dog", FAR)])])
    found = run_json("diff", old, store("new", [("", [("dog", BOX)])]))
    assert found["boxes"] == NOTHING | {"relabelled": 1, "removed": 1}
    assert found["names"]["removed"] == ["id 1"]


def test_settings_anchors_and_resized_images(store):
    old = store("old", [("a", [("cat", BOX)])], encoder="anchor", anchors="32: 10,20")
    scenes = [("a", [("cat", [2 * side for side in BOX]), ("cat", [0, 0, 0, 0])])]
    new = store("new", scenes, side=200, encoder="anchor", anchors="32: 10,21", flip=True)
    found = run_json("diff", old, new)
    assert (found["boxes"], found["names"]["resized"]) == (NOTHING, ["a"])
    assert found["anchors"] == ["32: 10,20", "32: 10,21"]
    assert (found["settings"], found["dropped"]) == ({"flip": [False, True]}, {"invalid": [0, 1]})


def test_a_store_of_format_1(store):
    assert run_json("diff", DATA / "format1.zarr", DATA / "format1.zarr")["same"]
    found = run_json("diff", DATA / "format1.zarr", store("new", [("b.jpg", [])]))
    assert (found["images"], found["boxes"]["removed"]) == ({"added": 1, "removed": 2}, 1)


def test_output_stays_short_when_everything_changed(store, monkeypatch):
    monkeypatch.setattr(matching, "_BLOCK_BOXES", 500)
    classes = [f"class {n}" for n in range(100)]

    def scenes(shift):
        row = [(classes[n], [8 * (n % 10) + shift, 8 * (n // 10), 10, 10]) for n in range(100)]
        return [(f"{n + 15 * shift}{'x' * 500}", row) for n in range(40)]

    stores = store("old", scenes(0), classes), store("new", scenes(1), classes[::-1])
    totals = {"added": 1500, "removed": 1500, "moved": 2500, "relabelled": 0}
    assert run_json("diff", *stores)["boxes"] == totals
    for form in ([], ["--markdown"]):
        text = run("diff", *stores, *form).stdout
        assert len(text.splitlines()) < 60
        assert len(text) < 8000


def test_names_stay_text_in_markdown(store):
    names = ["@team #1", "a|b\\|c", "`x`` y", "<img src=x>", "[a](http://b.c) *d*", "e\n# f"]
    old = store("old", [("kept", [])])
    new = store("@new", [(name, [(name, BOX)]) for name in names], names)
    tokens = MarkdownIt().enable("table").parse(run("diff", old, new, "--markdown").stdout)
    inline = [child for token in tokens for child in token.children or []]
    assert {child.type for child in inline} == {"text", "code_inline"}
    assert not set("@#|`[*") & set("".join(node.content for node in inline if node.type == "text"))
    code = [node.content for node in inline if node.type == "code_inline"]
    # Each is named as a class and as an image in the list, and three times in the tables.
    assert [code.count(name.replace("\n", "\\n")) for name in names] == [5] * len(names)


def test_the_sheet_shows_before_and_after(store, tmp_path):
    write_image(tmp_path / "a.jpg", (100, 100), colour="black")
    old = store("old", [("a.jpg", [("cat", BOX)]), ("missing.jpg", [])])
    new = store("new", [("a.jpg", [("cat", FAR)])])
    result = run("diff", old, new, "-o", tmp_path / "d.png")
    assert "2 images, before and after.\n1 on a blank canvas" in result.stdout
    with Image.open(tmp_path / "d.png") as sheet:
        pixels = np.asarray(sheet)[60:]  # below the legend
    for colour, left in ((RED, 16 + 0.1 * 448), (GREEN, 468 + 0.6 * 448)):
        columns = np.flatnonzero((pixels == colour).all(axis=2).any(axis=0))
        assert columns.min() == pytest.approx(left, abs=2)
    assert "0 images" in run("diff", old, old, "-o", tmp_path / "d.png").stdout
    assert "must end in .png" in refusal("diff", old, new, "-o", tmp_path / "old.json", code=2)
    assert "not both" in refusal("diff", old, new, "--json", "--markdown", code=2)


@pytest.mark.parametrize("folder", ["train/dawn", "train/night", "train"])
def test_a_new_folder_beside_the_only_one_leaves_its_images_matched(tmp_path, folder):
    def add_frames(folder, x):
        for n in range(4):
            write_image(tmp_path / f"data/images/{folder}/{n}.jpg", (100, 80))
            write(tmp_path / f"data/labels/{folder}/{n}.txt", f"0 {x} 0.5 0.2 0.{n + 1}" * (n > 0))

    source = write(tmp_path / "data/data.yaml", "train: images/train\nnames: [cat]")
    add_frames("train/day", 0.3)
    run_json("yolo", source, "-o", tmp_path / "old", "--size", 32)
    add_frames(folder, 0.7)
    write(tmp_path / "data/labels/train/day/3.txt", "0 0.32 0.5 0.2 0.4")
    run_json("yolo", source, "-o", tmp_path / "new", "--size", 32)

    found = run_json("diff", tmp_path / "old", tmp_path / "new")
    assert found["images"] == {"added": 4, "removed": 0}
    assert found["boxes"] == NOTHING | {"added": 3, "moved": 1}
    assert not any("day" in name for name in found["names"]["added"])
    assert [name[-9:] for name in found["names"]["edited"]] == ["day/3.jpg"]
    back = run_json("diff", tmp_path / "new", tmp_path / "old")
    assert back["boxes"] == NOTHING | {"removed": 3, "moved": 1}


def test_images_of_another_folder_are_other_images(store):
    old = store("old", [("day/a.jpg", [("cat", BOX)])])
    found = run_json("diff", old, store("new", [("night/a.jpg", [("cat", BOX)])]))
    assert found["images"] == {"added": 1, "removed": 1}


def test_tiles_are_matched_by_their_corners(store, tmp_path):
    write_image(tmp_path / "a.jpg", (128, 128))
    tiling = {"side": 128, "tile": 64, "tile_overlap": 0}
    old = store("old", [("a.jpg", [("cat", BOX)])], **tiling)
    new = store("new", [("a.jpg", [("cat", [74, 20, 40, 40])])], **tiling)
    found = run_json("diff", old, new)
    assert found["boxes"] == NOTHING | {"added": 1, "removed": 1}
    assert found["names"]["edited"] == ["a.jpg at 0,0", "a.jpg at 64,0"]
