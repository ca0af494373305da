"""Builds that store raw images."""

import json
import shutil
import statistics
from pathlib import Path

from benchmarks.loading import LARGE, MANY, Photos
from benchmarks.measuring import faster, process_seconds, python, side_by_side, within
from benchmarks.workspace import Workspace

DECODE = """
import cv2, os, sys
from concurrent.futures import ThreadPoolExecutor
from yolo_encode.support.parallel import cores
paths = [entry.path for entry in os.scandir(sys.argv[1])]
with ThreadPoolExecutor(cores()) as pool:
    assert all(pool.map(lambda path: cv2.imread(path).size, paths))
"""


def _stored(space: Workspace, photos: Photos, what: str) -> None:
    folder = space.made(photos.name, photos.write)
    source = Path(shutil.copy(folder / "a.json", space.folder / "edited.json"))
    build = space.command(source, "--store-images", "--images", folder / "images")
    # The build goes last, so that its store is there for the runs below.
    decoding, first = side_by_side([python(DECODE, folder / "images"), build], space.scratch, 2)
    work = f"`--store-images`, {photos.images:,} {what}"
    within(work, first, "only decoding them with OpenCV", decoding, 2)
    faster(f"{work}: up to date", process_seconds(build, runs=3), "that build", first, 20)

    def after_an_edit() -> float:
        content = json.loads(source.read_text())
        content["annotations"].pop()
        source.write_text(json.dumps(content))
        return process_seconds(build, runs=1)

    edit = statistics.median(after_an_edit() for _ in range(3))
    faster(f"{work}: after a label edit", edit, "that build", first, 5)


def stored_images(space: Workspace) -> None:
    _stored(space, MANY, "JPEGs")


def stored_photos(space: Workspace) -> None:
    _stored(space, LARGE, "photos of 12 MP")
