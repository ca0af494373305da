"""What a YOLO line's numbers mean: boxes or polygons, centres or corners, and which class."""

import numpy as np
import pytest

import yolo_encode as ye
from tests.helpers import refusal, run_json, write, write_image
from yolo_encode import InputError, read_yolo

LINES = ["0 0.3 0.5 0.2 0.4", "1 0.7 0.4 0.4 0.6"]
BOXES = [[40, 30, 80, 70], [100, 10, 180, 70]]


def dataset(folder, *files, names="cat dog"):
    """Write a 200x100 image for each list of lines."""
    for i, lines in enumerate(files):
        write_image(
            folder / f"{folder.name}{i}.png", (200, 100), colour=(i, *folder.name[:2].encode())
        )
        write(folder / f"{folder.name}{i}.txt", "\n".join(lines))
    if names:
        write(folder / "classes.txt", "\n".join(names.split()))
    return folder


def build(source, store, **options):
    """Return the name of each box's class in the store."""
    ye.build("yolo", source, store, size=32, device="cpu", **options)
    cache = ye.open(store)
    return [cache.classes[label] for label in cache.boxes.labels]


EXTRAS = {
    "a confidence and a track": ["0.83 1", "0.61 1"],
    "a track and a confidence": ["12 0.83", "31 0.61"],
    "an untracked detection": ["0.83 -1", "0.61 -1"],
    "landmarks": ["0.25 0.4 0.35 0.4 0.3 0.6", "0.6 0.2 0.8 0.2 0.7 0.6"],
    "missing landmarks": ["-1 -1 -1 -1", "0 0 0 0"],
    "visibilities": ["0.25 0.4 1 0.9 0.9 0", "0.6 0.2 1 0.8 0.2 1"],
    "keypoint scores": ["0.25 0.4 0.9 0.35 0.6 0.8", "0.6 0.2 0.7 0.8 0.6 0.9"],
    "a confidence": ["0.83", "0.61"],
    "a track": ["4", "17"],
    "one keypoint": ["0.3 0.5 2", "0.7 0.4 2"],
}


@pytest.mark.parametrize("extras", EXTRAS.values(), ids=EXTRAS)
def test_what_follows_a_box_is_no_polygon(tmp_path, extras):
    source = dataset(
        tmp_path, [f"{line} {extra}" for line, extra in zip(LINES, extras, strict=True)]
    )
    with pytest.raises(InputError, match=r"line 1.*--lines box"):
        read_yolo(source)
    data = read_yolo(source, lines="box")
    assert (data.xyxy.tolist(), data.findings) == (BOXES, [])


def test_landmarks_around_a_large_box_and_pairs_of_scores(tmp_path):
    selfie = ["0 0.5 0.5 0.5 0.6 0.4 0.4 0.6 0.4 0.5 0.65"]
    scores = [f"{LINES[0]} 0.9 0.8{n}" for n in range(5)]
    for name, lines in {"selfie": selfie, "scores": scores}.items():
        with pytest.raises(InputError, match="--lines box"):
            read_yolo(dataset(tmp_path / name, lines))
    assert read_yolo(tmp_path / "selfie", lines="polygon").xyxy.tolist() == [[80, 40, 120, 65]]
    assert read_yolo(dataset(tmp_path / "word", [f"{LINES[0]} cat"]), lines="box").counts.kept == 1


@pytest.mark.parametrize("vertices", [4, 5, 8, 20])
@pytest.mark.parametrize("spread", [0.02, 0.3], ids=["centred", "anywhere"])
def test_real_polygons_are_not_refused(tmp_path, vertices, spread):
    rng, lines = np.random.default_rng(0), []
    for _ in range(12):
        angles = rng.uniform(0, 7) + np.linspace(0, 2 * np.pi, vertices, endpoint=False)
        radii = rng.uniform(0.02, 0.3) * rng.uniform(0.6, 1, (vertices, 1))
        points = (
            rng.normal(0.5, spread, 2).clip(0.1, 0.9)
            + radii * np.c_[np.cos(angles), np.sin(angles)]
        )
        lines.append(" ".join(map(str, [0, *points.clip(0, 1).ravel()])))
    data = read_yolo(dataset(tmp_path, lines[:6], lines[6:]))
    assert (data.counts.kept, data.findings) == (12, [])


@pytest.mark.parametrize(
    "line",
    [
        "0 3 0.3 0.5 0.2 0.4",  # the track comes first
        "0 1 0.3 0.5 0.2 0.4",
        f"{LINES[0]} 45",
        f"{LINES[0]} -0.3",
        "0 0.3 0.3 0.5 0.3 0.5 0.7 0.3 0.7 0.88",  # a rotated box and its confidence
    ],
)
def test_no_advice_would_lose_a_part_of_the_shape(tmp_path, line):
    with pytest.raises(InputError, match="numbers after the class") as error:
        read_yolo(dataset(tmp_path, [line]))
    assert "--lines" not in str(error.value)


def test_the_summary_counts_polygons_among_boxes(tmp_path, out):
    source = dataset(tmp_path / "set", LINES, ["".join(LINES)], [LINES[0], "".join(LINES[::-1])])
    result = run_json("yolo", source, "-o", out, "--size", 32)
    assert result["findings"] == {"polygons": 2}
    assert [(x["file"], x["text"][:6]) for x in result["examples"]] == [
        ("set1.txt", "line 1"),
        ("set2.txt", "line 2"),
    ]
    assert read_yolo(source, lines="polygon").findings == []


@pytest.mark.parametrize(
    ("form", "numbers"),
    [("xyxy", "0.1 0.2 0.{} 0.9"), ("xywh", "0.1 0.2 0.{} 0.7")],
)
def test_corners_are_refused_until_they_are_named(tmp_path, form, numbers):
    source = dataset(tmp_path, *([f"0 {numbers.format(n)}"] for n in range(4, 9)))
    with pytest.raises(InputError, match=f"give --bbox {form}.*give --bbox cxcywh"):
        read_yolo(source)
    write(source / f"{source.name}1.txt", "0 0.1 0.1 0.4 0.1 0.4 0.5 0.1 0.5")
    first = [20, 20, 80 if form == "xyxy" else 100, 90]
    assert read_yolo(source, bbox=form).xyxy[:2].tolist() == [first, [20, 10, 80, 50]]
    assert read_yolo(source, bbox="cxcywh").xyxy[0, :3].tolist() == [0, 0, 60]


@pytest.mark.parametrize("form", ["xyxy", "xywh"])
def test_small_boxes_in_another_form_are_refused_though_most_fit(tmp_path, form):
    rng = np.random.default_rng(0)
    corner, size = rng.uniform(0, 0.6, (100, 2)), rng.uniform(0.05, 0.2, (100, 2))

    def read(numbers):
        return read_yolo(dataset(tmp_path, [" ".join(map(str, [0, *box])) for box in numbers]))

    with pytest.raises(InputError, match=f"give --bbox {form}"):
        read(np.c_[corner, size + corner * (form == "xyxy")])
    assert read(np.c_[corner + size / 2, size]).findings == []


def test_large_boxes_that_would_also_fit_as_corners_are_centres(tmp_path):
    lines = [f"0 0.5 0.5 0.9 0.{n}" for n in range(6, 10)] + ["0 0.4 0.4 0.9 0.9"] * 2
    assert read_yolo(dataset(tmp_path, lines)).xyxy[0].tolist() == [10, 20, 190, 80]


def numbered(*class_ids):
    return [f"{class_id} 0.5 0.5 0.{i + 1} 0.5" for i, class_id in enumerate(class_ids)]


def test_numbers_that_start_at_one_are_refused(tmp_path, out):
    source = dataset(tmp_path / "set", numbered(1, 2, 1), names=None)
    with pytest.raises(InputError, match=r"seem to start at 1.*--rename 1=cat"):
        read_yolo(source, classes="cat,dog")
    renames = {"rename": ["1=cat", "2=dog"], "classes": "cat,dog"}
    assert build(source, out, **renames) == ["cat", "dog", "cat"]
    write(source / "data.yaml", "names: [cat, dog]")
    assert "names: {1: cat, 2: dog}" in refusal("yolo", source, "-o", out)
    write(source / "data.yaml", "names: {1: cat, 2: dog}")
    assert build(source, out) == ["cat", "dog", "cat"]
    assert read_yolo(dataset(tmp_path / "stray", numbered(0, 1, 2, 2))).counts.invalid == 2


def test_a_source_without_boxes_is_only_a_set_of_backgrounds_when_told(tmp_path, out):
    train, empty = dataset(tmp_path / "train", LINES), dataset(tmp_path / "empty", [], ["# none"])
    for options in ([], ["--classes", "cat,dog"], ["--skip-bad"]):
        assert "failed export" in refusal("yolo", empty, "-o", out, *options)
    assert (build([train, empty], out), len(ye.open(out))) == (["cat", "dog"], 3)
    build(train, out)
    assert build(empty, tmp_path / "val.zarr", like=out) == []


@pytest.mark.parametrize(
    ("names", "options", "expected"),
    [
        ("cat dog owl", {"classes": "owl,dog,cat"}, ["cat", "dog", "owl"]),
        ("cat dog owl", {"classes": "owl"}, ["owl"]),
        ("cat dog owl", {"rename": ["cat=dog", "dog=cat", "owl=cat"]}, ["dog", "cat", "cat"]),
        ("1 2 5", {}, ["1", "2", "5"]),
        ("2 1 0", {}, ["2", "1", "0"]),
        ("owl cat owl", {}, ["owl", "cat", "owl (2)"]),
        (None, {"classes": "owl,7,cat"}, ["owl", "7", "cat"]),
        (None, {"classes": "10,20,50"}, ["10", "20", "50"]),
        (None, {"classes": "2,0"}, ["0", "2"]),
        (None, {"classes": "2,1,0"}, ["0", "1", "2"]),
        (None, {"rename": "1=cat"}, ["0", "cat", "2"]),
    ],
    ids=str,
)
def test_a_number_means_the_same_in_nameless_validation_data(
    tmp_path, out, names, options, expected
):
    assert (
        build(dataset(tmp_path / "train", numbered(0, 1, 2), names=names), out, **options)
        == expected
    )
    val = dataset(tmp_path / "val", numbered(0, 1, 2), names=None)
    assert build(val, tmp_path / "val.zarr", like=out) == expected


def test_validation_data_follows_a_renumbered_training_set(tmp_path, out):
    val, val_store = dataset(tmp_path / "val", numbered(0), names=None), tmp_path / "val.zarr"
    for names in ("cat dog", "dog cat"):
        build(dataset(tmp_path / "train", LINES, names=names), out, classes="cat,dog")
        assert build(val, val_store, like=out) == names.split()[:1]
    other = dataset(tmp_path / "other", LINES, names="cat dog")
    build([tmp_path / "train", other], out)
    with pytest.raises(InputError, match=r"0 is both 'cat' and 'dog'.*classes\.txt"):
        build(val, val_store, like=out)


def test_a_store_of_annotations_passes_on_their_numbers(tmp_path, out):
    data = read_yolo(dataset(tmp_path / "train", LINES), classes="dog,cat")
    ye.build(data, out, size=32, device="cpu")
    val = dataset(tmp_path / "val", LINES, names=None)
    assert build(val, tmp_path / "val.zarr", like=out) == ["cat", "dog"]


def test_a_store_of_annotations_passes_on_their_new_names(tmp_path, out):
    data = read_yolo(dataset(tmp_path / "train", LINES), rename="dog=wolf")
    ye.build(data, out, size=32, device="cpu")
    val = dataset(tmp_path / "val", LINES, names=None)
    assert build(val, tmp_path / "val.zarr", like=out) == ["cat", "wolf"]


def test_classes_does_not_number_one_source_against_another(tmp_path, out):
    sources = [dataset(tmp_path / "named", LINES), dataset(tmp_path / "bare", LINES, names=None)]
    assert build(sources, out, classes="cat,dog") == ["cat", "dog"] * 2
    with pytest.raises(InputError, match=r"its 0 is 'dog', which has another number"):
        build(sources, out, classes="dog,cat")


def test_a_name_listed_twice_shifts_no_label(tmp_path):
    source = dataset(tmp_path, numbered(0, 2, 3), names="seal fox seal owl")
    data = read_yolo(source)
    assert (data.classes, data.labels.tolist()) == (["seal", "fox", "seal (2)", "owl"], [0, 2, 3])
    assert read_yolo(source, classes="owl,seal").labels.tolist() == [1, 1, 0]
    assert read_yolo(source, rename="seal (2)=stamp").classes[2] == "stamp"
