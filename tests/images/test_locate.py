"""Targets are never paired with another entry's image."""

import shutil
from unicodedata import normalize

import pytest

import yolo_encode as ye
from tests.helpers import (
    DATA,
    annotation,
    build,
    coco_file,
    image,
    refusal,
    run,
    run_json,
    voc_object,
    voc_xml,
    write,
    write_image,
)

SMALL = ["--size", 32, "--no-dense"]


def named(path, *names):
    """A COCO file with a different box on each of these images."""
    boxes = [annotation(image_id=i, bbox=[i % 50, 5, 30, 30]) for i in range(len(names))]
    return coco_file(path, boxes, [image(id=i, file_name=name) for i, name in enumerate(names)])


def touch(root, *files):
    for file in files:
        write(root / file, "")


def found(root, source, **options):
    build(source, root / "out/s.zarr", size=32, dense=False, **options)
    cache = ye.open(root / "out/s.zarr")
    paths = map(cache.pictures().files.find, range(len(cache)))
    return [path and path.removeprefix(f"{root}/") for path in paths]


NFD = normalize("NFD", "é")
LAYOUTS = {
    # The annotation file, its names, the file that each must get, and files that none may get.
    "its own folder first": ("val.json", "a.jpg", "a.jpg", "val/a.jpg images/a.jpg"),
    "then its split's": ("val.json", "a.jpg", "images_val/a.jpg", "images/a.jpg train/a.jpg"),
    "COCO's": ("annotations/instances_val2017.json", "a.jpg", "val2017/a.jpg", "images/a.jpg"),
    "a split in the images": ("val_coco.json", "a.jpg", "Images/VAL/a.jpg", "Images/a.jpg"),
    "a split's folder of labels": (
        "labels/val/x.json",
        "a.jpg",
        "images/val/a.jpg",
        "images/a.jpg",
    ),
    "a split without its year": ("instances_val2017.json", "a.jpg", "val/a.jpg", "images/a.jpg"),
    "a split's own folder": ("val/x.json", "a.jpg", "images_val/a.jpg", "images/a.jpg"),
    "image": ("a.json", "a.jpg", "image/a.jpg", ""),
    "image_val": ("val.json", "a.jpg", "image_val/a.jpg", "image/a.jpg"),
    "whole names from the root": ("meta/x.json", "val/7.png", "val/7.png", "images/7.png"),
    "any letter case": ("a.json", "a.jpg", "JpegImages/a.jpg", ""),
    "a missing file": ("val.json", "a.jpg b.jpg", "val/a.jpg -", "images/a.jpg images/b.jpg"),
    "a stray file": ("x.json", "a b c", "img/a.png img/b.png img/c.png", "a.png"),
    "no last names": ("x.json", "001.jpg cam2/001.jpg", "001.jpg -", ""),
    "no last names at all": ("x.json", "cam1/a.jpg cam2/b.jpg", "- -", "a.jpg b.jpg"),
    "shared folders": ("x.json", "i/v1/p0/a.jpg i/v1/p1/a.jpg", "p0/a.jpg p1/a.jpg", "a.jpg"),
    "the whole name first": ("x.json", "cam2/a.jpg", "images/cam2/a.jpg", "a.jpg"),
    "another machine": ("x.json", r"C:\d\x\a.jpg C:\d\y\a.jpg", "data/x/a.jpg data/y/a.jpg", ""),
    "escapes": ("x.json", "%C3%A9/a%2Bb.jpg c+d.jpg", f"{NFD}/a+b.jpg c%2Bd.jpg", ""),
    "Unicode": ("x.json", f"é.jpg {NFD}2.jpg", f"{NFD}.jpg é2.jpg", ""),
    "a suffix's case": ("x.json", "a.jpg b.PNG c.jpg", "a.JPG b.png -", "c.png"),
}


@pytest.mark.parametrize(("source", "names", "right", "wrong"), LAYOUTS.values(), ids=LAYOUTS)
def test_one_way_for_a_whole_source(tmp_path, source, names, right, wrong):
    expected = [None if file == "-" else file for file in right.split()]
    touch(tmp_path, *filter(None, expected), *wrong.split())
    assert found(tmp_path, named(tmp_path / source, *names.split())) == expected


def test_a_few_images_of_many_are_found(tmp_path):
    touch(tmp_path, "images/d1/301.JPG", "images/d1/plot.png", "d0/30.png")
    paths = found(tmp_path, named(tmp_path / "a.json", *(f"d{i % 2}/{i}.jpg" for i in range(900))))
    assert {i: path for i, path in enumerate(paths) if path} == {301: "images/d1/301.JPG"}


@pytest.mark.parametrize(
    ("written", "files", "expected"),
    [
        ("9.jpg 9.jpg 9.jpg", "1.png 2.png 3.png 9.jpg", "1.png 2.png 3.png"),
        ("1.jpg 2.jpg 1.jpg", "1.jpg 2.jpg", "1.jpg 2.jpg -"),
        ("2.jpg 3.jpg 4.jpg", "2.jpg 3.jpg 4.jpg", "2.jpg 3.jpg 4.jpg"),
    ],
)
def test_voc_goes_by_the_name_that_finds_the_folders_images(tmp_path, written, files, expected):
    for i, name in enumerate(written.split(), 1):
        xml = voc_xml(voc_object(), more=f"<filename>{name}</filename>")
        write(tmp_path / f"voc/ANNOTATIONS/{i}.xml", xml)
    touch(tmp_path / "voc/IMAGES", *files.split())
    paths = found(tmp_path, tmp_path / "voc")
    assert [path.removeprefix("voc/IMAGES/") if path else "-" for path in paths] == expected.split()


def xml_folder(root, names, size=(100, 80)):
    """XML files, each by its own name and its <filename>, with different boxes."""
    for i, (name, written) in enumerate(names.items()):
        box, filename = voc_object(box=(1, 1, 9 + i % 50, 9)), f"<filename>{written}</filename>"
        write(root / f"Annotations/{name}.xml", voc_xml(box, size=size, more=filename))
    return root


def test_names_that_are_shifted_by_one_are_tried_on_all_entries(tmp_path):
    xml_folder(tmp_path / "v", {i + 1: f"{i}.jpg" for i in range(200)})
    touch(tmp_path / "v/JPEGImages", *(f"{i}.jpg" for i in range(200)))
    paths = found(tmp_path, tmp_path / "v")
    ids = ye.open(tmp_path / "out/s.zarr").ids
    assert paths == [f"v/JPEGImages/{int(name) - 1}.jpg" for name in ids]


def test_crossed_names_are_settled_by_sizes_or_by_the_user(tmp_path):
    source = xml_folder(tmp_path, {"a": "b.png", "b": "a.png"})
    for name in "ab":
        write_image(tmp_path / f"{name}.png", (100, 80))
    with pytest.raises(ye.InputError, match=r"a\.xml' has 'a\.png' .* 'b\.png' .*--pair-by"):
        found(tmp_path, source)
    assert found(tmp_path, source, pair_by="filename") == ["b.png", "a.png"]
    assert found(tmp_path, source, pair_by="name") == ["a.png", "b.png"]

    xml_folder(tmp_path, {"a": "b.png"}, size=(80, 100))
    for upright, wide in ("ba", "ab"):
        write_image(tmp_path / f"{upright}.png", (80, 100))
        write_image(tmp_path / f"{wide}.png", (100, 80))
        assert found(tmp_path, source) == [f"{upright}.png", f"{wide}.png"]


def test_one_stale_filename_never_serves_several_xml_files(tmp_path):
    touch(xml_folder(tmp_path, {"a": "x.jpg", "b": "x.jpg"}), "x.jpg")
    with pytest.raises(ye.InputError, match="comes to the same file"):
        found(tmp_path, tmp_path)


@pytest.mark.parametrize("names", [{"a": "a.xml", "b": "b.xml"}, {"a.png": "x.jpg", "b": "y.jpg"}])
def test_an_xml_file_is_never_its_own_image(tmp_path, names):
    touch(xml_folder(tmp_path, names), "Annotations/a.png")
    assert found(tmp_path, tmp_path) == ["Annotations/a.png", None]


def test_a_name_may_lead_out_of_a_linked_folder(tmp_path):
    touch(tmp_path, "real/photos/a.png")
    named(tmp_path / "real/meta/x.json", "../photos/a.png")
    (tmp_path / "link").symlink_to("real/meta")
    assert found(tmp_path, tmp_path / "link/x.json") == ["real/meta/../photos/a.png"]


def test_readers_follow_the_record_and_search_no_more(tmp_path):
    touch(tmp_path, "images/a.png", "images/b.jpg")
    assert found(tmp_path, named(tmp_path / "x.json", "a", "b.jpg"))[0] == "images/a.png"
    touch(tmp_path, "a.jpg", "b.jpg", "images/a.jpg")
    files = ye.open(tmp_path / "out/s.zarr").pictures().files
    assert [files.path(i) for i in (0, 1)] == [f"{tmp_path}/images/{x}" for x in ("a.png", "b.jpg")]
    assert found(tmp_path, tmp_path / "x.json") == ["a.jpg", "b.jpg"]


@pytest.mark.parametrize("labels", ["annotations_val", "Annotations/val"])
@pytest.mark.parametrize("is_source", [False, True])
def test_a_folder_of_xml_takes_its_splits_images(tmp_path, labels, is_source):
    write(tmp_path / "voc" / labels / "a.xml", voc_xml(voc_object()))
    touch(tmp_path / "voc", "images/a.jpg", "images_val/a.jpg")
    source = tmp_path / "voc" / (labels if is_source else "")
    assert found(tmp_path, source) == ["voc/images_val/a.jpg"]


def test_two_names_for_one_file_are_an_error(tmp_path, out):
    command = ["coco", named(tmp_path / "a.json", "a.jpg", "b.jpg", "a.JPG"), "-o", out, *SMALL]
    run_json(*command)
    write_image(tmp_path / "a.jpg", (100, 80))
    with pytest.raises(ye.InputError, match=r"'a\.jpg'.*'a\.JPG'.*one file"):
        ye.Dataset(out)
    assert len(run_json("verify", out, code=1)["wrong_images"]) == 2
    assert "(id '0', 'a.jpg'): it comes to the same file as image 3" in refusal(*command, "--force")
    assert run_json(*command, "--skip-bad")["images"] == 1
    assert run_json(*command, "--skip-bad")["status"] == "up-to-date"
    write_image(tmp_path / "a.JPG", (100, 80), colour="blue")
    assert run_json(*command, "--skip-bad")["images"] == 3


def test_a_folder_too_deep_is_an_error_also_on_a_hit(tmp_path, out):
    source = named(tmp_path / "a.json", "/old/day/1.jpg", "/old/night/1.jpg")
    touch(tmp_path, "i/day/1.jpg", "i/night/1.jpg")
    run_json("coco", source, "-o", out, *SMALL, "--images", tmp_path / "i")
    message = refusal("coco", source, "-o", out, *SMALL, "--images", tmp_path / "i/day")
    assert "day/1.jpg" in message and "night/1.jpg" in message
    assert ye.open(out).pictures().files.path(1) == f"{tmp_path}/i/night/1.jpg"


def test_two_sources_on_one_file_must_have_the_same_boxes(tmp_path, out):
    touch(tmp_path, "a.jpg")
    sources = [coco_file(tmp_path / f"{name}.json") for name in "xy"]
    assert run_json("coco", *sources, "-o", out, *SMALL)["findings"] == {"repeated": 1}
    coco_file(sources[1], [annotation(bbox=[1, 2, 3, 4])])
    assert "of source 2 (y.json)" in refusal("coco", *sources, "-o", out, *SMALL)


def test_one_name_under_two_ids_is_a_finding(tmp_path, out):
    result = run("coco", named(tmp_path / "a.json", "a.jpg", "b.jpg", "a.jpg"), "-o", out, *SMALL)
    assert "image 3 (id '2', 'a.jpg'): it is the same image as image 1" in result.stdout


def test_a_given_folder_is_remembered_only_for_the_same_source(tmp_path):
    touch(tmp_path, "a.jpg", "one/a.jpg", "two/a.jpg")
    source = named(tmp_path / "a.json", "a.jpg")
    assert found(tmp_path, source, images=tmp_path / "one") == ["one/a.jpg"]
    assert found(tmp_path, source) == found(tmp_path, source, flip=True) == ["one/a.jpg"]
    assert found(tmp_path, source, images=tmp_path / "two") == ["two/a.jpg"]
    (tmp_path / "two").rename(tmp_path / "away")
    assert found(tmp_path, source) == [None]
    (tmp_path / "away").rename(tmp_path / "two")
    assert found(tmp_path, source) == ["two/a.jpg"]
    assert found(tmp_path, named(tmp_path / "b.json", "a.jpg")) == ["a.jpg"]


def test_a_given_folder_goes_before_written_absolute_paths(tmp_path):
    touch(tmp_path, "old/a.jpg", "new/a.jpg", "a.jpg")
    source = named(tmp_path / "a.json", f"{tmp_path}/old/a.jpg")
    assert found(tmp_path, source) == ["old/a.jpg"]
    assert found(tmp_path, source, images=tmp_path / "new") == ["new/a.jpg"]


def test_a_store_of_format_1_finds_its_images(tmp_path):
    cache = ye.open(shutil.copytree(DATA / "format1.zarr", tmp_path / "s.zarr"))
    for name, size in zip(cache.file_names, cache.boxes.sizes.tolist(), strict=True):
        write_image(tmp_path / "i" / name, size)
    assert ye.Dataset(cache, images=tmp_path / "i")[1].image[0].min() > 250


def test_verify_fails_on_what_training_would_not_find_or_decode(tmp_path, out):
    build(named(tmp_path / "a.json", "a.jpg", "b.png", "c.jpg"), out, size=32)
    assert run_json("verify", out)["images_not_found"] == 3
    assert len(run_json("verify", out, "--images", tmp_path, code=1)["missing_images"]) == 3
    jpeg = write_image(tmp_path / "a.jpg", (100, 80), orientation=3)
    png = write_image(tmp_path / "b.png", (100, 80))
    assert "'c.jpg'" in run_json("verify", out, code=1)["missing_images"][0]
    write(tmp_path / "c.jpg", jpeg.read_bytes()[:-2])
    verdict = run_json("verify", out)
    assert (verdict["images_turned"], verdict["cut_short"]) == (2, [str(tmp_path / "c.jpg")])
    write(png, png.read_bytes()[:-60])
    assert "b.png cannot be read" in run("verify", out).stdout
