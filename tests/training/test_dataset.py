"""The Dataset and the batch sampler."""

import gc
import multiprocessing
import pickle
import tracemalloc
from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset, random_split

import yolo_encode as ye
from tests.helpers import annotation, build, coco_file, image, write_image


@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
@pytest.mark.parametrize("view", ["160x96", "160x96-flip"])
@pytest.mark.parametrize(
    ("suffix", "scale", "orientation"), [("png", 1, 1), ("jpg", 1, 6), ("jpg", 9, 8)]
)
def test_pixels_and_targets_line_up(tmp_path, out, resize, view, suffix, scale, orientation):
    photo = Image.new("RGB", (100 * scale, 81 * scale))
    photo.paste("white", [side * scale for side in (10, 20, 50, 60)])
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = photo.rotate({1: 0, 6: 90, 8: -90}[orientation], expand=True)
    stored.save(tmp_path / f"a.{suffix}", exif=exif, quality=95)
    source = coco_file(tmp_path / "a.json", images=[image(file_name=f"a.{suffix}", height=81)])
    build(source, out, size="160x96", flip=True, resize=resize, encoder="v1")

    sample = ye.Dataset(out)[0, view]
    assert (sample.image.shape, sample.image.dtype) == ((3, 96, 160), torch.uint8)
    cell, _, tx, ty, ln_w, ln_h, _ = sample.rows.table[0].tolist()
    ys, xs = np.nonzero(sample.image[0].numpy() > 127)
    centre = [(cell % 5 + tx) * 32, (cell // 5 + ty) * 32]
    assert [xs.mean() + 0.5, ys.mean() + 0.5] == pytest.approx(centre, abs=0.5)
    assert [np.ptp(xs) + 1, np.ptp(ys) + 1] == pytest.approx(np.exp([ln_w, ln_h]), abs=1)


@pytest.mark.parametrize(("mode", "white"), [("L", 255), ("I;16", 65535), ("LA", (255, 255))])
def test_grey_images(tmp_path, out, mode, white):
    photo = Image.new(mode, (100, 80), white)
    photo.paste(Image.new(mode, (50, 80), (51, 255) if mode == "LA" else white // 5))
    photo.save(tmp_path / "a.png")
    build(coco_file(tmp_path / "a.json", images=[image(file_name="a.png")]), out, size=32)
    assert ye.Dataset(out)[0].image[:, 5, [2, 30]].tolist() == [[51, 255]] * 3


def test_wrong_or_missing_images_are_errors(tmp_path, out):
    build(coco_file(tmp_path / "a.json"), out)
    with pytest.raises(ye.InputError, match=r"'a.jpg'.*images="):
        ye.Dataset(out)
    write_image(tmp_path / "other/a.jpg", (100, 80), orientation=6)
    with pytest.raises(ye.InputError, match=r"is 80x100, but its annotation says 100x80.*EXIF"):
        ye.Dataset(out, images=tmp_path / "other")[0]
    (tmp_path / "a.jpg").write_text("no image")
    with pytest.raises(ye.InputError, match="cannot be read"):
        ye.Dataset(out)[0]


def test_each_source_has_its_own_images(tmp_path, out):
    for colour in ("red", "blue"):
        write_image(tmp_path / f"{colour}/a.jpg", (100, 80), colour=colour)
    sources = [coco_file(tmp_path / f"{name}.json") for name in "ab"]
    ye.build("coco", sources, out, images=[tmp_path / "red", tmp_path / "blue"], device="cpu")
    assert [sample.image[:, 0, 0].argmax() for sample in ye.Dataset(out)] == [0, 2]


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_workers_under_each_start_method(views_store, method):
    dataset = ye.Dataset(views_store)
    sampler = ye.BatchSampler(dataset, 10)
    options = {
        "num_workers": 2,
        "multiprocessing_context": method,
        "pin_memory": torch.cuda.is_available(),
    }
    device, seen = "cuda" if torch.cuda.is_available() else "cpu", []
    for batch in DataLoader(dataset, batch_sampler=sampler, collate_fn=ye.collate, **options):
        flips = [name.endswith("-flip") for name in batch.views]
        expected = dataset.cache.dense(batch.indices, batch.views[0], device, flip=flips)
        assert all(tensor.equal(expected[s]) for s, tensor in batch.to(device).dense().items())
        assert batch.images[-1].equal(dataset[batch.indices[-1], batch.views[-1]].image)
        boxes = dataset.cache.input_boxes(batch.indices, batch.views)
        assert all(ours.equal(theirs) for ours, theirs in zip(batch.boxes, boxes, strict=True))
        seen += batch.indices
    assert sorted(seen) == list(range(48))


def test_a_workers_memory_grows_with_neither_the_dataset_nor_the_epoch(tmp_path, out):
    write_image(tmp_path / "a.jpg", (100, 80))
    boxes, images = (
        [make(**{key: i}) for i in range(50_000)]
        for make, key in [(annotation, "image_id"), (image, "id")]
    )
    build(coco_file(tmp_path / "a.json", boxes, images), out, size=32, dense=False)
    sent = pickle.dumps(ye.Dataset(out))
    pickle.loads(sent)[0]  # imports and tables
    tracemalloc.start()
    worker = pickle.loads(sent)
    for index in range(0, 50_000, 50):
        worker[index]
    gc.collect()  # empties Python's own bounded lists of spare tuples
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(sent) + held < 150_000  # one pointer for each image would be 400,000


@pytest.mark.parametrize(("drop_last", "lengths"), [(False, [4, 4, 2]), (True, [4, 4])])
def test_ranks_stay_in_step(views_store, drop_last, lengths):
    cache = ye.open(views_store)
    samplers = [
        ye.BatchSampler(cache, 4, rank=r, world_size=5, drop_last=drop_last) for r in range(5)
    ]
    ranks = [list(sampler) for sampler in samplers]
    assert all([len(batch) for batch in rank] == lengths for rank in ranks)
    assert len(samplers[0]) == len(lengths)
    for step in zip(*ranks, strict=True):
        assert len({cache.view(name).size for batch in step for _, name in batch}) == 1
    taken = {index for rank in ranks for batch in rank for index, _ in batch}
    assert len(taken) == (40 if drop_last else 48)


def test_the_sampler_is_seeded_and_changes_with_the_epoch(views_store):
    cache = ye.open(views_store)
    sampler = ye.BatchSampler(cache, 4, seed=1)
    first = list(sampler)
    assert first == list(ye.BatchSampler(cache, 4, seed=1)) != list(ye.BatchSampler(cache, 4))
    assert {name for batch in first for _, name in batch} == set(cache.views)
    assert any(len({name for _, name in batch}) == 2 for batch in first)
    second = list(sampler)
    assert second != first
    sampler.set_epoch(0)
    iter(sampler)  # a DataLoader with workers makes one that it never uses
    assert [list(sampler), list(sampler)] == [first, second]
    with pytest.raises(ye.UsageError, match="rank"):
        ye.BatchSampler(cache, 4, world_size=2)


def indices_of(batches):
    return [index for batch in batches for index, _ in batch]


def test_ranks_that_always_stop_early_still_get_new_batches(views_store):
    sampler = ye.BatchSampler(ye.open(views_store), 4, rank=0, world_size=2)
    passes = [tuple(indices_of(islice(sampler, 2))) for _ in range(30)]
    assert len(set(passes)) == 30
    assert len(set().union(*passes)) > 40  # more than the rank's first shard


def test_weights_draw_each_epoch_anew_and_the_same_on_all_ranks(views_store):
    cache, weights = ye.open(views_store), np.array([0, 0.5, 1, 2.5] * 12)
    whole, *ranks = (
        ye.BatchSampler(cache, 4, weights=torch.tensor(7 * weights), rank=rank, world_size=world)
        for rank, world in [(0, 1), (0, 2), (1, 2)]
    )
    counts = []
    for _ in range(100):
        drawn = indices_of(whole)
        assert sorted(drawn) == sorted(indices_of(ranks[0]) + indices_of(ranks[1]))
        counts.append(np.bincount(drawn, minlength=48))
    assert (np.abs(counts - weights) < 1).all()
    assert np.mean(counts, axis=0) == pytest.approx(weights, abs=0.2)
    subset = ye.Loader(cache, weights=weights, indices=[4, 3])
    assert [batch.indices for batch in subset] == [[3, 3]]


def test_balanced_weights_are_lvis_repeat_factors(tmp_path, out):
    labels = [[1, 2, 2, 3], [1, 2], *[[1]] * 97, []]
    objects = [
        annotation(id=10 * i + j, image_id=i, category_id=label, bbox=[j, j, 20, 20])
        for i, classes in enumerate(labels)
        for j, label in enumerate(classes)
    ]
    objects.append(annotation(id=9999, image_id=99, category_id=3, iscrowd=1))
    names = {1: "a", 2: "b", 3: "c", 4: "absent"}
    build(coco_file(tmp_path / "a.json", objects, [image(id=i) for i in range(100)], names), out)
    cache = ye.open(out)
    assert cache.balanced_weights() == pytest.approx([10**0.5, 5**0.5] + [1] * 98)
    assert cache.balanced_weights(0.02) == pytest.approx([2**0.5] + [1] * 99)
    with pytest.raises(ye.UsageError, match="threshold"):
        cache.balanced_weights(0)


def test_the_sampler_works_on_a_subset(views_store):
    dataset = ye.Dataset(views_store)
    part = random_split(Subset(dataset, torch.arange(8, 48, 2)), [9, 11])[0]
    wanted, sampler = [sample.number for sample in part], ye.BatchSampler(part, 4)
    for source in (part, pickle.loads(pickle.dumps(part)), dataset):
        batches = list(DataLoader(source, batch_sampler=sampler, collate_fn=ye.collate))
        assert sorted(index for batch in batches for index in batch.indices) == sorted(wanted)
        assert len({name for batch in batches for name in batch.views}) > 1
    assert [sample.number for sample in part] == wanted
    with pytest.raises(ye.UsageError, match="not a ConcatDataset"):
        ye.BatchSampler(dataset + dataset, 4)


def test_input_boxes_are_the_kept_boxes_in_input_pixels(tmp_path, out):
    write_image(tmp_path / "a.jpg", (100, 80))
    objects = [
        annotation(),
        annotation(id=2, bbox=[50, 0, 50, 80], iscrowd=1),
        annotation(id=3, bbox=[20, 30, 20, 20], category_id=2),  # takes the first one's cell
    ]
    source = coco_file(tmp_path / "a.json", objects, categories={1: "cat", 2: "dog"})
    build(source, out, size="320x160", flip=True, resize="letterbox", encoder="v1")
    cache, dataset = ye.open(out), ye.Dataset(out)
    plain, mirrored = (
        [[80, 40, 160, 120], [100, 60, 140, 100]],
        [[160, 40, 240, 120], [180, 60, 220, 100]],
    )
    samples = [dataset[0], pickle.loads(pickle.dumps(dataset[0, "320x160-flip"]))]
    for boxes in (
        cache.input_boxes([0, -1], ["320x160", "320x160-flip"]),
        cache.input_boxes([0, 0], flip=[False, True]),
        ye.collate(samples).boxes,
        ye.collate([sample._replace(image=255 - sample.image) for sample in samples]).boxes,
    ):
        assert [x.tolist() for x in boxes] == [[0, 0, 1, 1], [0, 1, 0, 1], plain + mirrored]
        assert [x.dtype for x in boxes] == [torch.int64, torch.int64, torch.float32]

    image, _, number, view = dataset[0]
    xyxy = [[4.0, 8, 36, 40], [10, 14, 30, 34]]  # in one cell
    rows = cache.encoder([torch.tensor([*xyxy, [0, 0, 0, 0]])], [torch.tensor([1, 0, 0])])
    batch = ye.collate([pickle.loads(pickle.dumps(ye.Sample(image, rows, number, view)))])
    assert (len(rows.table), batch.boxes.label.tolist()) == (1, [1, 0])
    assert batch.boxes.xyxy.tolist() == xyxy
    with pytest.raises(ye.UsageError, match="rows were replaced"):
        batch.to_source(batch.targets())
    bare = ye.Sample(image, ye.Rows(rows.grid, rows.table, rows.offsets), number, view)
    assert bare.boxes.xyxy.round().tolist() in ([xyxy[0]], [xyxy[1]])


def test_empty_batches(views_store):
    cache = ye.open(views_store)
    for nothing in ([], torch.tensor([]), np.array([], int)):
        assert cache.dense(nothing)[32].shape == (0, 3, 3, 3, 8)
        assert [x.shape for x in cache.input_boxes(nothing, [])] == [(0,), (0,), (0, 4)]
    with pytest.raises(ye.UsageError, match="at least one sample"):
        ye.collate([])
    with pytest.raises(ye.UsageError, match="48 images cannot fill one of 25 on 2 ranks"):
        ye.BatchSampler(cache, 25, drop_last=True, rank=0, world_size=2)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_loop_that_counts_its_steps_gets_each_epoch(views_store, rank):
    counted, plain = (
        ye.BatchSampler(ye.open(views_store), 4, rank=rank, world_size=2) for _ in range(2)
    )
    for _ in range(3):
        assert list(islice(counted, len(counted))) == list(plain)
