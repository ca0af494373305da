"""Painted datasets, and a `train()` that records every batch that reaches the loss."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from ultralytics import YOLO
from ultralytics.utils.loss import v8DetectionLoss

from yolo_encode.ultralytics import Trainer

NAMES = ["red", "green", "blue"]  # each class is painted in its colour, on dark grey
SIZE = 96
QUICK = {"imgsz": SIZE, "epochs": 1, "batch": 4, "device": "cpu", "plots": False, "val": False}
NO_AUGMENTATION = dict.fromkeys(["hsv_h", "hsv_s", "hsv_v", "translate", "scale", "fliplr"], 0.0)
NO_AUGMENTATION["mosaic"] = 0.0


def paint(folder, count, seed=0, suffix=".jpg"):
    """Write images that have one rectangle of each class, apart from each other and the edges."""
    rng, labels = np.random.default_rng(seed), folder.parents[1] / "labels" / folder.name
    folder.mkdir(parents=True), labels.mkdir(parents=True)
    for number in range(count):
        width, height = [(192, 144), (144, 192), (160, 160), (384, 240)][number % 4]
        image, lines = np.full((height, width, 3), 60, np.uint8), []
        for label, cell in enumerate(rng.permutation(4)[:3]):
            corners = (rng.uniform(0.06, 0.14, 4) * [1, 1, -1, -1] + [0, 0, 0.5, 0.5]).reshape(2, 2)
            low, high = ((corners + np.array(divmod(cell, 2)) / 2) * [width, height]).astype(int)
            image[low[1] : high[1], low[0] : high[0]] = 30 + 190 * np.eye(3)[label]
            box = np.concatenate([(low + high) / 2, high - low]) / [width, height, width, height]
            lines.append(" ".join(map(str, [label, *box])))
        Image.fromarray(image).save(folder / f"{number:02}{suffix}", quality=95, subsampling=0)
        (labels / f"{number:02}.txt").write_text("\n".join(lines))


def painted_dataset(root, count=12, **options):
    paint(root / "images/train", count, **options)
    paint(root / "images/val", 2, seed=1)
    (root / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: {NAMES}\n")
    return root / "data.yaml"


def recording(batches):
    """Patch ultralytics' loss so that it adds each training batch to the list."""
    original = v8DetectionLoss.__call__

    def record(loss, predictions, batch):
        if torch.is_grad_enabled():
            batches.append(batch)
        return original(loss, predictions, batch)

    return patch.object(v8DetectionLoss, "__call__", record)


def train(data, model=None, trainer=Trainer, **arguments):
    """Call the real `train()`, and return the model and the batches."""
    model, batches = model or YOLO("yolo11n.yaml"), []
    with recording(batches):
        model.train(
            data=str(data),
            trainer=trainer,
            project=str(Path("runs").absolute()),
            **QUICK | arguments,
        )
    return model, batches


def make_trainer(data, trainer=Trainer, **arguments):
    """Make a trainer that is ready to give its dataloaders, which is quicker than training."""
    given = {"model": "yolo11n.yaml", "data": str(data), "project": str(Path("runs").absolute())}
    made = trainer(overrides=given | QUICK | arguments)
    made.model = torch.nn.Module()
    made.model.stride = torch.tensor([32])
    return made


def train_loader(data, **arguments):
    trainer = make_trainer(data, **arguments)
    return trainer.get_dataloader(trainer.data["train"], trainer.args.batch, rank=-1)


def epoch(data, **arguments):
    return list(train_loader(data, **arguments))


def stems(batches):
    return sorted(Path(file).stem for batch in batches for file in batch["im_file"])


def colour_masks(images):
    """Find each class's pixels, as `[B, 3, H, W]`, whatever the gains of hue and brightness."""
    images = images.float()
    chroma = images - images.amin(1, keepdim=True)
    is_strong = chroma > chroma.amax((1, 2, 3), keepdim=True) / 2  # JPEG blurs colours at edges
    return is_strong & (images > 1.1 * images.amin(1, keepdim=True))


def check_boxes(batches, colours=(0, 1, 2), min_fill=0.95, max_unboxed=0.05):
    """Assert that each box is filled by its class's colour, and that the boxes cover all colour."""
    checked = unboxed_pixels = pixels = 0
    for batch in batches:
        assert batch["batch_idx"].equal(batch["batch_idx"].sort().values)
        masks = colour_masks(batch["img"])[:, list(colours)]
        side, unboxed = masks.shape[-1], masks.clone()
        for image, label, box in zip(
            batch["batch_idx"], batch["cls"], batch["bboxes"], strict=True
        ):
            corners = torch.cat([box[:2] - box[2:] / 2, box[:2] + box[2:] / 2]) * side
            assert -0.01 <= corners.min() <= corners.max() <= side + 0.01
            x1, y1, x2, y2 = corners.round().int().tolist()
            inside = masks[int(image), int(label), y1 + 1 : y2 - 1, x1 + 1 : x2 - 1]
            assert not inside.numel() or inside.float().mean() >= min_fill
            unboxed[int(image), int(label), max(y1 - 2, 0) : y2 + 2, max(x1 - 2, 0) : x2 + 2] = (
                False
            )
            checked += 1
        unboxed_pixels, pixels = unboxed_pixels + unboxed.sum(), pixels + masks.sum()
    assert unboxed_pixels <= max_unboxed * pixels  # the slivers that a cut leaves have no box
    assert checked >= len(batches) > 0
