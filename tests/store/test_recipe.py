"""A recipe's JSON, `prepare` and `decode`."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import yolo_encode as ye
from tests.encoders.test_decoding import perfect_logits
from tests.helpers import SAMPLE, annotation, build, coco_file, image
from yolo_encode import Recipe


def saved_and_loaded(cache):
    recipe = Recipe.from_json(cache.recipe.to_json())
    assert recipe == cache.recipe
    return recipe


@pytest.mark.parametrize(
    "options",
    [
        {"encoder": "v1", "stride": 16},
        {
            "resize": "letterbox",
            "anchors": "auto",
            "assign": "iou",
            "assign_iou": 0,
            "ignore_iou": 0,
        },
    ],
    ids=str,
)
def test_a_recipe_gives_the_datasets_pixels_and_the_true_boxes(out, options):
    build(SAMPLE / "coco/val.json", out, size=[256, "320x192"], dense=False, **options)
    cache, dataset = ye.open(out), ye.Dataset(out)
    recipe, paths = saved_and_loaded(cache), [SAMPLE / "images" / name for name in cache.file_names]
    assert (recipe.classes, recipe.anchors) == (cache.classes, cache.anchors)
    assert recipe.sizes == [(256, 256), (320, 192)]
    for view, size in zip(cache.views, [None, (320, 192)], strict=True):
        images, sizes = recipe.prepare(paths, size)
        assert images.equal(torch.stack([dataset[index, view].image for index in range(12)]))
        assert sizes.tolist() == cache.boxes.sizes.tolist()
        found = recipe.decode(perfect_logits(cache, cache.dense(range(12), view)), sizes)
        assert ye.evaluate(cache, dict(enumerate(found))) == pytest.approx((1, 1))


@pytest.mark.parametrize(("exif", "size"), [("apply", [500, 800]), ("ignore", [800, 500])])
def test_a_large_rotated_photo_is_prepared_as_in_training(tmp_path, out, exif, size):
    rotated, path = Image.Exif(), tmp_path / "a.jpg"
    rotated[0x0112] = 6
    noise = np.random.default_rng(0).integers(256, size=(500, 800, 3), dtype=np.uint8)
    Image.fromarray(noise).save(path, exif=rotated)
    entry = image(width=size[0], height=size[1])
    source = coco_file(tmp_path / "a.json", [annotation()], [entry])
    build(source, out, size=96, resize="letterbox", exif=exif)
    with Image.open(path) as unread:
        images, sizes = saved_and_loaded(ye.open(out)).prepare([path, unread])
    assert sizes.tolist() == [size, size]
    assert all(each.equal(ye.Dataset(out)[0].image) for each in images)


def test_one_image_or_none(views_store):
    recipe = saved_and_loaded(ye.open(views_store))
    red = np.full((10, 20, 3), [255, 0, 0], np.uint8)
    for given in (red, Image.fromarray(red), red[None], iter([red])):
        images, sizes = recipe.prepare(given)
        assert images[0, :, [0, 48], 48].T.tolist() == [[114, 114, 114], [255, 0, 0]]
        assert sizes.tolist() == [[20, 10]]
    images, sizes = recipe.prepare([])
    assert (images.shape, recipe.decode({}, sizes)) == ((0, 3, 96, 96), [])
    with pytest.raises(ye.UsageError, match=r"\(640, 384\)"):
        recipe.prepare(red, [96, 64])
    with pytest.raises(ye.InputError, match=r"absent\.jpg"):
        recipe.prepare("absent.jpg")


def test_predictions_that_fit_two_sizes_or_none_are_refused():
    settings = ye.Encoder(1, encoder="v1", size=["64x32", "32x64"]).settings
    recipe = Recipe(["a"], "stretch", "apply", settings)
    logits = torch.tensor([[[-9.0], [9]]]), torch.zeros(1, 2, 1), torch.zeros(1, 2, 4)
    with pytest.raises(ye.UsageError, match=r"64x32 and 32x64.*size="):
        recipe.decode(logits, [(32, 64)])
    assert recipe.decode(logits, [(32, 64)], "32x64")[0].boxes.tolist() == [
        [15.5, 47.5, 16.5, 48.5]
    ]
    with pytest.raises(ye.UsageError, match="a batch of 2"):
        recipe.decode(logits, [(32, 64)] * 2)
    with pytest.raises(ye.UsageError, match=r"\[B, 2\]"):
        recipe.decode(logits, (32, 64))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"recipe": 3}, "Upgrade"),
        ({"classes": []}, "classes"),
        ({"classes": "a,b"}, "classes"),
        ({"resize": "crop"}, "stretch"),
        ({"exif": None}, "exif"),
        ({"anchors": None}, "anchors"),
        ({"anchors": "auto"}, "anchors"),
        ({"anchors": "anchors.txt"}, "anchors"),
        ({"anchors": {"8": [[0, 4]]}}, "positive"),
        ({"sizes": [[100, 100]]}, "multiple"),
        ({"sizes": []}, "sizes"),
        ({"encoder": "v9"}, "v1"),
        ({"most": -1}, "most"),
        ({"tile": -5, "tile_overlap": 0.2}, "--tile is"),
        ({"tile": 64, "tile_overlap": 1}, "below 1"),
        ({"tile": 64}, "tile_overlap"),
    ],
    ids=str,
)
def test_a_changed_recipe_is_checked(views_store, change, message):
    fields = json.loads(saved_and_loaded(ye.open(views_store)).to_json())
    (fields if change.keys() <= fields.keys() else fields["settings"]).update(change)
    with pytest.raises(ye.UsageError, match=message):
        Recipe.from_json(json.dumps(fields))


@pytest.mark.parametrize("text", ["", "recipe.json", "[]", "{}", '{"recipe": 1', b"\xff", None])
def test_other_text_is_no_recipe(text):
    with pytest.raises(ye.UsageError, match="not the text of"):
        Recipe.from_json(text)


@pytest.mark.parametrize(
    "key",
    [
        *("recipe", "classes", "resize", "exif", "settings", "most", "tile", "tile_overlap"),
        *("encoder", "sizes", "anchors", "assign", "collisions"),
    ],
)
def test_a_missing_key_is_named(views_store, key):
    fields = json.loads(ye.open(views_store).recipe.to_json())
    del (fields if key in fields else fields["settings"])[key]
    with pytest.raises(ye.UsageError, match=key):
        Recipe.from_json(json.dumps(fields))


def test_a_recipe_of_version_1_loads():
    recipe = Recipe.from_json(
        '{"recipe": 1, "classes": ["cat"], "resize": "letterbox", "exif": "apply", "settings": '
        '{"encoder": "anchor", "sizes": [[32, 32]], "stride": null, "anchors": {"32": [[10.0, '
        '20.0]]}, "assign": "all", "assign_iou": null, "collisions": "match", "ignore_iou": null}}'
    )
    assert (recipe.anchors, recipe.most, recipe.tile) == ({32: [(10, 20)]}, 100, None)
    assert repr(recipe) == "<Recipe: 1 class, anchor encoder, 32x32 letterbox>"


@pytest.mark.parametrize(
    "convert",
    [np.int64, np.float64, lambda values: values / np.float32(255)],
    ids=["int64", "float to 255", "float to 1"],
)
def test_a_dark_array_stays_dark(views_store, convert):
    dark = np.random.default_rng(0).integers(40, size=(96, 96, 3), dtype=np.uint8)
    images, _ = ye.open(views_store).recipe.prepare(convert(dark))
    assert np.array_equal(images[0].permute(1, 2, 0), dark)
