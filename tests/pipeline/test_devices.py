"""Choosing a device, and the workers. The GPU is a stand-in, except in the last tests."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import zarr

import yolo_encode
from tests import reference
from tests.helpers import (
    SAMPLE,
    annotation,
    build,
    coco_file,
    image,
    refusal,
    run_json,
    tree,
    write,
)
from yolo_encode.pipeline import batching, devices
from yolo_encode.support import parallel
from yolo_encode.support.parallel import cpu_quota

COMMAND = ["voc", SAMPLE / "voc", "--size", 96, "-o"]
SAMPLE_PAIRS = 195 * 9
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
NOT_STARTED = 3


def pretend(monkeypatch, first_use=lambda device: "cpu:0", status=NOT_STARTED, repays=1):
    """A driver, which has no way to be started, and a GPU, which is really torch's CPU."""
    driver = SimpleNamespace(cuDeviceGetCount=lambda pointer: status)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(devices, "cuda_driver", lambda: driver)
    monkeypatch.setattr(devices, "_first_use", first_use)
    monkeypatch.setattr(devices, "PAIRS_THAT_REPAY_A_GPU", repays)


def fail(*args):
    raise torch.OutOfMemoryError("CUDA out of memory.\nDetails")


def arrays(store):
    return {name: data for name, data in tree(store).items() if name != "zarr.json"}


def test_without_a_gpu(monkeypatch, out):
    monkeypatch.setattr(devices, "cuda_driver", lambda: None)
    assert "--device cpu" in refusal(*COMMAND, out, "--device", "cuda")
    assert not out.exists()
    result = run_json(*COMMAND, out)
    assert (result["device"], result["note"]) == ("cpu", None)


def test_a_hidden_gpu_is_not_mentioned(monkeypatch, out):
    pretend(monkeypatch, fail)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert run_json(*COMMAND, out)["note"] is None


@pytest.mark.parametrize(
    ("cores", "options", "device"),
    [
        (1, "", "cpu:0"),
        (2, "", "cpu"),
        (2, "--flip", "cpu:0"),
        (3, "--flip", "cpu"),
        (1, "--encoder v1", "cpu"),
    ],
)
def test_auto_uses_the_gpu_when_each_core_has_enough_work(monkeypatch, out, cores, options, device):
    pretend(monkeypatch, repays=SAMPLE_PAIRS)
    monkeypatch.setattr(parallel, "cores", lambda: cores)
    result = run_json(*COMMAND, out, *options.split())
    assert result["device"] == device
    assert (
        f"left idle: it takes longer to start than it would save on {cores} core"
        in str(result["note"])
    ) == (device == "cpu")
    assert (
        run_json(*COMMAND, out, *options.split(), "--force", "--device", "cuda")["device"]
        == "cpu:0"
    )


@pytest.mark.parametrize("cores", [1, 2])
def test_only_workers_start_the_gpu(monkeypatch, tmp_path, out, cores):
    def first_use(device):
        write(tmp_path / f"started/{os.getpid()}", device)
        return "cpu:0"

    pretend(monkeypatch, first_use)
    monkeypatch.setattr(parallel, "cores", lambda: cores)
    run_json(*COMMAND, out, "--device", "cuda:1")
    started = tree(tmp_path / "started")
    assert list(started.values()) == [b"cuda:1"]
    assert str(os.getpid()) not in started


def test_a_caller_that_has_started_cuda_is_not_forked_for_it(monkeypatch, out):
    caller = os.getpid()
    pretend(monkeypatch, lambda device: "cpu:0" if os.getpid() == caller else fail(), status=0)
    result = run_json(*COMMAND, out, "--flip")
    assert (result["device"], "left idle" in result["note"]) == ("cpu", True)
    assert run_json(*COMMAND, out, "--flip", "--force", "--device", "cuda")["device"] == "cpu:0"
    assert run_json("verify", out)["ok"]


def test_an_unusable_gpu(monkeypatch, out):
    pretend(monkeypatch, fail)
    assert "out of memory. Use --device cpu" in refusal(*COMMAND, out, "--device", "cuda:0")
    assert not out.exists()
    result = run_json(*COMMAND, out)
    assert (result["device"], "out of memory" in result["note"]) == ("cpu", True)


@pytest.fixture
def shards(tmp_path):
    """A command for five shards, of which one has no boxes and one most of them."""
    images = [*range(0, 1024, 7), *[2050] * 400, *range(3072, 4100, 3)]
    boxes = [
        annotation(image_id=i, bbox=[n % 50, n % 9, 9 + n % 31, 30]) for n, i in enumerate(images)
    ]
    entries = [image(id=i, file_name=f"{i}.jpg") for i in range(4100)]
    return ["coco", coco_file(tmp_path / "a.json", boxes, entries), "--size", 32, "--flip", "-o"]


def test_workers_and_devices_give_the_bytes_of_one_batch(monkeypatch, tmp_path, shards):
    run_json(*shards, tmp_path / "whole", "--device", "cpu")
    pretend(monkeypatch)
    monkeypatch.setattr(parallel, "cores", lambda: 4)
    monkeypatch.setattr(batching, "CPU_PAIRS", 2000)
    monkeypatch.setattr(batching, "GPU_PAIRS", 9000)
    for device in ("cpu", "cuda"):
        run_json(*shards, tmp_path / device, "--device", device)
        assert arrays(tmp_path / device) == arrays(tmp_path / "whole")


def test_a_gpu_that_fills_up_midway(monkeypatch, tmp_path, shards):
    run_json(*shards, tmp_path / "expected", "--device", "cpu")
    pretend(monkeypatch)
    monkeypatch.setattr(batching, "GPU_PAIRS", 3000)
    encode = batching.Job._encode

    def filling(job, view, start, stop, gpu):
        return fail() if gpu and start < 2050 < stop else encode(job, view, start, stop, gpu)

    monkeypatch.setattr(batching.Job, "_encode", filling)
    result = run_json(*shards, tmp_path / "store")
    assert (result["device"], "out of memory" in result["note"]) == ("cpu", True)
    assert arrays(tmp_path / "store") == arrays(tmp_path / "expected")
    # The parts after the one that fails must not wait for it.
    assert "out of memory" in refusal(*shards, tmp_path / "store", "--device", "cuda", "--force")


def test_a_small_build_beside_a_gpu_imports_no_torch(out):
    code = (
        "import sys, yolo_encode; from yolo_encode.pipeline import devices\n"
        "devices.cuda_driver = object\n"
        "print(yolo_encode.build('voc', *sys.argv[1:]).note, 'torch' in sys.modules)"
    )
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "0"}
    words = subprocess.check_output(
        [sys.executable, "-c", code, SAMPLE / "voc", out], env=environment
    ).split()
    assert (b"idle:" in words, words[-1]) == (True, b"False")


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000"}, 1),
        (
            "3:cpu,cpuacct:/docker/x",
            {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"},
            2,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_a_containers_quota(tmp_path, groups, files, expected):
    write(tmp_path / "proc/self/cgroup", f"4:memory:/\n{groups}\n")
    for name, text in files.items():
        write(tmp_path / "sys/fs/cgroup" / name, f"{text}\n")
    assert cpu_quota(tmp_path) == expected


FORKS_AFTER_A_BUILD = """
import multiprocessing, sys, torch, yolo_encode
assert yolo_encode.build("voc", *sys.argv[1:], device="cuda").as_json()["device"] == "cuda:0"
worker = multiprocessing.get_context("fork").Process(target=lambda: torch.ones(1, device="cuda"))
worker.start()
worker.join()
torch.ones(1, device="cuda")
again = yolo_encode.build("voc", *sys.argv[1:], device="cuda", force=True)
assert again.as_json()["device"] == "cuda:0"
sys.exit(worker.exitcode)
"""


@needs_gpu
def test_the_caller_can_fork_cuda_workers_after_a_build_and_build_after_starting_cuda(out):
    command = [sys.executable, "-c", FORKS_AFTER_A_BUILD, SAMPLE / "voc", out]
    assert subprocess.run(command).returncode == 0


@needs_gpu
@pytest.mark.parametrize(
    "options", [{"encoder": "v1"}, {}, {"assign": "ratio", "collisions": "match"}]
)
def test_a_gpu_store_equals_a_cpu_store(tmp_path, options):
    results = [
        build(SAMPLE / "voc", tmp_path / name, device=name, **options) for name in ("cpu", "cuda")
    ]
    cpu, gpu = (result.manifest for result in results)
    assert (gpu.summary.device, gpu.key, gpu.summary.views) == (
        "cuda:0",
        cpu.key,
        cpu.summary.views,
    )
    rows = yolo_encode.open(tmp_path / "cuda").sparse(range(60)).pin_memory()
    assert rows.table.is_pinned()
    for stride, tensor in rows.to("cuda", non_blocking=True).dense().items():
        stored = [
            zarr.open_array(tmp_path / n / f"targets/416x416/stride{stride}")[:]
            for n in ("cuda", "cpu")
        ]
        assert np.array_equal(tensor.cpu(), stored[0])
        reference.assert_same(*stored)
