"""Sizes that the images correct, and boxes drawn with or without the EXIF rotation."""

import numpy as np
import pytest
from PIL import Image

import yolo_encode as ye
from tests.helpers import (
    FAULTS,
    annotation,
    build,
    coco_file,
    image,
    needs_faults,
    refusal,
    run,
    run_json,
    write_image,
)

SMALL = ["--size", 32, "--no-dense"]
NEAR, FAR = [5, 5, 20, 20], [150, 10, 40, 40]


def upright_entries(path, *boxes):
    """An image of 100x200 for each box, as it is written."""
    images = [image(id=i, file_name=f"{i}.jpg", height=200) for i in range(len(boxes))]
    return coco_file(
        path, [annotation(image_id=i, bbox=box) for i, box in enumerate(boxes)], images
    )


def test_one_swapped_size_has_all_of_its_source_checked(tmp_path, out):
    source = upright_entries(tmp_path / "a.json", FAR, NEAR, NEAR, NEAR)
    command = ["coco", source, "-o", out, *SMALL]
    assert "may be swapped" in run(*command).stdout
    write_image(tmp_path / "0.jpg", (100, 200), orientation=6)
    write_image(tmp_path / "1.jpg", (100, 50))  # a smaller copy
    write_image(tmp_path / "2.jpg", (100, 200))
    result = run_json(*command, "--strict")
    assert (result["findings"], result["boxes"]["kept"]) == ({"measured": 2}, 4)
    assert ye.open(out).boxes.sizes.tolist() == [[200, 100]] * 2 + [[100, 200]] * 2
    assert run_json(*command, "--strict")["status"] == "up-to-date"
    write_image(tmp_path / "3.jpg", (200, 100))
    assert run_json(*command, "--strict")["findings"] == {"measured": 3}


def test_a_box_outside_an_image_of_the_written_size_swaps_nothing(tmp_path):
    write_image(tmp_path / "0.jpg", (100, 200))
    data = ye.read_coco(upright_entries(tmp_path / "a.json", FAR, NEAR))
    assert data.sizes.tolist() == [[100, 200]] * 2
    assert [finding.text.endswith("inside the image") for finding in data.findings] == [True]


def test_sizes_from_images(tmp_path, out):
    command = ["coco", upright_entries(tmp_path / "a.json", NEAR, NEAR), "-o", out, *SMALL]
    write_image(tmp_path / "0.jpg", (64, 48))
    run_json(*command)
    assert "--sizes-from-images" in run_json("verify", out, code=1)["wrong_images"][0]
    assert "'1.jpg'" in refusal(*command, "--sizes-from-images")
    write_image(tmp_path / "1.jpg", (100, 200))
    assert run_json(*command, "--sizes-from-images")["findings"] == {"measured": 1}
    assert ye.open(out).boxes.sizes.tolist() == [[64, 48], [100, 200]]


@pytest.mark.parametrize("store_images", [False, True])
def test_the_store_remembers_to_ignore_exif(tmp_path, out, store_images):
    photo = Image.new("RGB", (64, 32))
    photo.paste("white", (0, 0, 32, 16))
    photo.getexif()[0x0112] = 6
    photo.save(tmp_path / "a.png", exif=photo.getexif())
    source = coco_file(tmp_path / "a.json", images=[image(file_name="a.png", width=0)])
    build(source, out, size=(64, 32), exif="ignore", store_images=store_images)
    assert np.array_equal(ye.Dataset(out)[0].image.permute(1, 2, 0), photo)


@needs_faults
@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("swapped-size", {}),
        ("unturned-size/ann.json", {}),
        ("exif-half-turn/ann.json", {"exif": "ignore"}),
        ("turned-images/ann.json", {}),
        ("deep-images/ann.json", {}),
        ("black-on-clear/ann.json", {}),
        (
            "wrong-image-by-last-name/ann.json",
            {"images": FAULTS / "wrong-image-by-last-name/images"},
        ),
        ("escaped-file-name/ann.json", {}),
        ("upper-case-folder", {}),
    ],
)
def test_the_boxes_of_faulty_inputs_lie_on_their_objects(out, source, options):
    build(FAULTS / source, out, size=192, dense=False, strict=True, **options)
    cache = ye.open(out)
    for index in range(len(cache)):
        grey = cache.pictures().load(index, cache.view()).mean(axis=2)
        boxes = cache.boxes.of_images(np.array([index]))
        for x1, y1, x2, y2 in (boxes.xyxy * 192 / np.tile(boxes.sizes, 2)).astype(int):
            assert abs(grey[y1 + 2 : y2 - 2, x1 + 2 : x2 - 2] - grey[-1, -1]).min() > 80
    assert run_json("verify", out)["images_checked"] == len(cache)
