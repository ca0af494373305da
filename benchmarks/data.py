"""Seeded annotation files with the size and shape of COCO train2017 and VOC07+12."""

from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

COCO_IMAGES, COCO_BOXES = 118_287, 860_000
VOC_IMAGES, VOC_BOXES = 16_551, 47_000
SIZES = np.array([(640, 480), (640, 427), (480, 640), (500, 375), (427, 640), (640, 360)])


def scenes(
    rng: np.random.Generator, images: int, boxes: int, classes: int
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64], NDArray[np.int64]]:
    """Image sizes, then each box's image, `[x, y, w, h]` and label, in shuffled order.

    As in COCO, a few images hold many boxes, small boxes are the most common,
    and one class has about a third of them.
    """
    size = SIZES[rng.integers(len(SIZES), size=images)]
    busy = rng.gamma(1.1, size=images)
    image = rng.choice(images, size=boxes, p=busy / busy.sum())
    shape = np.exp(rng.normal(-2.2, 1.0, (boxes, 1)) + rng.normal(0, 0.4, (boxes, 2)))
    wh = shape.clip(0.004, 0.99) * size[image]
    xy = rng.beta(2, 2, (boxes, 2)) * (size[image] - wh)
    share = 1 / np.arange(1, classes + 1) ** 1.2
    label = rng.choice(classes, size=boxes, p=share / share.sum())
    return size, image, np.hstack([xy, wh]).round(2), label


def _json(value: object) -> bytes:
    """JSON with a space after each separator, as COCO's own files have."""
    return msgspec.json.format(msgspec.json.encode(value), indent=0)


def write_coco(
    path: Path, images: int = COCO_IMAGES, boxes: int = COCO_BOXES, classes: int = 80
) -> None:
    rng = np.random.default_rng(0)
    size, image, xywh, label = scenes(rng, images, boxes, classes)
    ids = rng.choice(images * 5, size=images, replace=False)
    entries = [
        {
            "license": 3,
            "file_name": f"{number:012}.jpg",
            "coco_url": f"http://images.example.org/train2017/{number:012}.jpg",
            "height": height,
            "width": width,
            "date_captured": "2013-11-14 11:18:45",
            "flickr_url": f"http://farm9.photos.example.org/8186/{number:010}_4e622c8349_z.jpg",
            "id": number,
        }
        for number, (width, height) in zip(ids.tolist(), size.tolist(), strict=True)
    ]
    with path.open("wb") as file:
        file.write(b'{"info": {"year": 2017}, "images": %b, "annotations": [' % _json(entries))
        for start in range(0, boxes, 20_000):
            part = slice(start, start + 20_000)
            block = _annotations(rng, start, ids[image[part]], xywh[part], label[part])
            file.write(b", " * (start > 0) + _json(block)[1:-1])
        names = [{"id": c + 1, "name": f"class {c}"} for c in range(classes)]
        file.write(b'], "categories": %b}' % _json(names))


def _annotations(
    rng: np.random.Generator,
    first: int,
    image_ids: NDArray[np.int64],
    xywh: NDArray[np.float64],
    labels: NDArray[np.int64],
) -> list[dict[str, object]]:
    corners = rng.integers(5, 39, len(xywh))
    around = np.repeat(xywh, corners, axis=0)
    points = (around[:, :2] + rng.random((len(around), 2)) * around[:, 2:]).round(2)
    polygons = np.split(points.ravel(), 2 * corners.cumsum()[:-1])
    crowds = rng.random(len(xywh)) < 0.012
    columns = zip(polygons, crowds, image_ids.tolist(), xywh.tolist(), labels.tolist(), strict=True)
    return [
        {
            "segmentation": [polygon.tolist()],
            "area": box[2] * box[3] * 0.6137,
            "iscrowd": int(crowd),
            "image_id": image_id,
            "bbox": box,
            "category_id": label + 1,
            "id": number,
        }
        for number, (polygon, crowd, image_id, box, label) in enumerate(columns, first + 1)
    ]


VOC_FILE = """<annotation>
\t<folder>VOC2007</folder>
\t<filename>{name}.jpg</filename>
\t<source>
\t\t<database>The VOC2007 Database</database>
\t\t<annotation>PASCAL VOC2007</annotation>
\t\t<image>flickr</image>
\t</source>
\t<size>
\t\t<width>{width}</width>
\t\t<height>{height}</height>
\t\t<depth>3</depth>
\t</size>
\t<segmented>0</segmented>
{objects}</annotation>
"""
VOC_OBJECT = """\t<object>
\t\t<name>class {}</name>
\t\t<pose>Unspecified</pose>
\t\t<truncated>0</truncated>
\t\t<difficult>{:d}</difficult>
\t\t<bndbox>
\t\t\t<xmin>{}</xmin>
\t\t\t<ymin>{}</ymin>
\t\t\t<xmax>{}</xmax>
\t\t\t<ymax>{}</ymax>
\t\t</bndbox>
\t</object>
"""


def write_voc(root: Path, images: int = VOC_IMAGES, boxes: int = VOC_BOXES) -> None:
    rng = np.random.default_rng(1)
    size, image, xywh, label = scenes(rng, images, boxes, 20)
    corners = np.hstack([np.floor(xywh[:, :2]) + 1, np.ceil(xywh[:, :2] + xywh[:, 2:])])
    objects = [""] * images
    for i, box, name in zip(image, corners.astype(int).tolist(), label, strict=True):
        objects[i] += VOC_OBJECT.format(name, rng.random() < 0.15, *box)
    folder = root / "Annotations"
    folder.mkdir(parents=True)
    for i, (width, height) in enumerate(size):
        text = VOC_FILE.format(name=f"{i:06}", width=width, height=height, objects=objects[i])
        (folder / f"{i:06}.xml").write_text(text)
