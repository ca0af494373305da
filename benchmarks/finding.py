"""What it costs to settle each image's file, to notice changes to them, and to find leaks."""

import shutil
from functools import partial
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

import yolo_encode
from benchmarks import data
from benchmarks.measuring import (
    OURS,
    faster,
    on_cores,
    process_seconds,
    python,
    side_by_side,
    within,
)
from benchmarks.workspace import Workspace

_LOAD = "import sys; from ultrafast_pycocotools import COCO; COCO(sys.argv[1])"


def _write_images(source: Path, seed: int, folder: Path) -> None:
    """Write files with the sizes of COCO's photos. They are sparse, apart from their middle."""
    (folder / "images").mkdir(parents=True)
    (folder / "a.json").symlink_to(source.absolute())
    names, rng = yolo_encode.read_coco(source).file_names, np.random.default_rng(seed)
    sizes = rng.lognormal(np.log(150_000), 0.45, len(names)).astype(int).tolist()
    for name, size in zip(names, sizes, strict=True):
        with (folder / "images" / name).open("wb") as file:
            file.truncate(size)
            file.seek(size // 2)
            file.write(rng.bytes(16))


def native(space: Workspace) -> None:
    """Time the COCO build and its up-to-date run, without images and with all of them."""
    with_images = space.made("coco-files", partial(_write_images, space.coco, 0)) / "a.json"
    load = on_cores(2, python(_LOAD, space.coco))
    for source, how in ((space.coco, "no images"), (with_images, "118,287 images at hand")):
        build = on_cores(2, space.command(source))
        # The build goes last, so that its store is there for the up-to-date run.
        theirs, ours = side_by_side([load, build], space.scratch, runs=7)
        within(f"COCO build, {how}", ours, "ultrafast-pycocotools only loading it", theirs, 1.25)
        faster(f"Up-to-date run, {how}", process_seconds(build, runs=7), "that build", ours, 8)

    training = space.folder / "training.zarr"
    shutil.rmtree(training, ignore_errors=True)
    space.scratch.rename(training)
    labels = space.made("validation.json", lambda path: data.write_coco(path, 5000, 36_000))
    source = space.made("validation-files", partial(_write_images, labels, 1)) / "a.json"
    like = space.command(source, "--like", training)
    checked, unchecked = side_by_side([like, (*like, "--allow-overlap")], space.scratch)
    work = "The leak check, 5,000 files against 118,287"
    within(work, checked - unchecked, "the training build", ours, 0.33)


def _write_folders(count: int, root: Path) -> None:
    """Write a YOLO dataset whose two splits each list `count` folders of like-named frames."""
    Image.new("RGB", (64, 48)).save(file := BytesIO(), "JPEG")
    lines = ["names: [car]"]
    for split in ("train", "val"):
        lines.append(f"{split}:")
        for folder in (f"{split}_clip{number}" for number in range(count)):
            lines.append(f"- {folder}/images")
            for kind in ("images", "labels"):
                (root / folder / kind).mkdir(parents=True)
            for frame in range(2):
                content = file.getvalue() + f"{folder} {frame}".encode()
                (root / folder / f"images/{frame}.jpg").write_bytes(content)
                (root / folder / f"labels/{frame}.txt").write_text("0 0.5 0.5 0.4 0.4")
    (root / "data.yaml").write_text("\n".join(lines))


def folders(space: Workspace) -> None:
    seconds, training = [], space.folder / "training.zarr"
    for count in (500, 5000):
        build = (*OURS, "yolo", space.made(f"folders-{count}", partial(_write_folders, count)))
        first = process_seconds((*build, "--split", "train", "-o", training), training, runs=3)
        like = (*build, "--split", "val", "--like", training, "-o", space.scratch)
        seconds.append((first, process_seconds(like, space.scratch, runs=3)))
    works = ("YOLO build, 5,000 listed folders", "`--like` between 5,000 folders")
    for work, few, many in zip(works, *seconds, strict=True):
        within(work, many, "500", few, 10)
