"""Exports, read back by ourselves, pycocotools, OpenCV and Pillow."""

import json
import os
import shutil
from io import BytesIO

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO

import yolo_encode as ye
from tests.helpers import (
    SAMPLE,
    annotation,
    build,
    coco_file,
    finish,
    image,
    refusal,
    run,
    run_json,
    start,
    tree,
    write,
    write_image,
)
from yolo_encode.images.decoding import decode
from yolo_encode.inspection.export import export

FORMATS = pytest.mark.parametrize("to", ["yolo", "coco"])
NOISE = np.random.default_rng(0).integers(0, 256, (40, 60, 4), np.uint8)


def exported(folder, *stores, to="yolo", more=()):
    return run_json("export", *stores, "--to", to, "-o", folder, *more)["splits"]


def rebuilt(folder, to, split="train", **options):
    source = folder / ("data.yaml" if to == "yolo" else f"{split}.json")
    options |= {"split": split} if to == "yolo" else {}
    ye.build(to, source, folder.parent / "again.zarr", size=64, device="cpu", **options)
    return ye.open(folder.parent / "again.zarr")


def store_of(folder, names, size=(60, 40), **options):
    """Build a store in which image i has one box, of width 10 + i."""
    images = [
        image(id=i, file_name=name, width=size[0], height=size[1]) for i, name in enumerate(names)
    ]
    boxes = [annotation(id=i, image_id=i, bbox=[2, 3, 10 + i, 20]) for i in range(len(names))]
    build(coco_file(folder / "a.json", boxes, images), folder / "train.zarr", size=64, **options)
    return folder / "train.zarr"


def encoded(values, kind, orientation=None, mode=None, **options):
    exif, buffer = Image.Exif(), BytesIO()
    if orientation:
        exif[0x0112] = orientation
        options["exif"] = exif
    Image.fromarray(values).convert(mode).save(buffer, kind, **options)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    build(SAMPLE / "voc", folder / "train.zarr", split="train", size=64, keep_difficult=True)
    build(SAMPLE / "voc", folder / "val.zarr", split="val", like=folder / "train.zarr")
    return folder / "train.zarr", folder / "val.zarr"


@FORMATS
def test_building_the_export_gives_the_same_store(sample, tmp_path, to, monkeypatch):
    monkeypatch.setattr("yolo_encode.inspection.export._IMAGES_PER_TASK", 7)
    splits = exported(tmp_path / "first", *sample, to=to)
    assert [split["images"] for split in splits] == [48, 12]
    folder = (tmp_path / "first").rename(tmp_path / "moved")
    for store in sample:
        old, new = ye.open(store), rebuilt(folder, to, store.stem, keep_difficult=True)
        assert (new.classes, list(new.file_names)) == (old.classes, list(old.file_names))
        kept = old.boxes.kept(old.settings.kept_kinds) | (to == "coco")
        assert np.array_equal(new.boxes.sizes, old.boxes.sizes)
        for column in ("xyxy", "labels", "image"):
            assert np.array_equal(getattr(new.boxes, column), getattr(old.boxes, column)[kept])
        assert tree(folder / "images" / store.stem).items() <= tree(SAMPLE / "images").items()


def test_coco_keeps_ids_and_crowds_and_yolo_leaves_crowds_out(tmp_path):
    boxes = [
        annotation(image_id=9, category_id=90, bbox=[10.1, 20.7, 20.1, 40.33]),
        annotation(image_id=9, category_id=3, iscrowd=1),
        annotation(image_id=9, category_id=3, ignore=1, bbox=[0, 0, 100, 80]),
    ]
    images = [image(id=12, file_name="x/b.jpg"), image(id=9, file_name="x/a.jpg")]
    source = coco_file(tmp_path / "a.json", boxes, images, {3: "cat", 90: "dog"})
    build(source, store := tmp_path / "val2017.zarr")
    message = refusal("export", store, "--to", "coco", "-o", tmp_path / "out")
    assert "--images" in message and "--labels-only" in message

    exported(tmp_path / "out", store, to="coco", more=["--labels-only"])
    coco = COCO(tmp_path / "out/val2017.json")
    assert coco.dataset["images"] == images
    assert coco.cats[90]["name"] == "dog"
    assert coco.imgToAnns[9] == [
        {"iscrowd": 0} | box | {"id": number, "area": area}
        for number, box, area in zip((1, 2, 3), boxes, (810.633, 1600, 8000), strict=True)
    ]

    (split,) = exported(tmp_path / "out", store, more=["--labels-only"])
    assert (split["boxes"], split["left_out"]) == (1, 2)
    files = tree(tmp_path / "out/labels/val2017")
    assert files["b.txt"] == b""
    expected = [1, 0.2015, 0.5108125, 0.201, 0.504125]
    assert [*map(float, files["a.txt"].split())] == pytest.approx(expected, abs=1e-15)


def test_ids_that_repeat_across_sources_are_numbered_anew(tmp_path):
    first = coco_file(tmp_path / "a.json", categories={1: "cat", 2: "dog"})
    second = coco_file(tmp_path / "b.json", None, [image(file_name="b.jpg")], {1: "dog"})
    ye.build("coco", [first, second], tmp_path / "s.zarr", device="cpu")
    write_image(tmp_path / "one/a.jpg", (100, 80))
    write_image(tmp_path / "two/b.jpg", (100, 80))
    folders = ["--images", tmp_path / "one", "--images", tmp_path / "two"]
    exported(tmp_path / "out", tmp_path / "s.zarr", to="coco", more=folders)
    coco = COCO(tmp_path / "out/s.json")
    pairs = [(coco.imgs[a["image_id"]], coco.cats[a["category_id"]]) for a in coco.anns.values()]
    assert [(i["file_name"], c["name"]) for i, c in pairs] == [("a.jpg", "cat"), ("b.jpg", "dog")]


def test_class_names_stay_text(tmp_path):
    names = ["no", "1e3", "007", "a: b", "#x", 'q"\\', "two\nlines", "猫", "null", "*a", "x y" * 90]
    build(coco_file(tmp_path / "a.json", categories=dict(enumerate(names))), tmp_path / "s.zarr")
    write_image(tmp_path / "a.jpg", (100, 80))
    store = tmp_path / "s.zarr"
    exported(tmp_path / "out", store, f"names={store}", f"my-valid={store}", f"test={store}")
    assert yaml.safe_load((tmp_path / "out/data.yaml").read_bytes()) == {
        "train": ["images/s", "images/names"],
        "val": "images/my-valid",
        "test": "images/test",
        "names": dict(enumerate(names)),
    }
    assert rebuilt(tmp_path / "out", "yolo", "val").classes == names


@FORMATS
def test_names_neither_clash_nor_leave_the_folder(tmp_path, to):
    source = tmp_path / "source/deep"
    names = ["a/1.png", "b/1.png", "a/1.bmp", "A.png", "c/a.png", "../up.png", ".dot.png"]
    names += ["1~1.png", f"{'é' * 124}.png", "what?.png"]
    for shade, name in enumerate(names):
        write_image(source / name, (60, 40), colour=(shade,) * 3)
    store = store_of(source, names)
    before = tree(tmp_path)
    exported(tmp_path / "out", store, to=to)
    assert {k: v for k, v in tree(tmp_path).items() if not k.startswith("out/")} == before
    again = rebuilt(tmp_path / "out", to)
    assert len(again) == len(names)
    assert {"1.png", "1~1.png", "1~2.bmp", "a~4.png", "_dot.png"} <= set(again.file_names)
    for name, box in zip(again.file_names, again.boxes.xyxy, strict=True):
        assert decode(tmp_path / "out/images/train" / name).pixels[0, 0, 0] == box[2] - 12


RGB = NOISE[..., :3]
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><d tiff:Orientation="3"/></x:xmpmeta>'
IMAGES = {
    "plain.jpg": encoded(RGB, "JPEG"),
    "grey.jpeg": encoded(RGB, "JPEG", mode="L"),
    "jpeg.jfif": encoded(RGB, "JPEG"),
    "really_png.jpg": encoded(RGB, "PNG"),
    "palette.png": encoded(RGB, "PNG", mode="P"),
    "lossy.webp": encoded(RGB, "WEBP"),
    "half_turn.jpg": encoded(RGB, "JPEG", 3),
    "mirrored.png": encoded(RGB, "PNG", 2),
    "xmp.jpg": encoded(RGB, "JPEG", xmp=XMP),
    "trailer.jpg": encoded(RGB, "JPEG") + b"a phone's trailer",
    "bad_exif.jpg": encoded(RGB, "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0\x09\0"),
    "moving.png": encoded(RGB, "PNG", save_all=True, append_images=[Image.new("RGB", (60, 40))]),
    "cut.jpg": encoded(RGB, "JPEG")[:-2],
    "cmyk.jpg": encoded(RGB, "JPEG", mode="CMYK"),
    "alpha.png": encoded(NOISE, "PNG"),
    "keyed.png": encoded(RGB, "PNG", mode="P", transparency=0),
    "deep.png": cv2.imencode(".png", RGB.astype(np.uint16) * 4)[1].tobytes(),
    "float.tif": encoded(NOISE[..., 0] / np.float32(7), "TIFF"),
    "old.gif": encoded(RGB, "GIF"),
    "raw.ppm": encoded(RGB, "PPM"),
}


def odd_images(folder, exif):
    """Build a store of every kind of image file."""
    turned = encoded(RGB.transpose(1, 0, 2) if exif == "apply" else RGB, "JPEG", 6)
    files = IMAGES | {"quarter_turn.jpg": turned}
    for name, content in files.items():
        write(folder / name, content)
    return store_of(folder, list(files), exif=exif), files


@FORMATS
@pytest.mark.parametrize("exif", ["apply", "ignore"])
def test_other_tools_see_our_pixels(tmp_path, to, exif):
    store, files = odd_images(tmp_path / "source", exif)
    exported(tmp_path / "out", store, to=to, more=["--link"])
    paths = {path.stem: path for path in (tmp_path / "out/images/train").iterdir()}
    for name in files:
        path, ours = paths[name.split(".")[0]], decode(tmp_path / "source" / name, exif).pixels
        assert np.array_equal(cv2.imread(path)[..., ::-1], ours), name
        with Image.open(path) as opened:
            assert Image.registered_extensions()[path.suffix] == opened.format
            if to == "coco" or exif == "ignore":
                assert opened.getexif().get(0x0112, 1) == 1
                # Two JPEG libraries may round differently.
                assert np.abs(np.array(opened.convert("RGB"), int) - ours).mean() < 1, name
        assert path.suffix != ".jpg" or path.read_bytes().endswith(b"\xff\xd9")
    linked = {"plain", "grey", "jpeg", "really_png", "palette", "lossy"}
    turned = {"half_turn", "quarter_turn"}
    linked |= turned if (to, exif) == ("yolo", "apply") else set()
    assert {stem for stem, path in paths.items() if path.is_symlink()} == linked
    assert all(paths[stem].suffix == ".jpg" for stem in turned) or (to, exif) == ("coco", "apply")
    assert all((tmp_path / "source" / name).read_bytes() == files[name] for name in files)


@FORMATS
@pytest.mark.parametrize("held", ["a rescaled copy", "stretch", "letterbox"])
def test_an_image_gets_the_size_that_its_boxes_refer_to(tmp_path, to, held):
    pixels = np.zeros((80, 120, 3), np.uint8)
    pixels[:40, :60, 0] = 255
    write(tmp_path / "a.png", encoded(pixels, "PNG"))
    options = {} if " " in held else {"store_images": True, "resize": held}
    store = store_of(tmp_path, ["a.png"], (240, 160), **options)
    if options:
        (tmp_path / "a.png").unlink()
    exported(tmp_path / "out", store, to=to)
    error = decode(tmp_path / "out/images/train/a.jpg").pixels - np.kron(pixels, [[[1]] * 2] * 2)
    assert np.abs(error).mean() < 2
    assert rebuilt(tmp_path / "out", to).boxes.xyxy.tolist() == [[2, 3, 12, 23]]

    export({"train": store}, to, tmp_path / "out", any_scale=True)
    (path,) = (tmp_path / "out/images/train").iterdir()
    assert (decode(path).pixels.shape[1] == 240) == (to == "coco" or held == "stretch")


@FORMATS
def test_compressed_images_leave_with_their_own_bytes(tmp_path, to):
    write(tmp_path / "a.jpg", IMAGES["plain.jpg"])
    write(tmp_path / "b.jpg", IMAGES["half_turn.jpg"])
    options = {"compress_images": True, "resize": "letterbox", "exif": "ignore"}
    store = store_of(tmp_path, ["a.jpg", "b.jpg"], **options)
    for name in ("a.jpg", "b.jpg"):
        (tmp_path / name).unlink()
    exported(tmp_path / "out", store, to=to, more=["--link"])
    plain = IMAGES["plain.jpg"]
    assert tree(tmp_path / "out/images/train") == {"a.jpg": plain, "b.jpg": plain}


@FORMATS
@pytest.mark.parametrize("compress", [False, True])
def test_a_tile_is_its_own_pixels(tmp_path, to, compress):
    y, x = np.mgrid[:64, :110]
    pixels = np.dstack([2 * x, 4 * y, x + y]).astype(np.uint8)
    write(tmp_path / "field.png", encoded(pixels, "PNG"))
    store = store_of(tmp_path, ["field.png"], (110, 64), tile=64, compress_images=compress)
    exported(tmp_path / "out", store, to=to, more=["--link"])
    suffix = ".jpg" if compress else ".png"
    for left in (0, 46):
        tile = decode(tmp_path / f"out/images/train/field_x{left}_y0{suffix}").pixels
        assert np.abs(tile.astype(int) - pixels[:, left : left + 64]).mean() <= 2 * compress
    assert np.array_equal(rebuilt(tmp_path / "out", to).boxes.xyxy, ye.open(store).boxes.xyxy)
    arguments = "export", store, "--to", to, "-o", tmp_path / "out", "--labels-only"
    assert "without --labels-only" in refusal(*arguments, code=2)


def test_a_bad_image_leaves_the_earlier_export(tmp_path):
    write_image(tmp_path / "a.png", (60, 40))
    arguments = "export", store_of(tmp_path, ["a.png"]), "--to", "yolo", "-o", tmp_path / "out"
    assert "train: 1 image, 1 box" in run(*arguments).stdout
    before = tree(tmp_path / "out")
    write_image(tmp_path / "a.png", (60, 60))
    assert "a.png is 60x60, but" in refusal(*arguments)
    write(tmp_path / "a.png", "<html>")
    assert "a.png cannot be read as an image" in refusal(*arguments)
    assert tree(tmp_path / "out") == before


def test_only_an_export_is_ever_replaced(sample, tmp_path):
    out, val = tmp_path / "out", sample[1]
    arguments = "export", val, "--to", "coco", "-o", out
    notes = write(out / "notes.json", "mine")
    assert "neither empty nor an earlier export" in refusal(*arguments, code=2)
    assert tree(out) == {"notes.json": b"mine"}
    notes.unlink()

    exported(out, *sample, more=["--link"])
    for name in ("notes.json", "runs/best.pt", "labels/val.cache", "images/.DS_Store"):
        write(out / name, "mine")
    added = "images/val/new.png", "images/val/scene48.npy", "labels/notes.cache", "val.json"
    for name in (*added, "labels/train/scene00.txt"):
        path = write(out / name, "mine")
        assert f"{path} was added or changed" in refusal(*arguments, code=2)
        path.unlink()
    assert run(*arguments).exit_code == 0
    visible = [name for name in sorted(os.listdir(out)) if name[0] != "."]
    assert visible == ["images", "notes.json", "runs", "val.json"]
    assert len(tree(out / "images")) == 12

    build(out / "val.json", tmp_path / "val.zarr", size=64)
    again = "export", tmp_path / "val.zarr", *arguments[2:], "--link"
    assert "replace its own source" in refusal(*again, code=2)
    assert "--labels-only would delete" in refusal(*again, "--labels-only", code=2)
    assert len(tree(out / "images")) == 12

    shutil.move(out / "images", tmp_path / "elsewhere")
    (out / "images").symlink_to(tmp_path / "elsewhere")
    assert "images was added or changed" in refusal(*arguments, code=2)


@FORMATS
def test_replacing_links_leaves_their_files(tmp_path, to):
    write_image(tmp_path / "source/a.png", (60, 40))
    store, out = store_of(tmp_path / "source", ["a.png"]), tmp_path / "out"
    before = tree(tmp_path / "source")
    for more in (["--link"], ["--link"], [], ["--link"]):
        exported(out, store, to=to, more=more)
        assert (out / "images/train/a.png").is_symlink() == bool(more)
    assert tree(tmp_path / "source") == before

    (out / "images/train/a.png").unlink()
    write(out / "images/train/a.png", "retouched")
    assert "a.png was added or changed" in refusal("export", store, "--to", to, "-o", out, code=2)


@pytest.mark.parametrize("renames", [0, 4])
def test_a_killed_export_does_not_look_finished(sample, tmp_path, renames):
    out = tmp_path / "out"
    if renames:  # three move the earlier export away, and the fourth brings the new images
        exported(out, sample[0])
    before = (
        f"import os; left, rename = iter(range({renames})), os.rename\n"
        "os.rename = lambda *paths: os._exit(9) if next(left, None) is None else rename(*paths)"
    )
    assert finish(start("export", sample[1], "--to", "yolo", "-o", out, before=before))[0] == 9
    assert not (out / "data.yaml").exists()
    exported(out, sample[1])
    exported(tmp_path / "fresh", sample[1])
    assert tree(out).keys() == tree(tmp_path / "fresh").keys()


def test_splits_are_named_and_checked(sample, tmp_path):
    val, more = sample[1], ("--to", "COCO", "-o", tmp_path / "out", "--labels-only")
    archive = shutil.make_archive(tmp_path / "a=b", "zip", val)
    inner = shutil.make_archive(tmp_path / "all", "zip", val.parent, val.name)
    splits = run_json("export", archive, f"zip://val.zarr::{inner}", *more)["splits"]
    assert [split["name"] for split in splits] == ["a=b", "val"]
    assert len(json.loads((tmp_path / "out/a=b.json").read_bytes())["images"]) == 12

    assert "Two stores are called" in refusal("export", val, f"VAL={val}", *more, code=2)
    for name in ("..", "images"):
        assert "cannot name a split" in refusal("export", f"{name}={val}", *more, code=2)
    build(coco_file(tmp_path / "a.json"), tmp_path / "cats.zarr")
    assert "--like" in refusal("export", val, tmp_path / "cats.zarr", *more)
    folders = ["--images", tmp_path] * 3
    assert "each of the 2 sources" in refusal("export", *sample, *more, *folders, code=2)
