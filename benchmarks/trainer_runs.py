"""One measured call of ultralytics' `train()`, in a process of its own. It prints one number.

Usage: python -m benchmarks.trainer_runs MEASURE ours|theirs ARGUMENTS_AS_JSON
"""

import json
import os
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import psutil
import torch
from ultralytics import YOLO
from ultralytics.models.yolo.detect import DetectionTrainer

from benchmarks.cpu_ranks import OnTwoCpuRanks, end_rank
from yolo_encode.support.parallel import cores
from yolo_encode.ultralytics import Trainer

MODEL = "yolo11n.yaml"


def train(trainer: Any, arguments: dict[str, Any], **callbacks: Callable[[Any], None]) -> Any:
    model = YOLO(MODEL)
    for event, callback in callbacks.items():
        model.add_callback(event, callback)
    return model.train(trainer=trainer, **arguments)


def finish(result: float) -> None:
    print(result)
    sys.exit()


def use_all_cores(trainer: Any) -> None:
    """Load as for a GPU. For a CPU, ultralytics sets `workers` to 0."""
    trainer.args.workers = cores()


def accuracy(trainer: Any, arguments: dict[str, Any]) -> None:
    """Train to the end, for the validator's mAP50-95."""
    finish(train(trainer, arguments).box.map)


def image_seconds(trainer: Any, arguments: dict[str, Any]) -> None:
    """Time the second epoch of `train_loader` alone."""

    def measure(trainer: Any) -> None:
        deque(trainer.train_loader, maxlen=0)
        trainer.epoch, started = 1, time.perf_counter()
        images = sum(len(batch["img"]) for batch in trainer.train_loader)
        finish((time.perf_counter() - started) / images)

    train(trainer, arguments, on_pretrain_routine_start=use_all_cores, on_train_start=measure)


def start_seconds(trainer: Any, arguments: dict[str, Any]) -> None:
    """Time `train()` until the first batch has arrived."""
    model, started = YOLO(MODEL), time.perf_counter()
    model.add_callback("on_pretrain_routine_start", use_all_cores)
    model.add_callback("on_train_batch_start", lambda _: finish(time.perf_counter() - started))
    model.train(trainer=trainer, **arguments)


def epoch_seconds(trainer: Any, arguments: dict[str, Any]) -> None:
    """Time the second epoch of training on at most four cores, without validation."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:4])
    ends = []

    def measure(trainer: Any) -> None:
        if trainer.device.type == "cuda":
            torch.cuda.synchronize()
        ends.append(time.perf_counter())
        if trainer.epoch == 1:
            finish(ends[1] - ends[0])

    arguments |= {"save": False}
    train(trainer, arguments, on_pretrain_routine_start=use_all_cores, on_train_epoch_end=measure)


def two_ranks_bytes(trainer: Any, arguments: dict[str, Any]) -> None:
    """Measure how much two ranks grow by making their loaders and reading every image."""
    before = []

    def proportional_bytes() -> int:
        torch.distributed.barrier()
        return int(psutil.Process().memory_full_info().pss)  # splits a shared page among its users

    class Measured(OnTwoCpuRanks, trainer):  # type: ignore[misc]
        def get_dataloader(self, *args: Any, **kwargs: Any) -> Any:
            before.append(proportional_bytes())
            return super().get_dataloader(*args, **kwargs)

    def measure(trainer: Any) -> None:
        for trainer.epoch in range(2):
            deque(trainer.train_loader, maxlen=0)
        growth = torch.tensor(proportional_bytes() - before[0])
        torch.distributed.all_reduce(growth)
        if torch.distributed.get_rank() == 0:
            print(int(growth))
        end_rank()

    model = YOLO(MODEL)
    model.add_callback("on_train_start", measure)
    # Not `model.train()`, which would go on to look for the weights.
    Measured(overrides=arguments | {"model": MODEL}, _callbacks=model.callbacks).train()


if __name__ == "__main__":
    name, side, given = sys.argv[1:]
    globals()[name]({"ours": Trainer, "theirs": DetectionTrainer}[side], json.loads(given))
