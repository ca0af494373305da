"""What a store holds, through our reader and through others'."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import zarr

import yolo_encode
from tests import reference
from tests.helpers import DATA, SAMPLE, annotation, build, coco_file, image, run_json, tree
from yolo_encode import UsageError
from yolo_encode.pipeline import targets
from yolo_encode.store import columns
from yolo_encode.support import parallel

OTHER_READERS = """
import sys, numpy, tensorstore, xarray, zarr
store, group, name, result = sys.argv[1:]
spec = {"driver": "zarr3", "kvstore": f"file://{store}/{group}/{name}/"}
numpy.savez(
    result,
    zarr=zarr.open_group(store, mode="r")[group][name][:],
    tensorstore=tensorstore.open(spec).result().read().result(),
    xarray=xarray.open_zarr(store, group=group, consolidated=False, chunks=None)[name].values,
)
assert "yolo_encode" not in sys.modules
"""


@pytest.mark.parametrize(("encoder", "stride"), [("anchor", 16), ("v1", 32)])
def test_other_readers_agree_with_the_rows(tmp_path, out, encoder, stride):
    # Three shards, of which the last is short and has no boxes.
    boxes = [annotation(image_id=i, bbox=[i % 50, 5, 9 + i % 7, 30]) for i in range(0, 2048, 3)]
    source = coco_file(tmp_path / "a.json", boxes, [image(id=i) for i in range(2060)])
    build(source, out, size="64x32", encoder=encoder)
    arguments = [out, "targets/64x32", f"stride{stride}", tmp_path / "read.npz"]
    subprocess.run([sys.executable, "-c", OTHER_READERS, *arguments], check=True)

    expected = yolo_encode.open(out).dense(range(2060))[stride].numpy()
    assert expected[2046].any()
    with np.load(tmp_path / "read.npz") as results:
        for reader in ("zarr", "tensorstore", "xarray"):
            np.testing.assert_array_equal(results[reader], expected, strict=True)


def test_layout(views_store):
    root, cache = zarr.open_group(views_store, mode="r"), yolo_encode.open(views_store)
    described = root.attrs["yolo_encode"]
    assert (described["format"], described["key"]) == (3, cache.key)
    assert described["classes"] == cache.classes == ["ball", "house", "tree"]
    assert described["category_ids"] == [[1, 2, 3]]
    assert cache.views == ["96x96", "96x96-flip", "160x128", "160x128-flip"]
    assert cache.anchors[16] == [(30, 61), (62, 45), (59, 119)]
    assert root["images/id"][:].tolist() == list(cache.ids) == [str(i) for i in range(48)]
    assert root["images/file_name"][1] == cache.file_names[1] == "scene01.png"
    assert root["images/size"][:2].tolist() == [[320, 240], [240, 320]]
    assert root["boxes/xyxy"][0].tolist() == [112, 80, 212, 180]
    assert root["boxes/kind"][:][root["boxes/offsets"][:3]].tolist() == [0, 1, 2]
    assert root["targets/160x128-flip/stride8"].shape == (48, 16, 20, 3, 8)
    for name, member in root.members(max_depth=None):  # warns of any file that is not Zarr
        if isinstance(member, zarr.Array):
            assert len(member[:]) == member.shape[0], name


@pytest.mark.parametrize("options", [{"encoder": "v1"}, {"assign": "best", "ignore_iou": 0.2}])
def test_a_store_equals_the_plain_loop(out, options, monkeypatch):
    monkeypatch.setattr(targets, "CPU_PAIRS", 50)
    build(SAMPLE / "coco/train.json", out, size="96x64", flip=True, resize="letterbox", **options)
    cache, root = yolo_encode.open(out), zarr.open_group(out, mode="r")
    source = json.loads((SAMPLE / "coco/train.json").read_text())
    for index, entry in enumerate(source["images"]):
        objects = [a for a in source["annotations"] if a["image_id"] == entry["id"]]
        objects = [a for a in objects if not a["iscrowd"] and "ignore" not in a]
        corners = [(x, y, x + w, y + h) for x, y, w, h in (a["bbox"] for a in objects)]
        frame = entry["width"], entry["height"], 96, 64, True, "letterbox"
        placed, labels = (
            [reference.place(c, *frame) for c in corners],
            [a["category_id"] - 1 for a in objects],
        )
        for stride, expected in reference.encode(placed, labels, (96, 64), 3, cache.settings)[
            0
        ].items():
            reference.assert_same(cache.dense([index], "96x64-flip")[stride][0].numpy(), expected)
            reference.assert_same(root[f"targets/96x64-flip/stride{stride}"][index], expected)


def test_bytes_depend_on_neither_batches_nor_cores(tmp_path, monkeypatch):
    build(SAMPLE / "voc", tmp_path / "a", collisions="match", flip=True)
    monkeypatch.setattr(targets, "CPU_PAIRS", 20)
    monkeypatch.setattr(parallel, "cores", lambda: 1)
    build(SAMPLE / "voc", tmp_path / "b", collisions="match", flip=True)
    assert tree(tmp_path / "a") == tree(tmp_path / "b")


def test_a_lost_shard_reads_as_nan(out):
    build(SAMPLE / "voc", out, size=32)
    (out / "targets/32x32/stride32/c/0/0/0/0/0").unlink()
    assert np.isnan(zarr.open_array(out / "targets/32x32/stride32", mode="r")[3]).all()


def test_no_dense_stores_the_same_rows(tmp_path):
    build(SAMPLE / "voc", tmp_path / "a")
    build(SAMPLE / "voc", tmp_path / "b", dense=False)
    assert not (tmp_path / "b/targets").exists()
    assert tree(tmp_path / "a/rows") == tree(tmp_path / "b/rows")


def test_a_dataset_of_only_background(tmp_path, out):
    build(coco_file(tmp_path / "a.json", []), out, size=32)
    assert not yolo_encode.open(out)[0][8].any()
    assert not zarr.open_array(out / "targets/32x32/stride8", mode="r")[:].any()
    assert run_json("verify", out)["ok"]


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_indices_in_any_order_with_flips(views_store, kind, device):
    cache, root = yolo_encode.open(views_store), zarr.open_group(views_store, mode="r")
    indices, flips = [5, 3, 0, 5, -1], [True, False, False, False, True]
    dense = cache.dense(kind(indices), view="160x128", flip=kind(flips), device=device)
    for stride, tensor in dense.items():
        assert tensor.device.type == (device or "cpu")
        for got, index, flip in zip(tensor.cpu(), indices, flips, strict=True):
            assert np.array_equal(
                got, root[f"targets/160x128{'-flip' * flip}/stride{stride}"][index]
            )


def test_returned_tensors_are_the_callers_own(views_store):
    cache = yolo_encode.open(views_store)
    first, rows = cache[0], cache.sparse([0])
    kept = first[8].clone()
    rows.table.zero_()
    cache[1][8].fill_(9)
    assert kept.any()
    assert torch.equal(first[8], kept)
    assert torch.equal(cache[0][8], kept)


@pytest.mark.parametrize("max_bytes", [0, 500, 1 << 20])
def test_what_is_read_for_a_batch_equals_the_whole_columns(views_store, max_bytes, monkeypatch):
    monkeypatch.setattr(columns, "_MAX_COPY_BYTES", max_bytes)
    cache, indices = yolo_encode.open(views_store), [5, 3, 0, 5, 47]
    for field, column in vars(cache.boxes.of_images(np.array(indices))).items():
        read = getattr(cache.read_boxes([5, 3, 0, 5, -1]), field)
        np.testing.assert_array_equal(read, column, strict=True)
    assert cache.read_boxes([]).xyxy.shape == (0, 4)
    assert (cache.ids[-1], cache.ids[9:12], cache.ids[::-23]) == (
        "47",
        ["9", "10", "11"],
        ["47", "24", "1"],
    )
    images, views = cache.resolve([-1, 2], ["160x128", "160x128-flip"])
    assert (images, [view.flip for view in views]) == ([47, 2], [False, True])


def test_without_pread_a_store_reads_the_same(views_store, monkeypatch):
    expected = yolo_encode.open(views_store).rows([7, 2]).table
    monkeypatch.setattr(columns, "_MAX_COPY_BYTES", 0)
    monkeypatch.setattr(columns, "_pread", columns._read_mapped)
    assert np.array_equal(yolo_encode.open(views_store).rows([7, 2]).table, expected)


def test_the_repr(tmp_path, out):
    build(
        coco_file(tmp_path / "a.json", [annotation(), annotation(id=2, bbox=[1, 2, 30, 40])]),
        out,
        size=32,
        flip=True,
    )
    expected = f"<Cache {out}: 1 image, 2 boxes, 1 class, 32x32, 32x32-flip>"
    assert repr(yolo_encode.open(out)) == expected


def test_the_repr_of_a_builds_result(tmp_path, out):
    source, contents = coco_file(tmp_path / "a.json", [annotation()]), "1 image, 1 box, 1 class"
    results = [
        yolo_encode.build("coco", source, out, size=32, device="cpu", **options)
        for options in ({"check": True}, {}, {}, {"check": True, "flip": True})
    ]
    assert [*map(repr, results)] == [
        "<BuildResult stale: the store is missing>",
        f"<BuildResult built: {contents}>",
        f"<BuildResult up-to-date: {contents}>",
        f"<BuildResult stale: {contents}; the setting flip changed from False to True>",
    ]


def test_wrong_requests(views_store):
    cache = yolo_encode.open(views_store, views="96x96")
    assert cache.dense([])[32].shape == (0, 3, 3, 3, 8)
    assert sum(1 for _ in cache) == 48
    with pytest.raises(IndexError, match="48"):
        cache.sparse([48])
    with pytest.raises(UsageError, match="--flip"):
        cache.sparse([0], flip=[True])
    with pytest.raises(UsageError, match="only 96x96"):
        cache.sparse([0], view="416x416")
    with pytest.raises(UsageError, match="2 values"):
        cache.sparse([0], flip=[False, False])
    with pytest.raises(UsageError, match="mask"):
        cache.sparse(np.ones(48, bool))


def test_a_store_of_format_1_opens_whole(out):
    shutil.copytree(DATA / "format1.zarr", out)
    cache = yolo_encode.open(out)
    assert (list(cache.ids), cache.classes) == (["1", "2"], ["cat", "Hündin"])
    assert cache.views == ["32x32", "32x32-flip"]
    expected = [1, 0.7, 0.5, np.log(12.8 / 10), np.log(16 / 20), 0, 1]
    np.testing.assert_allclose(cache.dense([0], "32x32-flip")[32][0, 0, 0, 0], expected, atol=1e-6)
    assert not cache[1][32].any()
    assert run_json("verify", out)["ok"]
    assert [finding["kind"] for finding in run_json("info", out)["findings"]] == ["invalid"]


@pytest.mark.parametrize("encoder", ["anchor", "v1"])
def test_the_metadata_is_what_zarr_python_makes(out, encoder):
    build(SAMPLE / "voc", out, size=32, encoder=encoder)
    for name, ours in zarr.open_group(out, mode="r").members(max_depth=None):
        if isinstance(ours, zarr.Array):
            documents = {}
            zarr.create_array(
                zarr.storage.MemoryStore(documents),
                shape=ours.shape,
                dtype=ours.dtype,
                chunks=ours.chunks,
                shards=ours.shards,
                compressors=ours.compressors or None,
                fill_value=np.nan if ours.shards else None,
                dimension_names=ours.metadata.dimension_names,
            )
            theirs = json.loads(documents["zarr.json"].to_bytes())
            assert json.loads((out / name / "zarr.json").read_bytes()) == theirs
