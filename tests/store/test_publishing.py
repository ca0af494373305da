"""Only a whole old store, a whole new store or a clear refusal may come out."""

import json
import os
import pickle
import resource
import shutil
import signal
import sys
import tempfile
import threading
import time
from itertools import count
from pathlib import Path

import pytest
import zarr

import yolo_encode
from tests.helpers import SAMPLE, build, finish, refusal, run_json, start, tree, voc_folder, write
from tests.processes import in_a_child
from yolo_encode import StoreError
from yolo_encode.pipeline import targets
from yolo_encode.store import publishing
from yolo_encode.store.locations.folder import Folder

SOURCE = SAMPLE / "coco/val.json"


def command(store, size):
    return ["coco", SOURCE, "-o", store, "--size", size, "--encoder", "v1", "--device", "cpu"]


def assert_whole(store, *views):
    assert run_json("verify", store)["ok"]
    assert yolo_encode.open(store).views[0] in views


def assert_alone(store):
    assert list(store.parent.iterdir()) == [store]


@pytest.mark.parametrize("content", ["file", "folder", "other Zarr"])
def test_a_path_that_is_not_ours_is_never_changed(out, content):
    if content == "other Zarr":
        zarr.create_group(out).create_array("images/size", shape=(2,), dtype="i4")[:] = 1
    else:
        write(out if content == "file" else out / "notes.txt", "mine")
    before = tree(out.parent)
    assert "not a yolo-encode store" in refusal(*command(out, 32), "--force")
    assert tree(out.parent) == before


def test_a_path_taken_during_the_build_is_not_replaced(out, monkeypatch):
    real = targets.write_targets
    monkeypatch.setattr(
        targets, "write_targets", lambda *args: write(out / "images/id/c/0", "mine") and real(*args)
    )
    assert "not a yolo-encode store" in refusal(*command(out, 32))
    assert tree(out.parent) == {"store.zarr/images/id/c/0": b"mine"}


def test_an_empty_folder_and_a_link_to_it(tmp_path, out):
    out.mkdir(parents=True, mode=0o700)
    (tmp_path / "link").symlink_to(out)
    for size in (32, 64):
        run_json(*command(tmp_path / "link", size))
    assert (tmp_path / "link").is_symlink()
    assert out.stat().st_mode & 0o777 == 0o700
    assert_whole(out, "64x64")


def test_users_files_inside_a_store_survive(out):
    run_json(*command(out, 32))
    mine = [
        "README",
        ".git/HEAD",
        "targets/32x32/notes.txt",
        "images/extra/c/0",
        "rows/zarr.json.bak",
    ]
    for name in mine:
        write(out / name, name)
    assert run_json(*command(out, 32))["status"] == "up-to-date"
    run_json(*command(out, 64))
    assert [(out / name).read_text() for name in mine] == mine
    assert not (out / "targets/32x32/stride32").exists()
    assert_alone(out)


@pytest.fixture
def in_memory(tmp_path):
    """Give a folder in which thousands of small files cost little."""
    parent = "/dev/shm" if os.access("/dev/shm", os.W_OK) else tmp_path
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        yield Path(folder)


def states_of_a_build(store, copies):
    """Copy what a kill would leave before each change to the disk, into a folder each."""
    steps, copying = count(), threading.Lock()

    def hook(event, args):
        writes = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
        changes = writes or event in ("os.rename", "os.remove", "os.rmdir")
        if changes and copying.acquire(blocking=False):
            shutil.copytree(store.parent, copies / str(next(steps)), copy_function=shutil.copyfile)
            copying.release()

    def watched_build():
        sys.addaudithook(hook)  # in a child, as a hook cannot be removed
        build(SOURCE, store, size=64, encoder="v1")

    in_a_child(watched_build)
    return sorted(copies.iterdir())


@pytest.mark.parametrize("exchange", [True, False])
def test_a_build_killed_at_each_step(in_memory, monkeypatch, exchange):
    if not exchange:
        monkeypatch.setattr(publishing, "_exchange", lambda *paths: False)
    out = in_memory / "out/store.zarr"
    run_json(*command(out, 32))
    write(out / "mine.txt", "mine")
    seen = set()
    for state in states_of_a_build(out, in_memory / "states"):
        leftover = state / out.name
        cache = yolo_encode.open(leftover)
        assert cache.all_rows().table.any()
        seen.add((cache.views[0], leftover.exists()))
        build(SOURCE, leftover, size=32, encoder="v1")
        assert_alone(leftover)
        assert (leftover / "mine.txt").read_text() == "mine"
    assert seen == {("32x32", True), ("64x64", True), ("32x32", exchange)}
    assert_whole(out, "64x64")


def test_a_full_disk(out):
    run_json(*command(out, 32))

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))

    code, _, stderr = finish(start(*command(out, 64), preexec_fn=small_disk))
    assert (code, "could not be built" in stderr, "Traceback" in stderr) == (1, True, False)
    assert_whole(out, "32x32")
    assert_alone(out)


def stalled(target, marker):
    """Write statements that make a function touch `marker`, and then wait for `marker.go`."""
    module, _, name = target.partition(":")
    return (
        f"import time, pathlib, yolo_encode.{module} as module\nreal = module.{name}\n"
        f"marker = pathlib.Path({str(marker)!r})\n"
        "def slow(*args):\n"
        " marker.touch()\n"
        " while not marker.with_suffix('.go').exists(): time.sleep(0.01)\n"
        " return real(*args)\n"
        f"module.{name} = slow"
    )


def wait_for(marker, process):
    while not marker.exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)


@pytest.mark.parametrize(
    "stage", ["formats.voc.parsing:_parse_files", "pipeline.targets:EncodeJob._encode"]
)
@pytest.mark.parametrize("interrupt", [True, False])
def test_ctrl_c_and_a_killed_parent(tmp_path, out, stage, interrupt):
    run_json(*command(out, 32))
    source, marker = voc_folder(tmp_path / "voc", *range(1001)), tmp_path / "marker"
    handler = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    options = {"before": handler + stalled(stage, marker), "start_new_session": True}
    process = start("voc", source, "-o", out, "--device", "cpu", "--flip", **options)
    wait_for(marker, process)
    if interrupt:
        os.killpg(process.pid, signal.SIGINT)
        marker.with_suffix(".go").touch()  # no signal stops a thread
        assert finish(process) == (130, "", "Interrupted.\n")
        assert_alone(out)
    else:
        process.kill()
        finish(process)  # returns only when no worker holds the pipes
    assert_whole(out, "32x32")
    assert run_json(*command(out, 64))["status"] == "built"


def test_four_builds_race_while_a_reader_is_open(tmp_path, out):
    run_json(*command(out, 32))
    reader, expected = yolo_encode.open(out), yolo_encode.open(out).sparse(range(12)).table
    slow = stalled("pipeline.targets:write_targets", tmp_path / "marker")
    builds = [start(*command(out, 64), "--json", before=slow) for _ in range(4)]
    wait_for(tmp_path / "marker", builds[0])
    (tmp_path / "marker.go").touch()
    while any(process.poll() is None for process in builds):
        assert yolo_encode.open(out)[0][32].shape in [(1, 7), (4, 7)]
        time.sleep(0.005)
    results = [finish(process) for process in builds]
    assert [code for code, _, _ in results] == [0] * 4
    statuses = sorted(json.loads(stdout)["status"] for _, stdout, _ in results)
    assert statuses == ["built", *["up-to-date"] * 3]
    assert reader.sparse(range(12)).table.equal(expected)
    assert reader.ids[0] == "48"
    assert_whole(out, "64x64")
    assert_alone(out)


def test_a_rebuild_in_the_middle_of_opening(out, monkeypatch):
    run_json(*command(out, 32))
    local = Folder.local

    def rebuild_first(*args, **options):
        monkeypatch.undo()
        run_json(*command(out, 32), "--classes", "tree")
        return local(*args, **options)

    monkeypatch.setattr(Folder, "local", rebuild_first)
    cache = yolo_encode.open(out)
    assert cache.classes == ["tree"]
    assert not cache.sparse(range(12)).label.any()


def test_a_worker_that_finds_another_key_raises(out):
    run_json(*command(out, 32))
    sent = pickle.dumps(yolo_encode.open(out))
    run_json(*command(out, 32), "--force")
    assert pickle.loads(sent)[0][32].any()
    run_json(*command(out, 64))
    with pytest.raises(StoreError, match="another key"):
        pickle.loads(sent)
