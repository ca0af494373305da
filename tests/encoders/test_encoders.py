"""The array encoders equal a plain loop over boxes, and the published values."""

import json
import pickle
from itertools import product

import numpy as np
import pytest
import torch

from tests import reference
from tests.helpers import DATA
from yolo_encode import Encoder, Rows, UsageError
from yolo_encode.core.geometry import to_input, window
from yolo_encode.core.summary import Fate
from yolo_encode.core.views import View
from yolo_encode.encoders.encoder import encode
from yolo_encode.support.arrays import on_device, to_numpy

GOLDEN = json.loads((DATA / "golden.json").read_text())
# Repeated and swapped anchors give ties, and a stride of 24 has no exact reciprocal.
ODD_ANCHORS = "12: 8,8 8,8 6,20 20,6; 24: 40,40"
RULES = [
    {"encoder": "v1"},
    {"encoder": "v1", "stride": 24},
    *(
        {"assign": assign, "collisions": collisions, "anchors": anchors}
        for assign in ("all", "best", "ratio")
        for collisions in ("last", "match")
        for anchors in ("yolov3", ODD_ANCHORS)
    ),
    {"assign": "best", "ignore_iou": 0.3, "collisions": "last"},
    {"assign": "each", "ignore_iou": 0.3, "collisions": "last"},
    {"assign": "each", "ignore_iou": 0.1, "anchors": ODD_ANCHORS},
    {"assign": "iou", "ignore_iou": 0.1},
    {"assign": "iou", "assign_iou": 0.25, "collisions": "last", "anchors": ODD_ANCHORS},
    {"assign": "best", "ignore_iou": 0.0, "collisions": "match", "anchors": ODD_ANCHORS},
]


def scene(rng):
    """Draw an image's size and boxes. Coarse coordinates land on cell edges and crowd the cells."""
    sizes = [(96, 96), (192, 96), (48, 144), (500, 375), (333, 77), (900, 2)]
    size, steps = sizes[rng.integers(len(sizes))], rng.choice([2, 4, 12, 24, 1009])
    first = rng.integers(steps, size=(rng.integers(rng.choice([1, 7, 31])), 2))
    last = rng.integers(first + 1, np.minimum(first + rng.choice([3, 200, steps]), steps) + 1)
    return size, np.hstack([first, last]) * (size * 2) / steps


@pytest.mark.parametrize("options", RULES, ids=lambda options: " ".join(map(str, options.values())))
def test_array_code_equals_the_plain_loop(device, options):
    rng = np.random.default_rng(0)
    for width, flip, resize in product([96, 192], [False, True], ["stretch", "letterbox"]):
        for images in (1, 2, 4):
            batch = [scene(rng) for _ in range(images)]
            compare_with_the_plain_loop(device, options, batch, View(width, 96, flip), resize)


def compare_with_the_plain_loop(device, options, batch, view, resize):
    encoder = Encoder(3, size=view.size, **options)
    xyxy = np.concatenate([boxes for _, boxes in batch])
    image = np.repeat(np.arange(len(batch)), [len(boxes) for _, boxes in batch])
    label = np.arange(len(xyxy)) % 3
    columns = (xyxy, label, image, np.array([size for size, _ in batch], np.int32))
    boxes = to_input(*(on_device(column, device) for column in columns), view, resize)
    rows, fate = encode(encoder.grid(), boxes, len(batch))
    dense = rows.dense()

    for index, (size, source_boxes) in enumerate(batch):
        in_input = [reference.place(box, *size, *view, resize) for box in source_boxes.tolist()]
        expected, fates = reference.encode(
            in_input, label[image == index], view.size, 3, encoder.settings
        )
        assert [Fate(code).name for code in to_numpy(fate)[image == index]] == fates
        assert list(dense) == list(expected)
        for stride, tensor in expected.items():
            reference.assert_same(to_numpy(dense[stride][index]), tensor)


@pytest.mark.parametrize("case", GOLDEN)
def test_golden_values(case, device):
    boxes = on_device(np.array(case["boxes"], float).reshape(1, -1, 5), device)

    def encoded(**options):
        encoder = Encoder(case["classes"], size=(case["width"], case["height"]), **options)
        return {
            s: to_numpy(x[0]) for s, x in encoder(boxes[..., :4], boxes[..., 4]).dense().items()
        }

    v1 = encoded(encoder="v1")[32]
    expected = np.zeros_like(v1)
    for cell, *values in case["v1"]:
        expected[cell] = values
    np.testing.assert_allclose(v1, expected, rtol=0, atol=1e-5)

    for stride, tensor in encoded(collisions="last").items():
        expected = np.zeros_like(tensor)
        for row, col, anchor, *values, label in case["anchor"][str(stride)]:
            expected[row, col, anchor, [0, 1, 2, 3, 4, 5 + label]] = [*values, 1]
        np.testing.assert_allclose(tensor, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("size", "expected"),
    [((640, 480), (0, 52, 416, 312)), ((5, 832), (206, 0, 3, 416)), ((9000, 1), (0, 207, 416, 1))],
)
def test_letterbox_rounds_half_up_to_at_least_one(size, expected):
    assert tuple(x[0] for x in window(np.array([size]), View(416, 416), "letterbox")) == expected


def test_on_the_fly_takes_ragged_or_padded_batches_and_clips(device):
    encoder = Encoder(2, size=96)
    ragged = [np.array([[-20.0, 8, 40, 200]]), np.empty(0), np.array([[1, 2, 30, 40]] * 2, "f4")]
    labels = [np.array([1]), np.empty(0), np.array([1, 0])]
    rows = encoder(*([on_device(x, device) for x in part] for part in (ragged, labels)))
    padded = np.zeros((3, 2, 4))
    padded[0, 0], padded[2] = [0, 8, 40, 96], [1, 2, 30, 40]
    expected = encoder(padded, np.array([[1, -1], [-1, -1], [1, 0]]))

    assert str(rows.table.device).startswith(device or "cpu")
    assert isinstance(rows.table, torch.Tensor) == bool(device)
    assert rows.offsets.tolist() == expected.offsets.tolist() == [0, 9, 9, 18]
    reference.assert_same(to_numpy(rows.table), expected.table)


def test_on_the_fly_takes_lists_and_batches_without_boxes(device):
    encoder = Encoder(2, size=96)
    assert encoder([[[0, 0, 9, 9]], []], [[1], []], 64).dense()[32].shape == (2, 2, 2, 3, 7)
    nothing = [on_device(np.empty((0, 4)), device)]
    assert not encoder(nothing, [[]]).dense()[8].any()


@pytest.mark.parametrize(
    ("box", "label", "message"),
    [
        ([0, 0, np.nan, 9], 0, "finite"),
        ([20, 20, 5, 5], 0, "x1 <= x2"),
        ([0, 0, 9, 9], 2, "0 to 1"),
        ([0, 0, 9, 9], -1, "0 to 1"),
        ([0, 0, 9, 9], 0.5, "whole"),
        ([0, 0, 9], 0, "shape"),
    ],
)
def test_on_the_fly_refuses_bad_boxes(box, label, message):
    with pytest.raises(UsageError, match=message):
        Encoder(2)(np.array([[box]]), np.array([[label]]))


@pytest.mark.parametrize("convert", [list, np.array, torch.tensor])
def test_one_images_boxes_without_a_batch_around_them_are_refused(convert):
    with pytest.raises(UsageError, match="by image"):
        Encoder(2)(convert([[0, 0, 9, 9]]), convert([1]))


@pytest.mark.parametrize("padding", [0, -1])
@pytest.mark.parametrize("box", [[0.1, 0.2, 0.5, 0.6], [0.5, 0.5, 0.2, 0.3], [0, 0, 1.001, 1]])
def test_on_the_fly_refuses_normalised_boxes(box, padding, device):
    boxes = on_device(np.array([[box, [padding] * 4]]), device)
    with pytest.raises(UsageError, match=r"normalised.*416x416"):
        Encoder(2)(boxes, [[0, 0]])


def test_padding_and_tiny_boxes_do_not_look_normalised():
    encoder, speck = Encoder(2, encoder="v1"), [0.1, 0.1, 0.6, 0.9]
    assert encoder(np.zeros((2, 3, 4)), np.zeros((2, 3))).offsets.tolist() == [0, 0, 0]
    assert encoder([[[50, 50, 50.5, 50.5]]], [[0]]).offsets.tolist() == [0, 0]
    assert encoder([[speck], [[0, 0, 9, 9]]], [[0], [0]]).offsets.tolist() == [0, 0, 1]


def test_a_batch_of_no_images(device):
    nothing = on_device(np.empty((0, 5, 4)), device)
    for rows in (Encoder(2)([], []), Encoder(2)(nothing, nothing[..., 0])):
        assert (len(rows), tuple(rows.dense()[32].shape)) == (0, (0, 13, 13, 3, 7))
    assert isinstance(rows.table, torch.Tensor) == bool(device)


def test_rows_join_and_pickle_small():
    encoder = Encoder(80, size=640)
    one = encoder(torch.tensor([[[1.0, 2, 30, 40]]]), torch.tensor([[7]]))
    sent = pickle.dumps(Rows.concat([one, encoder([torch.empty(0, 4)], [[]]), one]))
    rows = pickle.loads(sent)
    assert len(sent) < 2000
    assert rows.offsets.tolist() == [0, 9, 9, 18]
    assert torch.equal(rows.table[9:], one.table)
    with pytest.raises(UsageError, match="one size"):
        Rows.concat([one, encoder([torch.empty(0, 4)], [[]], 320)])


def test_rows_keep_the_boxes_that_lost_their_slot():
    boxes = torch.tensor([[[-4.0, 0, 20, 20], [0, 0, 30, 30]]])
    rows = Encoder(2, encoder="v1")(boxes, torch.tensor([[0, 1]]))
    for kept in (rows, pickle.loads(pickle.dumps(rows)), rows.numpy().torch().to("cpu")):
        assert (kept.label.tolist(), kept.boxes.label.tolist()) == ([1], [0, 1])
        assert kept.boxes.w.tolist() == [20, 30]
