"""Draw the sample pictures and write their labels, as VOC, as COCO and as YOLO text.

Run `python sample_data/draw.py`. The labels are the coordinates that the shapes were drawn at.
"""

import json
import random
from dataclasses import dataclass
from pathlib import Path

from lxml import etree
from lxml.builder import E
from PIL import Image, ImageDraw

CLASSES = ["ball", "house", "tree"]
SIZES = [(320, 240), (240, 320), (384, 216), (256, 256), (300, 200)]
SPLITS = {"train": range(48), "val": range(48, 60)}


@dataclass
class Thing:
    name: str
    x: int
    y: int
    w: int
    h: int
    difficult: bool = False
    crowd: bool = False

    def touches(self, other: "Thing") -> bool:
        across = self.x < other.x + other.w and other.x < self.x + self.w
        return across and self.y < other.y + other.h and other.y < self.y + self.h


def scene(number: int, rng: random.Random, width: int, height: int) -> list[Thing]:
    if number == 3:
        return []
    things = {
        0: [Thing("house", 112, 80, 100, 100), Thing("ball", 146, 114, 32, 32)],  # one centre
        1: [Thing("tree", 20, 150, 20, 36, difficult=True)],
        2: [Thing("ball", 20, 160, 108, 36, crowd=True)],
    }.get(number, [])
    for _ in range(rng.randint(3, 7)):
        name, w = rng.choice(CLASSES), rng.randint(28, 84)
        tallness = {"ball": 1, "house": rng.uniform(0.8, 1.1), "tree": rng.uniform(1.3, 1.8)}
        h = round(w * tallness[name])
        new = Thing(name, rng.randint(0, width - w), rng.randint(0, height - h), w, h)
        if not any(new.touches(old) for old in things):
            things.append(new)
    return things


def shade(rng: random.Random, *colour: int) -> tuple[int, ...]:
    return tuple(channel + rng.randint(-25, 25) for channel in colour)


def paint(pen: ImageDraw.ImageDraw, thing: Thing, rng: random.Random) -> None:
    def at(*shares: float) -> list[tuple[float, float]]:
        pairs = zip(shares[::2], shares[1::2], strict=True)
        return [(thing.x + u * (thing.w - 1), thing.y + v * (thing.h - 1)) for u, v in pairs]

    if thing.crowd:
        for step in range(12):
            u, v = step % 6 / 6, step // 6 / 2
            pen.ellipse(at(u, v, u + 1 / 6, v + 1 / 2), shade(rng, 220, 70, 60))
    elif thing.name == "ball":
        pen.ellipse(at(0, 0, 1, 1), shade(rng, *rng.choice([(220, 70, 60), (60, 80, 200)])))
        pen.ellipse(at(0.2, 0.2, 0.4, 0.4), "white")
    elif thing.name == "house":
        pen.rectangle(at(0.08, 0.4, 0.92, 1), shade(rng, 228, 210, 160))
        pen.polygon(at(0, 0.4, 0.5, 0, 1, 0.4), shade(rng, 140, 60, 45))
        pen.rectangle(at(0.2, 0.65, 0.38, 1), shade(rng, 80, 55, 40))
    else:
        pen.rectangle(at(0.42, 0.75, 0.58, 1), shade(rng, 95, 65, 40))
        leaves = (150, 180, 170) if thing.difficult else shade(rng, 35, 100, 50)  # in the mist
        pen.polygon(at(0, 0.8, 0.5, 0, 1, 0.8), leaves)


def picture(things: list[Thing], rng: random.Random, width: int, height: int) -> Image.Image:
    image = Image.new("RGB", (width, height), shade(rng, 170, 205, 228))
    pen = ImageDraw.Draw(image)
    pen.rectangle((0, height * rng.uniform(0.25, 0.5), width, height), shade(rng, 150, 195, 120))
    for thing in things:
        paint(pen, thing, rng)
    return image


def voc_xml(file_name: str, size: tuple[int, int], things: list[Thing]) -> bytes:
    def numbers(tag: str, **values: int) -> etree._Element:
        return E(tag, *(E(name, str(value)) for name, value in values.items()))

    objects = [
        E.object(
            E.name(t.name),
            E.difficult(str(int(t.difficult or t.crowd))),  # VOC has no crowds
            numbers("bndbox", xmin=t.x + 1, ymin=t.y + 1, xmax=t.x + t.w, ymax=t.y + t.h),
        )
        for t in things
    ]
    header = [E.filename(file_name), numbers("size", width=size[0], height=size[1], depth=3)]
    return etree.tostring(E.annotation(*header, *objects), pretty_print=True)


def yolo_text(width: int, height: int, things: list[Thing]) -> str:
    """YOLO text cannot mark a box as difficult or a crowd, so it leaves those out.

    The fractions are not rounded, which would move a centre that lies on a cell's edge.
    """
    return "".join(
        f"{CLASSES.index(t.name)} {(t.x + t.w / 2) / width} {(t.y + t.h / 2) / height} "
        f"{t.w / width} {t.h / height}\n"
        for t in things
        if not (t.difficult or t.crowd)
    )


def main(root: Path) -> None:
    rng = random.Random(7)
    for folder in ("images", "voc/Annotations", "voc/ImageSets/Main", "coco", "labels", "yolo"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    described = [f"{split}: {split}.txt" for split in SPLITS] + [f"names: [{', '.join(CLASSES)}]"]
    (root / "yolo/data.yaml").write_text("\n".join(described) + "\n")
    for split, numbers in SPLITS.items():
        images: list[dict[str, object]] = []
        annotations: list[dict[str, object]] = []
        for number in numbers:
            (width, height), name = SIZES[number % len(SIZES)], f"scene{number:02}"
            things = scene(number, rng, width, height)
            picture(things, rng, width, height).save(root / f"images/{name}.png", optimize=True)
            xml = voc_xml(f"{name}.png", (width, height), things)
            (root / f"voc/Annotations/{name}.xml").write_bytes(xml)
            (root / f"labels/{name}.txt").write_text(yolo_text(width, height, things))
            images.append(
                {"id": number, "file_name": f"{name}.png", "width": width, "height": height}
            )
            annotations += [
                {
                    "id": 100 * number + place,
                    "image_id": number,
                    "category_id": CLASSES.index(t.name) + 1,
                    "bbox": [t.x, t.y, t.w, t.h],
                    "area": t.w * t.h,
                    "iscrowd": int(t.crowd),
                    **({"ignore": 1} if t.difficult else {}),
                }
                for place, t in enumerate(things, 1)
            ]
        listed = "".join(f"scene{number:02}\n" for number in numbers)
        (root / f"voc/ImageSets/Main/{split}.txt").write_text(listed)
        # In a list, `./` is the list's own folder.
        listed = "".join(f"./../images/scene{number:02}.png\n" for number in numbers)
        (root / f"yolo/{split}.txt").write_text(listed)
        categories = [{"id": label, "name": name} for label, name in enumerate(CLASSES, 1)]
        document = {"images": images, "annotations": annotations, "categories": categories}
        (root / f"coco/{split}.json").write_text(json.dumps(document) + "\n")


if __name__ == "__main__":
    main(Path(__file__).parent)
