"""Batches under Lightning, torch.distributed and accelerate."""

import json
import multiprocessing
import os
from itertools import islice

import lightning
import pytest
import torch
from torch import distributed
from torch.utils.data import DataLoader

import yolo_encode as ye

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def loader_of(kind, store):
    if kind == "Loader":
        return ye.Loader(store, 4, augment=ye.Augment(), indices=range(8))
    dataset = ye.Dataset(store)
    sampler = ye.BatchSampler(dataset, 4, indices=range(8))
    return DataLoader(dataset, batch_sampler=sampler, collate_fn=ye.collate)


def contents(batch):
    columns = (batch.rows.table, *batch.boxes, batch.images.sum(dim=(1, 2, 3)))
    return [batch.indices, batch.views, *(column.tolist() for column in columns)]


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.zeros(())), []

    def training_step(self, batch):
        self.seen.append(contents(batch))
        logits = {s: self.weight.expand(x.shape) for s, x in batch.dense().items()}
        loss = ye.anchor_loss(logits, batch.rows).total
        self.log("loss", loss, on_epoch=True)  # needs the batch's size
        return loss

    def validation_step(self, batch):
        self.log("index", sum(batch.indices) / len(batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1e-6)


def trainer(epochs, folder, **options):
    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    return lightning.Trainer(
        max_epochs=epochs, accelerator="cpu", default_root_dir=folder, **quiet, **options
    )


@pytest.mark.parametrize("kind", ["Loader", "DataLoader"])
@pytest.mark.parametrize("precision", ["bf16-true", "16-true", "bf16-mixed", "64-true"])
def test_lightning_gets_each_epoch_unspoiled(views_store, tmp_path, kind, precision):
    model, plain = Recorder(), loader_of(kind, views_store)
    trainer(2, tmp_path, precision=precision).fit(model, loader_of(kind, views_store))
    assert model.seen == [contents(batch) for _ in range(2) for batch in plain]
    assert model.seen[:2] != model.seen[2:]
    assert model.weight < 0


@pytest.mark.parametrize("kind", ["Loader", "DataLoader"])
def test_lightning_resumes_at_the_next_epoch(views_store, tmp_path, kind):
    first, model, plain = trainer(1, tmp_path), Recorder(), loader_of(kind, views_store)
    first.fit(Recorder(), loader_of(kind, views_store))
    first.save_checkpoint(tmp_path / "saved")
    trainer(3, tmp_path).fit(model, loader_of(kind, views_store), ckpt_path=tmp_path / "saved")
    assert model.seen == [contents(batch) for _ in range(3) for batch in plain][2:]


def test_lightning_weighs_a_last_smaller_batch_rightly(views_store, tmp_path):
    loader = ye.Loader(views_store, 4, indices=[0, 0, 0, 0, 10], shuffle=False)
    assert trainer(1, tmp_path).validate(Recorder(), loader, verbose=False) == [{"index": 2}]


def on_two_ranks(work, store, folder):
    """Return what `work(store, join)` returns in each of two processes. `join` starts the rank."""

    def run(rank):
        def join():
            variables = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}
            os.environ.update({name: str(value) for name, value in variables.items()})
            os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
            distributed.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=2)
            return rank

        torch.set_num_threads(1)  # the parent's OpenMP threads are gone
        (folder / f"{rank}.json").write_text(json.dumps(work(store, join)))
        distributed.destroy_process_group()

    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=run, args=(rank,)) for rank in (0, 1)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(120)
        process.kill()
    assert [process.exitcode for process in ranks] == [0, 0]
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in (0, 1)]


def epoch_in_step(loader):
    """Return an epoch's indices, once each step has had the same shape on both ranks."""
    seen = []
    for batch in loader:
        shapes = [None, None]
        distributed.all_gather_object(shapes, batch.images.shape)
        assert shapes[0] == shapes[1]
        seen += batch.indices
    return seen


def test_two_real_ranks_share_an_epoch(views_store, tmp_path):
    def work(store, join):
        # As under Lightning, the loader is made before the process knows its rank.
        loader = ye.Loader(store, 5, augment=ye.Augment(), indices=range(21))
        join()
        seen, sampler = epoch_in_step(loader), ye.BatchSampler(loader.cache, 5, indices=range(21))
        assert seen == [index for keys in sampler for index, _ in keys]
        return seen

    first, second = on_two_ranks(work, views_store, tmp_path)
    assert (len(first), len(second)) == (11, 11)
    assert {*first, *second} == set(range(21))


@pytest.mark.parametrize(("workers", "batches"), [(None, 1), (None, 3), (1, 1)])
def test_one_ranks_peek_loses_no_image(views_store, tmp_path, workers, batches):
    def work(store, join):
        rank, loader = join(), ye.Loader(store, 4)
        if workers:
            options = {"collate_fn": ye.collate, "num_workers": workers}
            loader = DataLoader(ye.Dataset(store), batch_sampler=loader.batch_sampler, **options)
        if rank == 0:
            list(islice(loader, batches))
        return [epoch_in_step(loader) for _ in range(2)]

    first, second = on_two_ranks(work, views_store, tmp_path)
    assert [sorted(a + b) for a, b in zip(first, second, strict=True)] == [[*range(48)]] * 2
    assert set(first[0]) != set(first[1])


@pytest.mark.parametrize("kind", ["Loader", "prepared", "unprepared"])
def test_accelerate_shards_an_epoch_once(views_store, tmp_path, kind):
    from accelerate import Accelerator

    def work(store, join):
        join()
        accelerator, loader = Accelerator(cpu=True), ye.Loader(store, 5, indices=range(45))
        assert accelerator.num_processes == 2
        if kind != "Loader":
            sampler = loader.batch_sampler
            loader = DataLoader(ye.Dataset(store), batch_sampler=sampler, collate_fn=ye.collate)
        if kind != "unprepared":
            loader = accelerator.prepare(loader)
        assert len(loader) == 5
        return [epoch_in_step(loader) for _ in range(2)]

    first, second = on_two_ranks(work, views_store, tmp_path)
    for a, b in zip(first, second, strict=True):
        assert (len(a), len(b), {*a, *b}) == (23, 23, set(range(45)))
    assert set(first[0]) != set(first[1])
