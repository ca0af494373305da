"""Train a small detector from a store, with either encoder, and print its AP50.

python examples/train.py cache/voc-anchor-train.zarr cache/voc-anchor-val.zarr
"""

import math
import time
from collections.abc import Iterator
from itertools import chain, islice, repeat
from typing import Any

import click
import torch
from torch import Tensor, nn

import yolo_encode as ye

WIDTHS = {2: 16, 4: 24, 8: 48, 16: 64, 32: 96, 64: 96}


def conv_block(in_channels: int, out_channels: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


class Detector(nn.Module):
    """A plain backbone, a top-down path, and a head at each of the store's strides."""

    def __init__(self, recipe: ye.Recipe) -> None:
        super().__init__()
        grid = recipe.encoder.grid()
        self.levels, self.is_v1, self.outputs = grid.levels, grid.anchors is None, 5 + grid.classes
        self.down, self.up, self.heads = nn.ModuleDict(), nn.ModuleDict(), nn.ModuleDict()
        channels = 3
        for stride, width in WIDTHS.items():
            if stride <= max(32, *grid.strides):
                extra = [conv_block(width, width)] if stride >= 8 else []
                self.down[str(stride)] = nn.Sequential(conv_block(channels, width, 2), *extra)
                if stride > grid.strides[0]:
                    self.up[str(stride)] = nn.Conv2d(width, channels, 1)
                channels = width
        for level in grid.levels:
            width = WIDTHS[level.stride]
            last = nn.Conv2d(width, level.depth * self.outputs, 1)
            bias = torch.zeros(level.depth, self.outputs)
            bias[:, 0] = -4  # nearly every slot is empty
            bias[:, 3:5] = math.log(48) * self.is_v1  # v1 has no anchor to start from
            last.bias = nn.Parameter(bias.flatten())
            self.heads[str(level.stride)] = nn.Sequential(conv_block(width, width), last)

    def forward(self, images: Tensor) -> Any:
        """Return logits in the form that the store's loss and `decode_predictions` take."""
        x, features = (images / 255).contiguous(memory_format=torch.channels_last), {}
        for name, stage in self.down.items():
            x = features[int(name)] = stage(x)
        for name in reversed(list(self.up)):
            coarse = self.up[name](features[int(name)])
            finer = features[int(name) // 2]
            features[int(name) // 2] = finer + nn.functional.interpolate(coarse, finer.shape[2:])
        logits = {
            stride: self.heads[str(stride)](features[stride]).permute(0, 2, 3, 1)
            for stride in (level.stride for level in self.levels)
        }
        if self.is_v1:
            cells = logits[self.levels[0].stride].flatten(1, 2)
            return cells[..., :1], cells[..., 5:], cells[..., 1:5]
        return {stride: x.unflatten(-1, (-1, self.outputs)) for stride, x in logits.items()}


def batches(loader: ye.Loader, steps: int) -> Iterator[ye.Batch]:
    """Yield a batch for each step. The last quarter, and at least 100, are not augmented."""
    plain = min(max(steps // 4, 100), steps)
    yield from islice(chain.from_iterable(repeat(loader)), steps - plain)
    loader.augment = None
    yield from islice(chain.from_iterable(repeat(loader)), plain)


@torch.no_grad()
def ap50(model: Detector, loader: ye.Loader) -> float:
    model.eval()
    found: dict[int, ye.Detections] = {}
    for batch in loader:
        logits = model(batch.images)
        boxes = ye.decode_predictions(
            loader.cache, batch.indices, batch.views, logits, min_score=0.01
        )
        found.update(zip(batch.indices, boxes, strict=True))
    model.train()
    return ye.evaluate(loader.cache, found).ap50


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("train_store")
@click.argument("val_store")
@click.option("--steps", default=600, type=click.IntRange(1))
@click.option("--batch-size", default=8)
@click.option("--workers", default=0, help="Threads that load images. 0 is one for each core.")
@click.option("--augment/--no-augment", default=True, help="Mosaic, zoom, flips and colour.")
@click.option("--device", default="cuda" if torch.cuda.is_available() else "cpu")
@click.option("--save", help="Write the weights and their recipe to this file, for predict.py.")
def main(
    train_store: str,
    val_store: str,
    steps: int,
    batch_size: int,
    workers: int,
    augment: bool,
    device: str,
    save: str | None,
) -> None:
    torch.manual_seed(0)
    train = ye.Loader(train_store, batch_size, device=device, threads=workers or None)
    train.augment = ye.Augment() if augment else None
    first_view = ye.open(val_store).views[0]
    val = ye.Loader(ye.open(val_store, views=first_view), device=device, shuffle=False)
    if (val.cache.classes, val.cache.anchors) != (train.cache.classes, train.cache.anchors):
        raise click.UsageError(f"Build {val_store} with --like {train_store}.")
    if not WIDTHS.keys() >= set(train.cache.encoder.grid().strides):
        raise click.UsageError(f"This model has only the strides {list(WIDTHS)}.")
    model = Detector(train.cache.recipe).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    started = time.perf_counter()
    for step, batch in enumerate(batches(train, steps), start=1):
        logits = model(batch.images)
        if model.is_v1:
            loss = ye.v1_loss(logits[0], logits[1], logits[2], batch.rows)
        else:
            loss = ye.anchor_loss(logits, batch.rows)
        optimizer.zero_grad()
        torch.autograd.backward(loss.total)
        optimizer.param_groups[0]["lr"] = 4e-3 * min(step / 30, 1 - step / (steps + 1))
        optimizer.step()
        if step % max(steps // 4, 10) == 0 or step == steps:
            score, seconds = ap50(model, val), time.perf_counter() - started
            print(f"step {step}  {seconds:.0f} s  loss {loss.total.item():.2f}  AP50 {score:.3f}")
    if save:
        torch.save({"weights": model.state_dict(), "recipe": train.cache.recipe.to_json()}, save)


if __name__ == "__main__":
    main()
