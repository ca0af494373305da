"""Exports, read by ultralytics' own dataset."""

import numpy as np
import pytest
from ultralytics.data import YOLODataset
from ultralytics.data.utils import check_det_dataset

from tests.helpers import tree
from tests.inspection.test_export import exported, odd_images
from yolo_encode.images.decoding import decode


@pytest.mark.parametrize("exif", ["apply", "ignore"])
def test_ultralytics_finds_our_boxes_and_pixels(tmp_path, exif):
    store, files = odd_images(tmp_path / "source", exif)
    exported(tmp_path / "out", f"val={store}", more=["--link"])
    before = tree(tmp_path / "out/images")
    data = check_det_dataset(tmp_path / "out/data.yaml", autodownload=False)
    dataset = YOLODataset(data["val"], data=data, imgsz=60, augment=False)
    assert (data["names"], len(dataset)) == ({0: "cat"}, len(files))
    for index, label in enumerate(dataset.labels):
        (number,) = [i for i, n in enumerate(files) if f"/{n.split('.')[0]}." in label["im_file"]]
        ours = decode(tmp_path / "source" / list(files)[number], exif).pixels
        assert np.array_equal(dataset.load_image(index)[0][..., ::-1], ours)
        assert label["shape"] == (40, 60)
        expected = np.array([[7 + number / 2, 13, 10 + number, 20]])
        assert label["bboxes"] * (60, 40, 60, 40) == pytest.approx(expected, abs=1e-4)
    assert tree(tmp_path / "out/images") == before  # it "restored" none of them
    exported(tmp_path / "out", store)  # what it left behind does not block the next export
