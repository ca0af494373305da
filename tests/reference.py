"""The encoders as plain loops over boxes, sharing no code with the package."""

import functools
import math

import numpy as np


def place(box, w0, h0, width, height, flip, resize):
    """Turn a source box into cx, cy, w, h in input pixels."""
    x1, y1, x2, y2 = box
    nw, nh = width, height
    if resize == "letterbox" and width * h0 <= height * w0:
        nh = max(1, (2 * h0 * width + w0) // (2 * w0))
    elif resize == "letterbox":
        nw = max(1, (2 * w0 * height + h0) // (2 * h0))
    cx = (x1 + x2) * nw / (2 * w0) + (width - nw) // 2
    cy = (y1 + y2) * nh / (2 * h0) + (height - nh) // 2
    return width - cx if flip else cx, cy, (x2 - x1) * nw / w0, (y2 - y1) * nh / h0


def v1(boxes, labels, width, height, stride):
    """Return `{stride: tensor}` and each box's fate."""
    cols = width // stride
    target, owners = np.zeros((height // stride * cols, 7), np.float32), {}
    for number, ((cx, cy, w, h), label) in enumerate(zip(boxes, labels, strict=True)):
        if w >= 1 and h >= 1:
            col, row = math.floor(cx / stride), math.floor(cy / stride)
            offsets = [cx / stride - col, cy / stride - row]
            weight = 2 - (w / width) * (h / height)
            target[row * cols + col] = [1, label, *offsets, math.log(w), math.log(h), weight]
            owners[row, col] = number
    return {stride: target}, _fates(boxes, owners, range(len(boxes)))


def anchor(boxes, labels, width, height, classes, anchors, rules):
    """Return `{stride: tensor}` and each box's fate."""
    assign, collisions, ignore_iou = rules.assign, rules.collisions, rules.ignore_iou
    flat = [(s, k, aw, ah) for s, level in anchors.items() for k, (aw, ah) in enumerate(level)]
    usable = [b for b, (_, _, w, h) in enumerate(boxes) if w >= 1 and h >= 1]
    pairs = [(b, a) for b in usable for a in range(len(flat))]

    @functools.cache
    def iou(b, a):
        (_, _, w, h), (_, _, aw, ah) = boxes[b], flat[a]
        shared = min(w, aw) * min(h, ah)
        return shared / (w * h + aw * ah - shared)

    @functools.cache
    def central_slot(b, a):
        return a, math.floor(boxes[b][1] / flat[a][0]), math.floor(boxes[b][0] / flat[a][0])

    claims = []
    all_ious = {b: [iou(b, a) for a in range(len(flat))] for b in usable}
    for b, a in pairs:
        (cx, cy, w, h), (s, _, aw, ah), (_, row, col) = boxes[b], flat[a], central_slot(b, a)
        ious = all_ious[b]
        best = a == ious.index(max(ious))
        of_stride = [other for other in range(len(flat)) if flat[other][0] == s]
        if (
            assign == "all"
            or (assign == "best" and best)
            or (assign == "each" and a == max(of_stride, key=ious.__getitem__))
            or (assign == "iou" and (best or ious[a] > rules.assign_iou))
        ):
            claims.append((b, (a, row, col)))
        elif assign == "ratio" and max(w / aw, aw / w, h / ah, ah / h) < 4:
            cells = [(row, col)]
            cells += [(row, c) for c in _neighbours(cx / s, width // s)]
            cells += [(r, col) for r in _neighbours(cy / s, height // s)]
            claims += [(b, (a, *cell)) for cell in cells]

    owners = {}
    if collisions == "last":
        owners = {slot: b for b, slot in claims}
    else:
        for b, a in sorted(pairs, key=lambda pair: (-iou(*pair), -pair[0], pair[1])):
            if b not in owners.values() and central_slot(b, a) not in owners:
                owners[central_slot(b, a)] = b
        if assign != "best":
            for b, slot in sorted(claims, key=lambda c: (-iou(c[0], c[1][0]), -c[0])):
                owners.setdefault(slot, b)

    targets = {
        s: np.zeros((height // s, width // s, len(level), 5 + classes), np.float32)
        for s, level in anchors.items()
    }
    for b, a in pairs:
        _, row, col = central_slot(b, a)
        if ignore_iou is not None and iou(b, a) > ignore_iou and (a, row, col) not in owners:
            targets[flat[a][0]][row, col, flat[a][1], 0] = -1
    for (a, row, col), b in owners.items():
        (cx, cy, w, h), (s, k, aw, ah) = boxes[b], flat[a]
        conf = iou(b, a) if assign == "all" else 1
        values = [conf, cx / s - col, cy / s - row, math.log(w / aw), math.log(h / ah)]
        targets[s][row, col, k, :5] = values
        targets[s][row, col, k, 5 + labels[b]] = 1
    return targets, _fates(boxes, owners, {b for b, _ in claims})


def encode(boxes, labels, size, classes, settings):
    if settings.encoder == "v1":
        return v1(boxes, labels, *size, settings.stride)
    return anchor(boxes, labels, *size, classes, settings.anchors, settings)


def box_iou(a, b):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def assert_same(actual, expected):
    """Check for the same slots, and values within one float32 step."""
    assert actual.dtype == np.float32
    np.testing.assert_array_equal(actual != 0, expected != 0, strict=True)
    np.testing.assert_array_max_ulp(actual[actual != 0], expected[expected != 0], 1)


def _neighbours(g, cells):
    t = g - math.floor(g)
    before, after = t < 0.5 and g > 1, t > 0.5 and g < cells - 1
    return [math.floor(g) - 1] * before + [math.floor(g) + 1] * after


def _fates(boxes, owners, claiming):
    def fate(b):
        if b in owners.values():
            return "ENCODED"
        if min(boxes[b][2:]) < 1:
            return "TINY"
        return "COLLIDED" if b in claiming else "UNMATCHED"

    return [fate(b) for b in range(len(boxes))]
