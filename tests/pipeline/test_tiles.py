"""--tile: large images as overlapping tiles, each an ordinary entry."""

import shutil
import threading
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import yolo_encode as ye
from tests.helpers import SAMPLE, annotation, coco_file, image, refusal, run, run_json, tree, write
from yolo_encode.core import tiles
from yolo_encode.core.tiles import tile_windows
from yolo_encode.images import decoding
from yolo_encode.pipeline import store_images
from yolo_encode.store import schema
from yolo_encode.support import parallel

STORE = Path("s.zarr")
COMMAND = ["coco", "d/a.json", "-o", STORE, "--tile", 64, "--no-dense"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("d").mkdir()


def save_noise(name, size, seed=0):
    noise = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    Image.fromarray(noise).save(f"d/{name}")
    return noise


def make_photos(sizes, boxes=([0, 0, 20, 20],)):
    """Write a photo of each size and a COCO file that gives each the same boxes."""
    images = [
        image(id=i, file_name=f"{i}.bmp", width=width, height=height)
        for i, (width, height) in enumerate(sizes)
    ]
    annotations = [annotation(image_id=i, bbox=box) for i in range(len(sizes)) for box in boxes]
    coco_file(Path("d/a.json"), annotations, images)
    return [save_noise(f"{i}.bmp", size, i) for i, size in enumerate(sizes)]


def load_tiles(store=STORE):
    cache = ye.open(store)
    return [cache.pictures().load(index, cache.view()) for index in range(len(cache))]


@pytest.mark.parametrize(
    ("size", "overlap", "lefts", "tops"),
    [
        ((4000, 1152), 0.2, [0, 512, 1024, 1536, 2048, 2560, 3072, 3360], [0, 512]),
        ((1280, 641), 0, [0, 640], [0, 1]),
        ((640, 100), 0.5, [0], [0]),
        ((642, 640), 0.9999, [0, 1, 2], [0]),
    ],
)
def test_the_last_row_and_column_move_inwards(size, overlap, lefts, tops):
    expected = [[x, y, x + 640, y + 640] for y in tops for x in lefts]
    assert tile_windows(size, 640, overlap).tolist() == expected


def test_a_tile_is_its_window_of_the_photo_and_a_small_photo_is_padded():
    large, small = make_photos([(150, 70), (40, 30)])
    run_json(*COMMAND)
    cache, corners = ye.open(STORE), [(x, y) for y in (0, 6) for x in (0, 51, 86)]
    assert cache.views == ["64x64"] and cache.boxes.sizes.tolist() == [[64, 64]] * 7
    assert cache.tiles.tolist() == [[x, y, 150, 70] for x, y in corners] + [[0, 0, 40, 30]]
    assert list(cache.ids) == [f"0_x{x}_y{y}" for x, y in corners] + ["1_x0_y0"]
    assert list(cache.file_names) == ["0.bmp"] * 6 + ["1.bmp"]
    padded = np.full((64, 64, 3), 114)
    padded[:30, :40] = small
    expected = [large[y : y + 64, x : x + 64] for x, y in corners] + [padded]
    assert np.array_equal(load_tiles(), expected)
    assert cache.boxes.xyxy.tolist() == [[0, 0, 20, 20], [0, 0, 20, 14], [0, 0, 20, 20]]


@pytest.mark.parametrize("seed", range(6))
def test_boxes_and_their_account_agree_with_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    sizes, overlap = rng.integers(20, 300, (3, 2)), [0, 0.2, 0.6][seed % 3]
    boxes = []
    for number, size in enumerate(sizes):
        save_noise(f"{number}.bmp", size)
        sides = np.maximum(1, size * rng.random((30, 2)) ** 3).round()
        corner = ((size - sides) * rng.random((30, 2))).round()
        boxes.append(np.hstack([corner, corner + sides]))
    labels = rng.integers(0, 2, (3, 30))
    data = ye.Annotations.from_boxes(["0.bmp", "1.bmp", "2.bmp"], sizes, boxes, labels, ["a", "b"])
    ye.build(data, STORE, images="d", tile=32, tile_overlap=overlap, dense=False)

    expected, shown, whole = [], set(), set()
    for number, size in enumerate(sizes):
        for left, top, *_ in tile_windows(size, 32, overlap).tolist():
            expected.append([])
            for i, box in enumerate((boxes[number] - [left, top, left, top]).tolist()):
                x1, y1, x2, y2 = piece = [min(max(value, 0), 32) for value in box]
                if 10 * (x2 - x1) * (y2 - y1) >= (box[2] - box[0]) * (box[3] - box[1]):
                    expected[-1].append([*piece, labels[number, i]])
                    shown.add((number, i))
                    whole |= {(number, i)} if piece == box else set()
    cache = ye.open(STORE)
    table = np.column_stack([cache.boxes.xyxy, cache.boxes.labels])
    assert [part.tolist() for part in np.split(table, cache.boxes.offsets[1:-1])] == expected
    counts, view = cache.summary.tiles, cache.summary.views["32x32"]
    assert (counts.whole, counts.cut) == (len(whole), len(shown - whole))
    assert counts.whole + counts.cut + counts.missed == cache.summary.boxes.kept == 90
    assert counts.pieces == len(table) == view.encoded + view.tiny + view.lost
    assert (counts.images, counts.empty) == (3, expected.count([]))


def test_exactly_a_tenth_is_enough_and_crowds_stay_crowds():
    boxes = [
        annotation(bbox=[61, 0, 30, 1]),
        annotation(bbox=[61.5, 0, 30, 1]),
        annotation(bbox=[0, 10, 128, 10], iscrowd=1),
    ]
    coco_file(Path("d/a.json"), boxes, [image(file_name="a.bmp", width=128, height=64)])
    save_noise("a.bmp", (128, 64))
    counts = run_json(*COMMAND, "--tile-overlap", 0)["tiles"]
    assert (counts["whole"], counts["cut"], counts["pieces"]) == (0, 2, 3)
    stored = ye.open(STORE).boxes
    assert (stored.offsets.tolist(), stored.kinds.tolist()) == ([0, 2, 5], [0, 2, 0, 0, 2])


def test_boxes_that_no_tile_shows_count_as_dropped():
    make_photos([(300, 300)], [[0, 0, 20, 20], [0, 0, 300, 300]])
    assert run_json(*COMMAND)["tiles"]["missed"] == 1
    assert "1 of 2 boxes" in (message := refusal(*COMMAND, "--max-dropped", 40))
    assert "1 in no tile" in message


def test_empty_tiles_are_thinned_by_a_hash():
    def kept(fraction, photos):
        make_photos([(640, 320)] * photos)
        counts = run_json(*COMMAND, "--tile-overlap", 0, "--empty-tiles", fraction)["tiles"]
        assert counts["empty"] + counts["empty_dropped"] == 49 * photos
        return set(ye.open(STORE).ids)

    assert kept(0, 2) == {"0_x0_y0", "1_x0_y0"}
    few, more, all_tiles = kept(0.25, 2), kept(0.5, 2), kept(1, 2)
    assert kept(0, 2) < few < more < all_tiles and 35 <= len(more) <= 65
    by_id = dict(zip(ye.open(STORE).ids, load_tiles(), strict=True))
    assert kept(0.5, 1) == {name for name in more if name.startswith("0_")}
    assert np.array_equal(load_tiles()[0], by_id["0_x0_y0"])


@pytest.mark.parametrize("options", [[], ["--compress-images"]], ids=["raw", "compressed"])
def test_changing_one_photo_rebuilds_only_its_tiles(options, monkeypatch):
    monkeypatch.setattr(schema, "pixel_shard_capacity", lambda images: 4)
    calls, decode = [], decoding.decode_bytes
    monkeypatch.setattr(decoding, "decode_bytes", lambda *args: (calls.append(1), decode(*args))[1])
    make_photos([(100, 100)] * 3)
    run_json(*COMMAND, *options)
    assert len(calls) == 3

    def inodes():
        shards = [*STORE.glob("pixels/c/*/0/0/0"), *STORE.glob("jpeg/c/*")]
        return np.array([shard.stat().st_ino for shard in sorted(shards)])

    before = inodes()
    assert run_json(*COMMAND, *options)["status"] == "up-to-date"
    save_noise("1.bmp", (100, 100), seed=9)
    run_json(*COMMAND, *options)
    assert (len(calls), (inodes() == before).tolist()) == (4, [True, False, True])
    incremental = tree(STORE)
    run_json(*COMMAND, *options, "--force")
    assert tree(STORE) == incremental


def test_a_bad_photo_takes_only_its_own_tiles_away():
    photos = make_photos([(100, 64)] * 3)
    write(Path("d/1.bmp"), Path("d/1.bmp").read_bytes()[:-500])
    assert "'1.bmp' cannot be read" in refusal(*COMMAND)
    assert run_json(*COMMAND, "--skip-bad")["tiles"]["images"] == 2
    assert list(ye.open(STORE).ids) == ["0_x0_y0", "0_x36_y0", "2_x0_y0", "2_x36_y0"]
    assert np.array_equal(load_tiles()[3], photos[2][:, 36:])


@pytest.mark.parametrize("options", [[], ["--compress-images"], ["--size", 32]], ids=str)
def test_tiles_are_cut_from_the_upright_photo_at_its_annotated_size(options):
    upright, exif = Image.new("RGB", (256, 128), "blue"), Image.Exif()
    upright.paste("red", (160, 0, 256, 128))
    exif[0x0112] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save("d/a.jpg", exif=exif)
    coco_file(Path("d/a.json"), images=[image(width=128, height=64)])
    run_json(*COMMAND, "--tile-overlap", 0, *options)
    redness = [(tile[..., 0] > tile[..., 2]).mean() for tile in load_tiles()]
    assert redness == pytest.approx([0, 0.75], abs=0.02)


def test_parts_and_the_leak_check_go_by_whole_photos_and_like_passes_the_tiling_on():
    make_photos([(100, 100)] * 8)
    run_json(*COMMAND, "--tile-overlap", 0.5, "--part", "0:50")
    like = ["coco", "d/a.json", "-o", "val.zarr", "--like", STORE]
    run_json(*like, "--part", "50:100")
    train, val = ye.open(STORE), ye.open("val.zarr")
    assert sorted([*train.file_names, *val.file_names]) == sorted(
        [f"{i}.bmp" for i in range(8)] * 9
    )
    assert not set(train.file_names) & set(val.file_names)
    assert f"share {len(train) // 9} images of its 8" in refusal(*like)
    assert f"share {len(train) // 9} images of its 8" in refusal(*like, "--tile", 0)
    run_json(*like, "--part", "50:100", "--tile", 0)
    whole = ye.open("val.zarr")
    assert (len(whole), whole.views, whole.tiles) == (len(val) // 9, ["64x64"], None)
    assert not whole.pictures().stored


@pytest.mark.parametrize(
    ("options", "view"),
    [("--tile 100", "128x128"), ("--tile 50 --encoder v1 --stride 25", "50x50")],
)
def test_the_size_is_the_tiles_rounded_up_to_the_stride(options, view):
    make_photos([(100, 100)])
    assert list(run_json(*COMMAND, *options.split())["views"]) == [view]


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        ("--tile-overlap 1", 2, "from 0 to below 1"),
        ("--tile-overlap 20", 2, "from 0 to below 1"),
        ("--tile-overlap nan", 2, "from 0 to below 1"),
        ("--empty-tiles 1.5", 2, "from 0 to 1"),
        ("--tile -1", 2, "or 0 for none"),
        ("--tile 0 --tile-overlap 0.5", 2, "applies only to --tile"),
        ("--tile 4", 1, "tiles are over the limit"),
        ("--tile-overlap 0.8", 1, "29.0 GB of disk"),
        ("--tile-overlap 0.8 --compress-images", 1, "1.4 GB of disk"),
    ],
)
def test_refusals_come_before_any_image_is_read(options, code, words, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**9))
    coco_file(Path("d/a.json"), images=[image(width=20_000, height=20_000)])
    assert words in refusal(*COMMAND, *options.split(), code=code)
    assert not STORE.exists()


def test_tiles_that_would_hold_no_box_or_too_many_are_refused(monkeypatch):
    make_photos([(300, 300)], [[0, 0, 300, 300]])
    assert "Use a larger --tile" in refusal(*COMMAND)
    make_photos([(300, 300)], [])
    assert "leaves none to store" in refusal(*COMMAND, "--empty-tiles", 0)
    make_photos([(100, 100)] * 2, [[40, 40, 20, 20]])
    monkeypatch.setattr(tiles, "MAX_TILE_BOXES", 7)
    assert "limit of 7 boxes" in refusal(*COMMAND)


def test_anchors_are_fitted_to_whole_boxes_unless_few_are():
    rng = np.random.default_rng(0)
    corners, sides = rng.integers(1, 260, (60, 2)), rng.integers(20, 31, (60, 2))
    make_photos([(300, 300)], np.hstack([corners, sides]).tolist())
    run_json(*COMMAND, "--anchors", "auto")
    cache = ye.open(STORE)
    assert (cache.boxes.xyxy[:, 2:] - cache.boxes.xyxy[:, :2]).min() < 5
    assert np.min(list(cache.anchors.values())) > 19
    whole = ((cache.boxes.xyxy > 0) & (cache.boxes.xyxy < 64)).all(axis=1).sum()
    assert run_json("anchors", STORE)["boxes"] == whole < len(cache.boxes.xyxy) / 2

    make_photos([(300, 300)], np.hstack([corners // 2, sides + 50]).tolist())
    run_json(*COMMAND, "--anchors", "auto")
    assert run_json("anchors", STORE)["boxes"] == len(ye.open(STORE).boxes.xyxy)


def test_huge_photos_are_held_one_at_a_time(monkeypatch):
    for module in (parallel, store_images):
        monkeypatch.setattr(module, "cores", lambda: 4)
    monkeypatch.setattr(store_images, "_DECODED_BYTES", 3 * 100 * 100)
    held, photos, decode = [], [], decoding.decode_bytes

    def watched(*args):
        held.append((threading.get_ident(), sum(photo() is not None for photo in photos)))
        decoded = decode(*args)
        photos.append(weakref.ref(decoded.pixels))
        return decoded

    monkeypatch.setattr(decoding, "decode_bytes", watched)
    make_photos([(100, 100)] * 4)
    run_json(*COMMAND)
    assert held == [(threading.get_ident(), 0)] * 4


@pytest.mark.parametrize(
    "source",
    [
        "voc voc --split val --encoder v1",
        "coco coco/val.json --anchors auto",
        "yolo yolo/data.yaml --split val --compress-images",
    ],
)
def test_every_format_gives_tiles_that_train_and_verify(source):
    name, path, *options = source.split()
    run_json(name, SAMPLE / path, "-o", STORE, "--tile", 128, *options)
    cache = ye.open(STORE)
    assert len(set(cache.ids)) == len(cache) > 12 == len(set(cache.file_names))
    assert run_json("verify", STORE)["ok"]
    assert run("show", STORE, "-o", "a.png", "--count", 2).exit_code == 0
    assert next(iter(ye.Loader(cache, 4, augment=ye.Augment()))).images.shape == (4, 3, 128, 128)
