import numpy as np
import pytest
import torch

import yolo_encode as ye
from tests.helpers import SAMPLE, annotation, build, coco_file, image
from yolo_encode.training.detections import nms

RULES = [
    {"encoder": "v1"},
    {"assign": "best", "ignore_iou": 0.3},
    *({"assign": a, "collisions": c} for a in ("all", "best", "ratio") for c in ("last", "match")),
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
        for index, (own, again) in enumerate(zip(found, from_dense, strict=True)):
            wanted = [b for b in range(*data.offsets[index : index + 2]) if encoded[b]]
            assert len(own.boxes) == len(wanted)
            assert own.boxes.equal(again.boxes)
            for box in wanted:
                error = np.abs(own.boxes.numpy() - data.xyxy[box]).max(axis=1)
                assert error.min() < 0.01
                assert own.labels[error.argmin()] == data.labels[box]


def perfect_logits(cache, targets):
    def logit(share):
        return share.clamp(1e-6, 1 - 1e-6).logit()

    if cache.settings.encoder == "v1":
        target = targets[32]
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
    assert sum(len(own.boxes) for own in found) == 36
    assert ye.evaluate(cache, dict(enumerate(found))) == pytest.approx((1, 1))
    assert 0.2 < ye.evaluate(cache, dict(enumerate(found[:6]))).ap50 < 0.8
    assert ye.evaluate(cache, {}).ap50 == 0


def test_nms_works_within_a_class():
    boxes = np.array([[0, 0, 10, 10], [1, 0, 11, 10], [1, 0, 11, 10], [4, 0, 14, 10.0]])
    assert nms(boxes, np.array([0, 0, 1, 0]), 0.5, 9).tolist() == [0, 2, 3]
    assert nms(boxes, np.array([0, 0, 1, 0]), 0.5, 2).tolist() == [0, 2]


def test_a_batch_of_another_view_is_refused(views_store):
    cache = ye.open(views_store)
    with pytest.raises(ye.UsageError, match="96x96"):
        ye.decode_predictions(cache, [0], "96x96", cache.dense([0], "160x128"))
    with pytest.raises(ye.UsageError, match="view"):
        ye.decode_targets(cache, [0], "96x96", cache.sparse([0], "160x128"))
