"""`--rename`, `--part`, `--max-dropped`, and typos in `--classes`."""

import pytest

import yolo_encode
from tests.helpers import (
    SAMPLE,
    annotation,
    build,
    coco_file,
    image,
    refusal,
    run_json,
    tree,
    voc_folder,
    voc_object,
    voc_xml,
    write,
    write_image,
)
from yolo_encode import InputError, UsageError, read_coco, read_voc, read_yolo
from yolo_encode.formats.cleaning.parts import percent_of

TRAIN = SAMPLE / "coco/train.json"
READERS = [
    (read_coco, TRAIN, None),
    (read_voc, SAMPLE / "voc", "train"),
    (read_yolo, SAMPLE / "yolo", "train"),
]


def names(data):
    return [data.classes[label] for label in data.labels]


@pytest.mark.parametrize(("read", "source", "split"), READERS)
def test_renames_merge_and_swap(read, source, split):
    new = {"ball": "tree", "tree": "ball", "house": "ball"}
    before, after = read(source, split=split), read(source, split=split, rename=new)
    assert names(after) == [new[name] for name in names(before)]
    assert after.classes == (["ball", "tree"] if read is read_voc else ["tree", "ball"])
    listed = read(source, split=split, rename="ball=toy", classes="toy")
    assert names(listed) == ["toy"] * names(before).count("ball")
    with pytest.raises(InputError, match=r"no source has the class 'Tre' \(is it 'tree'\?\)"):
        read(source, split=split, rename="Tre=plant")


def test_renames_from_a_file_pass_to_validation_data(tmp_path, out):
    voc_folder(voc_folder(tmp_path / "voc", "train/a"), "train/b", label="tom cat")
    write(tmp_path / "voc/val/c.xml", (tmp_path / "voc/train/b.xml").read_text().replace("11", "5"))
    file = write(tmp_path / "names", "# pets\r\ntom cat = pet\r\n\r\n".encode("utf-16"))
    command = ["voc", tmp_path / "voc/train", "-o", out, "--size", 32]
    assert run_json(*command, "--rename", file, "--rename", "cat=pet")["classes"] == ["pet"]
    same = run_json(*command, "--rename", "cat=pet", "--rename", "tom cat=pet")
    assert same["status"] == "up-to-date"
    result = run_json("voc", tmp_path / "voc/val", "--like", out, "-o", tmp_path / "val.zarr")
    assert (result["boxes"]["kept"], result["boxes"]["unlisted"]) == (1, 0)


def test_a_name_outside_the_split_is_no_typo(tmp_path):
    for name, label in [("train/a", "cat"), ("train/b", "cow"), ("val/c", "Dog")]:
        voc_folder(tmp_path, name, label=label)
    data = read_voc(tmp_path, split="train", rename="Dog=pup", classes="cat,pup", strict=True)
    assert (names(data), data.counts.unlisted) == (["cat"], 1)


def test_strict_refuses_a_typo_in_classes(tmp_path, out):
    with pytest.raises(InputError, match=r"no source has 'huose' \(is it 'house'\?\)"):
        read_coco(TRAIN, classes="ball,huose,tree", strict=True)
    assert read_coco(TRAIN, classes="BALL", strict=True).classes == ["BALL"]
    assert len(read_coco(TRAIN, classes="ball,house,tree,spare", strict=True).classes) == 4
    build(TRAIN, out, classes="ball,spare", size=32)
    result = build(SAMPLE / "coco/val.json", tmp_path / "val", like=out, strict=True)
    assert result.manifest.summary.boxes.unlisted > 0


@pytest.mark.parametrize(
    "options",
    [{"rename": x} for x in ("a", "a=", "a=b=c", ["a=b", "a=c"], "gone.txt", 5)]
    + [{"part": x} for x in ("80", "80:20", "5:5", "0:101", "-1:5", "nan:5", (1, 2, 3))]
    + [{"max_dropped": x} for x in (-1, 101, "few", float("nan"))],
    ids=str,
)
def test_bad_values(out, options):
    with pytest.raises(UsageError, match=next(iter(options)).replace("_", ".")):
        build(TRAIN, out, **options)


def test_the_hash_never_changes():
    assert round(percent_of("scene00.png"), 4) == 31.6177
    assert percent_of("D:\\new\\cafe\u0301.JPG") == percent_of("labels/caf\u00e9.txt")
    assert sum(percent_of(f"{number:06}.jpg") < 80 for number in range(5000)) == pytest.approx(
        4000, abs=90
    )


@pytest.mark.parametrize(("read", "source", "split"), READERS)
def test_parts_divide_a_source(read, source, split):
    whole = read(source, split=split)
    parts = [read(source, split=split, part=part) for part in ("0:62.5", (62.5, 100))]
    first = [percent_of(name) < 62.5 for name in whole.file_names]
    for part, mask in zip(parts, (first, [not x for x in first]), strict=True):
        wanted = whole.of_images(mask)
        assert (part.ids, part.classes) == (wanted.ids, whole.classes)
        assert (part.xyxy.tolist(), names(part)) == (wanted.xyxy.tolist(), names(wanted))
    assert sum(part.counts.read for part in parts) == whole.counts.read


def test_a_part_answers_only_for_its_own_faults(tmp_path):
    low, high = sorted(["a.jpg", "b.jpg"], key=percent_of)
    middle = round((percent_of(low) + percent_of(high)) / 2)
    images = [image(id=1, file_name=low), image(id=2, file_name=high, width=0)]
    boxes = [annotation(image_id=2), annotation(), annotation(image_id=9)]
    source = coco_file(tmp_path / "a.json", boxes, images)
    data = read_coco(source, part=(0, middle))
    assert (data.file_names, data.counts.read, data.counts.invalid) == ([low], 2, 1)
    assert "annotation 3" in data.findings[0].text
    with pytest.raises(InputError, match=r"image 2 \(id '2'"):
        read_coco(source, part=(middle, 100))


def write_source(folder, source_format, paths, label_name=lambda path: path.rpartition(".")[0]):
    """Write one box for each of these images, and return the source."""
    if source_format == "coco":
        images = [image(id=i, file_name=path) for i, path in enumerate(paths)]
        boxes = [annotation(image_id=i) for i in range(len(paths))]
        return coco_file(folder / "all.json", boxes, images)
    for i, path in enumerate(paths):
        if source_format == "voc":
            name = f"<filename>{path.rpartition('/')[2]}</filename>"
            write(folder / f"{label_name(path)}.xml", voc_xml(voc_object(), more=name))
        else:
            write_image(folder / "images" / path, (20 + i, 20))
            write(folder / f"labels/{label_name(path)}.txt", "0 0.5 0.5 0.5 0.5")
    return folder


def first_half(source_format, source, **options):
    """Return the file names in the part 0:50, and check that 50:100 has the others."""
    read = getattr(yolo_encode, f"read_{source_format}")
    first, second = (read(source, part=part, **options).file_names for part in ("0:50", "50:100"))
    assert sorted(first + second) == sorted(read(source).file_names)
    return sorted(name.rpartition("/")[2] for name in first)


@pytest.mark.parametrize("source_format", ["coco", "voc", "yolo"])
def test_roboflows_copies_fall_on_the_side_of_their_photo(tmp_path, source_format):
    endings = [".jpg", "_jpg.rf.9f3a.jpg", "_PNG.rf.Zk81Qa.jpg", "_jpg.rf.77e1_jpg.rf.02bd.jpg"]
    paths = [f"p{photo}{ending}" for photo in range(8) for ending in endings]
    expected = sorted(path for path in paths if percent_of(path[:2]) < 50)
    assert first_half(source_format, write_source(tmp_path, source_format, paths)) == expected


@pytest.mark.parametrize("source_format", ["voc", "yolo"])
def test_a_label_file_with_the_images_extension_falls_on_its_side(tmp_path, source_format):
    paths = [f"{n}.{suffix}" for n, suffix in enumerate(["jpg", "PNG", "v2.jpeg"] * 4)]
    source = write_source(tmp_path / "whole", source_format, paths, label_name=str)
    assert first_half(source_format, source) == sorted(x for x in paths if percent_of(x) < 50)
    paths = [f"{n}.jpg.png" for n in range(12)]  # here `.jpg` is part of the image's name
    source = write_source(tmp_path / "twice", source_format, paths)
    assert first_half(source_format, source) == sorted(x for x in paths if percent_of(x) < 50)


@pytest.mark.parametrize("source_format", ["coco", "voc", "yolo"])
@pytest.mark.parametrize("pattern", [r"clip\d", r"^[^/]+(?=/)", r"(\w+)/.*"])
def test_group_by_keeps_a_videos_frames_together(tmp_path, source_format, pattern):
    paths = [f"clip{clip}/{clip}{frame}.png" for clip in range(6) for frame in range(3)]
    source = write_source(tmp_path, source_format, [*paths, "still.png"])
    expected = [path[6:] for path in paths if percent_of(path[:5]) < 50]
    expected += ["still.png"] * (percent_of("still") < 50)
    assert first_half(source_format, source, group_by=pattern) == expected


def test_group_by_passes_to_validation_data_and_is_checked(tmp_path, out):
    paths = [f"clip{clip}_{frame}.png" for clip in range(6) for frame in range(5)]
    source, val = write_source(tmp_path, "coco", paths), tmp_path / "val.zarr"
    build(source, out, part="0:50", group_by=r"clip\d", size=32)
    build(source, val, part="50:100", like=out)
    clips = [{name[:5] for name in yolo_encode.open(store).file_names} for store in (out, val)]
    assert len(clips[0]) + len(clips[1]) == len(clips[0] | clips[1]) == 6
    other = coco_file(tmp_path / "other.json")
    assert build(other, val, like=out).manifest.settings.group_by is None
    with pytest.raises(InputError, match=r"matches no image's path, such as 'clip0_0\.png'"):
        read_coco(source, part="0:50", group_by="video")
    with pytest.raises(UsageError, match="is no regex"):
        read_coco(source, part="0:50", group_by="*_")
    with pytest.raises(UsageError, match="only to builds with --part"):
        read_coco(source, group_by="clip")


def test_max_dropped_gates_builds_and_hits(tmp_path, out):
    boxes = [
        annotation(bbox=[60, 60, 10, 10]),
        annotation(),
        annotation(bbox=[11, 21, 38, 38]),  # lost to the cell of the last
        annotation(bbox=[1, 1, 0.1, 0.1]),  # tiny
        annotation(bbox=[1, 1, 0, 0]),  # invalid
        annotation(category_id=2),  # unlisted
        *(annotation(bbox=[x, 1, 9, 9], iscrowd=1) for x in range(4)),
    ]
    source = coco_file(tmp_path / "a.json", boxes, categories={1: "cat", 2: "dog"})
    command = ["coco", source, "-o", out, "--encoder", "v1", "--classes", "cat", "--max-dropped"]
    assert "4 of 10 boxes (40.00%)" in refusal(*command, 39.9)
    assert not out.exists()
    assert run_json(*command, "40%")["status"] == "built"
    before = tree(out)
    assert "1 invalid, 1 unlisted, and at 416x416 1 tiny and 1 lost" in refusal(*command, 0)
    assert "--max-dropped 5" in refusal(*command, 5, "--check")
    assert run_json(*command, 50)["status"] == "up-to-date"
    assert tree(out) == before
    assert len(yolo_encode.open(out)) == 1
