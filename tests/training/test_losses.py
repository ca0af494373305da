"""The losses of both encoders, from rows and from dense targets."""

import math

import pytest
import torch

import yolo_encode as ye
from tests.encoders.test_encoders import GOLDEN

BOXES = [torch.tensor([[8.0, 10, 40, 50], [30, 5, 60, 20]]), torch.empty(0, 4)]
LABELS = [torch.tensor([0, 1]), torch.empty(0)]
RULES = [
    {"encoder": "v1"},
    {},
    {"assign": "ratio"},
    {"assign": "each", "ignore_iou": 0.1, "anchors": "16: 9,9; 32: 30,30 40,20"},
]


def loss_of(encoder, logits, targets):
    if encoder == "anchor":
        return ye.anchor_loss(logits, targets)
    return ye.v1_loss(logits[32][..., :1], logits[32][..., 1:-4], logits[32][..., -4:], targets)


@pytest.mark.parametrize("case", GOLDEN)
def test_v1_loss_equals_the_golden_values(case):
    boxes = torch.tensor(case["boxes"], dtype=torch.float64).reshape(1, -1, 5)
    encoder = ye.Encoder(case["classes"], encoder="v1", size=(case["width"], case["height"]))
    target = encoder(boxes[..., :4], boxes[..., 4]).dense()[32]
    p = torch.arange(target.shape[1] * (5 + case["classes"])).sin().reshape(1, target.shape[1], -1)
    expected = [case["v1_loss"][name] for name in ("objectness", "class", "box", "total")]
    for copies in (1, 3):
        loss = loss_of("v1", {32: p.repeat(copies, 1, 1)}, target.repeat(copies, 1, 1))
        assert [part.item() for part in loss] == pytest.approx(expected, abs=1e-3)
    assert ye.objectness_loss(p[..., 0], target[..., 0]).item() == pytest.approx(
        expected[0], abs=1e-3
    )


def test_anchor_loss_by_arithmetic():
    target = torch.zeros(2, 1, 1, 3, 7)
    target[0, 0, 0, 0] = torch.tensor([0.5, 0.25, 1.25, 1, -2, 0, 1])
    target[1, 0, 0, 2, 0] = -1
    loss = ye.anchor_loss({32: torch.zeros_like(target)}, {32: target})
    parts = [5 * math.log(2) / 2, 0.5 * 2 * math.log(2) / 2, 0.5 * (0.25**2 + 0.75**2 + 1 + 4) / 2]
    assert [part.item() for part in loss] == pytest.approx([*parts, sum(parts)])


@pytest.mark.parametrize("options", RULES, ids=str)
def test_rows_give_the_dense_value_and_gradient(options, device):
    encoder = ye.Encoder(2, size=(96, 64), **options)
    rows, kind = encoder(BOXES, LABELS), encoder.settings.encoder
    dense = rows.to(device or "cpu").dense()
    torch.manual_seed(0)
    # Permuted, as a convolution's output is.
    logits = {
        s: torch.randn(7, *t.shape[:-1], device=t.device).movedim(0, -1).requires_grad_()
        for s, t in dense.items()
    }
    results = []
    for targets in (rows.to(device) if device else rows.numpy(), dense):
        loss = loss_of(kind, logits, targets)
        results.append([*loss, *torch.autograd.grad(loss.total, list(logits.values()))])
    torch.testing.assert_close(*results)
    assert all(result.any() for result in results[0])
    if kind == "v1":
        assert ye.objectness_loss(logits[32][..., 0], rows) == results[0][0]


@pytest.mark.parametrize("encoder", ["anchor", "v1"])
def test_rows_need_no_answer_from_the_device(encoder):
    """Meta tensors have no values, so any step that depends on one raises."""
    rows = ye.Encoder(2, size=64, encoder=encoder)(BOXES, LABELS).to("meta")
    logits = {s: torch.empty_like(t, requires_grad=True) for s, t in rows.dense().items()}
    loss_of(encoder, logits, rows).total.backward()
    assert logits[32].grad.is_meta
    with pytest.raises(NotImplementedError, match="data-independent"):
        loss_of(encoder, logits, rows.dense())


@pytest.mark.parametrize("encoder", ["anchor", "v1"])
def test_a_batch_of_no_images_has_no_loss(encoder):
    rows = ye.Encoder(2, size=64, encoder=encoder)([], []).torch()
    logits = {s: target.requires_grad_() for s, target in rows.dense().items()}
    for targets in (rows, rows.dense()):
        loss = loss_of(encoder, logits, targets)
        loss.total.backward()
        assert [part.item() for part in loss] == [0, 0, 0, 0]


def test_rows_of_the_other_encoder_are_refused():
    v1, anchor = (ye.Encoder(2, size=64, encoder=name)(BOXES, LABELS) for name in ("v1", "anchor"))
    with pytest.raises(ye.UsageError, match="strides"):
        ye.anchor_loss(anchor.dense(), v1)
    with pytest.raises(ye.UsageError, match="shape"):
        loss_of("v1", v1.dense(), anchor)


def test_the_gradient_is_the_numerical_one():
    options = {"assign": "each", "ignore_iou": 0.05, "anchors": "32: 9,9 20,20; 64: 30,30"}
    rows = ye.Encoder(2, size=64, **options)(BOXES[:1], LABELS[:1])
    torch.manual_seed(0)
    logits = [torch.randn_like(t).double().requires_grad_() for t in rows.dense().values()]
    assert torch.autograd.gradcheck(lambda a, b: ye.anchor_loss({32: a, 64: b}, rows).total, logits)


def test_ignored_slots_have_no_gradient():
    targets = ye.Encoder(2, size=64, assign="best", ignore_iou=0.1)(BOXES, LABELS).dense()
    logits = {s: torch.ones_like(target, requires_grad=True) for s, target in targets.items()}
    ye.anchor_loss(logits, targets).total.backward()
    ignored = targets[8][..., 0] == -1
    assert ignored.any()
    assert not logits[8].grad[ignored].any()
    assert logits[8].grad[~ignored][:, 0].all()


@pytest.mark.parametrize("encoder", ["anchor", "v1"])
@pytest.mark.parametrize("images", [slice(0, 2), slice(1, 2)], ids=["objects", "none"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_finite_gradients_under_autocast(encoder, images, dtype, device):
    device = device or "cpu"
    targets = ye.Encoder(2, encoder=encoder)(BOXES[images], LABELS[images]).to(device).dense()
    torch.manual_seed(0)
    head = torch.nn.Linear(4, 7).to(device)
    with torch.autocast(device, dtype):
        features = {
            s: 300 * torch.randn(*t.shape[:-1], 4, device=device) for s, t in targets.items()
        }
        logits = {s: head(x) for s, x in features.items()}
        loss = loss_of(encoder, logits, targets)
    gradients = torch.autograd.grad(loss.total, list(logits.values()))
    assert (logits[32].dtype, loss.total.dtype) == (dtype, torch.float32)
    assert loss.total.isfinite()
    assert all(gradient.isfinite().all() and gradient.any() for gradient in gradients)


@pytest.mark.parametrize("encoder", ["anchor", "v1"])
def test_shapes_that_would_broadcast_are_refused(encoder):
    targets = ye.Encoder(2, size=64, encoder=encoder)(BOXES, LABELS).dense()
    with pytest.raises(ye.UsageError, match="shape"):
        loss_of(encoder, {s: target[:1] for s, target in targets.items()}, targets)
