"""Whole processes: builds beside other tools, and the commands that look into a store."""

import shutil
import sys
from functools import partial
from pathlib import Path

from benchmarks import baselines, data
from benchmarks.measuring import OURS, faster, memory, peak_bytes, process_seconds, python, within
from benchmarks.workspace import TWENTY_VIEWS, Workspace

LOAD = "pycocotools only loading it"
ONE_BUILD = "the COCO build"


def coco(space: Workspace) -> None:
    faster("COCO build", space.build, LOAD, space.pycocotools, 7)
    memory("COCO build, peak memory", peak_bytes(space.command(space.coco), space.scratch), 1.2)
    sliced = baselines.tensorstore_seconds(space.cache, space.folder / "tensorstore", 1000)
    beside = "per-box loop and tensorstore, scaled from 1,000 images"
    faster("COCO build", space.build, beside, sliced * len(space.cache) / 1000, 100)
    code = "import sys; from ultrafast_pycocotools import COCO; COCO(sys.argv[1])"
    ultrafast = process_seconds(python(code, space.coco))
    faster("COCO build", space.build, "ultrafast-pycocotools only loading it", ultrafast)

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


def voc(space: Workspace) -> None:
    root = space.made("voc", data.write_voc)
    ours = space.build_seconds(root, runs=7)
    code = "import sys, globox; globox.AnnotationSet.from_pascal_voc(sys.argv[1])"
    globox = process_seconds(python(code, root / "Annotations"))
    faster("VOC build", ours, "globox only parsing it", globox, 2.5)
    panlabel = shutil.which("panlabel", path=Path(sys.executable).parent)
    convert = (panlabel, "convert", "-f", "voc", "-t", "coco", "--allow-lossy", "-i", root)
    converted = process_seconds((*convert, "-o", space.folder / "panlabel.json"))
    faster("VOC build", ours, "panlabel converting it to COCO", converted)


def rules(space: Workspace) -> None:
    for options in [
        "--encoder v1",
        "--assign best",
        "--assign best --ignore-iou 0.5",
        "--assign ratio",
        *(f"--assign {rule} --collisions match" for rule in ("all", "best", "ratio")),
    ]:
        seconds = space.build_seconds(space.coco, *options.split())
        within(f"`{options}`", seconds, ONE_BUILD, space.build, 1.5)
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
        ("700 boxes an image, `match`", crowded, ("--collisions", "match")),
        ("1,230 classes", lvis, ()),
        ("1280 px", space.coco, ("--size", 1280)),
    ]:
        within(
            f"Build, {name}", space.build_seconds(source, *options, runs=3), ONE_BUILD, space.build
        )
