"""YOLO label files and configurations, in each form that is read and each that is refused."""

import csv

import numpy as np
import pytest

import yolo_encode
from tests.helpers import (
    CORPUS,
    SAMPLE,
    needs_corpus,
    refusal,
    run,
    run_json,
    tree,
    write,
    write_image,
)
from yolo_encode import InputError, read_yolo

LINE = "1 0.2 0.3 0.2 0.4"
BOX = [20, 10, 60, 50]
YAML = "train: images\nnames: [cat, dog]\n"


def dataset(path, labels=LINE, yaml=YAML):
    write_image(path / "images/a.png", (200, 100))
    write(path / "labels/a.txt", labels)
    return write(path / "data.yaml", yaml)


SAME = {
    "plain": LINE,
    "Notepad": f"{LINE}\r\n\r\n".encode("utf-8-sig"),
    "PowerShell": f"{LINE}\r\n".encode("utf-16"),
    "old Mac": f"\r{LINE}\r",
    "padded": " 1\t0.2  .3\u00a00.20 4e-1 ",
    "savetxt": "1.0e+00 2.0e-01 3.0e-01 2.0e-01 4.0e-01",
    "commas": "1,0.2,0.3,0.2,0.4",
    "commas and spaces": "1, 0.2, 0.3, 0.2, 0.4,",
    "decimal commas": "1 0,200 0,3 0,2 0,4",
    "spreadsheet": '"1";"0,2";"0,3";"0,2";"0,4"',
    "comments": f"# class x y w h\n{LINE} # checked",
    "polygon": "1 0.1 0.5 0.3 0.2 0.2 0.1",
    "rotated": "1 0.2 0.1 0.3 0.3 0.2 0.5 0.1 0.3",
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_forms_of_one_line(tmp_path, content):
    data = read_yolo(dataset(tmp_path, content))
    assert (data.xyxy.tolist(), data.labels.tolist(), data.findings) == ([BOX], [1], [])
    assert (data.ids, data.file_names, data.sizes.tolist()) == (["a"], ["a.png"], [[200, 100]])


@pytest.mark.parametrize(("shape", "points"), [("2, 2", " .9 .9 0 0"), ("2, 3", " .9 .9 2 0 0 0")])
def test_keypoints_are_passed_over(tmp_path, shape, points):
    source = dataset(tmp_path, LINE + points, f"{YAML}kpt_shape: [{shape}]")
    assert read_yolo(source).xyxy.tolist() == [BOX]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1 40 30 40 40", "line 1: .*in pixels"),
        ("1 20 10 60 10 60 50", "in pixels"),
        (f"{LINE}\n1 0.2 0.3 0.2", "line 2: it has 3 numbers"),
        (f"{LINE} 0.93", "confidence"),
        (f"{LINE} .9 .9 2 .1 .1 1", "kpt_shape"),
        ("dog 0.2 0.3 0.2 0.4", "'dog' is not a number"),
        (bytes(40), "zero bytes"),
    ],
)
def test_a_bad_label_file_is_never_background(tmp_path, content, cause):
    with pytest.raises(InputError, match=rf"labels/a\.txt: .*{cause}"):
        read_yolo(dataset(tmp_path, content))
    write_image(tmp_path / "images/b.png", (9, 9))
    write(tmp_path / "labels/b.txt", LINE)
    assert read_yolo(tmp_path, skip_bad=True).ids == ["b"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("2 0.5 0.5 0.1 0.1", "none of the dataset's classes"),
        ("-1 0.5 0.5 0.1 0.1", "none of the dataset's classes"),
        ("0 0.5 nan 0.1 0.1", "finite"),
        ("0 0.5 0.5 0 0.1", "0 or less"),
        ("0 7 0.5 0.1 0.1", "nothing of it"),
        (LINE, "repeats line 1"),
    ],
)
def test_invalid_boxes_are_named_as_written(tmp_path, line, cause):
    data = read_yolo(dataset(tmp_path, f"{LINE}\n\n{line}"))
    assert (data.xyxy.tolist(), data.counts.invalid) == ([BOX], 1)
    with pytest.raises(InputError, match=rf"a\.txt: line 3.*\[{line}\].*{cause}"):
        read_yolo(tmp_path, strict=True)


def test_plain_files_read_as_they_do_line_by_line(tmp_path):
    rng = np.random.default_rng(0)
    for i, ending in enumerate(["\n", "\r\n", " \n"] * 3):
        lines = [f"{n % 3} {x:.17f} {y:.3f} 0.2 1" for n, (x, y) in enumerate(rng.random((i, 2)))]
        write(tmp_path / f"{i}.txt", ending.join(lines) + ending * (i % 2))
        write_image(tmp_path / f"{i}.png", (200, 100))
    plain = read_yolo(tmp_path, bbox="cxcywh")
    write(tmp_path / "0.txt", "# no longer plain")
    other = read_yolo(tmp_path, bbox="cxcywh")
    assert (plain.counts.kept, plain.findings) == (36, other.findings)
    for column in ("offsets", "xyxy", "labels"):
        assert np.array_equal(getattr(plain, column), getattr(other, column))


def test_a_centre_stays_exactly_where_it_was_written(tmp_path):
    widths = np.random.default_rng(0).uniform(0.01, 0.5, 200).round(6)
    data = read_yolo(dataset(tmp_path, "".join(f"0 0.25 0.75 {w} {w}\n" for w in widths)))
    assert (data.xyxy[:, :2] + data.xyxy[:, 2:] == [100, 150]).all()


@pytest.mark.parametrize(("exif", "size"), [("apply", [100, 200]), ("ignore", [200, 100])])
def test_sizes_follow_exif(tmp_path, exif, size):
    write_image(tmp_path / "a.jpg", (200, 100), orientation=6)
    write(tmp_path / "a.txt", "0 0.5 0.5 1 1")
    assert read_yolo(tmp_path, exif=exif).xyxy.tolist() == [[0, 0, *size]]


@pytest.mark.parametrize(
    ("yaml", "classes"),
    [
        ("names:\n  - no\n  - 007\n", ["no", "007"]),
        ("names:\r\n\t1: b\r\n\t0: ä\r\n".encode("utf-16"), ["ä", "b"]),
        ("nc: 2\nnames: {'0': z, '1': y}\ntest:\n".encode("utf-8-sig"), ["z", "y"]),
        ("path: C:\\Users\\me\\set\ntrain: .\\Images\nnames: obj.names", ["one", "two"]),
        (r'{"names": ["\ud83d\udc31", "\ud800"]}', ["\U0001f431", "\ufffd"]),
        ("train: images\nnc: 3", ["0", "1", "2"]),
        ("names: [a, b]\ndownload: !!python/object/apply:os.mkdir [ran]", ["a", "b"]),
    ],
)
def test_names_in_yaml(tmp_path, monkeypatch, yaml, classes):
    monkeypatch.chdir(tmp_path)
    if "obj.names" in str(yaml):
        write(tmp_path / "obj.names", "one\r\ntwo\r\n\r\n")
    data = read_yolo(dataset(tmp_path, yaml=yaml))
    assert (data.classes, data.labels.tolist()) == (classes, [1])
    assert not (tmp_path / "ran").exists()


def test_a_numbered_map_with_gaps_keeps_its_numbers(tmp_path):
    data = read_yolo(dataset(tmp_path, yaml="names: {5: b, 1: a}"))
    assert (data.classes, data.labels.tolist(), data.category_ids) == (["a", "b"], [0], [[1, 5]])


@pytest.mark.parametrize(
    ("yaml", "cause"),
    [
        ("", "no splits and no classes"),
        ("names: [a, b", "malformed YAML.*line 1"),
        ('path: "C:\\data"', "single quotes"),
        ("nc: 3\nnames: [a, b]", "3 classes.*2 names"),
        ("names:\n  0: a\n  0: b", "line 3: '0' comes twice"),
        ("names: {cat: 0}", "class number"),
        ("names: a, b", "no list"),
        ("names: [[a]]", "not a list"),
        ("names: " + "[" * 600, "nested too deeply"),
        ("nc: 99999", "limit"),
        ("names: [a]\nkpt_shape: 17", "2 whole numbers"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_yaml(tmp_path, yaml, cause):
    with pytest.raises(InputError, match=cause):
        read_yolo(dataset(tmp_path, yaml=yaml))


def test_background_and_bad_entries(tmp_path, out):
    source = dataset(tmp_path / "set")
    for name in ("empty", "unlabelled"):
        write_image(source.parent / f"images/{name}.jpg", (9, 9))
    for name, text in {"empty": "\r\n", "classes": "cat\ndog", "README": "2024 export"}.items():
        write(source.parent / f"labels/{name}.txt", text)
    assert "kept as background (2)" in run("yolo", source, "-o", out).output

    write(source.parent / "labels/deep/orphan.txt", LINE)
    write(source.parent / "images/broken.jpg", "no image")
    write_image(source.parent / "images/a.jpg", (9, 9))
    message = refusal("yolo", source, "-o", out)
    assert "labels/deep/orphan.txt: it has no image" in message
    assert "'broken.jpg' cannot be read" in message
    assert "'a.png' shares it with another image" in message


def test_hits_and_misses(tmp_path, out):
    source = dataset(tmp_path / "set")
    home = source.parent

    def status():
        return yolo_encode.build("yolo", source, out, size=32, device="cpu").status

    assert (status(), status()) == ("built", "up-to-date")
    write_image(home / "images/a.png", (200, 100), colour="blue")
    write(source, f"# a comment\n{YAML}")
    assert status() == "up-to-date"
    for change in (
        lambda: write_image(home / "images/a.png", (100, 100)),
        lambda: write_image(home / "images/b.png", (9, 9)),
        lambda: (home / "images/b.png").unlink(),
        lambda: write(home / "labels/a.txt", LINE.replace("1", "0")),
        lambda: write(source, YAML.replace("cat", "cow")),
    ):
        change()
        assert (status(), status()) == ("built", "up-to-date")
    source = home.rename(tmp_path / "moved")
    assert status() == "up-to-date"
    assert run_json("verify", out)["ok"]


@pytest.mark.parametrize("split", ["train", "val"])
@pytest.mark.parametrize("options", [{"flip": True}, {"encoder": "v1", "resize": "letterbox"}])
def test_the_sample_gives_the_targets_of_its_coco_file(tmp_path, split, options):
    options = {"size": [416, 320], "device": "cpu", **options}
    yolo_encode.build("coco", SAMPLE / f"coco/{split}.json", tmp_path / "coco", **options)
    yolo_encode.build("yolo", SAMPLE / "yolo/data.yaml", tmp_path / "yolo", split=split, **options)
    assert tree(tmp_path / "yolo/targets") == tree(tmp_path / "coco/targets") != {}


TABLE = CORPUS / "yolo/expected.tsv"
ROWS = csv.DictReader(TABLE.read_text().splitlines() if TABLE.exists() else [], delimiter="\t")


@needs_corpus
@pytest.mark.parametrize("row", list(ROWS), ids=lambda row: row["path"] + row["options"])
def test_real_datasets(row, out):
    result = run_json("yolo", TABLE.parent / row["path"], "-o", out, *row["options"].split())
    got = [result["images"], len(result["classes"]), *map(result["boxes"].get, ("read", "kept"))]
    assert got == [int(row[name]) for name in ("images", "classes", "read", "kept")]
    assert yolo_encode.Dataset(out)[0].image.shape == (3, 416, 416)
