"""Which files a VOC source and its splits take, and which classes they give."""

import pytest

from tests.helpers import refusal, run_json, voc_folder, voc_object, voc_xml, write
from yolo_encode import InputError, read_voc


def root(path, *names, **lists):
    voc_folder(path / "Annotations", *names)
    for name, text in lists.items():
        write(path / f"ImageSets/Main/{name}.txt", text)
    return path


def test_any_folder_nested_and_sorted(tmp_path):
    voc_folder(tmp_path, "b", "sub/deep/a", ".hidden/x", "._b", "__MACOSX/y")
    write(tmp_path / "c.XML", voc_xml())
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    (tmp_path / "latest").symlink_to("sub")
    (tmp_path / "shown").symlink_to(".hidden")
    assert read_voc(tmp_path).label_files == ["b.xml", "c.XML", "shown/x.xml", "sub/deep/a.xml"]


def test_file_names_that_are_not_unicode(tmp_path, out):
    write(voc_folder(tmp_path / "voc", "caf\udce9") / "\udce9.xml", "<")
    assert run_json("voc", tmp_path / "voc", "-o", out, "--skip-bad")["images"] == 1
    assert run_json("info", out)["findings"][0]["file"] == "\udce9.xml"


def test_a_root_without_the_splits_subfolder(tmp_path):
    root(tmp_path / "A", "train/a", other="a")
    root(tmp_path / "B", "b", other="b")
    with pytest.raises(InputError, match=r"no split 'train' in \S*B"):
        read_voc(tmp_path, split="train")


def test_a_name_in_two_folders_keeps_its_path(tmp_path):
    voc_folder(tmp_path, "day/1", "night/1", "night/2")
    assert read_voc(tmp_path).ids == ["day/1", "night/1", "2"]
    assert read_voc(tmp_path, split=write(tmp_path / "l.txt", "night/1.jpg")).ids == ["night/1"]
    with pytest.raises(InputError, match=r"could be day/1\.xml, night/1\.xml"):
        read_voc(tmp_path, split=write(tmp_path / "l.txt", "1"))


def test_a_root_takes_only_its_annotations(tmp_path):
    voc_folder(root(tmp_path, "a", train="a") / "backup", "b")
    assert read_voc(tmp_path).ids == ["a"]
    assert read_voc(tmp_path / "Annotations", split="train").ids == ["a"]


def test_a_devkit_and_several_sources(tmp_path):
    root(tmp_path / "VOC2012", "c", "d", train="d\nc", val="c")
    root(tmp_path / "VOC2007", "a", "b", train="b", val="a", extra="a")
    assert read_voc(tmp_path, split="train").ids == ["b", "d", "c"]
    assert read_voc(tmp_path, split=["train", "val"]).ids == ["b", "a", "d", "c"]
    both = read_voc([tmp_path / "VOC2012", tmp_path / "VOC2007"], split="val")
    assert (both.ids, both.sources.tolist()) == (["c", "a"], [0, 1])
    with pytest.raises(InputError, match=r"no split 'extra' in \S*VOC2012.* It is in \S*VOC2007"):
        read_voc(tmp_path, split="extra")


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("a", "a"),
        ("a -1", "a"),
        ("a  1", "a"),
        ("a.jpg 1", "a"),
        ("A.JPG", "a"),
        ("JPEGImages/a", "a"),
        ("D:\\data\\JPEGImages\\a.png", "a"),
        ("JPEGImages/a.jpg Annotations/a.xml", "a"),
        ("a # checked", "a"),
        ("shot 1", "shot 1"),
        ("shot 1 -1", "shot 1"),
        ("v1.2.jpg", "v1.2"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_list_lines(tmp_path, line, name, encoding):
    text = f"# ids\r\n\r\n {line}\r\n{line}".encode(encoding)
    assert read_voc(
        root(tmp_path, "a", "shot", "shot 1", "v1.2", train=text), split="train"
    ).ids == [name]


def test_a_listed_id_without_xml(tmp_path):
    root(tmp_path, "a", train="a\ngone")
    with pytest.raises(InputError, match=r"train\.txt, line 2: 'gone' has no XML"):
        read_voc(tmp_path, split="train")
    assert read_voc(tmp_path, split="train", skip_bad=True).ids == ["a"]


@pytest.mark.parametrize("form", ["{}/{}", "annotations/{}/{}", "{}/Annotations/{}"])
def test_subfolders_as_splits(tmp_path, form):
    for split, name in [("train", "a"), ("valid", "b"), ("Test", "c")]:
        voc_folder(tmp_path, form.format(split, name), label=name)
        if "Annotations" in form:
            (tmp_path / split / "JPEGImages").mkdir()
    data = read_voc(tmp_path, split="valid")
    assert (data.ids, data.classes, data.labels.tolist()) == (["b"], ["a", "b", "c"], [1])
    with pytest.raises(InputError, match=r"Test, train, valid.*--split all"):
        read_voc(tmp_path)
    assert len(read_voc(tmp_path, split="all")) == 3


def test_a_test_list_must_be_chosen_or_left_out(tmp_path):
    root(tmp_path, "a", "b", test="b", cat_test="b -1")
    assert len(read_voc(tmp_path)) == 2  # a test set alone
    root(tmp_path, train="a")
    with pytest.raises(InputError, match=r"splits test, train, .*--split all"):
        read_voc(tmp_path)


def test_a_bad_file_outside_the_split_fails_nothing(tmp_path):
    write(root(tmp_path, "a", train="a") / "Annotations/b.xml", "<annotation")
    assert read_voc(tmp_path, split="train").findings == []


def test_names_that_differ_in_case(tmp_path):
    write(
        tmp_path / "a.xml",
        voc_xml(voc_object("cat", (1, 1, 9, 9)), voc_object("Cat"), voc_object("dog")),
    )
    with pytest.raises(InputError, match=r"'Cat' and 'cat'.*--classes"):
        read_voc(tmp_path)
    assert read_voc(tmp_path, classes="DOG, cat").labels.tolist() == [1, 1, 0]
    assert read_voc(tmp_path, classes="cat,Cat,dog").labels.tolist() == [0, 1, 2]
    with pytest.raises(InputError, match="could be 'Dog' or 'DOG'"):
        read_voc(tmp_path, classes="cat,Dog,DOG")


def test_unlisted_classes_are_named_with_counts(tmp_path):
    write(tmp_path / "a.xml", voc_xml(*map(voc_object, ["cat", "dog", "dog"])))
    data = read_voc(tmp_path, classes=write(tmp_path / "names", "\ufeffbird\r\n cat \r\n\r\n"))
    assert (data.classes, data.labels.tolist(), data.counts.unlisted) == (["bird", "cat"], [1], 2)
    assert [finding.text for finding in data.findings] == ["'dog': 2 boxes"]


@pytest.mark.parametrize(
    ("file", "source", "cause"),
    [
        (None, "", "empty folder"),
        (None, "gone", "no such folder"),
        ("a.json", "", "yolo-encode coco"),
        ("a.json", "a.json", "yolo-encode coco"),
        ("labels/a.txt", "", "YOLO labels"),
    ],
)
def test_not_a_voc_source(tmp_path, out, file, source, cause):
    if file:
        write(tmp_path / file, "")
    assert cause in refusal("voc", tmp_path / source, "-o", out)


@pytest.mark.parametrize(
    "name", ["testing", "test2017", "test_set", "VOCtest_06-Nov-2007", "TestSet", "images-test"]
)
def test_other_names_of_test_images(tmp_path, name):
    voc_folder(tmp_path / "folders", "day/a", f"{name}/b")
    root(tmp_path / "lists", "a", "b", train="a", **{name: "b"})
    for source in ("folders", "lists", "lists/Annotations"):
        with pytest.raises(InputError, match=f"{name}.*test images must not slip"):
            read_voc(tmp_path / source)


def test_several_splits_are_taken_with_a_word(tmp_path):
    assert read_voc(voc_folder(tmp_path, "latest/a", "contest/b", "testis/c")).findings == []
    voc_folder(tmp_path, "train/d", "val/e")
    (finding,) = read_voc(tmp_path).findings
    assert (finding.kind, "train, val" in finding.text) == ("splits", True)
    assert read_voc(tmp_path, split="all").findings == []


def test_the_class_train_is_not_the_split(tmp_path):
    voc_folder(tmp_path, "train/train/a", "train/cat/b", "valid/train/c", "test2017/train/d")
    assert read_voc(tmp_path, split="train").ids == ["b", "a"]
    assert (
        read_voc(tmp_path, split="val").ids == read_voc(tmp_path, split="valid/train").ids == ["c"]
    )
    voc_folder(tmp_path, "test2017/cat/e")
    with pytest.raises(InputError, match="test images must not slip"):
        read_voc(tmp_path, split="cat")


@pytest.mark.parametrize(
    ("source", "file", "line", "found"),
    [
        ("", "test/003", "train/003.jpg", False),
        ("test", "003", "train/003.jpg", False),
        ("", "labels/cam2/003", "/data/images/cam1/003.jpg", False),
        ("", "test/cat/003", "train/cat/003.jpg", False),
        ("", "train/xml/003", "/data/train/JPEGImages/003.jpg", True),
        ("", "valid_labels/003", "images/val/003.jpg", True),
        ("", "a/b/003", "b/003", True),
        ("", "003", "train/003.jpg", True),
    ],
)
def test_a_line_never_takes_a_contradicting_folder(tmp_path, source, file, line, found):
    folder, listed = voc_folder(tmp_path / source, file), write(tmp_path / "list", line)
    if found:
        assert read_voc(folder, split=listed).label_files == [f"{file}.xml"]
    else:
        with pytest.raises(InputError, match="has no XML file"):
            read_voc(folder, split=listed)


def test_an_xml_that_two_sources_hold_is_read_once(tmp_path):
    voc_folder(tmp_path / "all", "day/a", "night/b")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/c.xml").symlink_to(tmp_path / "all/night/b.xml")
    sources = [tmp_path / name for name in ("all/day", "all", "links")]
    for split in (None, write(tmp_path / "list", "a\nb")):
        data = read_voc(sources, split=split)
        assert (data.ids, data.sources.tolist()) == (["a", "b"], [0, 1])
