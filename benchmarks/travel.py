"""Fetching a store from a web server, and exporting one."""

import multiprocessing
import os
import re
import shutil
import time
import urllib.request
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import yolo_encode
from benchmarks.measuring import OURS, faster, memory, peak_bytes, process_seconds
from benchmarks.workspace import Workspace

BYTES_PER_SECOND = 20_000_000  # on each connection


class _SlowHandler(SimpleHTTPRequestHandler):
    """Serves files and ranges of them, at a limited speed."""

    def do_GET(self) -> None:
        with open(self.translate_path(self.path), "rb") as file:
            span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
            start, stop = (int(span[1]), int(span[2]) + 1) if span else (0, file.seek(0, 2))
            self.send_response(206 if span else 200)
            self.send_header("Content-Length", str(stop - start))
            self.end_headers()
            started = time.perf_counter()
            for offset in range(start, stop, 1 << 18):
                size = min(1 << 18, stop - offset)
                due = started + (offset + size - start) / BYTES_PER_SECOND
                time.sleep(max(0, due - time.perf_counter()))
                self.connection.sendfile(file, offset, size)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


def _write_store(space: Workspace, images: int, size: int, path: Path) -> None:
    """Build a store of raw images that all differ, as equal shards would be fetched once."""
    (folder := space.folder / "fetch-images").mkdir(exist_ok=True)
    rng, names = np.random.default_rng(0), [f"{i}.png" for i in range(images)]
    for name in names:
        Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(folder / name)
    boxes, labels = [[[2, 2, 12, 12]]] * images, [[0]] * images
    data = yolo_encode.Annotations.from_boxes(names, None, boxes, labels, ["thing"])
    yolo_encode.build(data, path, images=folder, size=size, store_images=True, device="cpu")


def fetching(space: Workspace) -> None:
    cache_folder = space.folder / "fetched"
    os.environ.update(YOLO_ENCODE_CACHE=str(cache_folder), NO_PROXY="127.0.0.1")
    server = _Server(("127.0.0.1", 0), partial(_SlowHandler, directory=space.folder))
    process = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
    process.start()
    for images, size in ((2048, 192), (128, 768)):
        store = space.made(f"fetch-{size}.zarr", partial(_write_store, space, images, size))
        url = f"http://127.0.0.1:{server.server_port}/{store.name}"
        shards = [path for path in (store / "pixels/c").rglob("*") if path.is_file()]
        yolo_encode.open(url)  # for the imports
        shutil.rmtree(cache_folder)

        started = time.perf_counter()
        yolo_encode.open(url).pictures().check_at_hand()
        ours, started = time.perf_counter() - started, time.perf_counter()
        for shard in shards:
            with urllib.request.urlopen(f"{url}/{shard.relative_to(store)}") as response:
                response.read()
        megabytes = sum(shard.stat().st_size for shard in shards) / 1e6
        work = f"Fetching {megabytes:.0f} MB in {len(shards)} shards, at 20 MB/s a connection"
        faster(work, ours, "one connection", time.perf_counter() - started, 4)
    process.terminate()
    server.server_close()
    shutil.rmtree(cache_folder)


def exporting(space: Workspace) -> None:
    output = space.folder / "export"
    for to in ("coco", "yolo"):
        command = (*OURS, "export", space.store, "--to", to, "-o", output, "--labels-only")
        work = f"`export --to {to}`, COCO's labels"
        seconds = process_seconds(command, output, runs=3)
        faster(work, seconds, "pycocotools' load", space.pycocotools, 1)
        memory(f"{work}: peak memory", peak_bytes(command, output))
    shutil.rmtree(output)
