"""Print the table of docs/speed.md, or the parts of it that are named."""

import compileall
import shutil
from pathlib import Path

import click

import yolo_encode
from benchmarks import (
    building,
    compressed,
    finding,
    formats,
    gpu,
    loading,
    merging,
    raw_images,
    reading,
    review,
    scale,
    tensors,
    tiles,
    trainer,
    travel,
    workspace,
)
from benchmarks.measuring import row


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--folder", default=".bench", type=Path, help="For about 50 GB of generated files.")
def main(names: tuple[str, ...], folder: Path) -> None:
    parts = [
        *(finding.native, building.coco, formats.yolo, building.voc, finding.folders),
        *(trainer.trainer, trainer.trainer_shapes, trainer.trainer_start),
        *(trainer.trainer_memory, trainer.trainer_accuracy),
        *(compressed.compressed_images, compressed.compressed_photos),
        *(travel.fetching, travel.exporting),
        *(tiles.tiles_compressed, tiles.tiles_raw, tiles.tiles_memory),
        *(merging.merging, merging.tile_gain),
        *(building.scaling, building.rules, building.commands, review.review),
        *(building.shapes, scale.scale, raw_images.stored_images, raw_images.stored_photos),
        *(reading.dense, reading.reading, reading.loader),
        *(loading.loading, loading.loading_batches),
        *(tensors.layouts, tensors.losses, tensors.decoding, tensors.scoring),
        gpu.gpu,
    ]
    by_name = {part.__name__: part for part in parts}
    if unknown := set(names) - by_name.keys():
        raise click.UsageError(f"There is no part {unknown.pop()}, only {', '.join(by_name)}.")
    # pip compiled the peers, and an editable install may be kept from writing its bytecode.
    compileall.compile_dir(Path(yolo_encode.__file__).parent, quiet=1)
    space = workspace.Workspace(folder)
    row("Work", "Ours", "Beside", "Ratio", "Target")
    row(*["---"] * 5)
    if "gpu" in names:  # a machine with a GPU has the many cores that these should be seen on
        names = (*names, "scaling", "voc", "dense")
    for name in dict.fromkeys(names or by_name):
        by_name[name](space)
    shutil.rmtree(space.scratch, ignore_errors=True)


if __name__ == "__main__":
    main()
