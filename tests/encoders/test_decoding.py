"""Targets and predictions decode back into the boxes that they stand for."""

import numpy as np
import pytest
import torch

import yolo_encode as ye
from tests import reference
from tests.helpers import SAMPLE, annotation, build, coco_file, image, run
from yolo_encode.core import overlaps
from yolo_encode.core.geometry import overlap, to_source
from yolo_encode.encoders import postprocess
from yolo_encode.encoders.postprocess import nms
from yolo_encode.support.arrays import on_device, to_numpy

RULES = [
    {"encoder": "v1"},
    {"assign": "best", "ignore_iou": 0.3},
    *({"assign": a, "collisions": c} for a in ("all", "best", "ratio") for c in ("last", "match")),
    {"assign": "each", "collisions": "last", "ignore_iou": 0.3},
    {"assign": "iou"},
]


@pytest.mark.parametrize("options", RULES, ids=str)
@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
def test_each_encoded_box_comes_back_once(tmp_path, out, options, resize):
    rng, sizes = np.random.default_rng(0), [(4000, 3000), (333, 500), (64, 48), (90, 90)]
    boxes = [
        annotation(
            image_id=i, category_id=1 + n % 2, bbox=(rng.uniform(0, 0.5, 4) * (size * 2)).tolist()
        )
        for i, size in enumerate(sizes[:3])
        for n in range(60)
    ]
    images = [image(id=i, width=w, height=h) for i, (w, h) in enumerate(sizes)]
    source = coco_file(tmp_path / "a.json", boxes, images, {1: "a", 2: "b"})
    build(source, out, size=[96, "320x192"], flip=True, resize=resize, dense=False, **options)
    cache = ye.open(out)
    data = cache.boxes
    for view in cache.views:
        found = ye.decode_targets(cache, range(4), view)
        from_dense = ye.decode_targets(cache, range(4), view, cache.dense(range(4), view))
        encoded = cache.fates(view) == 0
        for index, (result, again) in enumerate(zip(found, from_dense, strict=True)):
            wanted = [b for b in range(*data.offsets[index : index + 2]) if encoded[b]]
            assert len(result.boxes) == len(wanted)
            assert result.boxes.equal(again.boxes)
            for box in wanted:
                error = np.abs(result.boxes.numpy() - data.xyxy[box]).max(axis=1)
                assert error.min() < 0.01
                assert result.labels[error.argmin()] == data.labels[box]


@pytest.mark.parametrize(
    "rule", [{"assign": "each"}, {"assign": "iou", "assign_iou": 0.4}], ids=str
)
def test_a_rule_is_passed_on_shown_and_reported(tmp_path, out, rule):
    train = tmp_path / "train.zarr"
    build(
        coco_file(tmp_path / "a.json", categories={1: "ball"}),
        train,
        size=96,
        ignore_iou=0.1,
        **rule,
    )
    build(SAMPLE / "coco/val.json", out, like=train)
    settings = ye.open(out).settings
    assert vars(settings).items() >= (rule | {"ignore_iou": 0.1}).items()
    assert run("show", train, "-o", tmp_path / "a.png").exit_code == 0
    assert run("report", train, "-o", tmp_path / "a.html").exit_code == 0
    assert f"assign {settings.assign}" in (tmp_path / "a.html").read_text()


def perfect_logits(cache, targets):
    def logit(probability):
        return probability.clamp(1e-6, 1 - 1e-6).logit()

    if cache.settings.encoder == "v1":
        (target,) = targets.values()
        classes = torch.nn.functional.one_hot(target[..., 1].long(), 3) * 20.0
        return (
            logit(target[..., :1]),
            classes,
            torch.cat([logit(target[..., 2:4]), target[..., 4:6]], -1),
        )
    return {
        s: torch.cat(
            [logit(t[..., :1]), logit((t[..., 1:3] + 0.5) / 2), t[..., 3:5], logit(t[..., 5:])], -1
        )
        for s, t in targets.items()
    }


@pytest.mark.parametrize("options", [RULES[0], *RULES[3::2]], ids=str)
def test_perfect_predictions_score_one(out, options, device):
    build(SAMPLE / "coco/val.json", out, flip=True, resize="letterbox", **options)
    cache, flips = ye.open(out), [index % 2 == 0 for index in range(12)]
    logits = perfect_logits(cache, cache.dense(range(12), flip=flips, device=device))
    views = [cache.view(flip=flip).name for flip in flips]
    found = ye.decode_predictions(cache, range(12), views, logits)
    assert sum(len(result.boxes) for result in found) == 36
    assert ye.evaluate(cache, dict(enumerate(found))) == pytest.approx((1, 1))
    assert 0.2 < ye.evaluate(cache, dict(enumerate(found[:6]))).ap50 < 0.8
    assert ye.evaluate(cache, {}).ap50 == 0


def plain_nms(boxes, labels, limit, max_boxes):
    kept = []
    for new, (box, label) in enumerate(zip(boxes, labels, strict=True)):
        rivals = (boxes[old] for old in kept if labels[old] == label)
        if len(kept) < max_boxes and all(
            reference.box_iou(box, rival) <= limit for rival in rivals
        ):
            kept.append(new)
    return kept


@pytest.mark.parametrize("max_boxes", [0, 5, 100])
def test_nms_of_a_ragged_batch_equals_a_plain_loop(max_boxes, device):
    rng, counts = np.random.default_rng(0), np.array([60, 0, 3, 25, 60])
    corner = rng.integers(12, size=(5, 60, 2))
    boxes = np.concat([corner, corner + rng.integers(4, 12, (5, 60, 2))], axis=2).astype("f4")
    labels, alive = rng.integers(2, size=(5, 60)), np.arange(60) < counts[:, None]
    kept = to_numpy(nms(*(on_device(x, device) for x in (boxes, labels, alive)), 0.5, max_boxes))
    for b, count in enumerate(counts):
        expected = plain_nms(boxes[b, :count].tolist(), labels[b, :count], 0.5, max_boxes)
        assert np.flatnonzero(kept[b]).tolist() == expected


@pytest.mark.parametrize(("max_iou", "max_boxes"), [(0, 999), (0.5, 301), (0.5, 999), (1, 999)])
def test_nms_by_a_sweep_equals_nms_in_steps(monkeypatch, max_iou, max_boxes):
    rng = np.random.default_rng(0)
    corner = rng.integers(-20, 70, size=(3, 900, 2))
    boxes = np.concat([corner, corner + rng.integers(8, 20, (3, 900, 2))], axis=2).astype("f4")
    arguments = boxes, rng.integers(2, size=(3, 900)), np.arange(900) < np.c_[[900, 0, 40]]
    by_sweep = nms(*arguments, max_iou, max_boxes)
    monkeypatch.setattr(postprocess, "_MAX_STEPS", max_boxes)
    assert np.array_equal(by_sweep, nms(*arguments, max_iou, max_boxes))
    assert by_sweep[0].sum() > 20


@pytest.mark.parametrize("spacing", [0, 8], ids=["a heap", "a grid"])
def test_nms_of_many_boxes_compares_pairs_in_proportion(monkeypatch, spacing):
    corner, pairs = spacing * np.indices((100, 100)).reshape(2, -1).T, []
    monkeypatch.setattr(overlaps, "overlap", lambda a, b: pairs.append(a.shape[1]) or overlap(a, b))
    boxes = np.hstack([corner, corner + 10])[None].astype("f4")
    kept = nms(boxes, np.zeros((1, 10_000), int), np.ones((1, 10_000), bool), 0.5, 20_000)
    assert kept.sum() == (10_000 if spacing else 1)
    assert 0 < sum(pairs) < 20 * 10_000


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_random_logits_decode_as_a_plain_loop_does(views_store, dtype, device):
    cache, rng = ye.open(views_store), torch.Generator().manual_seed(0)
    logits = {
        s: (torch.randn(8, 2, 96 // s, 96 // s, 3, generator=rng) - 1).movedim(0, -1).to(dtype)
        for s in (32, 8, 16)
    }
    logits[8][0, 0, 0, 0] = torch.nan
    on_its_device = {s: x.to(device or "cpu") for s, x in logits.items()}
    found = ye.decode_predictions(cache, [3, 5], "96x96", on_its_device, min_score=0.3, most=20)
    for b, result in enumerate(found):
        slots = []
        for s, anchors in cache.anchors.items():
            for row, col, a in np.ndindex(96 // s, 96 // s, 3):
                p = logits[s][b, row, col, a].double().numpy()
                probability = 1 / (1 + np.exp(-p))
                centre = ([col, row] + 2 * probability[1:3] - 0.5) * s
                half = np.exp(p[3:5]) * anchors[a] / 2
                if (score := probability[0] * probability[5:].max()) >= 0.3:
                    slots.append((score, p[5:].argmax(), [*centre - half, *centre + half]))
        scores, labels, boxes = map(np.array, zip(*sorted(slots, key=lambda x: -x[0]), strict=True))
        kept = plain_nms(boxes, labels, 0.5, 20)
        size = cache.boxes.sizes[[3, 5][b]]
        expected = to_source(boxes[kept], size, cache.view("96x96"), "letterbox")
        assert result.labels.tolist() == labels[kept].tolist()
        np.testing.assert_allclose(result.scores, scores[kept], rtol=1e-5)
        np.testing.assert_allclose(result.boxes, expected, atol=1e-3, strict=True)


def test_no_images_and_no_candidates(views_store):
    cache = ye.open(views_store)
    assert ye.decode_targets(cache, []) == []
    assert ye.decode_predictions(cache, [], None, cache.dense([])) == []
    nothing = {s: x - 20 for s, x in cache.dense([0, 1]).items()}
    found = ye.decode_predictions(cache, [0, 1], None, nothing)
    assert [result.boxes.shape for result in found] == [(0, 4), (0, 4)]
    assert ye.evaluate(cache, dict(enumerate(found))) == (0, 0)


def test_a_batch_of_another_view_is_refused(views_store):
    cache = ye.open(views_store)
    with pytest.raises(ye.UsageError, match="96x96"):
        ye.decode_predictions(cache, [0], "96x96", cache.dense([0], "160x128"))
    with pytest.raises(ye.UsageError, match="view"):
        ye.decode_targets(cache, [0], "96x96", cache.sparse([0], "160x128"))
