"""Paint large scenes with small objects, as a YOLO dataset in FOLDER.

The labels are the coordinates that the shapes were drawn at.
"""

import random
from pathlib import Path

import click
from draw import CLASSES, Thing, paint, shade
from PIL import Image, ImageDraw

PIXELS_PER_OBJECT = 20_000


def scene(rng: random.Random, width: int, height: int) -> tuple[Image.Image, list[Thing]]:
    """Paint fields, with objects of 12 to 28 px that do not touch."""
    image = Image.new("RGB", (width, height), shade(rng, 150, 195, 120))
    pen, things = ImageDraw.Draw(image), list[Thing]()
    for _ in range(12):
        corners = [(rng.randrange(width), rng.randrange(height)) for _ in range(3)]
        pen.polygon(corners, shade(rng, 155, 190, 125))
    for _ in range(width * height // PIXELS_PER_OBJECT):
        name, w = rng.choice(CLASSES), rng.randint(12, 20)
        h = round(w * 1.4) if name == "tree" else w
        new = Thing(name, rng.randint(0, width - w), rng.randint(0, height - h), w, h)
        if not any(new.touches(old) for old in things):
            things.append(new)
            paint(pen, new, rng)
    return image, things


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("folder", type=Path)
@click.option("--width", default=1200, help="The height is three quarters of it.")
@click.option("--count", default=8, help="Scenes to train on. Half as many more are to score.")
def main(folder: Path, width: int, count: int) -> None:
    rng, height = random.Random(0), width * 3 // 4
    for split, scenes in [("train", count), ("val", count // 2)]:
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True, exist_ok=True)
        for number in range(scenes):
            image, things = scene(rng, width, height)
            image.save(folder / f"images/{split}/{number}.jpg", quality=90)
            lines = (
                f"{CLASSES.index(t.name)} {(t.x + t.w / 2) / width} {(t.y + t.h / 2) / height} "
                f"{t.w / width} {t.h / height}\n"
                for t in things
            )
            (folder / f"labels/{split}/{number}.txt").write_text("".join(lines))
    names = ", ".join(CLASSES)
    (folder / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: [{names}]\n")


if __name__ == "__main__":
    main()
