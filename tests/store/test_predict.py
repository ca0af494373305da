"""`Recipe.predict`, on whole images and on tiles."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import yolo_encode as ye
from tests.encoders.test_decoding import perfect_logits
from tests.helpers import SAMPLE, annotation, build, coco_file, image
from yolo_encode.core.merging import merge_tiles
from yolo_encode.core.tiles import tile_windows

TILE = 256


def tiled_recipe(overlap=0.2, size=TILE):
    recipe = ye.Recipe(["a", "b"], "stretch", "apply", ye.Encoder(2, size=size).settings)
    return replace(recipe, tile=TILE, tile_overlap=overlap)


def scene(rng, max_side=4 * TILE):
    """Draw an image's size, and objects up to nearly that. A third hold a smaller one."""
    size = rng.integers(TILE // 2, max_side, 2)
    sides = np.exp(rng.uniform(2, np.log(max_side), (12, 1))) * rng.uniform(0.6, 1.4, (12, 2))
    sides = np.minimum(sides, size * rng.uniform(0.7, 0.95, (12, 2)))
    start = rng.uniform(0, size - sides)
    inner_sides = sides[:4] * rng.uniform(0.3, 0.95, (4, 2))
    inner_start = start[:4] + rng.uniform(0, sides[:4] - inner_sides)
    start, sides = np.vstack([start, inner_start]), np.vstack([sides, inner_sides])
    labels = rng.integers(2, size=12)
    return size, np.hstack([start, start + sides]), np.concat([labels, labels[:4]])


def image_of_positions(size, number):
    """Make an image whose pixels spell out their x and y, and the image's number."""
    x, y = np.meshgrid(*(np.arange(side, dtype=np.int16) for side in size), copy=False)
    return np.dstack([x, y, number * 16 + x // 256 * 4 + y // 256]).astype(np.uint8)


@pytest.mark.parametrize("overlap", [0, 0.05, 0.2, 0.5])
def test_a_perfect_model_gives_every_object_once_and_whole(overlap):
    rng, batch_sizes = np.random.default_rng(0), []
    scenes = [scene(rng) for _ in range(16)]

    def model(tiles):
        batch_sizes.append(len(tiles))
        results = []
        for x, y, rest in tiles[:, :, 0, 0].tolist():
            _, boxes, labels = scenes[rest // 16]
            parts = (boxes - [x + rest // 4 % 4 * 256, y + rest % 4 * 256] * 2).clip(0, TILE)
            shown = (parts[:, :2] < parts[:, 2:]).all(axis=1)
            scores = rng.uniform(0.3, 1, shown.sum())
            results.append({"boxes": parts[shown], "labels": labels[shown], "scores": scores})
        return results

    images = (image_of_positions(size, number) for number, (size, *_) in enumerate(scenes))
    results = tiled_recipe(overlap).predict(model, images, batch_size=7)
    for found, (_, boxes, labels) in zip(results, scenes, strict=True):
        assert len(found.boxes) == len(boxes)
        errors = np.abs(found.boxes.numpy()[:, None] - boxes).max(axis=2)
        assert errors.min(axis=0).max() < 1e-6
        assert found.labels[errors.argmin(axis=0)].tolist() == labels.tolist()
        assert (found.scores.diff() <= 0).all()
    assert set(batch_sizes[:-1]) == {7}
    assert any((boxes[:, 2:] - boxes[:, :2] > TILE).any() for _, boxes, _ in scenes)


@pytest.mark.parametrize("overlap", [0, 0.05, 0.2, 0.5])
def test_objects_of_many_tiles_that_lie_on_each_other_stay_apart(overlap):
    rng = np.random.default_rng(1)
    for _ in range(50):
        size, boxes, _ = scene(rng, 7 * TILE)
        windows, tiles = tile_windows(size, TILE, overlap), []
        for x, y, _, _ in windows:
            parts = rng.permutation(boxes - [x, y, x, y]).clip(0, TILE)
            tiles.append((parts, np.zeros(len(parts), int), rng.uniform(0.3, 1, len(parts))))
        found, _, _ = merge_tiles(tiles, windows, tuple(size))
        assert len(found) == len(boxes)
        assert np.abs(found[:, None] - boxes).max(axis=2).min(axis=0).max() < 1e-6


def merged(left, right):
    """Merge `(box, score)` lists of two tiles that share x from 80 to 100, in image pixels."""
    windows = tile_windows((180, 100), 100, 0.2)
    tiles = [
        (np.array(boxes) - [x, 0, x, 0.0], np.zeros(len(boxes), int), np.array(scores))
        for x, found in [(0, left), (80, right)]
        for boxes, scores in [zip(*found, strict=True)]
    ]
    boxes, _, scores = merge_tiles(tiles, windows, (180, 100))
    return list(zip(boxes.tolist(), scores.tolist(), strict=True))


def test_an_object_has_its_best_uncut_box_and_its_best_score():
    whole, cut = [70, 10, 95, 40], [83, 12, 96, 43]
    assert merged([(whole, 0.6)], [(cut, 0.9)]) == [(whole, 0.9)]
    first, second = [85, 10, 95, 40], [86, 12, 95, 43]
    assert merged([(first, 0.6)], [(second, 0.9)]) == [(second, 0.9)]
    # The image's own edge cuts nothing.
    assert merged([([85, 0, 95, 40], 0.9)], [([86, 0, 95, 43], 0.6)]) == [([85, 0, 95, 40], 0.9)]


def test_a_weak_copy_does_not_take_the_place_of_a_strong_part():
    strong, weak = ([80, 12, 130, 43], 0.8), ([80, 11, 120, 41], 0.1)
    assert merged([([50, 10, 100, 40], 0.9)], [weak, strong]) == [([50, 10, 130, 43], 0.9), weak]


def test_boxes_that_agree_by_only_half_stay_apart():
    left, right = ([85, 10, 95, 30], 0.9), ([85, 10, 95, 50], 0.8)
    assert merged([left], [right]) == [left, right]


def red_box_model(images):
    """Find the one red box of each input, and a weaker false one in the lower right corner."""
    results = []
    for each in images:
        y, x = torch.nonzero(each[0] > 200, as_tuple=True)
        side = each.shape[1]
        boxes = [[x.min(), y.min(), x.max() + 1, y.max() + 1], [side - 4, side - 4, side, side]]
        results.append(ye.Detections(torch.tensor(boxes[::-1]), torch.ones(2), [0.2, 0.7]))
    return results


def test_a_small_image_is_padded_and_tiles_are_resized():
    photo = np.zeros((100, 200, 3), np.uint8)
    photo[20:60, 40:120, 0] = 255
    recipe = tiled_recipe(size=TILE // 2)
    (found,) = recipe.predict(red_box_model, photo)
    assert found.boxes.tolist() == [[40, 20, 120, 60]]  # the false box lay in the padding
    assert [column.dtype for column in found] == [torch.float64, torch.int64, torch.float32]
    assert recipe.predict(red_box_model, photo, min_score=0.8)[0].boxes.shape == (0, 4)
    assert recipe.predict(red_box_model, []) == []
    with pytest.raises(ye.UsageError, match=r"recipe\.predict"):
        recipe.prepare(photo)


def test_dicts_are_ranked_filtered_and_taken_to_source_pixels():
    photo = np.zeros((128, 512, 3), np.uint8)
    photo[20:60, 40:120, 0] = 255
    recipe = replace(tiled_recipe(), tile=None, resize="letterbox")
    (found,) = recipe.predict(red_box_model, photo)
    assert found.scores.tolist() == pytest.approx([0.7, 0.2])
    assert recipe.predict(lambda x: iter(red_box_model(x)), photo)[0].boxes.equal(found.boxes)
    for options in ({"most": 1}, {"min_score": 0.5}):
        (found,) = recipe.predict(red_box_model, photo, **options)
        assert found.boxes.tolist() == [[40, 20, 120, 60]]


@pytest.mark.parametrize("encoder", ["anchor", "v1"])
def test_logits_are_decoded_in_batches(out, encoder, device):
    build(SAMPLE / "coco/val.json", out, size=320, resize="letterbox", encoder=encoder, dense=False)
    cache, dataset, done = ye.open(out), ye.Dataset(out), []

    def model(images):
        indices = range(len(done), len(done) + len(images))
        assert len(images) <= 5
        assert images.device.type == (device or "cpu")
        assert images.cpu().equal(torch.stack([dataset[index].image for index in indices]))
        done.extend(indices)
        return perfect_logits(cache, cache.dense(indices, device=device))

    paths = (SAMPLE / "images" / name for name in cache.file_names)
    found = cache.recipe.predict(model, paths, batch_size=5, device=device)
    assert ye.evaluate(cache, dict(enumerate(found))) == pytest.approx((1, 1))


def test_a_module_runs_on_its_device_in_eval_mode_and_is_left_as_it_was():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.live, self.frozen = torch.nn.BatchNorm2d(3), torch.nn.BatchNorm2d(3).eval()

        def forward(self, images):
            assert images.is_meta
            assert not (self.live.training or torch.is_grad_enabled())
            return [{"boxes": [], "labels": [], "scores": []}]

    model = Model().to("meta")
    (found,) = tiled_recipe().predict(model, np.zeros((9, 9, 3), np.uint8))
    assert len(found.boxes) == 0
    assert [part.training for part in model.modules()] == [True, True, False]


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ([], {}, "0 predictions for 1 image"),
        ([{"boxes": [], "labels": []}], {}, '"scores"'),
        ([{"boxes": [[5, 5, 2, 2]], "labels": [0], "scores": [1]}], {}, "x1, y1, x2, y2"),
        ([{"boxes": [[2, 2, 5, 5]], "labels": [0.9], "scores": [1]}], {}, "whole numbers"),
        (torch.zeros(1, 6, 1344), {}, "logits"),
        (None, {"batch_size": 0}, "batch_size"),
        (None, {"most": -1}, "most"),
    ],
)
def test_bad_outputs_and_options_are_refused(output, options, message):
    with pytest.raises(ye.UsageError, match=message):
        tiled_recipe().predict(lambda _: output, np.zeros((9, 9, 3), np.uint8), **options)


def test_the_default_limit_follows_a_crowded_store(tmp_path, out):
    boxes = [annotation(bbox=[16 * x + 2, 16 * y, 10, 13]) for x in range(20) for y in range(15)]
    source = coco_file(tmp_path / "a.json", boxes, [image(width=320, height=320)])
    build(source, out, size=320, dense=False)
    cache = ye.open(out)
    recipe, logits = (
        ye.Recipe.from_json(cache.recipe.to_json()),
        perfect_logits(cache, cache.dense([0])),
    )
    assert recipe.most == 450
    for (found,) in (
        ye.decode_predictions(cache, [0], None, logits),
        recipe.decode(logits, [(320, 320)]),
        recipe.predict(lambda _: logits, np.zeros((320, 320, 3), np.uint8)),
    ):
        assert ye.evaluate(cache, {0: found}) == (1, 1)
    assert len(recipe.decode(logits, [(320, 320)], most=100)[0].boxes) == 100


def test_a_tiled_store_and_its_recipe_cut_alike_and_score_on_whole_images(tmp_path, out):
    """Some of the images are lower than a tile, and so are padded."""
    source, whole = SAMPLE / "coco/val.json", tmp_path / "whole.zarr"
    build(source, out, tile=224, tile_overlap=0.5, size=192, dense=False)
    build(source, whole, like=out, tile=0, dense=False, allow_overlap=True)
    cache, dataset, done = ye.open(out), ye.Dataset(out), []
    recipe = ye.Recipe.from_json(cache.recipe.to_json())
    assert repr(recipe) == "<Recipe: 3 classes, anchor encoder, 192x192 stretch, tiles of 224 px>"

    def model(tiles):
        indices = range(len(done), len(done) + len(tiles))
        assert tiles.equal(torch.stack([dataset[index].image for index in indices]))
        done.extend(indices)
        return perfect_logits(cache, cache.dense(indices))

    truth = ye.open(whole)
    found = recipe.predict(model, [SAMPLE / "images" / name for name in truth.file_names])
    assert len(done) == len(cache) > 2 * len(truth)
    assert sum(len(each.boxes) for each in found) == 36
    assert ye.evaluate(truth, dict(enumerate(found))) == pytest.approx((1, 1))
    with pytest.raises(ye.UsageError, match="--tile 0"):
        ye.evaluate(cache, dict(enumerate(found)))
