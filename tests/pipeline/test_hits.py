"""Random edits between runs: each run must end as a build into a new folder does."""

import errno
import json
import os
import random
import shutil

import pytest

import yolo_encode as ye
from tests.helpers import (
    annotation,
    coco_file,
    image,
    tree,
    voc_object,
    voc_xml,
    write,
    write_image,
)

NAMES = "abcd"
FOLDERS = {
    "coco": ["val", "images", "."],
    "voc": ["voc/JPEGImages", "voc/images", "voc/Annotations"],
    "yolo": ["yolo/images"],
}
OPTIONS = ["skip_bad", "sizes_from_images", "store_images", "allow_overlap", "flip", "like"]


class World:
    """A validation set in one format, the training store beside it, and a run's options."""

    def __init__(self, root, source_format, rng):
        self.root, self.format, self.rng = root, source_format, rng
        self.source = root / {"coco": "val.json", "voc": "voc", "yolo": "yolo"}[source_format]
        self.options = {"like": root / "train.zarr", "skip_bad": True}
        self.labels = {name: {"x": 5, "width": 40, "written": name} for name in NAMES}
        self.write_labels()
        for name in NAMES:
            self.paint(root / FOLDERS[source_format][0] / f"{name}.png")
        self.rebuild_training_store()

    def paint(self, path, size=(40, 30)):
        path.unlink(missing_ok=True)
        write_image(path, size, colour=tuple(self.rng.randbytes(3)))

    def some_file(self):
        folder = self.rng.choice(FOLDERS[self.format][:1] + FOLDERS[self.format])
        (self.root / folder).mkdir(parents=True, exist_ok=True)
        return self.root / folder / f"{self.rng.choice(NAMES)}.png"

    def write_labels(self):
        images, boxes = [], []
        for i, (name, label) in enumerate(self.labels.items()):
            x, width, written = label["x"], label["width"], f"{label['written']}.png"
            images.append(image(id=i, file_name=written, width=width, height=30))
            boxes.append(annotation(id=i, image_id=i, bbox=[x, 5, 20, 20]))
            if self.format == "voc":
                box, more = (
                    voc_object(box=(x + 1, 6, x + 20, 25)),
                    f"<filename>{written}</filename>",
                )
                xml = voc_xml(box, size=(width, 30), more=more)
                write(self.source / f"Annotations/{name}.xml", xml)
            elif self.format == "yolo":
                write(self.source / f"labels/{name}.txt", f"0 {(x + 10) / 40} 0.5 0.5 0.5")
        if self.format == "coco":
            coco_file(self.source, boxes, images)

    def edit_a_label(self):
        key, values = self.rng.choice([("x", [5, 6]), ("width", [0, 40]), ("written", NAMES)])
        self.labels[self.rng.choice(NAMES)][key] = self.rng.choice(values)
        self.write_labels()

    def paint_an_image(self):
        self.paint(self.some_file(), self.rng.choice([(40, 30), (40, 30), (80, 60), (30, 40)]))

    def remove_an_image(self):
        self.some_file().unlink(missing_ok=True)

    def change_a_suffix(self):
        if (path := self.some_file()).exists():
            path.rename(path.with_suffix(".PNG"))

    def move_the_images(self):
        old, new = (self.root / self.rng.choice(FOLDERS[self.format]) for _ in range(2))
        new.mkdir(parents=True, exist_ok=True)
        for path in sorted(old.glob("*.png")):
            path.rename(new / path.name)

    def leak_an_image(self):
        (path := self.some_file()).unlink(missing_ok=True)
        training = self.root / "train/t.png"
        path.symlink_to(training) if self.rng.random() < 0.5 else shutil.copy(training, path)

    def paint_the_training_image(self):
        if (path := self.some_file()).exists() and not path.is_symlink():
            shutil.copy(path, self.root / "train/t.png")
        else:
            self.paint(self.root / "train/t.png")

    def rebuild_training_store(self):
        self.paint(self.root / "train/t.png")
        names = ["t.png", f"{self.rng.choice('axy')}.png"]
        images = [image(id=i, file_name=x, width=40, height=30) for i, x in enumerate(names)]
        boxes = [annotation(image_id=i, bbox=[5, 5, 20, 20]) for i in range(2)]
        source = coco_file(self.root / "train/x.json", boxes, images)
        ye.build("coco", source, self.root / "train.zarr", size=32, dense=False, device="cpu")

    def switch_an_option(self):
        name = self.rng.choice(OPTIONS)
        if not self.options.pop(name, None):
            self.options[name] = self.root / "train.zarr" if name == "like" else True

    def run(self, store):
        """Return the status, and the refusal or all that a reader gets from the store."""
        try:
            options = {"size": 32, "dense": False, "device": "cpu", **self.options}
            status = ye.build(self.format, self.source, store, **options).status
        except ye.InputError as error:
            return "refused", str(error)
        files, cache = tree(store), ye.open(store)
        manifest = json.loads(files.pop("zarr.json"))["attributes"]["yolo_encode"]
        paths = [*map(cache.pictures().files.find, range(len(cache)))]
        if not any(paths):  # a store keeps its record while its images are away
            return status, (cache.key, manifest["summary"])
        return status, (files, manifest, paths)


EDITS = [
    World.edit_a_label,
    World.paint_an_image,
    World.paint_an_image,
    World.remove_an_image,
    World.change_a_suffix,
    World.move_the_images,
    World.leak_an_image,
    World.paint_the_training_image,
    World.rebuild_training_store,
    World.switch_an_option,
]


@pytest.mark.parametrize("source_format", FOLDERS)
def test_every_run_equals_a_fresh_build(tmp_path, source_format):
    statuses = set()
    for seed in range(4):
        rng = random.Random(seed)
        world, edits = World(tmp_path / str(seed), source_format, rng), []
        for _ in range(20):
            edits.append(rng.choice(EDITS))
            edits[-1](world)
            status, kept = world.run(world.root / "kept.zarr")
            shutil.rmtree(world.root / "fresh.zarr", ignore_errors=True)
            assert kept == world.run(world.root / "fresh.zarr")[1], (seed, edits)
            statuses.add(status)
    assert statuses == {"built", "up-to-date", "refused"}


def test_a_failure_of_the_machine_is_never_stored_as_a_bad_file(tmp_path, monkeypatch):
    world = World(tmp_path, "yolo", random.Random(0))
    real_open = os.open

    def out_of_files(path, *args, **kwargs):
        if str(path).endswith(failing):
            raise OSError(errno.EMFILE, "Too many open files")
        return real_open(path, *args, **kwargs)

    monkeypatch.setattr(os, "open", out_of_files)
    for failing in ("b.txt", "b.png"):  # noqa: B007
        with pytest.raises(OSError, match="Too many"):
            world.run(tmp_path / "s.zarr")
