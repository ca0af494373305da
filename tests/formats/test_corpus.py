"""Real datasets, which are not part of the project."""

import csv
import json

import numpy as np
import pytest
import zarr
from lxml import etree
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import yolo_encode
from tests import reference
from tests.helpers import CORPUS, build, needs_corpus, refusal, run, run_json

pytestmark = needs_corpus
TABLE = CORPUS / "expected.tsv"
ROWS = (
    list(csv.DictReader(TABLE.read_text().splitlines(), delimiter="\t")) if TABLE.exists() else []
)
TINY50 = CORPUS / "coco/coco2017-tiny50/annotations/instances_val2017.json"
BCCD = CORPUS / "voc/bccd"


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["path"])
def test_expected(row, tmp_path, out):
    source = CORPUS / row["path"]
    command = [row["command"], source, "-o", out, *row["options"].split()]
    if word := row["refusal names"]:
        assert word in refusal(*command).replace(str(source), "")
        return
    result = run_json(*command)
    got = [
        result["images"],
        len(result["classes"]),
        result["boxes"]["read"],
        result["boxes"]["kept"],
    ]
    kept = int(row["kept"]) - int(row["repeats"])
    assert got == [*(int(row[name]) for name in ("images", "classes", "read")), kept]
    verdict = json.loads(run("verify", out, "--json").stdout)  # some sets lack most of their images
    assert verdict["damage"] == verdict["wrong_images"] == []
    assert run("show", out, "-o", tmp_path / "a.png", "--count", 2).exit_code == 0
    assert run("report", out, "-o", tmp_path / "a.html").exit_code == 0
    assert run("anchors", out).exit_code == (got[3] < 9)


def coco_scenes():
    truth = COCO(TINY50)
    labels = sorted(truth.cats)
    for entry in truth.dataset["images"]:
        own = [a for a in truth.imgToAnns[entry["id"]] if not a["iscrowd"]]
        corners = [(x, y, x + w, y + h) for x, y, w, h in (a["bbox"] for a in own)]
        yield (
            (entry["width"], entry["height"]),
            corners,
            [labels.index(a["category_id"]) for a in own],
        )


def bccd_scenes():
    for path in sorted(BCCD.glob("Annotations/*.xml")):
        corners, labels = [], []
        for element in etree.parse(path).iterfind("object"):
            x1, y1, x2, y2 = (
                int(element.findtext(f"bndbox/{t}")) for t in ("xmin", "ymin", "xmax", "ymax")
            )
            if x2 > x1:
                corners.append((x1 - 1, y1 - 1, x2, y2))
                labels.append(["Platelets", "RBC", "WBC"].index(element.findtext("name")))
        yield (640, 480), corners, labels


@pytest.mark.parametrize("encoder", ["anchor", "v1"])
@pytest.mark.parametrize(
    ("source", "options", "scenes"),
    [(TINY50, {}, coco_scenes), (BCCD, {"split": "all"}, bccd_scenes)],
)
def test_real_data_equals_an_independent_reading(out, encoder, source, options, scenes):
    build(source, out, encoder=encoder, **options)
    cache, group = yolo_encode.open(out), zarr.open_group(out / "targets/416x416", mode="r")
    for index, (size, corners, labels) in enumerate(scenes()):
        clipped = np.clip(np.reshape(corners, (-1, 4)), 0, size * 2).tolist()
        placed = [reference.place(box, *size, 416, 416, False, "stretch") for box in clipped]
        expected, _ = reference.encode(
            placed, labels, (416, 416), len(cache.classes), cache.settings
        )
        for stride, tensor in cache[index].items():
            reference.assert_same(tensor.numpy(), expected[stride])
            if index % 10 == 0:
                assert np.array_equal(group[f"stride{stride}"][index], tensor)
    assert index == len(cache) - 1


@pytest.mark.parametrize("assign", ["all", "best", "ratio"])
def test_decoded_match_targets_score_an_ap_of_one(out, assign):
    options = {"assign": assign, "collisions": "match", "resize": "letterbox", "flip": True}
    counts = build(TINY50, out, size=640, **options).manifest.summary.views["640x640-flip"]
    assert (counts.lost, counts.tiny) == (0, 0)
    cache, truth = yolo_encode.open(out), COCO(TINY50)
    results = [
        [int(image_id), x1, y1, x2 - x1, y2 - y1, 1, cache.category_ids[0][label]]
        for image_id, found in zip(
            cache.ids, yolo_encode.decode_targets(cache, range(50), "640x640-flip"), strict=True
        )
        for (x1, y1, x2, y2), label in zip(found.boxes.tolist(), found.labels.tolist(), strict=True)
    ]
    evaluation = COCOeval(truth, truth.loadRes(np.array(results)), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert len(results) == counts.encoded
    assert evaluation.stats[0] == pytest.approx(1)


def test_anchors_fitted_to_bccd(out):
    build(BCCD, out, split="all")
    result = run_json("anchors", out)
    assert result["before"]["mean_best_iou"] == pytest.approx(0.67, abs=0.005)
    assert result["after"]["mean_best_iou"] >= 0.885
