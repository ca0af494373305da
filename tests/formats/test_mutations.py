"""Whatever a file is turned into, the result is a sound store or a clear error."""

import json
import random
import re

import msgspec
import numpy as np
import pytest

import yolo_encode
from tests.helpers import SAMPLE, annotation, coco, image, run, write
from yolo_encode.formats.cleaning import clean as cleaning
from yolo_encode.formats.cleaning.boxes import CleanBoxes
from yolo_encode.formats.coco import pieces as coco_pieces

WORDS = [
    *(b"", b"null", b"true", b"NaN", b"-Infinity", b"1e999", b"1e308", b"-1", b"0", b"0.5", b"[]"),
    *(
        b"{}",
        b'"x"',
        b'"1,234"',
        b'"\\ud800"',
        b"9" * 30,
        b"9" * 5000,
        b"[[1]]",
        b"&x;",
        b"\xff",
        b"\0",
    ),
    *(b"<a/>", b"object", b"polygon", b"robndbox", b"name", b'"bbox"', b'"images"', "²".encode()),
]
MASKS = [
    {"size": [80, 100], "counts": "di0X1X1000"},
    {"size": [8, 9], "counts": [3, 4]},
    [[1, 2, 9, 9]],
]
ORIGINALS = {
    "voc": (SAMPLE / "voc/Annotations/scene01.xml").read_bytes(),
    "coco": json.dumps(
        coco(
            [annotation(iscrowd=0)] * 4
            + [annotation(bbox=[], segmentation=mask) for mask in MASKS],
            [image(), image(id=2, file_name="", coco_url="a/b")],
            {1: "cat", 2: "dog"},
        )
    ).encode(),
}


def mutated(data, rng):
    for _ in range(rng.choice([1, 1, 2, 3])):
        pattern = rng.choice(
            [rb"[\d.]+", rb"[\d.]+", rb'"\w*"|\w+', rb"\[[^][]*\]|<[^>]*>", rb"(?s).{1,9}"]
        )
        start, stop = rng.choice([match.span() for match in re.finditer(pattern, data)])
        data = data[:start] + rng.choice([*WORDS, data[start:stop] * 2]) + data[stop:]
    return data


@pytest.mark.parametrize("command", ORIGINALS)
def test_mutated_files(tmp_path, out, monkeypatch, command):
    monkeypatch.setattr(coco_pieces, "PIECE_BYTES", 400)
    monkeypatch.setattr(yolo_encode.support.parallel, "cores", lambda: 1)
    rng, codes = random.Random(0), []
    for _ in range(400):
        file = write(tmp_path / "in/a.xml", mutated(ORIGINALS[command], rng))
        source = file.parent if command == "voc" else file
        result = run(
            command, source, "-o", out, "--size", 64, "--no-dense", "--device", "cpu", "--json"
        )
        codes.append(result.exit_code)
        if result.exit_code:
            assert result.stderr.startswith("Error: ")
            continue
        boxes, cache = json.loads(result.stdout)["boxes"], yolo_encode.open(out)
        assert boxes.pop("read") == sum(boxes.values())
        assert len(cache.boxes.labels) == boxes["kept"] + boxes["difficult"] + boxes["crowd"]
        assert np.isfinite(cache.sparse(range(len(cache))).numpy().table).all()
    assert set(codes) == {0, 1}


@pytest.mark.parametrize("command", ORIGINALS)
def test_a_box_that_cleaning_drops_silently_shows_in_the_counts(tmp_path, monkeypatch, command):
    def dropping_one(*args):
        boxes = CleanBoxes(*args)
        boxes.kinds = boxes.kinds[1:]
        return boxes

    file = write(tmp_path / "a.xml", ORIGINALS[command])
    monkeypatch.setattr(cleaning, "CleanBoxes", dropping_one)
    data = yolo_encode.read_voc(tmp_path) if command == "voc" else yolo_encode.read_coco(file)
    read, *parts = msgspec.structs.astuple(data.counts)
    assert read == sum(parts) + 1
