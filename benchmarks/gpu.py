"""Benchmarks of the GPU beside the CPU of the same machine."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks import data
from benchmarks.loading import loading_gpu
from benchmarks.measuring import call_seconds, faster, on_cores, row, side_by_side, within
from benchmarks.tensors import gpu_tensors
from benchmarks.trainer import trainer_gpu
from benchmarks.workspace import TWENTY_VIEWS, Workspace
from yolo_encode.core.geometry import to_input
from yolo_encode.encoders.encoder import encode
from yolo_encode.pipeline.devices import Device
from yolo_encode.pipeline.targets import EncodeJob
from yolo_encode.support.arrays import on_device
from yolo_encode.support.parallel import cores, in_threads


def _synchronised(call: Callable[[Any], object]) -> Callable[[Any], None]:
    def waiting(value: Any) -> None:
        call(value)
        torch.cuda.synchronize()

    return waiting


def _encoding_seconds(space: Workspace, device: Device) -> float:
    """Time encoding all boxes in a build's batches, with input and output on the device."""
    device.choose(pairs=0)
    cache, gpu = space.cache, "cuda" if device.on_gpu else None
    view, encoder = cache.view(), cache.encoder
    job = EncodeJob(cache.boxes, encoder, cache.settings, device, cache.settings.dense)
    spans = job.spans(view)
    parts = [cache.boxes.of_images(np.arange(*span)) for span in spans]
    inputs = [[on_device(x, gpu) for x in (p.xyxy, p.labels, p.image, p.sizes)] for p in parts]

    def encode_batch(columns: list[Any]) -> None:
        xyxy, labels, image, sizes = columns
        encode(encoder.grid(), to_input(xyxy, labels, image, sizes, view, "stretch"), len(sizes))

    def encode_all(_: int) -> None:
        list(map(encode_batch, inputs) if gpu else in_threads(encode_batch, inputs))

    return call_seconds(_synchronised(encode_all), range(9))


def gpu(space: Workspace) -> None:
    if not torch.cuda.is_available():
        row("GPU", "none on this machine")
        return
    cpu, card = f"the CPU, {cores()} cores", Device("cuda")
    seconds = [_encoding_seconds(space, device) for device in (card, Device("cpu"))]
    faster(f"Encoding COCO, {torch.cuda.get_device_name()}", seconds[0], cpu, seconds[1], 10)

    batches = [space.cache.sparse(batch).pin_memory() for batch in space.batches(300)]
    made = call_seconds(_synchronised(lambda rows: rows.to("cuda", True).dense()), batches)
    pinned = [tensor.pin_memory() for tensor in batches[0].dense().values()]
    copied = call_seconds(
        _synchronised(lambda _: [x.to("cuda", non_blocking=True) for x in pinned]), range(50)
    )
    faster(
        '`rows.to("cuda").dense()`, batch of 32', made, "copying a pinned dense batch", copied, 10
    )

    _builds(space)
    gpu_tensors(space)
    loading_gpu(space)
    trainer_gpu(space)


def _builds(space: Workspace) -> None:
    """Time whole processes. The long ones run once, which keeps this part to a few minutes."""
    tiny = space.made("tiny.json", partial(data.write_coco, images=50, boxes=400))
    for name, source, options, count, runs, target in [
        ("50 images", tiny, (), cores(), 3, None),
        ("COCO", space.coco, (), cores(), 1, None),
        ("20 views of COCO", space.coco, TWENTY_VIEWS, 2, 1, 1.5),
        ("20 views of COCO", space.coco, TWENTY_VIEWS, 4, 1, 1.2),
        ("20 views of COCO", space.coco, TWENTY_VIEWS, 16, 1, None),
    ]:
        if count > cores():
            continue
        commands = [
            on_cores(count, space.command(source, *options, "--device", device))
            for device in ("cuda", "cpu", "auto")
        ]
        on_gpu, on_cpu, auto = side_by_side(commands, space.scratch, runs)
        work = f"{name} on {count} cores"
        faster(f"{work}, `--device cuda`", on_gpu, "`cpu`", on_cpu, target)
        within(f"{work}, `--device auto`", auto, "the faster of those", min(on_gpu, on_cpu), 1.1)
