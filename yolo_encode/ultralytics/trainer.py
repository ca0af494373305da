"""ultralytics' detection trainer, with training batches from the Loader."""

from copy import copy
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torch import distributed
from ultralytics import __version__
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.utils import LOGGER, RANK
from ultralytics.utils.torch_utils import torch_distributed_zero_first

from yolo_encode.store.cache import Cache
from yolo_encode.support.parallel import cores
from yolo_encode.training.loader import Loader
from yolo_encode.ultralytics.arguments import augment_from, check_arguments, refusal
from yolo_encode.ultralytics.caching import cache_dataset
from yolo_encode.ultralytics.loading import TrainingSet, TrainLoader
from yolo_encode.ultralytics.stores import exported, is_store, open_training_store, rewrite_yaml

# Without one of these, ultralytics would pass over this trainer's part in silence.
for _hook in ("get_dataset", "build_dataset", "get_dataloader", "_close_dataloader_mosaic"):
    if not hasattr(DetectionTrainer, _hook):
        raise ImportError(f"ultralytics {__version__} has no DetectionTrainer.{_hook}")


class Trainer(DetectionTrainer):  # type: ignore[misc]
    """Give it to `train()` as `trainer=Trainer`. Validation stays ultralytics' own."""

    args: Any

    def train(self) -> None:
        try:
            super().train()
        finally:  # a notebook keeps the traceback of a Ctrl-C, and with it the unfinished pass
            if isinstance(loader := getattr(self, "train_loader", None), TrainLoader):
                loader.close()

    def get_dataset(self) -> Any:
        """Check the arguments and read the YAML, whose splits may be stores."""
        check_arguments(self.args)
        path = Path(str(self.args.data))
        rewritten, store = rewrite_yaml(path, self.args.split)
        if rewritten != path:
            self.args.data = str(rewritten)
        data = super().get_dataset()
        if data["channels"] != 3:
            raise refusal(f"`channels: {data['channels']}` in the YAML")
        return data | {"train": store or data["train"]}  # ultralytics takes a URL for a path

    def build_dataset(self, img_path: Any, mode: str = "train", batch: int | None = None) -> Any:
        """Open a training store, or have ultralytics read the labels."""
        if isinstance(img_path, str) and is_store(img_path):
            if dataset := open_training_store(img_path, self.args):
                return dataset
            img_path = exported(img_path)
        return super().build_dataset(img_path, mode, batch)

    def build_loader(self, cache: Cache, **options: Any) -> Loader:
        """Make the Loader. A subclass may add options, such as `transform` and `weights`."""
        return Loader(cache, **options)

    def get_dataloader(
        self, dataset_path: Any, batch_size: int = 16, rank: int = 0, mode: str = "train"
    ) -> Any:
        if mode != "train":
            return super().get_dataloader(dataset_path, batch_size, rank, mode)
        args = self.args
        check_arguments(args)  # a callback may have changed them
        if RANK <= 0 and find_spec("albumentations") and not hasattr(args, "augmentations"):
            LOGGER.warning(
                "yolo-encode's Trainer leaves out the blur, grey and CLAHE that ultralytics gives "
                "1% of the images where albumentations is installed. augmentations=[] hides this."
            )
        with torch_distributed_zero_first(rank):
            self.args = copy(args)  # ultralytics is to read the labels, and prepare no images
            self.args.cache, self.args.augmentations = False, []
            try:
                dataset = self.build_dataset(dataset_path, mode, batch_size)
            finally:
                self.args = args
            if not isinstance(dataset, TrainingSet):
                dataset = cache_dataset(dataset, args, self.data["names"])

        world_size = distributed.get_world_size() if rank >= 0 and RANK >= 0 else 1
        options = {
            "batch_size": batch_size,
            "device": self.device,
            "augment": augment_from(args),
            "seed": args.seed,
            "indices": dataset.indices,
            "drop_last": bool(args.compile) and len(dataset) >= world_size * batch_size,
            "rank": RANK if world_size > 1 else 0,
            "world_size": world_size,
            "threads": max(1, min(args.workers, cores() // world_size)),
        }
        loader = self.build_loader(dataset.cache, **options)
        return TrainLoader(dataset, loader, options, epoch=lambda: getattr(self, "epoch", 0))
