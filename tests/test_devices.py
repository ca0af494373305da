"""Choosing a device. The GPU is a stand-in, except in the last test."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import zarr

import yolo_encode
from tests import reference
from tests.helpers import SAMPLE, build, refusal, run, run_json, tree
from yolo_encode.pipeline import batching, devices

COMMAND = ["voc", SAMPLE / "voc", "--size", 96, "-o"]


def pretend(monkeypatch, status=0, first_use=lambda device: "cpu:0"):
    """A driver with one GPU, which is really torch's CPU."""

    def count(pointer):
        pointer._obj.value = 1
        return 0

    driver = SimpleNamespace(cuInit=lambda flags: status, cuDeviceGetCount=count)
    monkeypatch.setattr(devices, "cuda_driver", lambda: driver)
    monkeypatch.setattr(devices, "_first_use", first_use)


def fail(*args):
    raise torch.OutOfMemoryError("CUDA out of memory.\nDetails")


@pytest.mark.parametrize("has_driver", [False, True])
def test_without_a_gpu(monkeypatch, out, has_driver):
    pretend(monkeypatch, status=100, first_use=fail)
    if not has_driver:
        monkeypatch.setattr(devices, "cuda_driver", lambda: None)
    assert "--device cpu" in refusal(*COMMAND, out, "--device", "cuda")
    assert not out.exists()
    result = run_json(*COMMAND, out)
    assert (result["device"], result["note"]) == ("cpu", None)


def test_auto_uses_the_gpu(monkeypatch, out):
    pretend(monkeypatch)
    assert run_json(*COMMAND, out)["device"] == "cpu:0"
    assert run_json("verify", out)["ok"]


@pytest.mark.parametrize(("status", "cause"), [(803, "error 803"), (0, "out of memory")])
def test_an_unusable_gpu(monkeypatch, out, status, cause):
    pretend(monkeypatch, status, first_use=fail)
    assert cause in refusal(*COMMAND, out, "--device", "cuda:0")
    result = run(*COMMAND, out)
    assert cause in result.stderr
    assert "encoded on cpu\n" in result.stdout


def test_a_gpu_that_fills_up_midway(monkeypatch, tmp_path):
    run_json(*COMMAND, tmp_path / "expected", "--device", "cpu")
    pretend(monkeypatch)
    monkeypatch.setattr(batching, "GPU_PAIRS", 300)
    encode = batching.Job._encode

    def filling(job, view, start, stop, gpu):
        return fail() if gpu and start > 20 else encode(job, view, start, stop, gpu)

    monkeypatch.setattr(batching.Job, "_encode", filling)
    result = run_json(*COMMAND, tmp_path / "store")
    assert (result["device"], "out of memory" in result["note"]) == ("cpu", True)
    assert tree(tmp_path / "store/boxes") == tree(tmp_path / "expected/boxes")
    assert run_json("verify", tmp_path / "store")["ok"]
    assert "out of memory" in refusal(*COMMAND, tmp_path / "store", "--device", "cuda", "--force")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    "options", [{"encoder": "v1"}, {}, {"assign": "ratio", "collisions": "match"}]
)
def test_a_gpu_store_equals_a_cpu_store(tmp_path, options):
    results = [
        build(SAMPLE / "voc", tmp_path / name, device=name, **options) for name in ("cpu", "auto")
    ]
    cpu, gpu = (result.manifest for result in results)
    assert (gpu.summary.device, gpu.key, gpu.summary.views) == (
        "cuda:0",
        cpu.key,
        cpu.summary.views,
    )
    rows = yolo_encode.open(tmp_path / "auto").sparse(range(60)).pin_memory()
    assert rows.table.is_pinned()
    for stride, tensor in rows.to("cuda", non_blocking=True).dense().items():
        stored = [
            zarr.open_array(tmp_path / n / f"targets/416x416/stride{stride}")[:]
            for n in ("auto", "cpu")
        ]
        assert np.array_equal(tensor.cpu(), stored[0])
        reference.assert_same(*stored)
