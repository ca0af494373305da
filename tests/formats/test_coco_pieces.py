"""Cutting a file into pieces never changes what is read."""

import json
import math
import random

import numpy as np
import pytest

from tests.helpers import annotation, coco, image, write
from yolo_encode import InputError, read_coco
from yolo_encode.formats.coco import pieces as coco_pieces
from yolo_encode.formats.coco.source import JsonFile
from yolo_encode.support.parallel import no_progress

DECOYS = [{"image_id": 1, "bbox": [1, 1, 5, 5], "category_id": 1}] * 40
EXTRAS = {
    "none": lambda document, box: None,
    "a look-alike list": lambda document, box: document.update(scene_annotations=DECOYS),
    "a look-alike inside": lambda document, box: box.update(parts=DECOYS),
    "a look-alike in a string": lambda document, box: box.update(note=json.dumps(DECOYS)),
    "a nested annotations list": lambda document, box: document.update(x={"annotations": DECOYS}),
    "look-alike images": lambda document, box: document.update(videos=[image(id=3)] * 40),
    "a nested images list": lambda document, box: box.update(images=[image(id=3)] * 40),
    "half a character": lambda document, box: box.update(note="@half"),
    "NaN": lambda document, box: box.update(area=math.nan),
    "a string id": lambda document, box: box.update(image_id=str(box["image_id"])),
}


def document_of(rng):
    boxes = [
        annotation(id=i, image_id=rng.randrange(20), bbox=[i / 4, 2, 9, 9]) for i in range(200)
    ]
    return coco(boxes, [image(id=i, file_name=f"{i}.jpg") for i in range(20)], {1: "猫"})


@pytest.mark.parametrize("extra", EXTRAS.values(), ids=EXTRAS)
@pytest.mark.parametrize("seed", range(4))
def test_pieces_give_the_whole(tmp_path, monkeypatch, extra, seed):
    rng = random.Random(seed)
    document = document_of(rng)
    extra(document, rng.choice(document["annotations"]))
    shuffled = dict(rng.sample(list(document.items()), len(document)))
    text = json.dumps(shuffled, indent=rng.choice([None, 2]), ensure_ascii=False)
    text = text.replace("@half", r"\ud83d")
    source = write(tmp_path / "a.json", text.encode(rng.choice(["utf-8", "utf-8-sig"])))
    whole = read_coco(source)
    monkeypatch.setattr(coco_pieces, "PIECE_BYTES", 700)
    pieces = read_coco(source)
    assert pieces.counts.read == pieces.counts.kept == 200
    assert pieces.ids == whole.ids == [str(i) for i in range(20)]
    assert np.array_equal(pieces.xyxy, whole.xyxy)
    assert np.array_equal(pieces.offsets, whole.offsets)


def test_an_ordinary_file_is_really_cut(tmp_path, monkeypatch):
    def entries(piece):
        return len(piece.images or piece.more_images), len(
            piece.annotations or piece.more_annotations
        )

    monkeypatch.setattr(coco_pieces, "PIECE_BYTES", 700)
    file = JsonFile(write(tmp_path / "a.json", json.dumps(document_of(random.Random(0)))))
    counts = list(coco_pieces.map_pieces(file, entries, no_progress))
    assert np.sum(counts, axis=0).tolist() == [20, 200]
    assert np.max(counts) < 20


def test_messages_count_from_the_start_of_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(coco_pieces, "PIECE_BYTES", 700)
    document = document_of(random.Random(0))
    document["annotations"][150]["bbox"][2] = -12345
    text = json.dumps(document, indent=1)
    assert "annotation 151 (id 150" in read_coco(write(tmp_path / "a.json", text)).findings[0].text
    line = text[: text.index("-12345")].count("\n") + 1
    with pytest.raises(InputError, match=f"malformed JSON in line {line},"):
        read_coco(write(tmp_path / "a.json", text.replace("-12345", "oops")))


@pytest.mark.parametrize("piece_bytes", [700, 1 << 20])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("key", ["images", "annotations", "categories"])
@pytest.mark.parametrize("second", ["[]", json.dumps([{"id": 50}] * 80)], ids=["empty", "long"])
def test_a_second_list_is_refused(tmp_path, monkeypatch, piece_bytes, encoding, key, second):
    monkeypatch.setattr(coco_pieces, "PIECE_BYTES", piece_bytes)
    first = json.dumps(document_of(random.Random(0)))
    text = f'{first[:-1]}, "{key}": {second}}}'
    with pytest.raises(InputError, match=f'"{key}" twice'):
        read_coco(write(tmp_path / "a.json", text.encode(encoding)))
