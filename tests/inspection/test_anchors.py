"""The command `anchors`."""

import yolo_encode as ye
from tests.helpers import (
    SAMPLE,
    annotation,
    build,
    coco_file,
    image,
    refusal,
    run,
    run_json,
)
from yolo_encode.core.grid import parse_anchors


def shapes_file(path, shapes):
    boxes = [annotation(bbox=[x, 0, w, h]) for x, (w, h) in enumerate(shapes)]
    return coco_file(path, boxes, [image(width=832, height=832)])


def test_fitting_finds_the_shapes_at_the_input_size(tmp_path, out):
    shapes = [(20 * n, 14 * n + 40 * (n % 2)) for n in range(1, 10)]
    build(shapes_file(tmp_path / "a.json", shapes * 3 + shapes[:1] * 500), out)
    result = run_json("anchors", out)
    fitted = [anchor for level in parse_anchors(result["anchors"]).values() for anchor in level]
    assert sorted(fitted) == [(w / 2, h / 2) for w, h in shapes]
    assert result["after"] == {"mean_best_iou": 1, "best_possible_recall": 1}
    assert result["before"]["mean_best_iou"] < 0.6


def test_too_few_distinct_boxes(tmp_path, out):
    source = shapes_file(tmp_path / "a.json", [(20, 30), (40, 50)] * 9)
    message = refusal("coco", source, "-o", out, "--anchors", "auto")
    assert "9 anchors cannot be fitted to 2 distinct" in message


def test_printed_auto_and_inherited_anchors_are_the_same(tmp_path, out):
    train, val = SAMPLE / "coco/train.json", SAMPLE / "coco/val.json"
    build(train, out)
    printed = run("anchors", out).stdout
    assert "mean best IoU" in printed
    build(train, tmp_path / "printed", anchors=printed)
    build(train, tmp_path / "auto", anchors="auto")
    build(val, tmp_path / "like", like=tmp_path / "auto")
    first, *others = (ye.open(tmp_path / name).anchors for name in ("printed", "auto", "like"))
    assert others == [first, first]
    assert first != ye.open(out).anchors
