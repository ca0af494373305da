"""--compress-images: the stored images as JPEG."""

import pickle
import shutil
from io import BytesIO
from pathlib import Path

import fsspec
import numpy as np
import pytest
import zarr
from PIL import Image
from xxhash import xxh3_128_digest

import yolo_encode as ye
from tests.helpers import (
    DATA,
    SAMPLE,
    annotation,
    coco_file,
    flip_byte,
    image,
    run,
    run_json,
    tree,
    write,
)
from yolo_encode.images import decoding
from yolo_encode.store import schema

STORE = Path("s.zarr")
COMMAND = ["coco", "d/a.json", "-o", STORE, "--size", 96, "--no-dense", "--compress-images"]


def save_photo(name, size, seed=0, orientation=1):
    """Save smooth random colours, which look different in every orientation."""
    colours = np.random.default_rng(seed).integers(0, 256, (3, 4, 3), np.uint8)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Path("d").mkdir(exist_ok=True)
    Image.fromarray(colours).resize(size, Image.Resampling.BICUBIC).save(f"d/{name}", exif=exif)


def annotate(sizes, left=10):
    images = [
        image(id=number, file_name=name, width=width, height=height)
        for number, (name, (width, height)) in enumerate(sizes.items())
    ]
    coco_file(Path("d/a.json"), [annotation(image_id=0, bbox=[left, 5, 30, 30])], images)


def stored_jpegs():
    array = zarr.open_array(STORE / "jpeg", mode="r")
    return [array[index : index + 1][0] for index in range(array.shape[0])]


@pytest.fixture(autouse=True)
def in_a_folder_with_shards_of_two(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(schema, "pixel_shard_capacity", lambda images: 2)


@pytest.fixture
def sizes():
    """Build a store of five JPEGs, of which every other one is too large to be copied."""
    sizes = {f"{number}.jpg": (200, 160) if number % 2 else (80, 64) for number in range(5)}
    for seed, (name, size) in enumerate(sizes.items()):
        save_photo(name, size, seed)
    annotate(sizes)
    run_json(*COMMAND)
    return sizes


@pytest.mark.parametrize("exif", ["apply", "ignore"])
def test_a_small_jpeg_keeps_its_bytes_and_its_pixels(exif):
    sizes = {}
    for orientation in range(1, 9):
        save_photo(name := f"{orientation}.jpg", (96, 60), orientation, orientation)
        sizes[name] = (60, 96) if orientation > 4 and exif == "apply" else (96, 60)
    annotate(sizes)
    options = {"size": [32, 96], "flip": True, "resize": "letterbox", "exif": exif, "dense": False}
    ye.build("coco", "d/a.json", "files.zarr", **options)
    result = ye.build("coco", "d/a.json", STORE, compress_images=True, **options)
    files = [Path("d", name).read_bytes() for name in sizes]
    assert stored_jpegs() == files
    assert result.as_json()["pixel_bytes"] == sum(map(len, tree(STORE / "jpeg/c").values()))
    checksums = zarr.open_array(STORE / "images/pixel_checksum", mode="r")[:]
    assert [*map(bytes, checksums)] == [*map(xxh3_128_digest, files)]
    cache, expected = ye.open(STORE), ye.open("files.zarr").pictures()
    stored = pickle.loads(pickle.dumps(cache.pictures()))
    for index, file in enumerate(files):
        assert stored.stored_jpeg(index) == file
        for view in map(cache.view, cache.views):
            assert np.array_equal(stored.load(index, view), expected.load(index, view))


@pytest.mark.parametrize(
    ("resize", "stored_sizes"),
    [("letterbox", [(48, 96), (96, 19), (50, 40)]), ("stretch", [(96, 96), (96, 40), (50, 40)])],
)
def test_any_other_image_is_encoded_upright_without_padding_or_enlarging(resize, stored_sizes):
    save_photo("turned.jpg", (400, 200), orientation=6)
    save_photo("wide.jpg", (200, 40))
    save_photo("small.png", (50, 40))
    annotate({"turned.jpg": (200, 400), "wide.jpg": (200, 40), "small.png": (50, 40)})
    ye.build("coco", "d/a.json", "files.zarr", size=96, resize=resize, dense=False)
    run_json(*COMMAND, "--resize", resize)
    jpegs = [Image.open(BytesIO(data)) for data in stored_jpegs()]
    assert [(jpeg.format, jpeg.size, len(jpeg.getexif())) for jpeg in jpegs] == [
        ("JPEG", size, 0) for size in stored_sizes
    ]
    stored, files = ye.open(STORE), ye.open("files.zarr")
    for index in range(3):
        ours, theirs = (cache.pictures().load(index, cache.view()) for cache in (stored, files))
        assert abs(ours.astype(int) - theirs).mean() < 4


def test_a_rebuild_decodes_only_what_changed_and_equals_a_fresh_build(sizes, monkeypatch):
    calls, decode = [], decoding.decode_bytes
    monkeypatch.setattr(decoding, "decode_bytes", lambda *args: (calls.append(1), decode(*args))[1])
    inode = (STORE / "jpeg/c/1").stat().st_ino
    assert run_json(*COMMAND)["status"] == "up-to-date"
    annotate(sizes, left=11)
    assert (run_json(*COMMAND)["status"], len(calls)) == ("built", 0)
    save_photo("1.jpg", (200, 160), seed=99)
    assert run_json(*COMMAND, "--check", code=3)["changes"] == ["1 image changed, first '1.jpg'"]
    run_json(*COMMAND)
    assert (len(calls), (STORE / "jpeg/c/1").stat().st_ino) == (1, inode)
    annotate(dict(reversed(sizes.items())))
    run_json(*COMMAND)
    assert len(calls) == 1
    incremental = tree(STORE)
    run_json(*COMMAND, "--force")
    assert (tree(STORE), len(calls)) == (incremental, 6)
    run_json(*COMMAND[:-1], "--store-images")
    assert (STORE / "pixels").exists() and not (STORE / "jpeg").exists()


@pytest.mark.parametrize("offset", [0, 5, 300, -36, -28, -21], ids=str)
def test_damage_to_an_image_or_its_index_entry_is_named_and_mended(sizes, offset):
    whole, cache = tree(STORE), ye.open(STORE)
    flip_byte(STORE / "jpeg/c/1", offset)
    with pytest.raises(ye.StoreError, match="jpeg/c/1 was altered, in image 2"):
        cache.pictures().load(2, cache.view())
    assert cache.pictures().stored_jpeg(4) == Path("d/4.jpg").read_bytes()
    assert run_json("verify", STORE, code=1)["damage"] == ["jpeg/c/1 was altered"]
    for left in (11, 10):
        annotate(sizes, left)
        run_json(*COMMAND)
    assert tree(STORE) == whole


def test_a_jpeg_that_does_not_decode_is_never_copied(sizes):
    data = Path("d/2.jpg").read_bytes()
    write(Path("d/2.jpg"), data[: data.index(b"\xff\xda") + 30])
    assert "'2.jpg' cannot be read" in run_json(*COMMAND, code=1)["problems"][0]
    run_json(*COMMAND, "--skip-bad")
    assert (len(stored_jpegs()), stored_jpegs()[3]) == (4, Path("d/4.jpg").read_bytes())


def test_a_lack_of_memory_fails_the_build_and_makes_no_image_bad(sizes, monkeypatch):
    def fail(*args):
        raise MemoryError

    before = tree(STORE)
    monkeypatch.setattr(decoding, "decode_bytes", fail)
    with pytest.raises((MemoryError, ye.Error)):
        ye.build("coco", "d/a.json", STORE, size=64, compress_images=True, skip_bad=True)
    assert tree(STORE) == before


def test_only_the_needed_shards_are_fetched_and_a_damaged_copy_heals(sizes, tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_ENCODE_CACHE", str(tmp_path / "copies"))
    url = f"memory://{tmp_path.name}/s.zarr"
    fsspec.filesystem("memory").put(str(STORE), url, recursive=True)
    shards = [(STORE / f"jpeg/c/{number}").read_bytes() for number in range(3)]

    def copies():
        files = (path for path in (tmp_path / "copies").rglob("*") if path.is_file())
        return {shards.index(data): path for path in files if (data := path.read_bytes()) in shards}

    pictures = ye.open(url).pictures()
    pictures.check_at_hand([1, -1])
    assert sorted(copies()) == [0, 2]
    flip_byte(copies()[0], 300)
    copies()[2].write_bytes(b"cut")
    assert [pictures.stored_jpeg(index) for index in range(5)] == stored_jpegs()
    assert sorted(copies()) == [0, 1, 2]


@pytest.mark.parametrize("source", ["voc voc", "coco coco/val.json", "yolo yolo/data.yaml"])
def test_every_format_trains_and_is_inspected_without_its_files(source, tmp_path):
    data = shutil.copytree(SAMPLE, tmp_path / "data")
    name, path = source.split()
    split = [] if name == "coco" else ["--split", "val"]
    run_json(name, data / path, *split, "-o", STORE, "--size", 64, "--compress-images")
    shutil.rmtree(data)
    assert "12 stored images checked" in run("verify", STORE).stdout
    assert "jpeg" in run("info", STORE).stdout
    assert run("show", STORE, "-o", "a.png", "--count", 2).exit_code == 0
    assert next(iter(ye.Loader(STORE, 12, augment=ye.Augment()))).images.shape == (12, 3, 64, 64)


def test_a_store_of_format_3_opens_whole():
    """It has two compressed tiles of a photo of 56x24, red on the left and blue on the right."""
    cache = ye.open(shutil.copytree(DATA / "format3.zarr", STORE))
    assert (cache.classes, list(cache.ids)) == (["cat"], ["1_x0_y0", "1_x24_y0"])
    assert cache.tiles.tolist() == [[0, 0, 56, 24], [24, 0, 56, 24]]
    assert cache.boxes.xyxy.tolist() == [[16, 4, 32, 20], [0, 4, 16, 20]]
    assert (cache.summary.tiles.cut, cache.recipe.tile) == (1, 32)
    assert cache.rows([1]).values[:, :2].tolist() == [[0.25, 0.375]]
    colours = [sample.image[:, y, 16] for sample in ye.Dataset(cache) for y in (8, 30)]
    expected = [(255, 0, 0), (114, 114, 114), (0, 0, 255), (114, 114, 114)]
    np.testing.assert_allclose(colours, expected, atol=12)
    assert run_json("verify", STORE)["ok"]
