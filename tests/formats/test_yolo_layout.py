"""Which images and labels a YOLO source and its splits take."""

import pytest

import yolo_encode
from tests.helpers import refusal, run_json, write, write_image
from yolo_encode import InputError, read_yolo

NAMES = "\nnames: [a, b, c]\n"
SPLITS = {"train": 0, "val": 1, "test": 2}


def pair(home, image, label, number=0):
    write_image(home / image, (20 + number, 20))
    write(home / label, f"{number} 0.5 0.5 0.5 0.5")


def splits(home, images="images/{}/1.png", labels="labels/{}/1.txt", names=SPLITS):
    """Each split has an image of the same name, whose width and class tell which it is."""
    for split, number in names.items():
        pair(home, images.format(split), labels.format(split), number)
    return home


def taken(source, split=None, **options):
    data = read_yolo(source, split=split, **options)
    assert (data.sizes[:, 0] - 20).tolist() == data.labels.tolist()
    return data.labels.tolist()


@pytest.mark.parametrize(
    "yaml",
    [
        "train: images/train\nval: images/val",
        "path: ../datasets/gone\ntrain: images/train\nvalid: images/val/",
        "path: /content/test_set\ntrain: [images/train]\nval:\n- ./images/val",
        "train: /home/me/set/images/train\nval: D:\\set\\Images\\Valid",
        "path: images\ntrain: train\nval: val",
        "train: lists/train.txt\nval: val.txt",
    ],
)
def test_paths_in_yaml(tmp_path, yaml):
    source = write(splits(tmp_path / "set") / "my.yml", yaml + NAMES)
    write(source.parent / "lists/train.txt", "C:\\set\\images\\train\\1.PNG\r\n".encode("utf-16"))
    write(source.parent / "val.txt", "# images\n./images/val/1.png\n./images/val/1.png\n")
    write(source.parent / "hyp.yaml", "train:\n  lr: 0.1")
    assert (taken(source, "train"), taken(source.parent, "valid")) == ([0], [1])
    data = read_yolo(source)
    assert (data.ids, [f.kind for f in data.findings]) == (["train/1", "val/1"], ["splits"])


def test_roboflow_means_its_own_folders(tmp_path):
    names = {"train": 0, "valid": 1, "test": 2}
    home = splits(tmp_path / "set", "{}/images/1.png", "{}/labels/1.txt", names)
    pair(tmp_path, "train/images/1.png", "train/labels/1.txt", 2)
    write(home / "data.yaml", "train: ../train/images\nval: ../valid/images\ntest: ../test/images")
    assert (taken(home, "train"), taken(home, "val"), taken(home, "all")) == ([0], [1], [0, 1, 2])
    assert taken(home, "train", images=home / "train/images") == [0]
    with pytest.raises(InputError, match=r"splits test, train, val.*--split all"):
        read_yolo(home)
    with pytest.raises(InputError, match=r"no split 'extra'.*only test, train, val"):
        read_yolo(home, split="extra")


def test_test_images_under_another_name(tmp_path):
    source = write(splits(tmp_path) / "data.yaml", "train: images/train\nval: images/test")
    with pytest.raises(InputError, match=r"val \(of test images\).*must not slip"):
        read_yolo(source)
    assert taken(source, "val") == [2]


def test_a_configuration_away_from_its_data(tmp_path):
    splits(tmp_path / "datasets/set")
    for folder, root in [
        ("cfg", "../datasets/set"),
        ("", "set"),
        ("x/y", tmp_path / "datasets/set"),
    ]:
        source = write(tmp_path / folder / "a.yaml", f"path: {root}\nval: images/val{NAMES}")
        assert taken(source) == [1]


@pytest.mark.parametrize("paths", [("train/images", "val/images"), ("cam1/images", "cam2/images")])
def test_a_missing_split_never_becomes_another_folder(tmp_path, paths):
    pair(tmp_path, "images/1.png", "labels/1.txt")
    source = write(tmp_path / "data.yaml", "train: {}\nval: {}".format(*paths))
    with pytest.raises(InputError, match=f"'{paths[1]}', were not found"):
        read_yolo(source, split="val")


def test_a_missing_listed_image_never_becomes_another(tmp_path):
    for folder in ("cam1", "."):
        pair(tmp_path, f"{folder}/1.png", f"{folder}/1.txt")
    write(tmp_path / "train.txt", "/old/cam1/1.png\n/old/cam2/1.png")
    with pytest.raises(InputError, match=r"train\.txt, line 2: .*cam2/1\.png' was not found"):
        read_yolo(tmp_path, split="train")
    assert read_yolo(tmp_path, split="train", skip_bad=True).label_files == ["cam1/1.txt"]


@pytest.mark.parametrize("source", ["", "obj.data"])
@pytest.mark.parametrize("start", ["data/", "build/darknet/x64/data/", "/home/me/darknet/data/"])
def test_darknet(tmp_path, source, start):
    home = splits(tmp_path / "export", "obj_{}_data/1.png", "obj_{}_data/1.txt")
    for split in ("train", "val"):
        write(home / f"{split}.txt", f"{start}obj_{split}_data/1.png\n")
    write(home / "my.names", "a\nb\nc\n")
    lines = ["classes= 3", f"train  = {start}train.txt", f"valid={start}val.txt", "backup = b/"]
    write(home / "obj.data", "\r\n".join([*lines, f"names = {start}my.names"]))
    assert (taken(home / source, "val"), taken(home / source)) == ([1], [0, 1])
    assert read_yolo(tmp_path, split="train").classes == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("{}/1.png", "{}/1.txt"),
        ("{}/1.PNG", "{}/1.TXT"),
        ("images/{}/1.png", "labels/{}/1.txt"),
        ("Images/{}/a.png", "Labels/{}/A.txt"),
        ("{}/JPEGImages/1.png", "{}/labels/1.txt"),
        ("{}/1.png", "{}/labels/1.png.txt"),
        ("{}/1.png", "labels/{}/1.txt"),
        ("images/{0}/{0}.png", "labels/{}.txt"),
    ],
)
def test_plain_folders(tmp_path, images, labels):
    splits(tmp_path, images, labels)
    data = read_yolo(tmp_path, split="valid")
    assert (data.classes, data.labels.tolist(), data.findings) == (["0", "1", "2"], [1], [])
    assert sorted(taken(tmp_path, "all")) == [0, 1, 2]
    with pytest.raises(InputError, match="test images must not slip"):
        read_yolo(tmp_path)


@pytest.mark.parametrize("source", ["images/val", "labels/val"])
def test_one_folder_of_a_dataset(tmp_path, source):
    write(splits(tmp_path) / "classes.txt", "z\ny\nx")
    assert (taken(tmp_path / source), read_yolo(tmp_path / source).classes) == ([1], [*"zyx"])


def test_pictures_beside_images_are_not_background(tmp_path):
    pair(tmp_path, "images/1.png", "labels/1.txt")
    write_image(tmp_path / "runs/curve.png", (9, 9))
    write_image(tmp_path / "images/sky/1.png", (9, 9))
    data = read_yolo(tmp_path)
    assert (data.file_names, data.offsets.tolist()) == (["1.png", "sky/1.png"], [0, 1, 1])


def test_files_of_names(tmp_path):
    splits(tmp_path, names={"train": 0, "val": 1})
    assert read_yolo(tmp_path, classes="cat,dog,cow", split="val").labels.tolist() == [1]
    assert read_yolo(tmp_path, rename="1=dog").classes == ["0", "dog"]
    write(tmp_path / "labels/train/classes.txt", "z")
    write(tmp_path / "labels/val/classes.txt", "z\ny")
    assert read_yolo(tmp_path).classes == ["z", "y"]
    for text, cause in [("y\nz", "differently"), ("z\n\ny", "blank line follows 'z'")]:
        write(tmp_path / "labels/val/classes.txt", text)
        with pytest.raises(InputError, match=cause):
            read_yolo(tmp_path)


@pytest.mark.parametrize("yaml", [None, "train: images/train\nval: images/val", "val: val.txt"])
def test_images_kept_elsewhere(tmp_path, out, yaml):
    home, pictures = splits(tmp_path / "set"), tmp_path / "pictures"
    (home / "images").rename(pictures)
    if yaml == "val: val.txt":
        write(home / "val.txt", "images/val/1.png")
    if yaml:
        write(home / "data.yaml", yaml + NAMES)
    assert taken(home, "val", images=pictures) == [1]
    run_json("yolo", home, "--split", "val", "--images", pictures, "-o", out, "--size", 32)
    assert yolo_encode.Dataset(out)[0].image.shape == (3, 32, 32)


def test_an_image_that_two_sources_hold_is_read_once(tmp_path):
    splits(tmp_path, names={"train": 0, "val": 1})
    assert taken([tmp_path / "images/val", tmp_path]) == [1, 0]


@pytest.mark.parametrize(
    ("files", "source", "cause"),
    [
        ([], "gone", "no such file or folder"),
        ([], "", "no images were found"),
        (["a.json"], "a.json", "yolo-encode coco"),
        (["a.jpg", "a.xml"], "", "yolo-encode voc"),
        (["labels/a.txt"], "", "--images"),
        (["a.yaml", "b.yaml"], "", "Give one of them"),
    ],
)
def test_not_a_yolo_source(tmp_path, out, files, source, cause):
    for file in files:
        write(tmp_path / file, NAMES if file.endswith("yaml") else "")
    assert cause in refusal("yolo", tmp_path / source, "-o", out)


@pytest.mark.parametrize(
    "yaml",
    [
        "path: {0}\ntrain: images/train",
        "train: {0}/images/train",
        "train: {0}/train.txt",
        "train: train.txt",
    ],
)
def test_a_copy_never_reads_its_original(tmp_path, yaml):
    for name, number in (("original", 0), ("copy", 1)):
        pair(tmp_path / name, "images/train/1.png", "labels/train/1.txt", number)
        write(tmp_path / name / "train.txt", f"{tmp_path}/original/images/train/1.png")
        write(tmp_path / name / "data.yaml", yaml.format(tmp_path / "original"))
    assert read_yolo(tmp_path / "copy", split="train").labels.tolist() == [1]
    assert read_yolo(tmp_path / "original", split="train").labels.tolist() == [0]
