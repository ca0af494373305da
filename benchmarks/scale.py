"""Benchmarks on ten times COCO: the build's time and memory, and readers' shared memory."""

import multiprocessing
from functools import partial
from multiprocessing.connection import Connection

import psutil

import yolo_encode
from benchmarks import data
from benchmarks.measuring import memory, peak_bytes, row, within
from benchmarks.workspace import Workspace


def _read_everything(cache: yolo_encode.Cache, pipe: Connection) -> None:
    before = psutil.Process().memory_full_info().uss
    for start in range(0, len(cache), 256):
        cache.rows(range(start, min(start + 256, len(cache))))
    pipe.send(psutil.Process().memory_full_info().uss - before)


def scale(space: Workspace) -> None:
    write = partial(data.write_coco, images=1_200_000, boxes=10 * data.COCO_BOXES)
    source = space.made("coco10.json", write)
    within("Ten times COCO", space.build_seconds(source, runs=3), "the COCO build", space.build, 12)
    memory("Ten times COCO, peak memory", peak_bytes(space.command(source), space.scratch), 4)

    cache, context = yolo_encode.open(space.scratch), multiprocessing.get_context("spawn")
    pipes = [context.Pipe() for _ in range(8)]
    readers = [context.Process(target=_read_everything, args=(cache, end)) for _, end in pipes]
    for reader in readers:
        reader.start()
    private = sum(pipe.recv() for pipe, _ in pipes)
    for reader in readers:
        reader.join()
    size = cache.all_rows().table.nbytes
    resident = size + private  # the page cache holds the file once
    cells = f"{resident / 1e9:.2f} GB", f"the rows' file: {size / 1e9:.2f} GB"
    row(
        "Eight readers of all its rows, together", *cells, f"{resident / size:.2f} copies", "1 copy"
    )
