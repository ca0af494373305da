"""Fetching from a local web server that fails, cuts connections and changes its store."""

import gc
import os
import re
import shutil
import subprocess
import sys
import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import numpy as np
import pytest

import yolo_encode as ye
from tests.helpers import SAMPLE, finish, flip_byte, run_json, tree, write
from yolo_encode.store.locations import remote

pytest.importorskip("fsspec")
pytest.importorskip("aiohttp")
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
SHARDS = [f"pixels/c/{shard}/0/0/0" for shard in range(2)]
TABLE = "rows/32x32/table/c/0/0"
Request = namedtuple("Request", "name range target")


class Handler(BaseHTTPRequestHandler):
    """Serves `server.files`, after `server.on_get(request)` has named a fault or None."""

    def do_GET(self):
        server, name = self.server, urlsplit(self.path).path.split("/", 2)[2]
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        fault = None
        if self.command == "GET":
            server.requests.append(request := Request(name, self.headers["Range"], self.path))
            fault = server.on_get(request)
        data = server.files.get(name)
        if fault == "drop":
            return
        if data is None or fault == 503:
            return self.send_error(fault or 404)
        is_partial = span and server.has_ranges
        if is_partial and not (data := data[int(span[1]) : int(span[2]) + 1]):
            return self.send_error(416)
        self.send_response(206 if is_partial else 200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data[: len(data) // 2] if fault == "cut" else data)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.requests, self.has_ranges = files, [], True
        self.on_get = lambda request: None
        self.url = f"http://127.0.0.1:{self.server_port}/store"

    def handle_error(self, *_):  # a client may hang up
        pass

    def fetched(self, prefix="pixels/c"):
        return [request for request in self.requests if request.name.startswith(prefix)]


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    """Build two versions of a store, whose files have equal sizes. They share the first shard."""
    folder = tmp_path_factory.mktemp("versions")
    images = shutil.copytree(SAMPLE / "images", folder / "images")
    names = [f"{i}.png" for i in range(100)]
    for i, name in enumerate(names):
        shutil.copy(images / f"scene{i % 60:02}.png", images / name)
    for version in (0, 1):
        boxes = [[[20 + version, 20, 120, 120]]] * 100
        data = ye.Annotations.from_boxes(names, None, boxes, [[0]] * 100, ["cat"])
        options = {"size": 32, "encoder": "v1", "dense": False, "device": "cpu"}
        ye.build(data, folder / str(version), images=images, store_images=True, **options)
        shutil.copy(images / "0.png", images / "99.png")
    return folder / "0", folder / "1"


@pytest.fixture
def server(versions, tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_ENCODE_CACHE", str(tmp_path / "cache"))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr("yolo_encode.store.locations.connection.RETRY_WAITS", (0, 0, 0))
    monkeypatch.setattr(remote, "MIN_RANGE_BYTES", 20_000)
    with Server(tree(versions[0])) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def content(store):
    """Read all of a store's rows and images."""
    cache = store if isinstance(store, ye.Cache) else ye.open(store)
    (images := cache.pictures()).check_at_hand()
    pixels = [images.load(index, cache.view()) for index in range(len(cache))]
    return cache.all_rows().table.tobytes(), np.array(pixels).tobytes()


def copies(tmp_path):
    return {path: path.read_bytes() for path in tmp_path.glob("cache/*/*.copy")}


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("fault", [503, "cut", "drop"])
def test_every_request_may_fail_at_first(server, versions, fault, has_ranges):
    server.has_ranges = has_ranges
    server.on_get = lambda request: fault if server.requests.count(request) <= 2 else None
    assert content(server.url) == content(versions[0])
    server.requests.clear()
    assert run_json("verify", server.url)["ok"]


@pytest.mark.parametrize(("fault", "words"), [(503, "answered 503"), ("cut", "ClientPayloadError")])
def test_a_lasting_failure_is_named_and_keeps_what_arrived(server, tmp_path, fault, words):
    server.on_get = lambda request: fault if request.name == SHARDS[1] else None
    with pytest.raises(ye.StoreError, match=f"cannot be read: .*{words}"):
        content(server.url)
    assert set(copies(tmp_path).values()) <= set(server.files.values())
    server.on_get, server.requests = lambda request: None, []
    content(server.url)
    assert {name for name, *_ in server.fetched()} == {SHARDS[1]}


def test_one_shard_comes_over_many_connections_and_no_other_does(server):
    cache = ye.open(server.url)
    assert not server.fetched()
    together = threading.Barrier(remote.CONNECTIONS, timeout=60)
    server.on_get = lambda request: len(server.fetched()) <= together.parties and together.wait()
    ye.Loader(cache, batch_size=2, indices=[3, 5], device="cpu")
    assert {name for name, *_ in server.fetched()} == {SHARDS[0]}
    assert len(server.fetched()) == len(set(server.fetched())) >= together.parties


@pytest.mark.parametrize(
    ("trigger", "shorter"),
    [
        *((name, False) for name in ("meta/zarr.json", TABLE, "pixels/zarr.json", SHARDS[1])),
        (SHARDS[1], True),
    ],
)
def test_a_store_that_is_replaced_in_mid_fetch_is_never_a_mix(server, versions, trigger, shorter):
    new = tree(versions[1])
    if shorter:
        new[trigger] = new[trigger][:100]

    def replace(request):
        if request.name == trigger and not (request.range or "").startswith("bytes=0-"):
            server.files = new

    server.on_get = replace
    if trigger in SHARDS:
        with pytest.raises(ye.StoreError, match=r"being replaced \(if so, open it again"):
            content(server.url)
        server.files, server.on_get = tree(versions[1]), lambda request: None
    assert content(server.url) == content(versions[1]) != content(versions[0])


@pytest.mark.parametrize("damage", [flip_byte, os.unlink, lambda path: os.truncate(path, 5)])
def test_damaged_copies_are_fetched_again(server, versions, tmp_path, damage):
    content(server.url)
    before = copies(tmp_path)
    for path in before:
        damage(path)
    assert content(server.url) == content(versions[0])
    assert copies(tmp_path) == before


def test_old_versions_go_once_nothing_reads_them(server, versions, tmp_path):
    old, new = tree(versions[0]), tree(versions[1])
    reader = ye.open(server.url)
    content(reader)
    server.files, server.requests = new, []
    content(server.url)
    assert {name for name, *_ in server.fetched()} == {SHARDS[1]}
    assert {old[TABLE], old[SHARDS[1]], new[SHARDS[1]]} <= set(copies(tmp_path).values())

    del reader
    gc.collect()
    ye.open(server.url)
    assert set(copies(tmp_path).values()) <= set(new.values())
    assert {new[name] for name in SHARDS} <= set(copies(tmp_path).values())


def test_another_store_is_kept_for_a_month(server, versions, tmp_path):
    old_shard = server.files[SHARDS[1]]
    content(server.url)
    gc.collect()
    (version,) = tmp_path.glob("cache/*/*.version")
    server.files = tree(versions[1])
    for days, is_kept in ((29, True), (2, False)):
        os.utime(version, (0, version.stat().st_mtime - days * 86400))
        ye.open(f"{server.url}2")
        assert (old_shard in copies(tmp_path).values()) == is_kept


def test_clearing_takes_an_earlier_releases_copies_and_nothing_of_the_users(
    server, versions, tmp_path
):
    root, digests = tmp_path / "cache", [letter * 32 for letter in "abcdef0"]
    old = [write(root / digests[0] / name, "copy") for name in (TABLE, "boxes/label/c/0.partial")]
    old.append(write(root / digests[1] / SHARDS[0], "copy"))
    names = ["versions/notes.txt", "readers/list.csv", f"files/{digests[0]}.jpg", "a.copy"]
    names += [f"{digests[2]}/{TABLE}", f"{digests[2]}/notes.txt", f"backup/{TABLE}"]
    for name in names:
        write(root / name, "mine")
    shutil.copytree(versions[0], root / digests[3])
    (root / digests[4]).symlink_to(root / "backup")
    (root / digests[5]).mkdir()
    write(root / digests[6] / TABLE, "a copy that is still read")
    kept = tree(root).keys() - {path.relative_to(root).as_posix() for path in old}
    for name in tree(root):
        if not name.startswith(digests[6]):
            os.utime(root / name, (0, 0))
    content(server.url)
    assert {name for name in tree(root) if not name.startswith("yolo-encode-copies/")} == kept
    assert {path.name for path in root.glob("?" * 32)} == set(digests[2:])


def test_ranks_fetch_once_and_show_progress(server):
    code = (
        "import sys, yolo_encode as ye; from yolo_encode.store.locations import remote\n"
        "remote.PROGRESS_DELAY = 0; images = ye.open(sys.argv[1]).pictures()\n"
        "print(flush=True); input(); images.check_at_hand()\n"
        "import multiprocessing; multiprocessing.set_start_method('spawn')"
    )
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-c", code, server.url.replace("//", "//me:hunter2@")]
    ranks = [subprocess.Popen(command, text=True, **pipes) for _ in range(3)]
    for rank in ranks:
        rank.stdout.readline()
    for rank in ranks:
        print(file=rank.stdin, flush=True)
    codes, _, errors = zip(*map(finish, ranks), strict=True)
    assert codes == (0, 0, 0), errors
    assert sorted(name for name, *_ in server.fetched()) == SHARDS
    assert len(server.fetched(TABLE)) == 1
    assert f"Fetching {server.url}: 100%" in "".join(errors)
    assert "hunter2" not in "".join(errors)


def test_proxy_variables_are_honoured(server, monkeypatch):
    with Server(server.files) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HTTP_PROXY", proxy.url.removesuffix("/store"))
        ye.open(server.url)
        assert proxy.requests[0].target == f"{server.url}/zarr.json"
        assert not server.requests
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        ye.open(server.url)
        assert server.requests
        proxy.shutdown()


def test_a_replaced_zip_is_read_anew(server, versions, tmp_path):
    caches = []
    for version in versions:
        shutil.make_archive(tmp_path / "a", "zip", version)
        server.files, server.requests = tree(tmp_path), []
        server.on_get = lambda request: "cut" if len(server.requests) == 1 else None
        caches.append(ye.open(f"zip://::simplecache::{server.url}/a.zip"))
    assert [content(cache) for cache in caches] == [content(version) for version in versions]


def test_a_full_disk_is_refused_before_the_fetch(server, monkeypatch):
    cache, usage = ye.open(server.url), shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=1000))
    with pytest.raises(ye.StoreError, match=r"has 1,000 free\. Set YOLO_ENCODE_CACHE"):
        content(cache)
    assert not server.fetched()
