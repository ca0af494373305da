"""Augmented boxes, rows and pixels agree, on scenes whose objects can be found by their colour."""

import colorsys
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import yolo_encode as ye
from tests import reference
from tests.helpers import annotation, build, coco_file, image
from yolo_encode.core.geometry import window
from yolo_encode.training import loader as loader_module
from yolo_encode.training.augmentation import boxes
from yolo_encode.training.augmentation import pixels as pixels_module
from yolo_encode.training.augmentation.params import NO_CHANGE as OFF
from yolo_encode.training.augmentation.params import draw_params

MOVING = replace(OFF, mosaic=0.7, scale=0.5, shift=0.2, flip=0.5, vflip=0.5)
SIZES = [(120, 90), (90, 120), (200, 80), (96, 96), (400, 300), (131, 77), (64, 100), (150, 150)]
PURE = ["#f00", "#0f0", "#00f"]


def write_scenes(folder, ground="black"):
    """Each has a red, a green and a blue object, which are the classes 0, 1 and 2."""
    rng, objects = np.random.default_rng(0), []
    for number, size in enumerate(SIZES):
        scene = Image.new("RGB", size, ground)
        for label, third in enumerate(rng.permutation(3)):
            low = np.array([third / 3 + rng.uniform(0.06, 0.1), rng.uniform(0.1, 0.4)])
            high = low + np.array([rng.uniform(0.14, 0.18), rng.uniform(0.2, 0.5)])
            x1, y1, x2, y2 = np.array([low * size, high * size]).astype(int).ravel().tolist()
            scene.paste(PURE[label], (x1, y1, x2, y2))
            box = [x1, y1, x2 - x1, y2 - y1]
            objects.append(
                annotation(id=len(objects), image_id=number, category_id=label, bbox=box)
            )
        scene.save(folder / f"{number}.png")
    images = [
        image(id=number, file_name=f"{number}.png", width=width, height=height)
        for number, (width, height) in enumerate(SIZES)
    ]
    return coco_file(folder / "a.json", objects, images, dict(enumerate("rgb")))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"))


@pytest.fixture(scope="module", params=[("letterbox", True), ("stretch", False)], ids=str)
def scenes(source, request):
    resize, stored = request.param
    store, options = source.parent / f"{resize}.zarr", {"resize": resize, "store_images": stored}
    build(source, store, size=[128, "160x96"], flip=True, dense=False, **options)
    return ye.open(store)


@pytest.fixture(params=["opencv", "torch", "cuda"])
def device(request, monkeypatch):
    """Where a Loader works. For "torch", the CPU does as a GPU would."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if request.param == "torch":
        monkeypatch.setattr(loader_module, "OPENCV_DEVICES", ())
    return "cuda" if request.param == "cuda" else "cpu"


def batches(store, augment, epochs=1, batch_size=8, **options):
    loader = ye.Loader(store, batch_size, augment=augment, **options)
    return [batch.to("cpu") for _ in range(epochs) for batch in loader]


def objects_and_boxes(batch):
    """Yield, for each image and class, `[n, 4]` corners around its lit pixels, and its boxes."""
    given = batch.boxes.numpy()
    for index, label in np.ndindex(len(batch), 3):
        lit = (batch.images[index, label] > 127).numpy().astype(np.uint8)
        x, y, w, h, _ = cv2.connectedComponentsWithStats(lit)[2][1:].T
        found = np.stack([x, y, x + w, y + h], axis=1)
        yield found, given.xyxy[(given.image == index) & (given.label == label)]


def count_boxes_on_their_objects(batches):
    """Also assert that every object has a box."""
    checked = 0
    for batch in batches:
        for found, given in objects_and_boxes(batch):
            matches = np.abs(found[:, None] - given).max(axis=2) <= 1
            assert (matches.sum(axis=0) == 1).all()
            slivers = (found[:, 2:] - found[:, :2]).min(axis=1) <= 2
            assert (matches.any(axis=1) | slivers).all()
            checked += len(given)
    return checked


@pytest.mark.parametrize("batch_size", [1, 8])
def test_every_box_is_on_its_object_and_every_object_has_a_box(scenes, device, batch_size):
    assert count_boxes_on_their_objects(batches(scenes, MOVING, 2, batch_size, device=device)) > 50


@pytest.mark.parametrize("slant", [{"rotate": 180}, {"shear": 15}], ids=str)
def test_slanted_boxes_enclose_their_objects_tightly(scenes, device, slant):
    tight = 0
    for batch in batches(scenes, replace(MOVING, **slant), 3, device=device):
        frame = [*batch.images.shape[:1:-1]]
        for found, given in objects_and_boxes(batch):
            beyond = (found[:, None] - given) * [-1, -1, 1, 1]
            slivers = (found[:, 2:] - found[:, :2]).min(axis=1) <= 2
            assert ((beyond <= 1).all(axis=2).any(axis=1) | slivers).all()
            # A corner's thin tip lights no pixel, and the input's edge can cut a long thin one.
            uncut = (given[:, :2] > 0).all(axis=1) & (given[:, 2:] < frame).all(axis=1)
            assert (np.abs(beyond[:, uncut]) <= 2).all(axis=2).any(axis=0).all()
            tight += uncut.sum()
    assert tight > 40


def one_image_store(folder, xywh, colour="black", size=(100, 100)):
    Image.new("RGB", size, colour).save(folder / "a.png")
    images = [image(file_name="a.png", width=size[0], height=size[1])]
    objects = [annotation(id=number, bbox=box) for number, box in enumerate(xywh)]
    source = coco_file(folder / "a.json", objects, images)
    build(source, folder / "a.zarr", size=f"{size[0]}x{size[1]}", dense=False)
    return folder / "a.zarr"


def box_sides(store, augment, **options):
    (batch,) = batches(store, augment, batch_size=200, indices=[0] * 200, **options)
    return batch.boxes.xyxy[:, 2:] - batch.boxes.xyxy[:, :2]


def test_shear_is_an_angle_for_each_axis(tmp_path):
    store = one_image_store(tmp_path, [[22, 22, 20, 20]], size=(64, 64))
    degrees = (box_sides(store, replace(OFF, shear=30)) / 20 - 1).atan().rad2deg()
    assert degrees.amin(dim=0).tolist() == pytest.approx([0, 0], abs=1)
    assert degrees.amax(dim=0).tolist() == pytest.approx([30, 30], abs=1)
    assert degrees.T.corrcoef()[0, 1].abs() < 0.3


@pytest.mark.parametrize(("scale", "sides"), [(0.5, [10, 30]), ([1.2, 2], [24, 40])], ids=str)
def test_scale_is_a_gain_or_a_range(tmp_path, scale, sides):
    store = one_image_store(tmp_path, [[22, 22, 20, 20]], size=(64, 64))
    seen = box_sides(store, replace(OFF, scale=scale))
    assert [seen.min(), seen.max()] == pytest.approx(sides, abs=0.5)


def test_cutting_and_zooming_leave_no_slivers(tmp_path):
    thin, long, small = [300, 4, 1.5, 20], [10, 16, 620, 3], [100, 10, 3, 3]
    store = one_image_store(tmp_path, [thin, long, small], size=(640, 32))
    assert len(box_sides(store, replace(OFF, flip=0.5))) == 3 * 200  # as they were labelled
    assert box_sides(store, replace(OFF, scale=0.5)).min() > 2
    width, height = box_sides(store, replace(OFF, shift=0.5)).T
    is_cut = (width < 619.99) | (height < 2.99)
    assert not (is_cut & (width >= 100 * height)).any()
    assert (~is_cut).any()


def test_mosaics_draw_from_the_last_64_images(tmp_path, out, device):
    for number in range(96):
        Image.new("L", (8, 8), number).save(tmp_path / f"{number}.png")
    images = [image(id=i, file_name=f"{i}.png", width=8, height=8) for i in range(96)]
    build(coco_file(tmp_path / "a.json", [], images), out, size=32, dense=False)
    zoomed_out = replace(OFF, mosaic=1, scale=(0.3, 0.3))  # all four tiles show
    epoch = batches(out, zoomed_out, batch_size=16, shuffle=False, device=device)
    for step, batch in enumerate(epoch):
        tiles = [set(pixels.unique().tolist()) - {114} for pixels in batch.images]
        assert all(index in shown for index, shown in zip(batch.indices, tiles, strict=True))
        assert {len(shown) for shown in tiles} == {4}
        assert set().union(*tiles) == set(range(max(step - 3, 0) * 16, (step + 1) * 16))


def mirror_and_enlarge(pixels, xyxy, labels):
    """Cut off 4 rows too, and return lists and float labels, as Albumentations can."""
    width = pixels.shape[1]
    assert pixels.shape[1::-1] in SIZES
    pixels[:] = pixels[:, ::-1]
    xyxy = np.stack([width - xyxy[:, 2], xyxy[:, 1] - 4, width - xyxy[:, 0], xyxy[:, 3] - 4], 1)
    return pixels[4:].repeat(3, 0).repeat(3, 1), (3 * xyxy).tolist(), labels.astype(float)


@pytest.mark.parametrize("augment", [None, MOVING], ids=["alone", "augmented"])
def test_a_transform_moves_pixels_and_boxes_before_augment(scenes, device, augment):
    epoch = batches(scenes, augment, batch_size=4, device=device, transform=mirror_and_enlarge)
    assert count_boxes_on_their_objects(epoch) >= 20
    assert all(len(batch.rows.table) >= 1 for batch in epoch)
    with pytest.raises(ye.UsageError, match="augmented"):
        epoch[0].to_source([])


def test_a_transform_that_changes_nothing_gives_the_plain_batch(scenes):
    def unchanged(pixels, xyxy, labels):
        return pixels, xyxy, labels.astype(object)  # as pandas can give them

    (ours,), (plain,) = (batches(scenes, None, transform=f) for f in (unchanged, None))
    assert ours.boxes.label.equal(plain.boxes.label)
    assert torch.allclose(ours.boxes.xyxy, plain.boxes.xyxy, atol=1e-3)
    assert (ours.images.float() - plain.images).abs().mean() < 1
    (empty,) = batches(scenes, MOVING, transform=lambda pixels, *_: (pixels, [], []))
    assert empty.boxes.xyxy.shape == (0, 4)


@pytest.mark.parametrize(
    ("transform", "words"),
    [
        (lambda pixels, *_: {"image": pixels}, "not a dict"),
        (lambda pixels, *rest: (pixels / 255, *rest), "uint8"),
        (lambda pixels, *rest: (pixels.transpose(2, 0, 1), *rest), r"\[h, w, 3\]"),
        (lambda pixels, xyxy, labels: (pixels, xyxy[1:], labels), r"\(2, 4\) and \(3,\)"),
        (lambda pixels, xyxy, labels: (pixels, xyxy[:, ::-1] * [1, 1, 0, 0], labels), "x1 <= x2"),
        (lambda pixels, xyxy, labels: (pixels, xyxy * np.nan, labels), "finite"),
        (lambda pixels, xyxy, labels: (pixels, xyxy, labels + 1), "from 0 to 2"),
        (lambda pixels, xyxy, labels: (pixels, xyxy, ["r", "g", "b"]), "from 0 to 2"),
    ],
)
def test_a_transforms_wrong_result_names_the_image(scenes, transform, words):
    with pytest.raises(ye.UsageError, match=rf"'5\.png', transform .*{words}"):
        batches(scenes, None, indices=[5], transform=transform)


def test_a_transform_whose_iterator_runs_out_is_an_error(scenes):
    with pytest.raises(RuntimeError, match="StopIteration"):
        batches(scenes, None, transform=lambda *_: next(iter([])))


def test_clipping_a_slanted_box_gives_what_opencv_does():
    rng, frame = np.random.default_rng(0), np.float32([(0, 0), (100, 0), (100, 60), (0, 60)])
    shapes = [
        (rng.uniform(-20, 110, 2), np.exp(rng.uniform(2, 6, 2)), rng.uniform(0, 180))
        for _ in range(300)
    ]
    outlines = np.array([cv2.boxPoints(shape) for shape in shapes])
    results = zip(outlines, *boxes._clip_outlines(outlines.astype(float), (100, 60)), strict=True)
    for outline, xyxy, visible in results:
        area, shown = cv2.intersectConvexConvex(outline, frame)
        assert visible == pytest.approx(area / cv2.contourArea(outline), abs=1e-4)
        if area:
            shown = shown.reshape(-1, 2)
            assert xyxy == pytest.approx([*shown.min(axis=0), *shown.max(axis=0)], abs=0.01)


def test_min_visible_is_a_fraction_of_the_area(scenes):
    shifted = replace(OFF, shift=0.5)
    (every,), (large,) = (batches(scenes, replace(shifted, min_visible=v)) for v in (0, 0.6))

    def areas(given):
        sides = given.xyxy[:, 2:] - given.xyxy[:, :2]
        keys = zip(given.image.tolist(), given.label.tolist(), strict=True)
        return dict(zip(keys, sides.prod(dim=1).tolist(), strict=True))

    whole = areas(scenes.input_boxes(every.indices, every.views))
    expected = {key for key, area in areas(every.boxes).items() if area >= 0.6 * whole[key]}
    assert areas(large.boxes).keys() == expected
    assert 0 < len(expected) < len(every.boxes.label)


@pytest.mark.parametrize(
    "options",
    [{}, {"assign": "ratio", "collisions": "last"}, {"encoder": "v1"}],
    ids=str,
)
def test_rows_are_the_plain_loops_for_the_batchs_boxes(source, out, options):
    build(source, out, size="160x96", dense=False, **options)
    (batch,) = batches(out, ye.Augment(rotate=20, mixup=0.5))
    settings, dense = ye.open(out).settings, batch.dense()
    assert batch.boxes.image.tolist() == sorted(batch.boxes.image.tolist())
    for index, given in enumerate(batch.targets()):
        corners, labels = given["boxes"].tolist(), given["labels"]
        centred = [((a + c) / 2, (b + d) / 2, c - a, d - b) for a, b, c, d in corners]
        expected = reference.encode(centred, labels.tolist(), (160, 96), 3, settings)[0]
        for stride, target in expected.items():
            reference.assert_same(dense[stride][index].numpy(), target)


@pytest.mark.parametrize("other", ["cpu", "cuda"])
@pytest.mark.parametrize("rotate", [0, 30])
def test_the_back_ends_agree(views_store, monkeypatch, rotate, other):
    if other == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    augment = ye.Augment(mosaic=0.7, rotate=rotate, shear=rotate / 3, vflip=0.5, mixup=0.4, hue=0.2)
    expected = batches(views_store, augment, batch_size=7, indices=range(21))
    monkeypatch.setattr(loader_module, "OPENCV_DEVICES", ())
    monkeypatch.setattr(pixels_module, "_MAX_PIXELS", 50_000)  # several passes
    given = batches(views_store, augment, batch_size=7, indices=range(21), device=other)
    for ours, theirs in zip(given, expected, strict=True):
        assert ours.rows.table.equal(theirs.rows.table)
        difference = (ours.images.int() - theirs.images).abs().float()
        # A pixel whose centre is on a tile's edge may fall to either side.
        assert (difference > 3).float().mean() < 1e-4
        assert difference.mean() < 0.3


@pytest.mark.parametrize("mixup", [0, 1])
def test_padding_has_one_colour_also_where_no_tile_shows(tmp_path, mixup):
    store = one_image_store(tmp_path, [], (114, 114, 114), (64, 64))
    augment = ye.Augment(scale=(0.1, 0.5), shift=1, mixup=mixup)
    (batch,) = batches(store, augment, batch_size=100, indices=[0] * 100)
    assert (batch.images == batch.images[:, :, :1, :1]).all()
    assert len(batch.images.unique()) > 30


def test_no_step_reads_from_the_device(scenes):
    """A tensor on torch's meta device has no values, so any wait for one would fail."""
    for augment in (None, ye.Augment(mixup=0.5)):
        (batch,) = ye.Loader(scenes, 8, device="meta", augment=augment)
        assert {x.device.type for x in (batch.images, batch.rows.table, *batch.boxes)} == {"meta"}


def test_with_everything_off_the_batch_is_the_plain_one(scenes, device):
    pairs = zip(batches(scenes, OFF, 3, device=device), batches(scenes, None, 3), strict=True)
    for ours, plain in pairs:
        assert (ours.indices, ours.views) == (plain.indices, plain.views)
        assert ours.rows.table.equal(plain.rows.table)
        assert (ours.images.int() - plain.images).abs().max() <= 2


def test_flips_are_exact(scenes, device):
    (plain,), (flipped,) = (
        batches(scenes, replace(OFF, flip=p, vflip=p), device=device) for p in (0, 1)
    )
    assert (flipped.images.flip(2, 3).int() - plain.images).abs().max() <= 1
    far_corner = torch.tensor(plain.images.shape[:1:-1] * 2)
    assert torch.allclose(flipped.boxes.xyxy, far_corner - plain.boxes.xyxy.roll(2, 1), atol=1e-4)


@pytest.mark.parametrize("rotate", [0, 45])
def test_no_padding_lies_between_tiles(tmp_path, out, device, rotate):
    build(write_scenes(tmp_path, "white"), out, size=96, resize="letterbox", dense=False)
    for batch in batches(out, replace(OFF, mosaic=1, scale=0.5, rotate=rotate), 2, device=device):
        for levels in batch.images.amax(dim=1).numpy():
            assert set(np.unique(levels)) <= {114, 255}
            assert cv2.connectedComponents((levels == 255).astype(np.uint8))[0] == 2


def test_seams_stay_closed_however_tall_the_atlas_is():
    """Positions in a million rows are rounded by a tenth of a pixel in float32."""
    white = torch.full((4000, 1, 3), 255, dtype=torch.uint8)
    windows = window(np.full((256, 2), 9), ye.View(16, 16), "stretch")
    rng, mirrored = np.random.default_rng(0), np.zeros(256, bool)
    params = draw_params(replace(OFF, mosaic=1), rng, (16, 16), 256, windows, mirrored)
    # Each seam is a hair from the centres of a row of pixels.
    params.to_output[:, :2, 2] = 7.5 + rng.uniform(-1e-4, 1e-4, (256, 2))
    assert pixels_module.render_batch(params, lambda _: white, torch.as_tensor).min() > 200


def test_mixup_blends_two_images_and_keeps_the_boxes_of_both(scenes, device):
    (plain,), (mixed,) = (batches(scenes, replace(OFF, mixup=x), device=device) for x in (0, 1))
    sources = plain.boxes.xyxy.view(8, 3, 4)
    for index, given in enumerate(mixed.boxes.xyxy.view(8, 2, 3, 4)):
        first, second = (int((sources - x).abs().amax(dim=(1, 2)).argmin()) for x in given)
        assert first == index != second
        assert torch.allclose(given, sources[[first, second]], atol=1e-4)
        a, b, blend = (x.float() for x in (*plain.images[[first, second]], mixed.images[index]))
        weight = ((blend - a) * (b - a)).sum() / ((b - a) ** 2).sum()
        assert 0.25 < weight < 0.75
        assert (a.lerp(b, weight) - blend).abs().max() < 2


def colours_as_hsv(folder, rgb, augment, device="cpu"):
    store = one_image_store(folder, [], rgb, (32, 32))
    (batch,) = batches(store, augment, batch_size=200, indices=[0] * 200, device=device)
    return np.array([colorsys.rgb_to_hsv(*rgb) for rgb in batch.images[:, :, 9, 9].tolist()]).T


@pytest.mark.parametrize(
    ("name", "amount", "part", "low", "high"),
    [("hue", 0.1, 0, 0.4, 0.6), ("saturation", 0.5, 1, 0.18, 0.47), ("value", 0.5, 2, 60, 180)],
)
def test_each_colour_change_has_its_range(tmp_path, name, amount, part, low, high):
    teal = (80, 120, 120)  # HSV 1/2, 1/3, 120
    seen = colours_as_hsv(tmp_path, teal, replace(OFF, **{name: amount}))[part]
    assert [min(seen), max(seen)] == pytest.approx([low, high], abs=(high - low) / 10)


def test_brightening_keeps_hue_and_saturation(tmp_path, device):
    peach = (250, 220, 190)  # clipping each channel would make it white
    hue, saturation, value = colours_as_hsv(tmp_path, peach, replace(OFF, value=0.4), device)
    assert hue == pytest.approx(1 / 12, abs=0.005)
    assert saturation == pytest.approx(0.24, abs=0.01)
    assert 0.35 < (value == 255).mean() < 0.6


def test_crowds_and_empty_images_give_no_boxes(tmp_path, out, device):
    Image.new("RGB", (100, 80)).save(tmp_path / "a.jpg")
    Image.new("RGB", (100, 80)).save(tmp_path / "b.jpg")
    Image.new("RGB", (100, 80)).save(tmp_path / "c.jpg")
    images = [image(id=number, file_name=f"{name}.jpg") for number, name in enumerate("abc")]
    objects = [annotation(iscrowd=1), annotation(id=2, image_id=2)]
    build(coco_file(tmp_path / "a.json", objects, images), out, size=32)
    (batch,) = batches(out, ye.Augment(rotate=9, mixup=1), indices=[0, 1], device=device)
    assert (batch.boxes.xyxy.shape, len(batch.rows), len(batch.rows.table)) == ((0, 4), 2, 0)


@pytest.mark.parametrize(
    "wrong",
    [{"mosaic": 2}, {"rotate": -5}, {"shear": 46}, {"hue": "0.1"}, {"flip": float("nan")}]
    + [{"scale": scale} for scale in (1, (0, 1), (2, 1), (1,), (1, "2"))],
    ids=str,
)
def test_amounts_are_checked(wrong):
    with pytest.raises(ye.UsageError, match=next(iter(wrong))):
        ye.Augment(**wrong)
