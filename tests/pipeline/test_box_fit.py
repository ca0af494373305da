"""The summary's warnings about boxes that are too small or fit no anchor."""

import pytest

from tests.helpers import CORPUS, annotation, coco_file, image, needs_corpus, run, run_json


def aerial_file(path, shapes):
    """Write a photo of 4000x3000 with 60 boxes of each shape."""
    boxes = [
        annotation(bbox=[9 * n, 9 * n, w + n % 4, h + n % 5]) for w, h in shapes for n in range(60)
    ]
    return coco_file(path, boxes, [image(width=4000, height=3000)])


def test_small_boxes_are_named_also_when_up_to_date(tmp_path, out):
    source = aerial_file(tmp_path / "a.json", [(20, 20), (20, 16), (16, 20), (300, 300)])
    command = ["coco", source, "-o", out, "--size", 320, "--size", 640, "--no-dense"]
    warning = "75% of the boxes are under 6 px at 640x640. Cut large images up with --tile"
    for text in (run(*command).stdout, run(*command).stdout, run("info", out).stdout):
        assert warning in text
    assert run_json(*command)["fit"]["small"] == 0.75
    assert "% of the boxes" not in run(*command, "--size", 2048).stdout


def test_boxes_far_from_every_anchor_are_named_until_anchors_are_fitted(tmp_path, out):
    source = aerial_file(tmp_path / "a.json", [(3000, 20), (300, 300)])
    command = ["coco", source, "-o", out, "--no-dense"]
    text = run(*command).stdout
    assert "50% of the boxes fit no anchor" in text and "--anchors auto" in text
    assert "--tile" not in text
    for remedy in (["--anchors", "auto"], ["--encoder", "v1"]):
        assert "fit no anchor" not in run(*command, *remedy).stdout


@needs_corpus
@pytest.mark.parametrize("source", ["taco/annotations.json", "cvat-traffic/instances_default.json"])
def test_the_real_datasets_with_the_smallest_boxes_get_no_warning(out, source):
    command = ["coco", CORPUS / "coco" / source, "-o", out, "--resize", "letterbox", "--no-dense"]
    assert "% of the boxes" not in run(*command).stdout
    assert run_json(*command)["fit"]["small"] > 0.1
