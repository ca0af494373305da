"""The generated files and the base figures that several benchmarks share."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np

import yolo_encode
from benchmarks import baselines, data
from benchmarks.measuring import (
    OURS,
    Command,
    call_seconds,
    process_seconds,
    python,
    side_by_side,
    within,
)

BATCH = 32
TWENTY_VIEWS = ("--size", "320:608:32", "--flip")


class Workspace:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.scratch = folder, folder / "scratch.zarr"

    def made(self, name: str, write: Callable[[Path], object]) -> Path:
        """A generated input, kept for later runs."""
        if not (path := self.folder / name).exists():
            write(partial := path.with_name(f"partial-{np.random.default_rng().integers(1 << 30)}"))
            partial.rename(path)
        return path

    def command(self, source: Path, *options: object, store: Path | None = None) -> Command:
        """A build on the CPU at 640 px, unless the options say otherwise."""
        size = () if "--size" in options else ("--size", 640)
        output = ("-o", store or self.scratch, "--device", "cpu")
        return (*OURS, "voc" if source.is_dir() else "coco", source, *output, *size, *options)

    def build_seconds(self, source: Path, *options: object, runs: int = 5) -> float:
        return process_seconds(self.command(source, *options), self.scratch, runs)

    def beside_a_build(self, work: str, command: Command, target: float | None = None) -> None:
        own, build = side_by_side([command, self.command(self.coco)], self.scratch, runs=3)
        within(work, own, "the COCO build", build, target)

    @cached_property
    def coco(self) -> Path:
        return self.made("coco.json", data.write_coco)

    @cached_property
    def store(self) -> Path:
        store = self.folder / "coco.zarr"
        process_seconds(self.command(self.coco, store=store), store, runs=1)
        return store

    @cached_property
    def cache(self) -> yolo_encode.Cache:
        return yolo_encode.open(self.store)

    @cached_property
    def build(self) -> float:
        return self.build_seconds(self.coco, runs=7)

    @cached_property
    def pycocotools(self) -> float:
        code = "import sys; from pycocotools.coco import COCO; COCO(sys.argv[1])"
        return process_seconds(python(code, self.coco), runs=3)

    def batches(self, count: int, images: int = data.COCO_IMAGES) -> list[list[int]]:
        order = np.resize(np.random.default_rng(count).permutation(images), (count, BATCH))
        return [batch.tolist() for batch in order]

    def scenes(self, count: int) -> list[list[baselines.Scene]]:
        return [[baselines.scene(self.cache, i) for i in batch] for batch in self.batches(count)]

    @cached_property
    def loop(self) -> float:
        """The per-box loop's time for a batch, once it is seen to give the encoder's targets."""
        scenes, cache = self.scenes(1)[0], self.cache
        encoder = yolo_encode.Encoder(len(cache.classes), cache.settings, collisions="last")
        expected = encoder(*zip(*scenes, strict=True)).torch().dense().values()
        for ours, theirs in zip(expected, baselines.loop_and_stack(cache, scenes), strict=True):
            # Its simpler arithmetic may put a centre on the other side of a cell's edge.
            if ((ours - theirs).abs() > 1e-4).sum() > 0.02 * ours.count_nonzero():
                raise AssertionError("The baseline computes other targets than the encoder.")
        return call_seconds(lambda own: baselines.loop_and_stack(self.cache, own), self.scenes(30))
