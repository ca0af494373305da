"""A store and a Loader in the shape of ultralytics' training dataset and dataloader."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakSet

import torch
from torch.utils.data import DistributedSampler

from yolo_encode.store.cache import Cache
from yolo_encode.training.batch import Batch
from yolo_encode.training.loader import Loader


@dataclass(slots=True)  # so that a callback that sets `transforms` gets an error
class TrainingSet:
    """The images to train on. ultralytics plots and counts `labels`, which has a dict for each."""

    cache: Cache
    indices: list[int] = field(repr=False)
    labels: list[dict[str, Any]] = field(repr=False)
    class_map: list[int] | None = None  # the class to train for each of the store's, or -1
    mosaic: bool = True

    def __len__(self) -> int:
        return len(self.indices)

    def close_mosaic(self, hyp: Any) -> None:
        self.mosaic = False


class TrainLoader:
    """Yields a Loader's batches as ultralytics' dicts, for the epoch that the trainer is in."""

    def __init__(
        self, dataset: Any, loader: Loader, options: dict[str, Any], epoch: Callable[[], int]
    ) -> None:
        self.dataset, self.loader, self._epoch = dataset, loader, epoch
        self.batch_size, self.drop_last = options["batch_size"], options["drop_last"]
        self.num_workers = options["threads"]
        # ultralytics asks this for a rank's number of images. The Loader draws their order.
        self.sampler: Any = DistributedSampler(dataset, options["world_size"], options["rank"])
        self._passes: WeakSet[Generator[dict[str, Any]]] = WeakSet()

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Generator[dict[str, Any]]:
        self._passes.add(batches := self._batches())
        return batches

    def close(self) -> None:
        """End the threads of any unfinished pass."""
        for batches in list(self._passes):
            batches.close()

    def reset(self) -> None:
        """Do nothing: a pass makes no batch before it starts, so none has old settings."""

    def _batches(self) -> Generator[dict[str, Any]]:
        if not self.dataset.mosaic and self.loader.augment:
            self.loader.augment = replace(self.loader.augment, mosaic=0, mixup=0)
        self.loader.set_epoch(self._epoch())
        with closing(iter(self.loader)) as batches:
            yield from map(self._as_dict, batches)

    def _as_dict(self, batch: Batch) -> dict[str, Any]:
        image, label, xyxy = batch.boxes
        if self.dataset.class_map:
            label = label.new_tensor(self.dataset.class_map)[label]
            image, label, xyxy = (column[label >= 0] for column in (image, label, xyxy))
        low, high = (xyxy / batch.images.shape[-1]).chunk(2, dim=1)
        return {
            "img": batch.images,
            "batch_idx": image.float(),
            "cls": label.float()[:, None],
            "bboxes": torch.cat([(low + high) / 2, high - low], dim=1),
            "im_file": [self.dataset.cache.file_names[int(index)] for index in batch.indices],
        }
