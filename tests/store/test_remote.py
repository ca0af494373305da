"""Stores in a bucket of a local S3 server that these tests start."""

import logging
import pickle

import pytest
from xxhash import xxh3_128_hexdigest

import yolo_encode as ye
from tests.helpers import REPO, SAMPLE, build, flip_byte, refusal, run_json, tree
from tests.test_docs import run_examples
from yolo_encode.store.locations.connection import Connection

fsspec = pytest.importorskip("fsspec")
pytest.importorskip("s3fs")
server = pytest.importorskip("moto.server")
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
TABLE = "rows/64x64/table/c/0/0"


@pytest.fixture(scope="module")
def s3():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    running = server.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    running.start()
    endpoint = f"http://127.0.0.1:{running.get_host_and_port()[1]}"
    options = {"endpoint_url": endpoint, "key": "made-up", "secret": "made-up"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setitem(fsspec.config.conf, "s3", options)
        filesystem = fsspec.filesystem("s3", use_listings_cache=False)
        filesystem.mkdir("bucket")
        yield filesystem
    running.stop()


@pytest.fixture
def url(s3, out, tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_ENCODE_CACHE", str(tmp_path / "fetched"))
    build(SAMPLE / "coco/val.json", out, size=64, flip=True, encoder="v1")
    address = f"s3://bucket/{tmp_path.name}.zarr"
    upload(tree(out), address)
    return address


def upload(files, url):
    """Put files straight into the server's memory, as a request for each file is slow."""
    from moto.core import DEFAULT_ACCOUNT_ID
    from moto.s3.models import s3_backends

    bucket, _, folder = url.removeprefix("s3://").partition("/")
    for name, content in files.items():
        s3_backends[DEFAULT_ACCOUNT_ID]["aws"].put_object(bucket, f"{folder}/{name}", content)


def test_the_docs_example(s3, out, tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_ENCODE_CACHE", str(tmp_path / "fetched"))
    build(SAMPLE / "coco/train.json", out)
    upload(tree(out), "s3://bucket/train.zarr")
    monkeypatch.chdir(tmp_path)
    run_examples(REPO / "docs/object-storage.md")
    assert list(tmp_path.glob("fetched/*/*.copy"))


def test_open_info_verify_and_like(url, out, tmp_path):
    assert ye.open(url).sparse(range(12)).table.equal(ye.open(out).sparse(range(12)).table)
    assert run_json("info", url) == run_json("info", out)
    assert run_json("verify", url, "--images", SAMPLE / "images")["images_checked"] == 12
    result = run_json(
        "voc", SAMPLE / "voc", "-o", tmp_path / "like", "--like", url, "--allow-overlap"
    )
    assert list(result["views"]) == ["64x64"]
    assert "no yolo-encode store" in refusal("info", f"{url}/gone")
    assert "Copy it" in refusal("voc", SAMPLE / "voc", "-o", url, code=2)


def test_rows_are_fetched_once_and_workers_stay_local(url, out, tmp_path, monkeypatch):
    opened, real = [], Connection.copy
    monkeypatch.setattr(Connection, "copy", lambda *args: opened.append(args[1]) or real(*args))
    for _ in range(2):
        dataset = ye.Dataset(ye.open(url, views="64x64"), images=SAMPLE / "images")
    assert opened.count(TABLE) == 1
    assert not any("flip" in name or "targets" in name for name in opened)

    (copy,) = tmp_path.glob(f"fetched/*/{xxh3_128_hexdigest((out / TABLE).read_bytes())}.copy")
    flip_byte(copy)
    dataset = ye.Dataset(ye.open(url), images=SAMPLE / "images")
    assert opened.count(TABLE) == 2

    monkeypatch.delattr(Connection, "_request")
    assert pickle.loads(pickle.dumps(dataset))[3, "64x64-flip"].rows.table.any()


@pytest.mark.parametrize("copied", ["only the root", "all but the rows", "only the rows"])
def test_a_half_copied_store_is_refused(url, out, copied):
    # The new store's files have the same names and sizes as the old one's.
    build(
        SAMPLE / "coco/val.json", out, size=64, flip=True, encoder="v1", classes="tree,house,ball"
    )
    files = tree(out)
    names = {"only the root": ["zarr.json"], "only the rows": [TABLE]}.get(
        copied, files.keys() - {TABLE}
    )
    upload({name: files[name] for name in names}, url)
    with pytest.raises(ye.StoreError, match="damaged"):
        ye.open(url)
    assert run_json("verify", url, code=1)["damage"]
    upload(files, url)
    assert ye.open(url).classes[0] == "tree"


@pytest.mark.parametrize("may_list", [True, False])
def test_a_missing_shard_is_refused(s3, url, monkeypatch, may_list):
    async def forbidden(*args, **options):
        raise PermissionError("Access Denied")

    if not may_list:
        monkeypatch.setattr(type(s3), "_lsdir", forbidden)
    s3.rm_file(f"{url}/targets/64x64/stride32/c/0/0/0")
    with pytest.raises(
        ye.StoreError, match=r"damaged: targets/64x64/stride32/c/0/0/0 is missing\."
    ):
        ye.open(url)


def test_messages_hide_secrets_in_a_url():
    message = refusal("info", "nosuchscheme://me:hunter2@localhost/store?token=hunter2")
    assert "nosuchscheme://localhost/store" in message
    assert "hunter2" not in message
