"""`--compress-images`: the size of a store's images, and the time to build it."""

import json
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import yolo_encode
from benchmarks.loading import MANY
from benchmarks.measuring import python, row, side_by_side, within
from benchmarks.raw_images import DECODE
from benchmarks.workspace import Workspace

PHOTO_SIZE = 4000, 3000


def _paint_photo(rng: np.random.Generator) -> bytes:
    """Paint noise that is as strong at every scale, as in photos, so that it shrinks like one."""
    image: Any = np.full((3, 4, 3), 128, np.float32)
    for halvings in reversed(range(9)):
        width, height = (side >> halvings for side in PHOTO_SIZE)
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_CUBIC)
        channels = 3 if halvings > 3 else 1  # fine detail has little colour
        strength = 10 if halvings else 2  # and a lens blurs the finest
        image += strength * rng.standard_normal((height, width, channels), np.float32)
    pixels = image.clip(0, 255).astype(np.uint8)
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()


def large_photos(space: Workspace, count: int) -> Path:
    """Make a folder with `a.json` and `images`: photos of 12 MP with 300 small boxes each."""

    def write(folder: Path) -> None:
        (folder / "images").mkdir(parents=True)
        rng, (width, height) = np.random.default_rng(0), PHOTO_SIZE
        jpeg, images, boxes = _paint_photo(rng), [], list[dict[str, object]]()
        for number in range(count):
            name = f"{number}.jpg"
            (folder / "images" / name).write_bytes(jpeg + name.encode())  # so that all differ
            images.append({"id": number, "file_name": name, "width": width, "height": height})
            corners = rng.integers([width - 60, height - 60], size=(300, 2))
            for x, y, w, h in np.hstack([corners, rng.integers(10, 60, (300, 2))]).tolist():
                box = {"image_id": number, "category_id": 1, "bbox": [x, y, w, h], "area": w * h}
                boxes.append({"id": len(boxes) + 1, **box})
        content = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "a"}]}
        (folder / "a.json").write_text(json.dumps(content))

    return space.made(f"large-photos-{count}", write)


def _build(space: Workspace, folder: Path, what: str) -> int:
    """Time a build beside the decoding of its files, and return the bytes of its images."""
    build = space.command(folder / "a.json", "--compress-images")
    # The build goes last, so that its store is there afterwards.
    decoding, ours = side_by_side([python(DECODE, folder / "images"), build], space.scratch, 3)
    within(f"`--compress-images`, {what}", ours, "only decoding them with OpenCV", decoding, 1.25)
    return sum(path.stat().st_size for path in (space.scratch / "jpeg/c").iterdir())


def _size_row(what: str, ours: int, beside: str, theirs: int, target: float) -> None:
    goal = f"at most {target:.3g}x" + ("" if ours / theirs <= target else ": **missed**")
    sizes = f"{ours / 1e6:,.1f} MB", f"{beside}: {theirs / 1e6:,.1f} MB"
    row(f"Compressed images, {what}", *sizes, f"{ours / theirs:.3f}x the size", goal)


def compressed_images(space: Workspace) -> None:
    folder, what = space.made(MANY.name, MANY.write), f"{MANY.images:,} JPEGs"
    stored = _build(space, folder, what)
    cache = yolo_encode.open(space.scratch)
    images, files = cache.pictures(), [folder / "images" / name for name in cache.file_names]
    if any(images.stored_jpeg(index) != file.read_bytes() for index, file in enumerate(files)):
        raise AssertionError("A JPEG of COCO's size was not stored as it is.")
    _size_row(what, stored, "their files", sum(file.stat().st_size for file in files), 1.05)


def compressed_photos(space: Workspace, count: int = 96) -> None:
    what = f"{count} photos of 12 MP"
    stored = _build(space, large_photos(space, count), what)
    _size_row(what, stored, "raw stored images", count * 640 * 640 * 3, 1 / 6)
