"""`evaluate`, with pycocotools and a plain loop of VOC's devkit as references."""

import json
import multiprocessing
import pickle

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import distributed

import yolo_encode as ye
from tests import reference
from tests.helpers import annotation, build, coco_file, image, voc_object, voc_xml, write
from yolo_encode.core import overlaps

DIFFICULT = "<difficult>1</difficult>"


def build_and_open(source, out, **options):
    build(source, out, size=96, dense=False, **options)
    return ye.open(out)


def detections(boxes, labels=0, scores=None):
    scores = np.linspace(0.9, 0.1, len(boxes)) if scores is None else scores
    labels = np.broadcast_to(labels, len(boxes))
    return ye.Detections(*(torch.tensor(np.array(x)) for x in (boxes, labels, scores)))


def noisy(cache, rng):
    """Make near copies of the true boxes, some twice or mislabelled, with tied scores."""
    data, found = cache.boxes, {}
    for index in rng.permutation(len(cache))[1:]:
        copied = np.arange(*data.offsets[index : index + 2]).repeat(3)
        copied = copied[rng.random(len(copied)) < 0.6]
        boxes = data.xyxy[copied] + rng.integers(-3, 4, (len(copied), 4))
        labels = np.where(rng.random(len(copied)) < 0.1, 0, data.labels[copied])
        found[index] = detections(boxes, labels, rng.integers(20, size=len(copied)) / 20)
    return found


def by_pycocotools(source, found, classes):
    truth = COCO(source)
    truth.dataset["info"] = {}
    results = [
        {"image_id": int(i), "category_id": c, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
        for i, columns in found.items()
        for (x1, y1, x2, y2), c, score in zip(*(x.tolist() for x in columns), strict=True)
    ]
    evaluator = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluator.params.maxDets, evaluator.params.areaRng = [1000], [[0, 1e10]]
    evaluator.evaluate()
    evaluator.accumulate()
    precision = evaluator.eval["precision"][..., 0, 0]
    return {
        name: (precision[..., c].mean(), precision[0, :, c].mean())
        for c, name in enumerate(classes)
        if precision[0, 0, c] >= 0
    }


@pytest.mark.parametrize("seed", range(3))
def test_scores_equal_pycocotools(tmp_path, out, monkeypatch, seed):
    monkeypatch.setattr(overlaps, "_PAIRS_AT_ONCE", 50)
    rng, boxes = np.random.default_rng(seed), []
    for number in range(1, 150):
        crowd, box = rng.random() < 0.1, [*rng.integers(30, size=2), *rng.integers(8, 45, 2)]
        fields = {"id": number, "image_id": number % 7, "category_id": int(rng.integers(3))}
        boxes.append(annotation(**fields, bbox=[*map(int, box)], area=1, iscrowd=int(crowd)))
    images = [image(id=i, file_name=f"{i}.jpg") for i in range(8)]
    source = coco_file(tmp_path / "a.json", boxes, images, dict(enumerate("abcd")))
    cache = build_and_open(source, out)
    found = noisy(cache, rng)
    score, expected = ye.evaluate(cache, found), by_pycocotools(source, found, cache.classes)
    assert list(score.by_class) == list(expected) == ["a", "b", "c"]
    np.testing.assert_allclose(list(score.by_class.values()), list(expected.values()), atol=1e-12)
    assert score == pytest.approx(np.mean(list(expected.values()), axis=0))
    assert 0.05 < score.ap < score.ap50 < 0.95
    assert pickle.loads(pickle.dumps(score)).by_class == score.by_class


def by_the_devkit(cache, found, threshold):
    """Match one class as the devkit does, and average the precision at COCO's 101 recalls."""
    data, taken, is_true = cache.boxes, set(), []
    ranked = [(s, i, box) for i in sorted(found) for box, _, s in zip(*found[i], strict=True)]
    for _, index, box in sorted(ranked, key=lambda entry: -entry[0]):
        true_boxes = range(*data.offsets[index : index + 2])
        iou, nearest = max((reference.box_iou(box.tolist(), data.xyxy[b]), b) for b in true_boxes)
        if iou < threshold:
            is_true.append(False)
        elif data.kinds[nearest] == 0:
            is_true.append(nearest not in taken)
            taken.add(nearest)
    true = np.cumsum(is_true)
    recall, precision = true / (data.kinds == 0).sum(), true / np.arange(1, len(is_true) + 1)
    return np.mean([precision[recall >= r].max(initial=0) for r in np.linspace(0, 1, 101)])


def test_difficult_boxes_are_ignored_as_by_the_devkit(tmp_path, out):
    """Plain boxes lie apart, where the devkit and COCO agree, and difficult ones overlap them."""
    rng = np.random.default_rng(0)
    for name in range(8):
        plain = np.array([[x, 10, x + 30, 50] for x in (5, 45, 85)])
        difficult = plain[:2] + rng.integers(-4, 12, (2, 4))
        objects = [voc_object(box=box) for box in plain]
        objects += [voc_object(box=box, more=DIFFICULT) for box in difficult]
        write(tmp_path / f"voc/{name}.xml", voc_xml(*objects, size=(130, 80)))
    cache = build_and_open(tmp_path / "voc", out)
    found = noisy(cache, rng)
    expected = [by_the_devkit(cache, found, t) for t in np.linspace(0.5, 0.95, 10)]
    assert ye.evaluate(cache, found) == pytest.approx((np.mean(expected), expected[0]))


def test_false_boxes_inside_a_difficult_one_are_false(tmp_path, out):
    objects = voc_object(box=(0, 0, 20, 20)), voc_object(box=(30, 0, 100, 80), more=DIFFICULT)
    write(tmp_path / "voc/a.xml", voc_xml(*objects))
    inside = [[30 + 7 * n, 10, 36 + 7 * n, 20] for n in range(9)]
    found = {0: detections([[30, 0, 100, 80]] * 2 + inside + [[0, 0, 20, 20]])}
    cache = build_and_open(tmp_path / "voc", out, pixels="exact")
    assert ye.evaluate(cache, found) == pytest.approx((0.1, 0.1))
    cache = build_and_open(tmp_path / "voc", out, pixels="exact", keep_difficult=True)
    assert ye.evaluate(cache, found).ap50 == pytest.approx((51 + 50 * 2 / 12) / 101)


def test_all_detections_of_a_crowded_image_are_scored(tmp_path, out):
    boxes = [annotation(bbox=[6 * x, 8 * y, 5, 7]) for x in range(15) for y in range(10)]
    cache = build_and_open(coco_file(tmp_path / "a.json", boxes), out)
    assert ye.evaluate(cache, {0: detections(cache.boxes.xyxy)}) == (1, 1)


def test_crowds_are_scored_if_kept(tmp_path, out):
    source = coco_file(tmp_path / "a.json", [annotation(iscrowd=1)])
    cache = build_and_open(source, out, keep_crowd=True)
    assert ye.evaluate(cache, {0: detections([[10, 20, 50, 60]])}) == (1, 1)
    assert ye.evaluate(cache, {0: detections([[12, 22, 20, 30]])}) == (0, 0)


def test_a_store_without_boxes_has_no_score(tmp_path, out):
    cache = build_and_open(coco_file(tmp_path / "a.json", []), out)
    with pytest.raises(ye.UsageError, match="no box to find"):
        ye.evaluate(cache, {})


BOX = [[0, 0, 9, 9]]


@pytest.mark.parametrize(
    ("found", "message"),
    [
        *(({key: detections(BOX)}, "0 to 47") for key in (48, -1, "0", 1.0, True, None)),
        ({torch.tensor(1): detections(BOX), 1: detections(BOX)}, "two entries"),
        ([detections(BOX)], "as a dict"),
        ({2: {"boxes": BOX, "labels": [0]}}, 'Image 2: .*"scores"'),
        ({2: BOX}, "Image 2: give Detections"),
        ({2: detections(BOX, labels=3)}, "Image 2: labels .* 0 to 2"),
        ({2: detections(BOX, scores=[np.nan])}, "NaN"),
        ({2: detections([[9, 9, 2, 2]])}, "x1, y1, x2, y2"),
        ({2: detections([[0, 0, np.inf, 2]])}, "finite"),
        ({2: detections([[0, 0, 9]])}, r"\[n, 4\]"),
    ],
)
def test_bad_detections_are_refused(views_store, found, message):
    with pytest.raises(ye.UsageError, match=message):
        ye.evaluate(ye.open(views_store), found)


def test_dicts_score_as_detections_do(views_store, device):
    cache = ye.open(views_store)
    found = ye.decode_targets(cache, range(30))
    dicts = [
        {name: x.to(device) if device else x.numpy() for name, x in each._asdict().items()}
        for each in found
    ]
    dicts += [{"boxes": [], "labels": [], "scores": [], "masks": None}]
    score = ye.evaluate(cache, dict(enumerate(dicts)))
    assert score == ye.evaluate(cache, dict(enumerate(found)))
    assert 0.3 < score.ap < 0.9


def score_on_a_rank(store, folder, rank):
    distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    cache, scores = ye.open(store), {}
    truth = dict(enumerate(ye.decode_targets(cache, range(len(cache)))))
    # Of 47 images, the sampler gives one to both ranks.
    sampler = ye.BatchSampler(cache, 5, indices=range(47))
    found = {index: truth[index] for batch in sampler for index, _ in batch}
    assert len(found) == 24
    if rank == 0:  # the other rank is already waiting in the gather below
        with pytest.raises(ye.UsageError, match=r"2 ranks.* 24 of 48 .*gather=True"):
            ye.evaluate(cache, found)
        scores = {
            "whole": ye.evaluate(cache, truth).ap50,
            "half": ye.evaluate(cache, found, gather=False).ap50,
        }
    scores["gathered"] = ye.evaluate(cache, found, gather=True).ap50
    distributed.destroy_process_group()
    (folder / f"{rank}.json").write_text(json.dumps(scores))


def test_two_real_ranks_gather_or_refuse(views_store, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    fork = multiprocessing.get_context("fork")
    ranks = [
        fork.Process(target=score_on_a_rank, args=(views_store, tmp_path, rank), daemon=True)
        for rank in (0, 1)
    ]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(60)
    assert [process.exitcode for process in ranks] == [0, 0]
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    cache = ye.open(views_store)
    found = dict(enumerate(ye.decode_targets(cache, range(48))))
    assert first["whole"] == ye.evaluate(cache, found).ap50
    del found[47]
    assert first["gathered"] == second["gathered"] == ye.evaluate(cache, found, gather=True).ap50
    assert first["half"] < first["gathered"] - 0.2


def test_the_indices_of_an_augmented_batch_are_refused(views_store):
    batch = next(iter(ye.Loader(views_store, 4, augment=ye.Augment())))
    with pytest.raises(ye.UsageError, match="augmented"):
        ye.evaluate(ye.open(views_store), dict.fromkeys(batch.indices, detections(BOX)))
