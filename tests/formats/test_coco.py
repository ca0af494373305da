"""Each form of COCO file that is read, and each that is refused."""

import gzip
import json
import math

import numpy as np
import pytest
from pycocotools import mask

from tests.helpers import annotation, coco, coco_file, image, refusal, run, write, write_image
from yolo_encode import InputError, read_coco

PLAIN = coco(categories={1: "chât"})
TEXT = json.dumps(PLAIN, ensure_ascii=False, indent=1)
PIXELS = np.zeros((80, 100), np.uint8, order="F")
PIXELS[20:60, 10:50] = 1
RLE = {"size": [80, 100], "counts": mask.encode(PIXELS)["counts"].decode()}
RUNS = {"size": [80, 100], "counts": [820, *[40, 40] * 39, 40, 4020]}


def varied(entry=None, **fields):
    return json.dumps(
        PLAIN | {"annotations": [annotation(**fields)], "images": [image(**entry or {})]}
    )


SAME = {
    "key order": json.dumps(dict(reversed(PLAIN.items()))),
    "BOM and CRLF": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": TEXT.encode("utf-16"),
    "string ids": varied({"id": "x"}, image_id="x"),
    "string beside number": varied({"id": "1"}, category_id="1"),
    "number beside string": varied(image_id="1"),
    "padded ids": varied({"id": "0001"}, category_id="01"),
    "float ids": varied(image_id=1.0, category_id=1.0),
    "large ids": varied({"id": 20180000001}, image_id=20180000001),
    "ids past int64": varied({"id": 10**30}, image_id=10**30),
    "negative ids": varied({"id": -5}, image_id=-5),
    "no annotation id": varied(id=None),
    "numbers as strings": varied(
        {"width": "100", "height": 80.0}, bbox=["10", " 20", "40,0", "4e1"]
    ),
    "NaN elsewhere": varied(area=math.nan, score=-math.inf),
    "iscrowd null": varied(iscrowd=None, ignore=None),
    "iscrowd false": varied(iscrowd=False, ignore="0"),
    "unread segmentation": varied(segmentation={"counts": "?"}),
    "polygons": varied(bbox=[], segmentation=[[10, 20, 30, 30, 12, 40], [50, 60, 45, 55, 48, 50]]),
    "flat polygon": varied(bbox=None, segmentation=[10, 20, 50, 20, 50, 60]),
    "compressed RLE": varied(bbox=None, segmentation=RLE),
    "plain RLE": varied(bbox=[], segmentation=RUNS),
    "half a character in an unused field": varied({"note": "\ud83d"}, note={"\udc00": ["\ud800"]}),
    "half a character in UTF-16": varied(note="\ud83d").encode("utf-16"),
    "no rotation": varied(attributes={"rotation": 0.0, "occluded": False}),
    "a half turn": varied(attributes={"rotation": "180"}),
    "another meaning of rotation": varied(attributes={"rotation": "left"}),
    "odd attributes": varied(attributes=[1, "rotation"]),
    "a rotated mask": varied(attributes={"rotation": 30}, segmentation=RLE),
    "bbox_mode 0": varied(bbox=[10, 20, 50, 60], bbox_mode=0),
    "bbox_mode 1": varied(bbox_mode=1),
    "bbox_mode by name": varied(bbox=[10, 20, 50, 60], bbox_mode="BoxMode.XYXY_ABS"),
    "bbox_mode 2": varied(bbox=[0.1, 0.25, 0.5, 0.75], bbox_mode=2),
    "bbox_mode 4": varied(bbox=[30, 40, 40, 40, -90], bbox_mode=4),
    "padded name": varied().replace('"ch', '"\\ufeff ch').replace('2t"', '2t\\u0000"'),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_forms_of_one_file(tmp_path, content):
    data = read_coco(write(tmp_path / "a.json", content))
    assert (data.xyxy.tolist(), data.kinds.tolist()) == ([[10, 20, 50, 60]], [0])
    assert (data.classes, data.sizes.tolist(), data.findings) == (["chât"], [[100, 80]], [])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"bbox": [1, 1, math.inf, 5]}, "finite"),
        ({"bbox": [1, math.nan, 5, 5]}, "finite"),
        ({"bbox": [1, 1, 5]}, "finite"),
        ({"bbox": [1, 1, 5, 10**400]}, "finite"),
        ({"bbox": None}, "finite"),
        ({"bbox": [], "segmentation": [[1, 2, 3]]}, "finite"),
        ({"bbox": [], "segmentation": [[1, 2, 30, 40, 5], [6, 7, 8]]}, "finite"),
        ({"bbox": [], "segmentation": {"size": [0, 0], "counts": "12"}}, "finite"),
        ({"bbox": [], "segmentation": {"size": [9, 9], "counts": "1o"}}, "finite"),
        ({"bbox": [9, 9, -5, 5]}, "0 or less"),
        ({"bbox": [100, 9, 5, 5]}, "nothing of it"),
        ({"image_id": 2}, "image is unknown"),
        ({"image_id": 1.5}, "image is unknown"),
        ({"image_id": None}, "image is unknown"),
        ({"category_id": 0}, "category is unknown"),
    ],
)
def test_invalid_boxes_are_dropped_and_named(tmp_path, fields, cause):
    source = coco_file(tmp_path / "a.json", [annotation(), annotation(id=77, iscrowd=1, **fields)])
    counts = read_coco(source).counts
    assert (counts.read, counts.kept, counts.invalid, counts.crowd) == (2, 1, 1, 0)
    with pytest.raises(InputError, match=rf"a.json: annotation 2 \(id 77.*{cause}"):
        read_coco(source, strict=True)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (1, 1, 2, 1)),
        ({"keep_crowd": True}, (3, 1, 0, 1)),
        ({"keep_difficult": True}, (2, 0, 2, 1)),
    ],
)
def test_a_box_counts_once(tmp_path, options, expected):
    flags = [
        {},
        {"ignore": True},
        {"iscrowd": "true"},
        {"iscrowd": 1, "ignore": 1, "bbox": [1, 1, 9, 9]},
    ]
    boxes = [*(annotation(**fields) for fields in flags), annotation(category_id=2, iscrowd=1)]
    source = coco_file(tmp_path / "a.json", boxes, categories={1: "cat", 2: "dog"})
    data = read_coco(source, classes="cat", **options)
    counts = data.counts
    assert (counts.kept, counts.difficult, counts.crowd, counts.unlisted) == expected
    assert data.kinds.tolist() == [0, 1, 2, 2]


def test_images_and_boxes_keep_their_order(tmp_path):
    boxes = [annotation(image_id=i, bbox=[x, 0, 9, 9]) for x, i in enumerate([3, 9, 3, 9])]
    data = read_coco(coco_file(tmp_path / "a.json", boxes, [image(id=i) for i in (9, 5, 3)]))
    assert (data.ids, data.offsets.tolist()) == (["9", "5", "3"], [0, 2, 2, 4])
    assert data.xyxy[:, 0].tolist() == [1, 3, 0, 2]


def test_classes_rise_by_id_and_merge_by_name(tmp_path, out):
    categories = {"10": "zebra", 2: "cat", 7: "unused", 0: "zebra", 9: "Cat"}
    boxes = [annotation(category_id=i, bbox=[i, 0, 9, 9]) for i in (10, 2, 0, 9)]
    source = coco_file(tmp_path / "a.json", boxes, categories=categories)
    data = read_coco(source)
    assert (data.classes, data.category_ids) == (["zebra", "cat", "unused", "Cat"], [[0, 2, 7, 9]])
    assert data.labels.tolist() == [0, 1, 0, 3]
    assert "categories [0, 10] are one class, 'zebra'" in run("coco", source, "-o", out).stdout


def test_several_files_are_matched_by_name(tmp_path):
    first = coco_file(tmp_path / "a.json", categories={1: "dog", 2: "cat"})
    second = coco_file(tmp_path / "b.json", categories={0: "ant", 1: "cat"})
    data = read_coco([first, second])
    assert (data.classes, data.labels.tolist(), data.ids) == (
        ["dog", "cat", "ant"],
        [0, 1],
        ["1", "1"],
    )
    assert data.category_ids == [[1, 2, None], [None, 1, 0]]
    with pytest.raises(InputError, match="only in case"):
        read_coco([first, coco_file(tmp_path / "c.json", categories={1: "Dog"})])


@pytest.mark.parametrize(
    ("source", "entry", "image_path"),
    [
        ("a.json", {"file_name": "sub\\b.jpg"}, "sub/b.jpg"),
        ("a.json", {"file_name": "/no/such/folder/b.jpg"}, "images/b.jpg"),
        ("labels.json", {}, "data/a.jpg"),
        ("annotations/instances_val2017.json", {}, "val2017/a.jpg"),
        ("annotations/instances_default.json", {}, "images/default/a.jpg"),
        ("lvis.json", {"file_name": None, "coco_url": "http://example.org/val/b.jpg"}, "val/b.jpg"),
    ],
)
def test_a_missing_size_is_read_from_the_image(tmp_path, source, entry, image_path):
    write_image(tmp_path / image_path, (70, 90))
    source = coco_file(tmp_path / source, images=[image(width=None, height=0, **entry)])
    assert read_coco(source).sizes.tolist() == [[70, 90]]


def test_bad_image_entries_and_files(tmp_path):
    images = [image(), image(id=2), image(id="2"), image(id=3, width=0), image(id=None)]
    boxes = [annotation(image_id=i) for i in (1, 2, 3)]
    sources = [coco_file(tmp_path / "a.json", boxes, images), write(tmp_path / "b.json", TEXT[:-9])]
    with pytest.raises(InputError, match="--skip-bad") as refused:
        read_coco(sources)
    causes = ["used twice", "used twice", "no readable image", "no id", "b.json: malformed JSON"]
    assert all(
        cause in problem for cause, problem in zip(causes, refused.value.problems, strict=True)
    )
    data = read_coco(sources, skip_bad=True)
    assert (data.ids, data.counts.kept, data.counts.invalid) == (["1"], 1, 2)


REFUSED = {
    "captions": (coco([{"image_id": 1, "caption": "A cat."}]), "a captions file"),
    "panoptic": (coco([{"image_id": 1, "segments_info": []}]), "a panoptic file"),
    "results": ([annotation(score=0.5)], "a results list"),
    "detectron2": ([image(image_id=1, annotations=[annotation(bbox_mode=0)])], "detectron2's list"),
    "bbox_mode": (coco([annotation(bbox_mode=9)]), "bbox_mode 9"),
    "five numbers": (coco([annotation(bbox=[1, 2, 30, 40, 0.9])]), "[1, 2, 30, 40, 0.9]"),
    "an object": (coco([annotation(bbox={"x": 1, "y": 2})]), "{'x': 1, 'y': 2}"),
    "a word": (coco([annotation(bbox=[1, 2, "wide", 4])]), "[1, 2, 'wide', 4]"),
    "image info": ({"images": [image()], "categories": []}, 'no "annotations" list'),
    "labelme": ({"version": "5", "shapes": []}, "labelme"),
    "Label Studio": ([{"annotations": [{"result": []}]}], "Label Studio"),
    "other": ({"name": "x"}, "another kind of JSON"),
    "not a list": (coco({"1": annotation()}), "not laid out as COCO"),
    "no images": (coco([], []), "no images"),
    "one id, two names": (coco(categories={1: "a", "1": "b"}), "both 'a' and 'b'"),
    "ambiguous": (coco([annotation(id=8, bbox=[1, 1, "1,234", 5])]), "id 8: the number '1,234'"),
    "all crowd": (coco([annotation(iscrowd=1)]), "--keep-crowd"),
    "all difficult": (coco([annotation(ignore=1)]), "--keep-difficult"),
    "all tiny": (coco(images=[image(width=90_000)]), "larger --size"),
    "normalised": (coco([annotation(bbox=[0.6, 0.5, 0.7, 0.2])]), "normalised"),
    "empty": (b"", "empty"),
    "XML": (b"<annotation/>", "yolo-encode voc"),
    "gzip": (gzip.compress(b"{}"), "gzip"),
    "LFS": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "Windows-1252": (TEXT.encode("cp1252"), "UTF-8"),
    "trailing comma": (TEXT.replace("80\n", "80,\n").encode(), "malformed JSON in line"),
    "deep": (b'{"info":' + b"[" * 200_000, "nested deeper"),
}


@pytest.mark.parametrize(("content", "cause"), REFUSED.values(), ids=REFUSED)
def test_refusals_say_why(tmp_path, out, content, cause):
    source = write(
        tmp_path / "a.json", content if isinstance(content, bytes) else json.dumps(content)
    )
    assert cause in refusal("coco", source, "-o", out).replace(str(tmp_path), "")
    assert not list(out.parent.glob("*"))


def test_all_unlisted(tmp_path, out):
    message = refusal("coco", coco_file(tmp_path / "a.json"), "-o", out, "--classes", "dog")
    assert "add cat to --classes" in message
