"""`Annotations.concat`: datasets of several formats as one store."""

import pytest

import yolo_encode as ye
from tests.helpers import SAMPLE, annotation, coco_file, voc_object, voc_xml, write, write_image


@pytest.fixture
def sources(tmp_path):
    """A VOC folder and a COCO file, whose images are both named 1.png and both have the id 1."""
    objects = voc_object("dog"), voc_object("cat", (1, 1, 9, 9), "<difficult>1</difficult>")
    write(tmp_path / "voc/Annotations/1.xml", voc_xml(*objects, more="<filename>1.png</filename>"))
    write_image(tmp_path / "voc/JPEGImages/1.png", (100, 80), colour="red")
    boxes = [annotation(category_id=3, iscrowd=1), annotation(category_id=7), annotation(bbox=[])]
    images = [{"id": 1, "file_name": "1.png", "width": 100, "height": 80}]
    file = coco_file(tmp_path / "coco/a.json", boxes, images, {3: "owl", 7: "cat"})
    write_image(tmp_path / "photos/1.png", (100, 80), colour="blue")
    return tmp_path / "voc", file, tmp_path / "photos"


def test_a_voc_set_and_a_coco_set_become_one_store(sources, out):
    voc, coco, photos = sources
    data = ye.Annotations.concat([ye.read_voc(voc), ye.read_coco(coco, images=photos)])
    assert (data.counts.read, data.counts.invalid, data.findings[0].source) == (5, 1, 1)
    ye.build(data, out, size=32, device="cpu")
    cache = ye.open(out)
    assert (cache.classes, cache.category_ids) == (
        ["cat", "dog", "owl"],
        [[None] * 3, [7, None, 3]],
    )
    assert (cache.boxes.labels.tolist(), cache.boxes.kinds.tolist()) == ([1, 0, 2, 0], [0, 1, 2, 0])
    assert cache.boxes.offsets.tolist() == [0, 2, 4]
    (batch,) = ye.Loader(out, batch_size=2, shuffle=False, device="cpu")
    assert batch.images[:, :, 16, 16].argmax(dim=1).tolist() == [0, 2]  # red, and then blue
    assert ye.build(data, out, size=32).status == "up-to-date"


def test_parts_may_come_from_one_path(tmp_path, out):
    train, val = (ye.read_yolo(SAMPLE / "yolo", split=split) for split in ("train", "val"))
    made = [
        ye.Annotations.from_boxes(
            [write_image(tmp_path / f"{name}.png", (9, 9))], None, [[[1, 1, 8, 8]]], [[0]], [name]
        )
        for name in ("tree", "owl")
    ]
    data = ye.Annotations.concat([train, ye.Annotations.concat([val, *made])])
    ye.build(data, out, size=32, device="cpu")
    cache = ye.open(out)
    assert cache.classes == ["ball", "house", "tree", "owl"]
    assert cache.boxes.labels.tolist() == [*train.labels, *val.labels, 2, 3]
    assert len(list(ye.Dataset(out))) == len(train) + len(val) + 2


def test_the_readers_options_must_agree_where_they_matter(sources, out):
    voc, coco, _ = sources
    data = ye.Annotations.concat([ye.read_voc(voc, keep_difficult=True), ye.read_coco(coco)])
    counts = ye.build(data, out, size=32, device="cpu").manifest.summary.boxes
    assert (counts.kept, counts.difficult, counts.crowd) == (3, 0, 1)
    for options in ({"keep_difficult": True}, {"exif": "ignore"}):
        with pytest.raises(ye.UsageError, match=f"differ in {next(iter(options))}"):
            ye.Annotations.concat([ye.read_voc(voc, **options), ye.read_voc(voc)])


def test_bad_parts(sources):
    voc, coco, _ = sources
    with pytest.raises(ye.UsageError, match=r"only in case.*rename=\{'Cat': 'cat'\}"):
        ye.Annotations.concat([ye.read_voc(voc), ye.read_coco(coco, rename="cat=Cat")])
    for parts in ([], None, [voc], ye.read_voc(voc)):
        with pytest.raises(ye.UsageError, match="list of one or more Annotations"):
            ye.Annotations.concat(parts)
