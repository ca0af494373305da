"""Building from `Annotations`: made by a program, or read and perhaps filtered."""

from dataclasses import replace

import numpy as np
import pytest

import yolo_encode as ye
from tests.helpers import SAMPLE, tree, write_image

GIVEN = {
    "file_names": ["a.png", "b.png"],
    "sizes": [(200, 100), (50, 60)],
    "boxes": [[[20, 10, 60, 50], [150, 0, 230, 40], [5, 5, 5, 9]], []],
    "labels": [[1, 0, 0], []],
    "classes": ["dog", "cat"],
}


def made(**changes):
    return ye.Annotations.from_boxes(**GIVEN | changes)


def build(data, store, **options):
    return ye.build(data, store, **{"size": 64, "device": "cpu"} | options)


def test_boxes_are_cleaned_as_a_files_are(out):
    with pytest.raises(ye.InputError, match=r"box 3 of a\.png 'dog' .*0 or less"):
        build(made(), out, strict=True)
    summary = build(made(), out).manifest.summary
    assert (summary.boxes.read, summary.findings) == (3, {"invalid": 1, "clipped": 1})
    cache = ye.open(out)
    assert cache.boxes.xyxy.tolist() == [[20, 10, 60, 50], [150, 0, 200, 40]]
    assert (cache.classes, cache.boxes.offsets.tolist()) == (["dog", "cat"], [0, 2, 2])
    with pytest.raises(ye.InputError, match="normalised"):
        build(made(boxes=[[[0.1, 0.1, 0.5, 0.5]], []], labels=[[0], []]), out)
    assert build(made(), out, rename={"cat": "dog"}).manifest.classes == ["dog"]


def test_the_key_is_of_the_content(out):
    build(made(), out)
    same = made(
        boxes=[np.array(boxes, np.float32) for boxes in GIVEN["boxes"]],
        labels=[["cat", "dog", "dog"], np.empty(0)],
        file_names=np.array(GIVEN["file_names"]),
    )
    assert ye.build(same, store=out, size=64).status == "up-to-date"
    for changes in (
        {"file_names": ["a.png", "c.png"]},
        {"sizes": [(200, 100), (50, 61)]},
        {"boxes": [[[20, 10, 60, 51], *GIVEN["boxes"][0][1:]], []]},
        {"boxes": GIVEN["boxes"][::-1], "labels": GIVEN["labels"][::-1]},
        {"labels": [[0, 0, 0], []]},
        {"classes": ["cat", "dog"]},
    ):
        assert build(made(**changes), out, check=True).status == "stale", changes


def test_sizes_and_images_come_from_the_images_folder(tmp_path, out):
    for name, size in zip(GIVEN["file_names"], GIVEN["sizes"], strict=True):
        write_image(tmp_path / "photos" / name, size)
    build(made(sizes=None), out, images=tmp_path / "photos")
    assert ye.open(out).boxes.sizes.tolist() == [[200, 100], [50, 60]]
    assert ye.Dataset(out)[1].image.shape == (3, 64, 64)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"file_names": ["a.png"]}, "1, 2 and 2 entries"),
        ({"file_names": ["a.png", "a.png"]}, "more than once"),
        ({"sizes": [(1, 1)]}, "2 file names and 1 size"),
        ({"boxes": [[[1, 2, 3]], []]}, r"'a\.png' must be \[n, 4\]"),
        ({"boxes": [[["x", 2, 3, 4]], []]}, r"'a\.png' must be \[n, 4\]"),
        ({"labels": [[0], []]}, "3 boxes, but labels"),
        ({"labels": [[1, 2, 1], []]}, "label 2.* from 0 to 1"),
        ({"labels": [[0.5, 0, 1], []]}, "label 0.5"),
        ({"classes": ["a", "a"]}, "repeated"),
        ({"classes": "ab"}, "list of names"),
        *(({x: None}, f"{x} is a list .*not None") for x in GIVEN if x != "sizes"),
        ({"file_names": ["a.png", None]}, "must be paths"),
        ({"boxes": [GIVEN["boxes"][0], None]}, r"'b\.png' must be .*not None"),
        ({"labels": [[1, 0, 0], None]}, "labels of None"),
        ({"labels": [[1, None, 0], []]}, "label None"),
        ({"labels": [[1, [0], 0], []]}, r"label \[0\]"),
        ({"labels": [[1, {}, 0], []]}, "label {}"),
        ({"classes": ["dog", None]}, "empty"),
        ({"kinds": [[0, 0, 0]]}, "2, 2 and 1 entries"),
        ({"kinds": [[0, 3, 0], []]}, "kind 3.*plain, difficult, crowd"),
        ({"kinds": [[False, True, False], []]}, "kind True"),
    ],
)
def test_bad_arguments(changes, cause):
    with pytest.raises(ye.UsageError, match=cause):
        made(**changes)


def test_a_dicts_keys_and_labels_of_mixed_types():
    by_name = dict(zip(GIVEN["file_names"], GIVEN["boxes"], strict=True))
    labels = [["cat", 0, np.array(1)], []]
    data = made(file_names=by_name.keys(), boxes=by_name.values(), labels=labels)
    assert (data.file_names, data.labels.tolist()) == (["a.png", "b.png"], [1, 0, 1])


def test_integer_labels_that_could_be_names_are_refused():
    coins = ["1", "2", "5"]
    with pytest.raises(ye.UsageError, match=r"label 1 could be the class named '1'.* '2'"):
        made(classes=coins, labels=[[1, 2, 2], []])
    assert made(classes=coins, labels=[["1", "2", "2"], []]).labels.tolist() == [0, 1, 1]
    assert made(classes=coins, labels=[[0, 1, 2], []]).labels.tolist() == [0, 1, 2]  # no coin is 0
    assert made(classes=["0", "1"]).labels.tolist() == [1, 0, 0]


@pytest.mark.parametrize("kinds", [[2, 1, 0], ["crowd", "difficult", "plain"]])
def test_kinds(out, kinds):
    data = made(boxes=[[[1, 1, 40, 40], [2, 2, 50, 50], [3, 3, 60, 60]], []], kinds=[kinds, []])
    counts = build(data, out).manifest.summary.boxes
    assert (counts, counts.kept, counts.difficult, counts.crowd) == (data.counts, 1, 1, 1)
    assert ye.open(out).boxes.kinds.tolist() == [2, 1, 0]


def test_columns_that_were_replaced_are_checked(out):
    data = made()
    for broken in (replace(data, xyxy=data.xyxy[:1]), replace(data, labels=data.labels + 1)):
        with pytest.raises(ye.UsageError, match="these Annotations"):
            build(broken, out)
    with pytest.raises(ye.UsageError, match=r"build\(annotations, store\)"):
        ye.build(data)


@pytest.mark.parametrize(
    ("name", "sources", "options"),
    [
        ("coco", ["coco/val.json", "coco/train.json"], {"keep_crowd": True}),
        ("voc", ["voc"], {"split": "train", "keep_difficult": True}),
        ("yolo", ["yolo"], {"split": "val"}),
    ],
)
def test_what_a_reader_returned_gives_the_files_store(tmp_path, out, name, sources, options):
    paths = [SAMPLE / source for source in sources]
    direct = ye.build(source_format=name, sources=paths, store=out, size=64, **options)
    again = build(getattr(ye, f"read_{name}")(paths, **options), tmp_path / "again")
    for group in ("images", "boxes", "rows", "targets"):
        assert tree(tmp_path / "again" / group) == tree(out / group) != {}
    assert again.manifest.category_ids == direct.manifest.category_ids
    assert ye.Dataset(tmp_path / "again")[3].image.equal(ye.Dataset(out)[3].image)


def test_filtering(out):
    data = made(boxes=[[[1, 1, 9, 9], [2, 2, 9, 9]], [[3, 3, 9, 9]]], labels=[[0, 1], [1]])
    build(data.of_boxes(data.labels == 1).of_images([1, 0]), out)
    cache = ye.open(out)
    assert (list(cache.ids), cache.boxes.offsets.tolist()) == (["b.png", "a.png"], [0, 1, 2])
    assert cache.boxes.xyxy[:, 0].tolist() == [3, 2]
    assert data.of_images(data.sizes[:, 0] > 100).file_names == ["a.png"]
