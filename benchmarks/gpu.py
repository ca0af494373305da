"""The GPU beside the CPU of the same machine."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.measuring import call_seconds, faster, row
from benchmarks.workspace import TWENTY_VIEWS, Workspace
from yolo_encode.encoders.encoder import encode
from yolo_encode.model.geometry import to_input
from yolo_encode.pipeline.batching import Job
from yolo_encode.pipeline.devices import Device
from yolo_encode.support.arrays import on_device
from yolo_encode.support.cores import cores
from yolo_encode.support.parallel import in_threads


def _synchronised(call: Callable[[Any], object]) -> Callable[[Any], None]:
    def waiting(value: Any) -> None:
        call(value)
        torch.cuda.synchronize()

    return waiting


def _encoding_seconds(space: Workspace, device: Device) -> float:
    """All boxes to rows, in a build's batches, with input and output in the device's memory."""
    cache, gpu = space.cache, device.wait()
    view, encoder = cache.view(), cache.encoder
    spans = Job.of(cache.boxes, encoder.classes, cache.settings, device).spans(view)
    parts = [cache.boxes.of_images(np.arange(*span)) for span in spans]
    inputs = [[on_device(x, gpu) for x in (p.xyxy, p.labels, p.image, p.sizes)] for p in parts]

    def encoded(own: list[Any]) -> None:
        boxes = to_input(own[0], own[1], own[2], own[3], view, "stretch")
        encode(encoder.grid(), boxes, len(own[3]))

    def everything(_: int) -> None:
        list(map(encoded, inputs) if gpu else in_threads(encoded, inputs))

    return call_seconds(_synchronised(everything), range(9))


def gpu(space: Workspace) -> None:
    if not torch.cuda.is_available():
        row("GPU", "none on this machine")
        return
    cpu, card = f"the CPU, {cores()} cores", Device("cuda")
    card.start()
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

    for name, options in [
        ("1 view", ()),
        ("20 views", TWENTY_VIEWS),
        ("20 views, `match`", (*TWENTY_VIEWS, "--collisions", "match")),
        ("20 views, `--no-dense`", (*TWENTY_VIEWS, "--no-dense")),
    ]:
        timed = partial(space.build_seconds, space.coco, *options, runs=3)
        faster(f"GPU build, {name}", timed("--device", "cuda"), cpu, timed())
