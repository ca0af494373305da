"""Whole processes: builds beside other tools, and the commands that look into a store."""

import shutil
import sys
from functools import partial
from pathlib import Path

from benchmarks import baselines, data
from benchmarks.measuring import (
    OURS,
    faster,
    memory,
    on_cores,
    peak_bytes,
    process_seconds,
    python,
    serial_share,
    share,
    side_by_side,
    within,
)
from benchmarks.workspace import TWENTY_VIEWS, Workspace
from yolo_encode.support.parallel import cores

LOAD = "pycocotools only loading it"
ONE_BUILD = "the COCO build"


def coco(space: Workspace) -> None:
    faster("COCO build", space.build, LOAD, space.pycocotools, 7)
    memory("COCO build, peak memory", peak_bytes(space.command(space.coco), space.scratch), 1.2)
    sliced = baselines.tensorstore_seconds(space.cache, space.folder / "tensorstore", 1000)
    beside = "per-box loop and tensorstore, scaled from 1,000 images"
    faster("COCO build", space.build, beside, sliced * len(space.cache) / 1000, 100)

    def with_change(key: bytes, value: bytes, path: Path) -> None:
        before, _, after = space.coco.read_bytes().rpartition(key)
        path.write_bytes(before + key + value + after[after.index(b",") :])

    for name, key, value in [("NaN", b'"bbox": [', b"NaN"), ("string id", b'"image_id": ', b'"7"')]:
        odd = space.made(f"{name}.json", partial(with_change, key, value))
        faster(
            f"COCO build, one {name} near the end",
            space.build_seconds(odd),
            LOAD,
            space.pycocotools,
            1,
        )

    hit = process_seconds(space.command(space.coco, store=space.store))
    faster("Up-to-date run", hit, LOAD, space.pycocotools, 30)


def scaling(space: Workspace) -> None:
    """Measure how well the cores are used."""
    build = space.command(space.coco)
    share("COCO build, CPU time that is not parallel", serial_share(build, space.scratch), 0.18)
    most = min(cores(), 8)
    many, one = side_by_side([on_cores(most, build), on_cores(1, build)], space.scratch, runs=3)
    faster(f"COCO build on {most} cores", many, "on one", one, 3.5 if most == 8 else None)


def voc(space: Workspace) -> None:
    root = space.made("voc", data.write_voc)
    globox = python(
        "import sys, globox; globox.AnnotationSet.from_pascal_voc(sys.argv[1])",
        root / "Annotations",
    )
    program = shutil.which("panlabel", path=Path(sys.executable).parent)
    panlabel = (
        program,
        "convert",
        "-f",
        "voc",
        "-t",
        "coco",
        "--allow-lossy",
        "-i",
        root,
        "-o",
        space.folder / "panlabel.json",
    )
    ours, parsed, converted = side_by_side([space.command(root), globox, panlabel], space.scratch)
    faster("VOC build", ours, "globox only parsing it", parsed, 2.5)
    within("VOC build", ours, "panlabel converting it to COCO", converted, 2)


def rules(space: Workspace) -> None:
    for options in [
        "--encoder v1",
        "--assign best",
        "--assign best --ignore-iou 0.5",
        "--assign ratio",
        "--assign each --ignore-iou 0.5",
        "--assign iou",
        "--collisions last",
    ]:
        space.beside_a_build(f"`{options}`", space.command(space.coco, *options.split()), 1.5)
    twenty = space.build_seconds(space.coco, *TWENTY_VIEWS, runs=3)
    within("Each further view, of 20", (twenty - space.build) / 19, ONE_BUILD, space.build, 0.5)
    for views, flags in [(2, ("--flip",)), (20, TWENTY_VIEWS)]:
        peak = peak_bytes(space.command(space.coco, *flags), space.scratch)
        memory(f"{views} views, peak memory", peak)


def commands(space: Workspace) -> None:
    for name, arguments, target in [
        ("show", ("--worst", "-o", space.folder / "sheet.png"), 1),
        ("report", ("-o", space.folder / "report.html"), 3),
        ("anchors", (), 1),
        ("info", (), None),
        ("verify", (), None),
    ]:
        seconds = process_seconds((*OURS, name, space.store, *arguments))
        within(f"`{name}`", seconds, ONE_BUILD, space.build, target)


def shapes(space: Workspace) -> None:
    """Other kinds of data. All but the tiny one have as many boxes as COCO."""
    tiny = space.made("tiny.json", partial(data.write_coco, images=50, boxes=400))
    crowded = space.made("crowded.json", partial(data.write_coco, images=data.COCO_BOXES // 700))
    lvis = space.made("lvis.json", partial(data.write_coco, classes=1230))
    for name, source, options in [
        ("50 images", tiny, ()),
        ("700 boxes an image", crowded, ()),
        ("1,230 classes", lvis, ()),
        ("1280 px", space.coco, ("--size", 1280)),
    ]:
        space.beside_a_build(f"Build, {name}", space.command(source, *options))
