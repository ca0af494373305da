"""--store-images: raw images beside their targets."""

import os
import pickle
import shutil
from pathlib import Path
from types import SimpleNamespace

import fsspec
import numpy as np
import pytest
import zarr

import yolo_encode as ye
from tests.helpers import (
    DATA,
    SAMPLE,
    annotation,
    build,
    coco_file,
    flip_byte,
    image,
    refusal,
    run,
    run_json,
    tree,
    write,
    write_image,
)
from yolo_encode.images import decoding
from yolo_encode.store import schema

STORE, SHARD = Path("s.zarr"), Path("s.zarr/pixels/c/1/0/0/0")
COMMAND = ["coco", "d/a.json", "-o", STORE, "--size", 32, "--no-dense", "--store-images"]


def annotate(numbers, left=10):
    images = [image(id=number, file_name=f"{number}.bmp") for number in numbers]
    coco_file(Path("d/a.json"), [annotation(image_id=2, bbox=[left, 5, 30, 30])], images)


def paint(number, red=None):
    write_image(Path(f"d/{number}.bmp"), (10, 8), colour=(red or number, 0, 0))


def reds():
    return zarr.open_array(STORE / "pixels", mode="r")[:, 0, 0, 0].tolist()


@pytest.fixture
def decoded(tmp_path, monkeypatch):
    """Store five images in shards of two, and give a count of the decodes since its last call."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(schema, "pixel_shard_capacity", lambda images: 2)
    calls, decode = [], decoding.decode_bytes
    monkeypatch.setattr(decoding, "decode_bytes", lambda *args: (calls.append(1), decode(*args))[1])
    for number in range(6):
        paint(number)
    annotate(range(1, 6))
    run_json(*COMMAND)
    calls.clear()
    return lambda: (len(calls), calls.clear())[0]


def test_every_view_is_made_from_the_largest(tmp_path, out):
    options = {"size": [32, (96, 64)], "flip": True, "resize": "letterbox", "dense": False}
    data = shutil.copytree(SAMPLE, tmp_path / "data")
    build(SAMPLE / "coco/val.json", tmp_path / "files", **options)
    build(data / "coco/val.json", out, store_images=True, **options)
    shutil.rmtree(data)
    cache = ye.open(out)
    stored, files = (
        pickle.loads(pickle.dumps(cache.pictures())),
        ye.open(tmp_path / "files").pictures(),
    )
    assert stored.stored and not files.stored
    plain = zarr.open_array(out / "pixels", mode="r")
    assert (plain.shape, plain.dtype, plain.compressors) == ((12, 64, 96, 3), np.uint8, ())
    for index, pixels in enumerate(plain[:]):
        assert np.array_equal(pixels, files.load(index, cache.view("96x64")))
        for view in map(cache.view, cache.views):
            difference = stored.load(index, view).astype(int) - files.load(index, view)
            assert abs(difference).mean() <= (0 if view.width == 96 else 4)
    assert ye.Dataset(out)[3].image.shape == (3, 32, 32)
    assert "12 stored images checked" in run("verify", out).stdout
    assert "Images stored at 96x64: 0.2 MB" in run("info", out).stdout


def test_a_rebuild_decodes_only_new_images_and_equals_a_fresh_build(decoded):
    os.utime("d/1.bmp", (0, 0))
    assert run_json(*COMMAND)["status"] == "up-to-date"
    inode = SHARD.stat().st_ino
    annotate(range(1, 6), left=11)
    assert (run_json(*COMMAND)["status"], decoded(), SHARD.stat().st_ino) == ("built", 0, inode)

    paint(1, red=99)
    os.utime("d/1.bmp", (0, 0))
    assert run_json(*COMMAND, "--check", code=3)["changes"] == ["1 image changed, first '1.bmp'"]
    run_json(*COMMAND)
    assert (reds(), decoded(), SHARD.stat().st_ino) == ([99, 2, 3, 4, 5], 1, inode)

    annotate([0, 2, 1, 3, 5])
    run_json(*COMMAND)
    assert (reds(), decoded()) == ([0, 2, 99, 3, 5], 1)
    incremental = tree(STORE)
    run_json(*COMMAND, "--force")
    assert (tree(STORE), decoded()) == (incremental, 5)
    run_json(*COMMAND[:-1])
    assert not (STORE / "pixels").exists()


def test_a_chunk_is_checked_when_it_is_read_and_never_carried_on(decoded):
    cache = ye.open(STORE)
    images = cache.pictures()
    assert images.load(2, cache.view())[0, 0, 0] == 3
    flip_byte(SHARD, 7)
    assert images.load(3, cache.view())[0, 0, 0] == 4
    for reader in (images, ye.open(STORE).pictures()):
        with pytest.raises(ye.StoreError, match="was altered, in image 2"):
            reader.load(2, cache.view())
    assert run_json("verify", STORE, code=1)["damage"] == ["pixels/c/1/0/0/0 was altered"]
    flip_byte(STORE / "pixels/c/0/0/0/0", -1)
    annotate(range(1, 6), left=11)
    run_json(*COMMAND)
    assert decoded() == 1 and run_json("verify", STORE)["ok"]


@pytest.mark.parametrize(("folder", "mapped"), [("ultralytics/a", True), ("mine", False)])
def test_only_our_own_stores_are_mapped_and_those_are_checked(decoded, monkeypatch, folder, mapped):
    monkeypatch.setenv("YOLO_ENCODE_CACHE", "copies")
    cache = ye.open(copy := shutil.copytree(STORE, Path("copies", folder)))
    images = cache.pictures()
    first, second = (images.unplaced(2, cache.view()) for _ in range(2))
    assert (first[0, 0, 0], np.shares_memory(first, second)) == (3, mapped)
    flip_byte(copy / SHARD.relative_to(STORE), 7)
    with pytest.raises(ye.StoreError, match="was altered, in image 2"):
        images.load(2, cache.view())


def test_an_open_reader_keeps_its_images(decoded):
    cache = ye.open(STORE)
    paint(3, red=99)
    run_json(*COMMAND)
    assert cache.pictures().load(2, cache.view())[0, 0, 0] == 3


def test_a_bad_or_missing_image_is_a_bad_entry(decoded):
    before = tree(STORE)
    Path("d/1.bmp").unlink()
    write(Path("d/3.bmp"), Path("d/3.bmp").read_bytes()[:-100])
    write_image(Path("d/4.bmp"), (80, 100))
    problems = run_json(*COMMAND, code=1)["problems"]
    for problem, cause in zip(problems, ["not found", "cannot be read", "is 80x100"], strict=True):
        assert cause in problem
    assert tree(STORE) == before
    assert run_json(*COMMAND, "--skip-bad")["findings"] == {"skipped": 3}
    assert (reds(), list(ye.open(STORE).ids)) == ([2, 5], ["2", "5"])
    assert run_json(*COMMAND, "--skip-bad")["status"] == "up-to-date"
    paint(3)
    run_json(*COMMAND, "--skip-bad")
    assert reds() == [2, 3, 5]


def test_too_little_disk_is_refused_before_any_decoding(decoded, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    message = refusal(*COMMAND, "--size", 640)
    assert "needs 6.1 MB" in message and decoded() == 0
    annotate(range(1, 6), left=11)
    assert run_json(*COMMAND)["status"] == "built"  # which writes no image


def test_behind_a_url_shards_are_fetched_as_needed(decoded, tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_ENCODE_CACHE", str(tmp_path / "copies"))
    url = f"memory://{tmp_path.name}/s.zarr"
    fsspec.filesystem("memory").put(str(STORE), url, recursive=True)

    def shards():
        stored = {path.read_bytes() for path in STORE.glob("pixels/c/*/0/0/0")}
        return sum(path.read_bytes() in stored for path in tmp_path.glob("copies/*/*.copy"))

    cache = ye.open(url)
    assert shards() == 0
    assert (cache.pictures().load(4, cache.view())[0, 0, 0], shards()) == (5, 1)
    assert (ye.Dataset(cache)[0].image[0, 0, 0], shards()) == (1, 3)

    check = [url if word == STORE else word for word in COMMAND]
    assert run_json(*check, "--check")["status"] == "up-to-date"
    paint(2, red=99)
    assert "1 image changed" in run(*check, "--check").stdout
    assert "built in a folder" in refusal(*check, code=2)


def test_a_store_of_format_2_opens_whole(out):
    cache = ye.open(shutil.copytree(DATA / "format2.zarr", out))
    assert (cache.classes, cache.boxes.xyxy.tolist()) == (["cat"], [[10, 20, 50, 60]])
    pixels = ye.Dataset(cache)[0].image
    assert (pixels[:, 0, 0].tolist(), pixels[:, 16, 16].tolist()) == ([114] * 3, [255, 0, 0])
    assert run_json("verify", out)["ok"]
