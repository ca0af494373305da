"""Each codebase's tensors, beside a plain loop that fills them as docs/codebases.md describes."""

import math
import subprocess
import sys

import numpy as np
import pytest

import yolo_encode as ye
from yolo_encode import Layout
from yolo_encode.support.arrays import on_device, to_numpy

WIDTH, HEIGHT, CLASSES = 448, 320, 3
ANCHORS = [(10, 13), (16, 30), (33, 23), (30, 61), (62, 45), (59, 119)]
ANCHORS += [(116, 90), (156, 198), (373, 326)]
STRIDES = (8, 16, 32)
_rng = np.random.default_rng(0)
CENTRES = _rng.uniform((120, 120), (WIDTH - 120, HEIGHT - 120), (3, 25, 2))
SIDES = np.exp(_rng.uniform(2, 5.4, (3, 25, 2)))
LABELS = _rng.integers(CLASSES, size=(3, 25))


def ours(device, layout, **options):
    boxes = on_device(np.concat([CENTRES - SIDES / 2, CENTRES + SIDES / 2], axis=2), device)
    rows = ye.Encoder(CLASSES, size=(WIDTH, HEIGHT), **options)(boxes, LABELS)
    dense = rows.dense(layout)
    assert all(type(tensor) is type(boxes) for tensor in dense.values())
    return {stride: to_numpy(tensor) for stride, tensor in dense.items()}


def each_box():
    for image, box in np.ndindex(LABELS.shape):
        yield image, *CENTRES[image, box], *SIDES[image, box], LABELS[image, box]


def one_hot(label):
    return [float(label == other) for other in range(CLASSES)]


def ious(w, h):
    shared = [min(w, aw) * min(h, ah) for aw, ah in ANCHORS]
    return [s / (w * h + aw * ah - s) for s, (aw, ah) in zip(shared, ANCHORS, strict=True)]


def zeros(channels):
    return {s: np.zeros((3, HEIGHT // s, WIDTH // s, 3, channels)) for s in STRIDES}


def slot(targets, image, x, y, anchor):
    stride = STRIDES[anchor // 3]
    return targets[stride][image, int(y / stride), int(x / stride), anchor % 3]


def anchors_first(targets):
    return {stride: np.moveaxis(tensor, 3, 1) for stride, tensor in targets.items()}


def assert_equal(actual, expected):
    assert actual.keys() == expected.keys()
    for stride, tensor in expected.items():
        assert tensor.any()
        assert actual[stride].flags.c_contiguous
        np.testing.assert_allclose(actual[stride], tensor.astype("f4"), rtol=1e-6, strict=True)


def test_v1_as_stored(device):
    target = np.zeros((3, HEIGHT // 32, WIDTH // 32, 6))
    for image, x, y, w, h, label in each_box():
        values = [1, label, x / 32 % 1, y / 32 % 1, math.log(w), math.log(h)]
        target[image, int(y / 32), int(x / 32)] = values
    layout = Layout("conf label tx ty tw th", anchors_first=True)
    assert_equal(ours(device, layout, encoder="v1"), {32: target})
    assert_equal(
        {32: ours(device, None, encoder="v1")[32][..., :6].copy()}, {32: target.reshape(3, -1, 6)}
    )


def test_abeardear(device):
    target = np.zeros((3, HEIGHT // 32, WIDTH // 32, 10 + CLASSES))
    for image, x, y, w, h, label in each_box():
        box = [x / 32 % 1, y / 32 % 1, w / WIDTH, h / HEIGHT, 1]
        target[image, int(y / 32), int(x / 32)] = [*box, *box, *one_hot(label)]
    layout = Layout("tx ty w h conf tx ty w h conf classes", units="fraction")
    assert_equal(ours(device, layout, encoder="v1"), {32: target})


def test_aladdinpersson_v1(device):
    target = np.zeros((3, HEIGHT // 64, WIDTH // 64, CLASSES + 10))
    for image, x, y, w, h, label in each_box():
        box = [x / 64 % 1, y / 64 % 1, w / 64, h / 64]
        target[image, int(y / 64), int(x / 64)] = [*one_hot(label), 1, *box, 0, 0, 0, 0, 0]
    layout = Layout("classes conf tx ty w h 0 0 0 0 0", units="cells")
    assert_equal(ours(device, layout, encoder="v1", stride=64), {64: target})


def test_aladdinpersson_v3(device):
    targets = zeros(6)
    for image, x, y, w, h, label in each_box():
        box_ious = ious(w, h)
        for anchor, iou in enumerate(box_ious):
            level, values = anchor // 3, slot(targets, image, x, y, anchor)
            s = STRIDES[level]
            if iou == max(box_ious[3 * level : 3 * level + 3]):
                values[:] = [1, x / s % 1, y / s % 1, w / s, h / s, label]
            elif iou > 0.5 and values[0] == 0:
                values[0] = -1
    assert (targets[16] == -1).any()
    layout = Layout("conf tx ty w h label", units="cells", anchors_first=True)
    actual = ours(device, layout, assign="each", ignore_iou=0.5, collisions="last")
    assert_equal(actual, anchors_first(targets))


def test_qqwweee(device):
    targets = zeros(5 + CLASSES)
    for image, x, y, w, h, label in each_box():
        values = [x / WIDTH, y / HEIGHT, w / WIDTH, h / HEIGHT, 1, *one_hot(label)]
        slot(targets, image, x, y, np.argmax(ious(w, h)))[:] = values
    layout = Layout("x y w h conf classes", units="fraction")
    assert_equal(ours(device, layout, assign="best", collisions="last"), targets)


def test_bubbliiiing(device):
    targets = zeros(5 + CLASSES)
    for image, x, y, w, h, label in each_box():
        anchor = np.argmax(ious(w, h))
        s = STRIDES[anchor // 3]
        slot(targets, image, x, y, anchor)[:] = [x / s, y / s, w / s, h / s, 1, *one_hot(label)]
    layout = Layout("x y w h conf classes", units="cells", anchors_first=True)
    assert_equal(ours(device, layout, assign="best", collisions="last"), anchors_first(targets))


def test_yunyang1994(device):
    targets = zeros(5 + CLASSES)
    for image, x, y, w, h, label in each_box():
        box_ious = ious(w, h)
        for anchor, iou in enumerate(box_ious):
            if iou > 0.3 or iou == max(box_ious):
                slot(targets, image, x, y, anchor)[:] = [x, y, w, h, 1, *one_hot(label)]
    actual = ours(
        device, Layout("x y w h conf classes"), assign="iou", assign_iou=0.3, collisions="last"
    )
    assert_equal(actual, targets)


@pytest.mark.parametrize("options", [{}, {"assign": "ratio"}, {"assign": "iou", "ignore_iou": 0.1}])
def test_the_encoders_own_channels_as_a_layout(options, device):
    stored = ours(device, None, **options)
    for stride, tensor in ours(
        device, Layout("conf tx ty tw th classes 0 classes"), **options
    ).items():
        expected = [stored[stride], np.zeros_like(stored[stride][..., :1]), stored[stride][..., 5:]]
        assert np.array_equal(tensor, np.concat(expected, axis=-1))


def test_no_step_waits_for_the_device():
    rows = ye.Encoder(2, assign="each", ignore_iou=0.1)([[[0, 0, 9, 9]]], [[1]]).to("meta")
    dense = rows.dense(Layout("x classes label w", anchors_first=True))
    assert (dense[32].is_meta, dense[32].shape) == (True, (1, 3, 13, 13, 5))


def test_layouts_need_no_torch():
    code = """import sys, yolo_encode as ye
dense = ye.Encoder(2, encoder="v1")([[[0, 0, 8, 4]]], [[1]]).dense(ye.Layout("x y classes"))
print(dense[32][0, 0, 0].tolist(), "torch" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", code]) == b"[4.0, 2.0, 0.0, 1.0] False\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["x y width"], "no channel .width., only conf"),
        ([" "], "string such as"),
        ([["x", "y"]], "string such as"),
        (["x", "px"], "pixels, cells or fraction"),
    ],
)
def test_bad_layouts_are_refused(arguments, message):
    with pytest.raises(ye.UsageError, match=message):
        Layout(*arguments)


def test_a_string_is_not_a_layout():
    with pytest.raises(ye.UsageError, match="Layout"):
        ye.Encoder(2)([], []).dense("x y w h")
