"""Choosing a device, and the workers. The GPU is a stand-in, except in the last tests."""

import concurrent.futures
import json
import os
import subprocess
import sys
import threading
import traceback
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
from yolo_encode.pipeline import devices, targets
from yolo_encode.support import parallel
from yolo_encode.support.arrays import to_host
from yolo_encode.support.errors import DeviceError

COMMAND = ["voc", SAMPLE / "voc", "--size", 96, "-o"]
SAMPLE_PAIRS = 195 * 9
NOT_STARTED = 3


def pretend(monkeypatch, first_use=lambda device: "cpu:0", status=NOT_STARTED, repays=1, cores=2):
    """Stand in for the driver, and for a GPU, which is really torch's CPU."""
    driver = SimpleNamespace(cuDeviceGetCount=lambda pointer: status)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(devices, "cuda_driver", lambda: driver)
    monkeypatch.setattr(devices, "_first_use", first_use)
    monkeypatch.setattr(devices, "PAIRS_THAT_REPAY_A_GPU", repays)
    for module in (parallel, targets):
        monkeypatch.setattr(module, "cores", lambda: cores)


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
    pretend(monkeypatch, repays=SAMPLE_PAIRS, cores=cores)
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

    pretend(monkeypatch, first_use, cores=cores)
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


@pytest.mark.parametrize("kind", [torch.OutOfMemoryError, torch.cuda.DeferredCudaCallError])
def test_an_unusable_gpu(monkeypatch, out, kind):
    def first_use(device):
        raise kind("CUDA out of memory.\nDetails")

    pretend(monkeypatch, first_use)
    with pytest.raises(DeviceError) as caught:
        build(SAMPLE / "voc", out, size=96, device="cuda")
    assert "Details" in "".join(traceback.format_exception(caught.value))
    assert "out of memory. Use --device cpu" in refusal(*COMMAND, out, "--device", "cuda:0")
    assert not out.exists()
    result = run_json(*COMMAND, out)
    assert (result["device"], "out of memory" in result["note"]) == ("cpu", True)


@pytest.fixture
def shards(tmp_path):
    """Make a command for five shards, of which one has no boxes and one most of them."""
    images = [*range(0, 1024, 7), *[2050] * 400, *range(3072, 4100, 3)]
    boxes = [
        annotation(image_id=i, bbox=[n % 50, n % 9, 9 + n % 31, 30]) for n, i in enumerate(images)
    ]
    entries = [image(id=i, file_name=f"{i}.jpg") for i in range(4100)]
    return ["coco", coco_file(tmp_path / "a.json", boxes, entries), "--size", 32, "--flip", "-o"]


def test_workers_and_devices_give_the_bytes_of_one_batch(monkeypatch, tmp_path, shards):
    run_json(*shards, tmp_path / "whole", "--device", "cpu")
    pretend(monkeypatch, cores=4)
    monkeypatch.setattr(targets, "CPU_PAIRS", 2000)
    monkeypatch.setattr(targets, "GPU_PAIRS", 9000)
    for device in ("cpu", "cuda"):
        run_json(*shards, tmp_path / device, "--device", device)
        assert arrays(tmp_path / device) == arrays(tmp_path / "whole")


def test_a_gpu_that_fills_up_midway(monkeypatch, tmp_path, shards):
    run_json(*shards, tmp_path / "expected", "--device", "cpu")
    pretend(monkeypatch)
    monkeypatch.setattr(targets, "GPU_PAIRS", 3000)
    encode = targets.EncodeJob._encode

    def filling(job, view, start, stop, gpu):
        return fail() if gpu and start < 2050 < stop else encode(job, view, start, stop, gpu)

    monkeypatch.setattr(targets.EncodeJob, "_encode", filling)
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


def test_the_device_starts_no_thread_that_a_fork_could_catch(monkeypatch, out):
    def start(thread):
        starters.append(sys._getframe(1).f_globals["__name__"])
        real_start(thread)

    starters, real_start = [], threading.Thread.start
    pretend(monkeypatch)
    monkeypatch.setattr(threading.Thread, "start", start)
    run_json(*COMMAND, out, "--device", "cuda")
    assert starters and not any(name.startswith("yolo_encode") for name in starters)


def test_many_cores_start_few_contexts(monkeypatch, out):
    def count_workers(workers, *args):
        pools.append(workers)
        return real_pool(workers, *args)

    pools, real_pool = [], concurrent.futures.ProcessPoolExecutor
    pretend(monkeypatch, cores=16)
    monkeypatch.setattr(concurrent.futures, "ProcessPoolExecutor", count_workers)
    run_json(*COMMAND, out, "--size", "32:256:32", "--device", "cuda")
    assert pools[-1] == 4
    # So few workers on the GPU would be slower than all cores without it.
    assert run_json(*COMMAND, out, "--flip")["device"] == "cpu"


def test_results_come_to_the_host_under_another_default_device(monkeypatch):
    class OnGpu(torch.Tensor):
        is_cuda = True

    result, empty = torch.arange(3).as_subclass(OnGpu), torch.empty
    monkeypatch.setattr(torch, "empty", lambda *args, pin_memory, **more: empty(*args, **more))
    with torch.device("meta"):
        assert to_host(result).tolist() == [0, 1, 2]


# The tests below run in a new process, as users' builds do. In this one, any test may have started
# CUDA, after which a build forks no workers.
STAND_IN = """
import types
from yolo_encode.pipeline import devices
devices.cuda_driver = lambda: types.SimpleNamespace(cuDeviceGetCount=lambda pointer: 3)
devices._first_use = lambda device: "cpu:0"
"""
BUILDS_ON_BOTH = """
import json, os, sys, yolo_encode
from yolo_encode.pipeline import devices
source, folder, rules = sys.argv[1:]
caller, first_use = os.getpid(), devices._first_use
devices._first_use = lambda device: first_use(device) if os.getpid() != caller else 1 / 0
for i, options in enumerate(json.loads(rules)):
    for name in ("cpu", "cuda"):
        yolo_encode.build("voc", source, f"{folder}/{name}{i}", device=name, **options)
"""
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


@pytest.fixture(scope="module")
def gpu():
    probe = [sys.executable, "-c", "import torch; assert torch.cuda.is_available()"]
    if not devices.cuda_driver() or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs a GPU")


def test_the_caller_can_fork_cuda_workers_after_a_build_and_build_after_starting_cuda(gpu, out):
    command = [sys.executable, "-c", FORKS_AFTER_A_BUILD, SAMPLE / "voc", out]
    assert subprocess.run(command).returncode == 0


@pytest.mark.parametrize("target", ["cpu:0", "cuda:0"], ids=["stand-in", "gpu"])
def test_forked_gpu_workers_give_the_cpus_store(request, tmp_path, target):
    if target == "cuda:0":
        request.getfixturevalue("gpu")
    rules = [{"encoder": "v1"}, {}, {"assign": "ratio", "collisions": "match"}]
    code = BUILDS_ON_BOTH if target == "cuda:0" else STAND_IN + BUILDS_ON_BOTH
    arguments = [SAMPLE / "voc", tmp_path, json.dumps([rule | {"size": 96} for rule in rules])]
    subprocess.run([sys.executable, "-c", code, *arguments], check=True)
    for i in range(len(rules)):
        paths = [tmp_path / f"{name}{i}" for name in ("cuda", "cpu")]
        on_gpu, on_cpu = (yolo_encode.open(path) for path in paths)
        assert on_gpu.summary.device == target
        assert (on_gpu.key, on_gpu.summary.views) == (on_cpu.key, on_cpu.summary.views)
        rows = on_gpu.sparse(range(60))
        if target == "cuda:0":
            rows = rows.pin_memory()
            assert rows.table.is_pinned()
        for stride, tensor in rows.to(target, non_blocking=True).dense().items():
            stored = [zarr.open_array(path / f"targets/96x96/stride{stride}")[:] for path in paths]
            assert np.array_equal(tensor.cpu(), stored[0])
            reference.assert_same(*stored)
