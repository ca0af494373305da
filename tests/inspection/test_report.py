"""The command `report`."""

import numpy as np
import pytest
from lxml import html

import yolo_encode as ye
from tests.helpers import (
    CORPUS,
    SAMPLE,
    annotation,
    build,
    coco_file,
    image,
    needs_corpus,
    refusal,
    run,
)
from yolo_encode.inspection import label_issues
from yolo_encode.inspection.report import compare_settings


def report(store, tmp_path):
    assert run("report", store, "-o", tmp_path / "a.html").exit_code == 0
    return html.parse(tmp_path / "a.html").getroot()


def rows_under(page, heading):
    table = page.xpath(f"//h2[.='{heading}']/following::table")[0]
    return [[cell.text_content() for cell in row] for row in table.iter("tr")]


def test_names_stay_text_and_nothing_is_loaded(tmp_path, out):
    names = ["<script>alert(1)</script>", "$\\frac{$", "猫 ねこ", 'قطة"><img src=x>', "a\x00&amp;"]
    boxes = [annotation(category_id=i, bbox=[15 * i, 5, 9, 9]) for i in range(5)]
    source = coco_file(
        tmp_path / "<b>.json",
        [*boxes, annotation(image_id="<i>")],
        [image(file_name='"><u>')],
        dict(enumerate(names)),
    )
    build(source, out)
    page = report(out, tmp_path)
    assert [name.text for name in page.iter("bdi")] == [*names[:4], "a\\x00&amp;"]
    assert "<b>.json: annotation 6 (id 1, image_id '<i>'" in page.text_content()
    assert not page.xpath("//script | //link | //u | //*[@href]")
    assert [link[:11] for _, _, link, _ in page.iterlinks()] == ["data:image/"] * 2
    assert run("show", out, "-o", tmp_path / "a.png").exit_code == 0


def test_the_reports_numbers_are_those_of_real_builds(tmp_path, out):
    def lost(**options):
        views = build(
            SAMPLE / "coco/train.json", tmp_path / "other", **options
        ).manifest.summary.views
        return next(iter(views.values())).lost

    build(SAMPLE / "coco/train.json", out, size=64, collisions="last")
    page = report(out, tmp_path)
    total = lost(size=64, collisions="last")
    assert sum(int(row[4]) for row in rows_under(page, "Classes")[1:]) == total > 0
    assert sum(int(row[1]) for row in rows_under(page, "Box sizes")[1:]) == 159
    strides = [row for row in rows_under(page, "Anchors and strides") if "stride" in row[0]]
    assert sum(int(row[1]) for row in strides) == len(ye.open(out).sparse(range(48)).table)

    cache = ye.open(out)
    for view, counts in compare_settings(cache, cache.boxes).items():
        options = [{"collisions": "last"}, {}, {"encoder": "v1"}]
        assert [cell.lost for cell in counts.values()] == [
            lost(size=view.size, **rule) for rule in options
        ]


@pytest.mark.parametrize("assign", ["each", "iou"])
def test_the_comparison_keeps_the_stores_rule(tmp_path, out, assign):
    options = {"size": 32, "anchors": "16: 4,4; 32: 9,9", "assign": assign}
    build(SAMPLE / "coco/train.json", out, **options)
    cache = ye.open(out)
    found = compare_settings(cache, cache.boxes)[cache.view()]
    assert list(found) == ["This store", "--collisions last", "--encoder v1 --stride 32"]
    for column, other in {"This store": {}, "--collisions last": {"collisions": "last"}}.items():
        built = build(SAMPLE / "coco/train.json", tmp_path / "other", **options, **other)
        assert found[column].lost == built.manifest.summary.views["32x32"].lost


def test_likely_mistakes(tmp_path, out):
    cats = [annotation(bbox=[9 * n, 0, 8, 8]) for n in range(10)]
    near = [annotation(bbox=[10, 20, 40, 40]), annotation(bbox=[11, 20, 40, 40])]
    twice = [annotation(bbox=[60, 20, 30, 30], category_id=n) for n in (1, 2)]
    innocent = [annotation(bbox=[20, 20, 40, 40]), annotation(bbox=[10, 21, 40, 40], iscrowd=1)]
    names = {1: "cat", 2: "Cats <u>", 3: "unicorn"}
    build(coco_file(tmp_path / "a.json", cats + near + twice + innocent, categories=names), out)
    page = report(out, tmp_path)
    sections = {}
    for heading in page.iter("h3"):
        listing = heading.xpath("following::tbody")[0]
        sections[heading.text] = [[cell.text_content() for cell in row] for row in listing]
    one, two = (
        f"Boxes that nearly coincide, with {n}: 1 pair" for n in ("one class", "two classes")
    )
    assert sections[one] == [["a.jpg #0", "cat 10 20 50 60", "cat 11 20 51 60", "0.95"]]
    assert sections[two] == [["a.jpg #0", "cat 60 20 90 50", "Cats <u> 60 20 90 50", "1.00"]]
    assert sections["Classes with very few boxes: 1"][0][:3] == ["Cats <u>", "1", "a.jpg #0"]
    assert page.xpath("//h3[.='Classes with no boxes: 1']/following::p")[0].text == "unicorn"
    assert len(page.xpath("//div[@class='closeups']//img")) == 3


@needs_corpus
def test_the_boxes_that_bccd_can_lose_are_duplicates(out):
    build(CORPUS / "voc/bccd", out, split="train", collisions="last", dense=False)
    cache = ye.open(out)
    lost = set(np.flatnonzero(cache.fates() == ye.Fate.COLLIDED))
    assert len(lost) == 3
    assert lost <= set(label_issues.find_duplicates(cache.boxes).first)


def test_a_large_dataset_is_sampled_and_says_so(views_store, tmp_path, monkeypatch):
    monkeypatch.setattr("yolo_encode.inspection.report._SAMPLE_IMAGES", 10)
    assert "sample of 10 of the 48 images" in report(views_store, tmp_path).text_content()


@pytest.mark.parametrize("options", [{}, {"encoder": "v1", "stride": 20, "size": 100}])
def test_a_store_without_boxes(tmp_path, out, options):
    build(coco_file(tmp_path / "a.json", []), out, **options)
    assert "no boxes" in report(out, tmp_path).text_content()
    assert "No image loses" in run("show", out, "-o", tmp_path / "a.png", "--worst").stdout
    assert "0 distinct box sizes" in refusal("anchors", out)
