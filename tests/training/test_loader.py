"""The Loader's epochs, threads and memory."""

import gc
import itertools
import pickle
import signal
import threading
import tracemalloc

import numpy as np
import pytest
import torch
from torch.utils.data import RandomSampler

import yolo_encode as ye
from tests.helpers import build, coco_file, image, write_image
from yolo_encode.training import loader as loader_module
from yolo_encode.training.prefetching import THREAD_NAME

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def contents(loader):
    return [
        (batch.indices, batch.views, *(x.cpu().numpy().tobytes() for x in tensors))
        for batch in loader
        for tensors in [(batch.images, batch.rows.table, batch.boxes.xyxy)]
    ]


def augmenting(store, **options):
    defaults = {"augment": ye.Augment(mixup=0.2), "indices": range(12), "device": DEVICE}
    return ye.Loader(store, 5, **defaults | options)


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith(THREAD_NAME)]


def test_without_augment_it_gives_what_the_dataset_does(views_store):
    dataset, loader = ye.Dataset(views_store), ye.Loader(views_store, 20, seed=3, device=DEVICE)
    assert len(loader) == 3
    for batch, keys in zip(loader, ye.BatchSampler(dataset, 20, seed=3), strict=True):
        expected = ye.collate([dataset[key] for key in keys]).to(DEVICE)
        assert contents([batch]) == contents([expected])
        assert batch.images.is_contiguous()


def test_batches_depend_only_on_the_seed_the_epoch_and_the_rank(views_store):
    loader = augmenting(views_store, threads=1)
    epochs = [contents(loader) for _ in range(3)]
    assert epochs[0] != epochs[1] != epochs[2]
    assert epochs[0] != contents(augmenting(views_store, seed=1))
    resumed = pickle.loads(pickle.dumps(augmenting(views_store, threads=7)))
    resumed.set_epoch(1)
    assert [contents(resumed), contents(resumed)] == epochs[1:]

    ranks = [augmenting(views_store, indices=[0, 0], rank=rank, world_size=2) for rank in (0, 1)]
    first, second = (next(iter(rank)) for rank in ranks)
    assert first.images.shape == second.images.shape
    assert not first.images.equal(second.images)


def test_augment_can_change_between_epochs(views_store):
    loader, plain = augmenting(views_store), augmenting(views_store, augment=None)
    assert contents(loader) != contents(plain)
    loader.augment = None
    assert contents(loader) == contents(plain)


def test_a_setting_is_changed_or_refused(views_store):
    loader = ye.Loader(views_store, 16, drop_last=True)
    loader.batch_size = 20
    assert (len(loader), [len(batch) for batch in loader]) == (2, [20, 20])
    for name, value in [("batch_size", 49), ("shuffle", False), ("seed", 1), ("device", "gpu")]:
        with pytest.raises(ye.UsageError, match=name):
            setattr(loader, name, value)
    assert repr(loader) == f"<Loader of {views_store}: 48 images in batches of 20, on cpu>"
    loader.batch_sampler.batch_size = 24
    assert [len(batch) for batch in loader] == [24, 24]


@pytest.mark.parametrize("kind", [ye.Loader, ye.Dataset])
def test_several_stores_are_refused(views_store, kind):
    with pytest.raises(ye.UsageError, match=r"one store.*not a list"):
        kind([views_store, views_store])


def test_a_peek_changes_nothing_but_no_loop_is_stuck_on_one_batch(views_store):
    loader, fresh = augmenting(views_store), augmenting(views_store)
    next(iter(loader))
    assert contents(loader) == contents(fresh)
    assert contents(itertools.islice(loader, 2)) == contents(fresh)[:2]  # that was an epoch
    assert contents(loader) == contents(fresh)
    assert len({tuple(next(iter(loader)).indices) for _ in range(5)}) == 4


def test_rows_are_encoded_only_for_a_loop_that_uses_them(views_store, monkeypatch):
    threads, encode = [], loader_module.encode

    def recording(*arguments):
        threads.append(threading.current_thread())
        return encode(*arguments)

    monkeypatch.setattr(loader_module, "encode", recording)
    loader = augmenting(views_store, indices=None, threads=1)
    unused = [batch.to("cpu") for batch in loader]
    assert not threads
    loader.set_epoch(0)
    used = contents(loader)
    assert (threads[0], len(threads)) == (threading.main_thread(), 10)
    assert threads.count(threading.main_thread()) <= 4  # the rest were encoded ahead
    assert contents(unused) == used
    loader.set_epoch(0)
    (batch := next(iter(loader))).boxes.xyxy.zero_()
    assert batch.rows.table.cpu().equal(unused[0].rows.table)


def test_what_is_kept_of_a_batch_is_never_overwritten(views_store):
    kept = [
        (part := batch.images[1].cpu().numpy(), part.copy())
        for batch in augmenting(views_store, indices=None)
    ]
    assert all(np.array_equal(part, copy) for part, copy in kept)


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
def test_a_gpu_that_lags_behind_still_reads_each_batch(views_store):
    square, copies = torch.ones(8192, 8192, device="cuda"), []
    for batch in augmenting(views_store, indices=None):
        square @ square  # the host runs ahead, and frees this batch before the GPU reads it
        copies.append(batch.images.clone())
    expected = [batch.images.cpu() for batch in augmenting(views_store, indices=None)]
    assert all(copy.cpu().equal(images) for copy, images in zip(copies, expected, strict=True))


def test_a_subset_in_order(views_store):
    loader = ye.Loader(views_store, 2, indices=torch.tensor([7, -1, 7]), shuffle=False)
    assert [batch.indices for batch in loader] == [[7, 47], [7]]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"indices": []}, ye.UsageError, "no images"),
        ({"indices": [48]}, IndexError, "no image 48"),
        ({"indices": [True, False]}, ye.UsageError, "mask"),
        ({"batch_size": 49, "drop_last": True}, ye.UsageError, "drop_last leaves no batch"),
        ({"batch_size": 0.5}, ye.UsageError, "batch_size"),
        ({"seed": -1}, ye.UsageError, "seed"),
        ({"threads": 0}, ye.UsageError, "threads"),
        ({"rank": 2, "world_size": 2}, ye.UsageError, "rank"),
        ({"augment": True}, ye.UsageError, "Augment"),
        ({"transform": "flip"}, ye.UsageError, "transform is a function"),
        ({"indices": RandomSampler(range(48))}, ye.UsageError, "weights="),
        ({"weights": [1] * 47}, ye.UsageError, "each of the 48 images"),
        ({"weights": [-1] + [1] * 47}, ye.UsageError, "from 0"),
        ({"weights": [np.nan] + [1] * 47}, ye.UsageError, "finite"),
        ({"weights": [0] + [1] * 47, "indices": [0]}, ye.UsageError, "above 0"),
        ({"device": "gpu"}, ye.UsageError, "'gpu'"),
        ({"device": "cuda:99"}, ye.DeviceError, "cuda:99"),
    ],
)
def test_wrong_arguments_are_refused_at_once(views_store, options, error, words):
    with pytest.raises(error, match=words):
        ye.Loader(views_store, **options)


def test_leaving_early_or_ctrl_c_ends_the_threads(views_store, request):
    # A background job starts with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    loader = augmenting(views_store, indices=None)
    for _ in loader:
        assert our_threads()
        break
    assert not our_threads()
    calls = itertools.count()

    def interrupt(*sample):
        if next(calls) == 40:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return sample

    with pytest.raises(KeyboardInterrupt):
        for _ in augmenting(views_store, indices=[0] * 100_000, transform=interrupt):
            pass
    # One that was being started at that moment ends by itself.
    for thread in our_threads():
        thread.join()
    assert not our_threads()
    assert sum(len(batch) for batch in loader) == 48


@pytest.mark.parametrize("augment", [None, ye.Augment()])
def test_a_bad_image_is_named_and_ends_the_threads(tmp_path, out, augment):
    for number in range(9):
        write_image(tmp_path / f"{number}.jpg", (100, 80))
    images = [image(id=number, file_name=f"{number}.jpg") for number in range(9)]
    build(coco_file(tmp_path / "a.json", images=images), out, size=32)
    (tmp_path / "5.jpg").write_text("no image")
    seen = []
    with pytest.raises(ye.InputError, match=r"5\.jpg"):
        for batch in ye.Loader(out, 2, shuffle=False, augment=augment, device=DEVICE):
            seen += batch.indices
    assert seen == [0, 1, 2, 3]
    assert not our_threads()


def test_memory_is_bounded_and_does_not_grow(views_store, monkeypatch):
    monkeypatch.setattr(loader_module, "MAX_POOL_IMAGES", 8)
    cache = ye.open(views_store, views="160x128")
    loader = ye.Loader(cache, 4, augment=ye.Augment(), threads=2, indices=[*range(48)] * 2)
    next(iter(loader))  # imports and tables
    gc.disable()  # a batch must be freed by counting references alone
    tracemalloc.start()
    try:
        for _ in range(2):
            assert sum(len(batch) for batch in loader) == 96
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    one_batch = 4 * 3 * 160 * 128
    assert held < one_batch
    assert peak < 24 * one_batch + 8 * 3 * 300 * 200  # an epoch's batches, and the pool


def test_an_augmented_batch_is_not_decoded_to_source_pixels(views_store):
    cache, colour = ye.open(views_store), ye.Augment(mosaic=0, scale=0, shift=0, flip=0)
    moved, recoloured = (next(iter(augmenting(cache, augment=x))) for x in (ye.Augment(), colour))
    for batch in (moved, pickle.loads(pickle.dumps(moved.to("cpu")))):
        with pytest.raises(ye.UsageError, match="augmented"):
            ye.decode_predictions(cache, batch.indices, batch.views, batch.dense())
        for indices in (batch.indices, list(batch.indices), tuple(batch.indices[:])):
            with pytest.raises(ye.UsageError, match="augmented"):
                ye.decode_targets(cache, indices, targets=batch.rows)
        with pytest.raises(ye.UsageError, match="augmented"):
            ye.decode_targets(cache, np.array(batch.indices), batch.views[0], batch.rows)
        with pytest.raises(ye.UsageError, match="augmented"):
            batch.to_source(batch.targets())
    found = ye.decode_targets(cache, recoloured.indices, recoloured.views, recoloured.rows)
    for ours, stored in zip(found, ye.decode_targets(cache, recoloured.indices), strict=True):
        assert torch.allclose(ours.boxes.sort(dim=0)[0], stored.boxes.sort(dim=0)[0], atol=0.01)
