"""Which images and labels a YOLO source and its splits take."""

import shlex
import shutil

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
    write(source.parent / "val.txt", "# images\n./images/val/1.png\n")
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


def test_plots_beside_images_are_not_background(tmp_path):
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
    home, photos = splits(tmp_path / "set"), tmp_path / "photos"
    (home / "images").rename(photos)
    if yaml == "val: val.txt":
        write(home / "val.txt", "images/val/1.png")
    if yaml:
        write(home / "data.yaml", yaml + NAMES)
    assert taken(home, "val", images=photos) == [1]
    run_json("yolo", home, "--split", "val", "--images", photos, "-o", out, "--size", 32)
    assert yolo_encode.Dataset(out)[0].image.shape == (3, 32, 32)


@pytest.mark.parametrize("source", ["data.yaml", "."])
def test_labels_go_with_their_images_only_if_the_dataset_has_none(tmp_path, source):
    for name in "ab":
        pair(tmp_path, f"photos/{name}.png", f"photos/{name}.txt", 1)
    write(tmp_path / "set/train.txt", "images/a.png\nimages/b.png")
    if source != ".":
        write(tmp_path / "set" / source, "train: train.txt")
    options = {"split": "train", "images": tmp_path / "photos"}
    assert read_yolo(tmp_path / "set" / source, **options).labels.tolist() == [1, 1]
    write(tmp_path / "set/labels/a.txt", "0 0.5 0.5 0.5 0.5")
    assert read_yolo(tmp_path / "set" / source, **options).labels.tolist() == [0]


def test_a_stale_root_may_be_named_like_a_split(tmp_path):
    pair(tmp_path, "images/a.png", "labels/a.txt")
    assert taken(write(tmp_path / "data.yaml", "path: /gone/train\ntrain: images")) == [0]


def test_an_image_that_two_sources_hold_is_read_once(tmp_path):
    splits(tmp_path, names={"train": 0, "val": 1})
    assert taken([tmp_path / "images/val", tmp_path]) == [1, 0]


@pytest.mark.parametrize(
    ("files", "source", "cause"),
    [
        ([], "gone", "no such file or folder"),
        ([], "", "no images were found"),
        (["a.json"], "a.json", "yolo-encode coco"),
        (["a.zip"], "a.zip", "Unpack"),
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
def test_a_written_path_that_exists_wins(tmp_path, yaml):
    for name, number in (("original", 0), ("copy", 1)):
        pair(tmp_path / name, "images/train/1.png", "labels/train/1.txt", number)
        write(tmp_path / name / "train.txt", f"{tmp_path}/original/images/train/1.png")
        write(tmp_path / name / "data.yaml", yaml.format(tmp_path / "original"))
    assert taken(tmp_path / "copy", "train") == [0]
    shutil.rmtree(tmp_path / "original")
    assert taken(tmp_path / "copy", "train") == [1]


def test_a_split_that_the_written_root_lacks_is_missing(tmp_path):
    splits(tmp_path / "v1")
    splits(tmp_path / "v2", names={"train": 2})
    source = write(tmp_path / "v1/x.yaml", "path: ../v2\ntrain: images/train\nval: images/val")
    assert taken(source, "train") == [2]
    with pytest.raises(InputError, match="were not found"):
        read_yolo(source, split="val")


@pytest.mark.parametrize("labels", ["labels_v2/{}.txt", "v2/labels/{}.txt", "v2/{}.txt"])
def test_the_labels_that_the_user_names_win(tmp_path, labels):
    for name in ("a", "sub/b"):
        pair(tmp_path, f"images/{name}.png", f"labels/{name}.txt", 1)
        write(tmp_path / f"images/{name}.txt", "1 0.5 0.5 0.5 0.5")
    write(tmp_path / labels.format("a"), "0 0.5 0.5 0.5 0.5")
    data = read_yolo(tmp_path / labels.split("/")[0], images=tmp_path / "images")
    assert (data.labels.tolist(), data.offsets.tolist()) == ([0], [0, 1, 1])


def test_a_listed_folder_without_labels_is_no_background(tmp_path):
    pair(tmp_path, "a/images/1.png", "a/labels/1.txt")
    pair(tmp_path, "b/images/2.png", "b/txt/2.txt")
    source = write(tmp_path / "data.yaml", "train: [a/images, b/images]")
    with pytest.raises(InputError, match="no image of 'b/images' has a label file"):
        read_yolo(source)
    assert read_yolo(source, skip_bad=True).ids == ["1"]
    write(tmp_path / "b/labels/.gitkeep", "")
    assert read_yolo(source).ids == ["1", "2"]


@pytest.mark.parametrize("value", ["train.txt", "[a/images/1.png, b/images/2.png]"])
def test_listed_images_whose_labels_are_misplaced_are_no_background(tmp_path, value):
    pair(tmp_path, "a/images/1.png", "a/labels/1.txt")
    pair(tmp_path, "b/images/2.png", "b/label/2.txt")
    write(tmp_path / "train.txt", "a/images/1.png\nb/images/2.png")
    source = write(tmp_path / "data.yaml", f"train: {value}")
    with pytest.raises(InputError, match=r"b/label/2\.txt: it has no image"):
        read_yolo(source)
    shutil.rmtree(tmp_path / "b/label")
    assert read_yolo(source).offsets.tolist() == [0, 1, 1]


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_split_without_labels_is_no_background(tmp_path, is_listed):
    (splits(tmp_path) / "labels/val").rename(tmp_path / "labels/vall")
    if is_listed:
        write(tmp_path / "val.txt", "images/val/1.png")
    with pytest.raises(InputError, match="no image of 'val' has a label file"):
        read_yolo(tmp_path, split=["train", "val"])


def test_the_labels_of_another_split_are_never_advised(tmp_path):
    shutil.rmtree(splits(tmp_path, names={"train": 0, "val": 1}) / "labels/val")
    with pytest.raises(InputError, match=r"no image has a label file.* beside it\.$"):
        read_yolo(tmp_path, split="val")


def test_a_named_folder_without_labels_yields_to_no_other(tmp_path):
    pair(tmp_path, "images/a.png", "labels/a.txt", 1)
    write(tmp_path / "v2/classes.txt", "x\ny")
    with pytest.raises(InputError, match="With --images, they must be in the source"):
        read_yolo(tmp_path / "v2", images=tmp_path / "images")
    write(tmp_path / "v2/a.txt", "# checked\n0 0.5 0.5 0.5 0.5")
    for split in (None, write(tmp_path / "list.txt", "images/a.png")):
        data = read_yolo(tmp_path / "v2", images=tmp_path / "images", split=split)
        assert data.labels.tolist() == [0]


@pytest.mark.parametrize("source", ["v2", "v2/images", "v2/images/day", "v2/labels"])
def test_linked_images_go_with_the_labels_beside_the_link(tmp_path, source):
    pair(tmp_path, "v1/images/day/a.png", "v1/labels/day/a.txt", 1)
    write(tmp_path / "mended/day/a.txt", "0 0.5 0.5 0.5 0.5")
    (tmp_path / "v2").mkdir()
    (tmp_path / "v2/images").symlink_to("../v1/images")
    (tmp_path / "v2/labels").symlink_to("../mended")
    assert read_yolo(tmp_path / source).labels.tolist() == [0]


@pytest.mark.parametrize("value", ["extra.txt", "images/night", "[images/night]"])
@pytest.mark.parametrize("key", ["night", "val_night"])
def test_a_split_may_have_any_name(tmp_path, key, value):
    splits(tmp_path, names={"train": 0, "night": 1})
    write(tmp_path / "extra.txt", "images/night/1.png")
    write(tmp_path / "notes.txt", "taken in May")
    source = write(tmp_path / "data.yaml", f"Train: images/train\n{key}: {value}\nabout: notes.txt")
    assert (taken(source, "all"), taken(source, key)) == ([0, 1], [1])


def test_a_list_repeats_images_but_splits_form_a_union(tmp_path, out):
    for name in "ab":
        pair(tmp_path, f"images/{name}.png", f"labels/{name}.txt")
    write(tmp_path / "train.txt", "images/a.png\nimages/b.png\n./images/a.png\nimages/a.png")
    source = write(tmp_path / "data.yaml", "train: train.txt\nval: [images/b.png]")
    assert read_yolo(source, split="val").ids == ["b"]
    run_json("yolo", source, "-o", out, "--size", 32)
    assert list(yolo_encode.open(out).ids) == ["a", "b", "a#2", "a#3"]
    assert len(yolo_encode.Dataset(out, images=tmp_path / "images")[3].boxes.label) == 1


def test_names_beside_one_split_serve_all(tmp_path):
    write(splits(tmp_path, "{}/1.png", "{}/1.txt") / "train/classes.txt", "7\n3\n5")
    assert read_yolo(tmp_path, split="val").classes == ["7", "3", "5"]


@pytest.mark.parametrize(
    ("text", "classes"), [("x\ny", ["x", "y"]), ("images/a.png\n", ["0", "1"])]
)
def test_labels_txt_may_hold_the_names(tmp_path, text, classes):
    pair(tmp_path, "images/a.png", "labels/a.txt", 1)
    write(tmp_path / "labels/labels.txt", text)
    assert read_yolo(tmp_path).classes == classes


def test_names_among_the_labels_must_agree_with_the_yaml(tmp_path):
    source = write(splits(tmp_path) / "data.yaml", f"train: images/train\nval: images/val{NAMES}")
    write(tmp_path / "labels/train/classes.txt", "a\nanother word for b")
    write(tmp_path / "labels/val/classes.txt", "a\nc\nb")
    assert taken(source, "train") == [0]
    with pytest.raises(InputError, match=r"val/classes\.txt number the classes differently"):
        read_yolo(source, split="val")


@pytest.mark.parametrize("folder", [".", "labels"])
def test_names_above_the_labels_must_not_be_the_yamls_in_another_order(tmp_path, folder):
    source = write(splits(tmp_path) / "data.yaml", f"val: images/val{NAMES}")
    for harmless in ("c\nz", "a\nb\nc", b"\xc3\x28"):
        write(tmp_path / folder / "classes.txt", harmless)
        assert taken(source) == [1]
    write(tmp_path / folder / "classes.txt", "A\nC\nB")
    with pytest.raises(InputError, match="number the classes differently"):
        read_yolo(source)


def test_the_advised_command_reads_labels_in_an_unusual_folder(tmp_path, out, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pair(tmp_path, "images/a.png", "my boxes/a.txt")
    command = refusal("yolo", ".", "-o", out).split("`")[1]
    assert command == "yolo-encode yolo 'my boxes' --images images"
    assert run_json(*shlex.split(command)[1:], "-o", out)["boxes"]["kept"] == 1


def test_names_that_never_agree_are_shown_side_by_side(tmp_path):
    pair(tmp_path, "photos/a.png", "export/labels/77aa-a.txt")
    with pytest.raises(InputError, match=r"one label is '77aa-a\.txt', and one image 'a\.png'"):
        read_yolo(tmp_path / "export", images=tmp_path / "photos")


def test_heic_is_named_unless_it_was_converted(tmp_path):
    write(tmp_path / "a.txt", "0 0.5 0.5 0.5 0.5")
    write(tmp_path / "a.HEIC", b"\0\0\0\x18ftypheic" + bytes(40))
    with pytest.raises(InputError, match=r"a\.HEIC.*it is HEIC"):
        read_yolo(tmp_path)
    write_image(tmp_path / "a.jpg", (9, 9))
    assert read_yolo(tmp_path).file_names == ["a.jpg"]


@pytest.mark.parametrize(
    ("yaml", "cause"),
    [
        ("names: [a]\nchannels: 5", "`channels` is 5"),
        (f"x: &x {'a' * 50_000}\nnames: [{'*x, ' * 200}]", "aliases expand"),
    ],
    ids=["channels", "aliases"],
)
def test_yaml_that_is_refused(tmp_path, yaml, cause):
    with pytest.raises(InputError, match=cause):
        read_yolo(write(splits(tmp_path) / "data.yaml", yaml))
