"""`--tile` beside SAHI's `slice_coco`, and its memory as the photos become more."""

from pathlib import Path

from benchmarks.compressed import large_photos
from benchmarks.measuring import Command, faster, peak_bytes, process_seconds, python, row
from benchmarks.workspace import Workspace

_PHOTOS = 24
_SAHI = """
import sys
from sahi.slicing import slice_coco
folder, output, suffix = sys.argv[1:]
sliced, _ = slice_coco(
    f"{folder}/a.json", f"{folder}/images", "sliced", output, slice_height=640, slice_width=640,
    overlap_height_ratio=0.2, overlap_width_ratio=0.2, out_ext=suffix or None,
)
assert len(sliced["images"]) % 48 == 0
"""


def _build(space: Workspace, folder: Path, *options: str) -> Command:
    return space.command(folder / "a.json", "--tile", 640, *options)


def _race(space: Workspace, count: int, options: list[str], suffix: str, target: float) -> None:
    folder = large_photos(space, count)
    ours = process_seconds(_build(space, folder, *options), space.scratch, runs=3)
    sahi = process_seconds(python(_SAHI, folder, space.scratch, suffix), space.scratch, runs=1)
    work = f"`{' '.join(['--tile 640', *options])}`, {count} photos of 12 MP"
    faster(work, ours, f"SAHI writing {'JPEG' if suffix else 'its default, PNG'}", sahi, target)


def tiles_compressed(space: Workspace, count: int = _PHOTOS) -> None:
    _race(space, count, ["--compress-images"], ".jpg", 4)


def tiles_raw(space: Workspace, count: int = _PHOTOS) -> None:
    _race(space, count, [], "", 14)


def tiles_memory(space: Workspace, count: int = _PHOTOS) -> None:
    few, many = (
        peak_bytes(_build(space, large_photos(space, photos), "--compress-images"), space.scratch)
        for photos in (count, 10 * count)
    )
    goal = "at most 1.25x" + ("" if many / few <= 1.25 else ": **missed**")
    sizes = f"{many / 1e9:.2f} GB", f"{count} photos: {few / 1e9:.2f} GB"
    row(f"Peak memory, tiling {10 * count} photos", *sizes, f"{many / few:.2f}x the memory", goal)
