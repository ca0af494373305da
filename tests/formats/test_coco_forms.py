"""What a bbox holds: other forms, rotated boxes and repeats."""

import math

import numpy as np
import pytest

from tests.helpers import FAULTS, annotation, coco_file, image, needs_faults
from yolo_encode import InputError, read_coco

FORMS = {
    "xywh": lambda x1, y1, x2, y2: [x1, y1, x2 - x1, y2 - y1],
    "xyxy": lambda x1, y1, x2, y2: [x1, y1, x2, y2],
    "cxcywh": lambda x1, y1, x2, y2: [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1],
}


def scene(low, high, sides, count=40):
    rng = np.random.default_rng(0)
    corner = rng.integers(low, high, (count, 2))
    return np.hstack([corner, np.minimum(corner + rng.integers(*sides, (count, 2)), 400)]).tolist()


def source(tmp_path, boxes, form, polygons=False, more=()):
    annotations = [annotation(id=n, bbox=FORMS[form](*box)) for n, box in enumerate(boxes)]
    for entry, (x1, y1, x2, y2) in zip(annotations, boxes, strict=True):
        if polygons:
            entry["segmentation"] = [[x1, y1, x2, y1, x2, y2]]
    return coco_file(tmp_path / "a.json", [*annotations, *more], [image(width=400, height=400)])


@pytest.mark.parametrize(
    ("form", "boxes", "polygons"),
    [
        ("xyxy", scene(0, 380, (5, 90)), False),
        ("xyxy", scene(10, 60, (20, 90)), True),  # none overflows
        ("cxcywh", scene(0, 100, (280, 400)), False),
        ("cxcywh", scene(0, 200, (5, 90)), True),
    ],
)
def test_another_form_is_refused_until_it_is_named(tmp_path, form, boxes, polygons):
    file = source(tmp_path, boxes, form, polygons, more=[annotation(bbox=[5, 5, 0, 0])])
    with pytest.raises(InputError, match=f"give --bbox {form}"):
        read_coco(file)
    assert read_coco(file, bbox=form).xyxy.tolist() == boxes
    assert read_coco(file, bbox="xywh").xyxy.tolist() != boxes


@pytest.mark.parametrize("polygons", [False, True])
def test_a_few_bad_boxes_do_not_refuse_a_good_file(tmp_path, polygons):
    elsewhere = [[2, 2, 9, 2, 9, 9]]
    bad = [annotation(bbox=[200, 200, 300 + n, 300], segmentation=elsewhere) for n in range(3)]
    data = read_coco(source(tmp_path, scene(0, 380, (5, 90)), "xywh", polygons, more=bad))
    assert data.counts.read == 43


@pytest.mark.parametrize(
    "polygon", [[0.1, 0.2, 0.5, 0.2, 0.5, 0.6], [0] * 8, [20, 30, 25, 30, 25, 33]]
)
def test_polygons_that_do_not_contradict_their_boxes(tmp_path, polygon):
    boxes = [annotation(bbox=[10, 20, 40, 40 + n], segmentation=[polygon]) for n in range(9)]
    assert read_coco(coco_file(tmp_path / "a.json", boxes)).counts.kept == 9


def test_findings_show_the_numbers_as_written(tmp_path):
    for form, write in FORMS.items():
        file = source(tmp_path, [[10, 10, 50, 50], [380, 20, 420, 60]], form)
        assert str([int(n) for n in write(380, 20, 420, 60)]) in (
            read_coco(file, bbox=form).findings[0].text
        )


@pytest.mark.parametrize(
    "attributes", [{"rotation": 30}, {"rotation": "-150,0"}, [{"name": "rotation", "value": "330"}]]
)
def test_a_rotated_box_gives_the_box_around_it(tmp_path, attributes):
    file = coco_file(
        tmp_path / "a.json", [annotation(bbox=[30, 35, 40, 10], attributes=attributes)]
    )
    dx, dy = (40 * math.sqrt(3) / 2 + 5) / 2, (20 + 10 * math.sqrt(3) / 2) / 2
    assert read_coco(file).xyxy[0].tolist() == pytest.approx([50 - dx, 40 - dy, 50 + dx, 40 + dy])


def test_only_exact_repeats_are_dropped_and_named(tmp_path):
    others = [{"image_id": 2}, {"category_id": 2}, {"iscrowd": 1}, {"bbox": [10, 20, 40, 40.001]}]
    boxes = [annotation(id=5), *(annotation(**fields) for fields in others), annotation(id=6)]
    images = [image(), image(id=2, file_name="b.jpg")]
    file = coco_file(tmp_path / "a.json", boxes, images, {1: "cat", 2: "dog"})
    counts = read_coco(file).counts
    assert (counts.kept, counts.crowd, counts.invalid) == (4, 1, 1)
    with pytest.raises(InputError, match=r"annotation 6 \(id 6.*repeats annotation 1 \(id 5"):
        read_coco(file, strict=True)


@needs_faults
def test_the_faulty_inputs():
    with pytest.raises(InputError, match="--bbox xyxy"):
        read_coco(FAULTS / "corners-in-coco/ann.json")
    for name, options in [("ann", {"bbox": "xyxy"}), ("declared", {})]:
        data = read_coco(FAULTS / f"corners-in-coco/{name}.json", **options)
        assert data.xyxy[0].tolist() == [20, 10, 60, 40]
    with pytest.raises(InputError, match=r"ids 1, 2.*--bbox"):
        read_coco(FAULTS / "bbox-contradicts-polygon/ann.json")
    assert read_coco(FAULTS / "rotation-attribute/ann.json").xyxy.tolist() == [[95, 10, 105, 90]]
