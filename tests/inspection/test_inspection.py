"""`show`, `report` and `anchors`."""

import numpy as np
import pytest
from lxml import html
from PIL import Image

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
    run_json,
)
from yolo_encode.core.anchors import parse_anchors
from yolo_encode.encoders.anchor import AnchorEncoder
from yolo_encode.inspection import mistakes, panel, sheet, statistics


def pixels(store, index=0, **options):
    drawn = sheet.painter(ye.open(store), panels=100, **options).panel(index)
    return np.asarray(drawn.picture), drawn


def has(picture, colour):
    return (picture == colour).all(axis=-1)


def test_boxes_are_drawn_from_the_stored_targets(tmp_path, out, monkeypatch):
    values = AnchorEncoder.values

    def twice_as_wide(*args):
        conf, tx, ty, tw, th = values(*args)
        return conf, tx, ty, tw + np.log(2), th

    monkeypatch.setattr(AnchorEncoder, "values", twice_as_wide)
    source = coco_file(
        tmp_path / "a.json", [annotation(bbox=[100, 200, 50, 60])], [image(width=416, height=416)]
    )
    build(source, out, flip=True)
    for view, (left, right) in {"416x416": (75, 175), "416x416-flip": (241, 341)}.items():
        picture, drawn = pixels(out, view=view)
        columns = np.flatnonzero(has(picture[250], panel.class_colour(0)))
        assert [columns.min(), columns.max()] == pytest.approx([left, right], abs=1)
        assert (drawn.counts, "was not found" in drawn.problem) == ("1 encoded", True)


def test_cells_of_one_stride(tmp_path, out):
    source = coco_file(
        tmp_path / "a.json", [annotation(bbox=[0, 100, 200, 300])], [image(width=416, height=416)]
    )
    build(source, out)
    picture = pixels(out, stride=16)[0].astype(int)
    rows, columns = np.nonzero((picture[..., 0] > 200) & (picture[..., 0] - picture[..., 2] > 90))
    assert (columns.min(), columns.max(), rows.min(), rows.max()) == (96, 112, 240, 256)


def test_lost_and_dropped_boxes_look_different(out):
    build(SAMPLE / "coco/train.json", out, collisions="last")
    (lost, first), (crowd, second) = pixels(out, 0), pixels(out, 2)
    assert has(lost, panel.LOST).sum() > 500
    assert not has(crowd, panel.LOST).any()
    assert "1 lost" in first.counts
    assert ("1 dropped" in second.counts, second.problem) == (True, None)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "9 images in the view 96x96"),
        (
            "--id 7 --index 3 --index -1 --view 160x128-flip --stride 8",
            "3 images in the view 160x128-flip",
        ),
        ("--worst --count 1", "1 image "),
        ("--count 2 --images .", "2 on a blank canvas"),
    ],
)
def test_show(views_store, tmp_path, options, words):
    assert words in run("show", views_store, "-o", tmp_path / "new/a.png", *options.split()).stdout
    with Image.open(tmp_path / "new/a.png") as picture:
        assert picture.width > 600


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--id x", "not in the store"),
        ("--index 48", "0 to 47"),
        ("--stride 64", "8, 16, 32"),
        ("--view 1x1", "no view"),
        (f"--font {SAMPLE / 'draw.py'}", "not a TrueType"),
        ("-o a.json", "must end in .png"),
    ],
)
def test_show_refusals(views_store, tmp_path, options, cause):
    assert cause in refusal("show", views_store, "-o", tmp_path / "a.png", *options.split(), code=2)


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
    for view, counts in statistics.compare_settings(cache, cache.view()).counts.items():
        options = [{"collisions": "last"}, {}, {"encoder": "v1"}]
        assert [own.lost for own in counts] == [lost(size=view.size, **own) for own in options]


@pytest.mark.parametrize("assign", ["each", "iou"])
def test_the_comparison_keeps_the_stores_rule(tmp_path, out, assign):
    options = {"size": 32, "anchors": "16: 4,4; 32: 9,9", "assign": assign}
    build(SAMPLE / "coco/train.json", out, **options)
    cache = ye.open(out)
    found = statistics.compare_settings(cache, cache.view())
    assert found.alternatives == ["This store", "--collisions last", "--encoder v1 --stride 32"]
    for column, other in enumerate([{}, {"collisions": "last"}]):
        built = build(SAMPLE / "coco/train.json", tmp_path / "other", **options, **other)
        assert found.counts[cache.view()][column].lost == built.manifest.summary.views["32x32"].lost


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
def test_the_boxes_that_bccd_can_lose_are_doubles(out):
    build(CORPUS / "voc/bccd", out, split="train", collisions="last", dense=False)
    cache = ye.open(out)
    lost = set(np.flatnonzero(cache.fates() == ye.Fate.COLLIDED))
    assert len(lost) == 3
    assert lost <= set(mistakes.doubles(cache.boxes).first)


def test_a_large_dataset_is_sampled_and_says_so(views_store, tmp_path, monkeypatch):
    monkeypatch.setattr(statistics, "_SAMPLE_IMAGES", 10)
    assert "sample of 10 of the 48 images" in report(views_store, tmp_path).text_content()


@pytest.mark.parametrize("options", [{}, {"encoder": "v1", "stride": 20, "size": 100}])
def test_a_store_without_boxes(tmp_path, out, options):
    build(coco_file(tmp_path / "a.json", []), out, **options)
    assert "no boxes" in report(out, tmp_path).text_content()
    assert "No image loses" in run("show", out, "-o", tmp_path / "a.png", "--worst").stdout
    assert "0 distinct box sizes" in refusal("anchors", out)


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
