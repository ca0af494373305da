"""Stores in zip files, and on a web server that these tests start."""

import pickle
import shutil
import threading
import traceback
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import yolo_encode as ye
from tests.helpers import SAMPLE, build, flip_byte, refusal, run, run_json
from yolo_encode.store.locations.connection import without_secrets

pytest.importorskip("fsspec")
pytest.importorskip("aiohttp")
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
SHARD = "targets/64x64/stride32/c/0/0/0"


class Handler(SimpleHTTPRequestHandler):
    """The first folder in a request's path says how to behave."""

    def send_head(self):
        _, self.behaviour, rest = self.path.split("/", 2)
        self.path = f"/{rest}"
        if self.behaviour.isdigit():
            return self.send_error(int(self.behaviour))
        if self.behaviour == "signed" and not rest.endswith("?sig=hunter2/x"):
            return self.send_error(403)
        if (
            self.behaviour == "private"
            and self.headers["Authorization"] != "Basic bWU6aHVudGVyMg=="
        ):
            return self.send_error(401)
        if self.behaviour == "bare" and (self.command == "HEAD" or rest.endswith("/")):
            return self.send_error(405)
        if self.behaviour == "failing" and SHARD in rest:
            return self.send_error(503)
        return super().send_head()

    def send_header(self, keyword, value):
        if (self.behaviour, keyword) != ("bare", "Content-Length"):
            super().send_header(keyword, value)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    build(SAMPLE / "coco/val.json", folder / "a.zarr", size=64, encoder="v1")
    shutil.make_archive(folder / "root", "zip", folder / "a.zarr")
    shutil.make_archive(folder / "inner", "zip", folder, "a.zarr")
    return folder


@pytest.fixture(scope="module")
def host(served):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=served)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr("yolo_encode.store.locations.connection.RETRY_WAITS", (0,))
    monkeypatch.setenv("YOLO_ENCODE_CACHE", str(tmp_path / "fetched"))


@pytest.mark.parametrize(
    "url",
    [
        "http://{host}/plain/a.zarr/",
        "http://{host}/bare/a.zarr",
        "http://{host}/signed/a.zarr?sig=hunter2/x",
        "http://me:hunter2@{host}/private/a.zarr",
        "simplecache::http://{host}/plain/a.zarr",
        "zip://::simplecache::http://{host}/plain/root.zip",
        "zip://::{served}/root.zip",
        "zip::{served}/root.zip",
        "zip:///::file://{served}/root.zip",
        "zip://a.zarr::{served}/inner.zip",
        "{served}/root.zip",
    ],
)
def test_a_store_opens_and_verifies(served, host, url):
    url = url.format(host=host, served=served)
    cache = pickle.loads(pickle.dumps(ye.open(url)))
    assert cache.all_rows().table.tolist() == ye.open(served / "a.zarr").all_rows().table.tolist()
    assert "hunter2" not in repr(cache)
    assert run_json("verify", url)["ok"]
    assert run_json("diff", url, served / "a.zarr")["same"]


def test_builds_that_read_a_url_print_no_secret(host, out):
    url, source = f"http://me:hunter2@{host}/private/a.zarr", SAMPLE / "coco/val.json"
    results = [
        run("coco", source, "-o", url, "--check", "--size", 64, "--encoder", "v1"),
        run("coco", source, "-o", url, "--check"),
        run("coco", source, "-o", url),
        run("coco", source, "-o", out, "--like", url),
    ]
    assert [result.exit_code for result in results] == [0, 3, 2, 1]
    assert not any("hunter2" in result.output for result in results)


@pytest.mark.parametrize("behaviour", ["plain", "bare"])
def test_damage_is_found_with_and_without_sizes(served, host, behaviour):
    store = shutil.copytree(served / "a.zarr", served / behaviour)
    flip_byte(store / "boxes/label/c/0")
    assert "boxes/label/c/0 was altered" in refusal(
        "info", f"http://{host}/{behaviour}/{behaviour}"
    )
    (store / SHARD).unlink()
    assert f"{SHARD} is missing" in refusal("info", f"http://{host}/{behaviour}/{behaviour}")


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("http://me:hunter2@{host}/404/a.zarr", "There is no yolo-encode store"),
        ("http://me:hunter2@{host}/401/a.zarr", "401 Unauthorized. Check the URL"),
        ("http://{host}/403/a.zarr?token=a/hunter2", "403 Forbidden"),
        ("http://{host}/500/a.zarr?token=hunter2", "500 Internal Server Error"),
        ("http://{host}/failing/a.zarr?token=hunter2", "503 Service Unavailable"),
        ("zip://::http://me:hunter2@{host}/403/root.zip?token=hunter2", "403 Forbidden"),
        ("zip://a.zarr::http://{host}/plain/gone.zip?token=hunter2", "There is no"),
        ("simplecache::http://me:hunter2@{host}/502/a.zarr", "502 Bad Gateway"),
        ("http://127.0.0.1:hunter2/hunter2@{host}/plain/a.zarr", "write / as %2F"),
        ("nosuchscheme://me:a/hunter2@{host}/store?token=hunter2", "Protocol not known"),
    ],
)
def test_failures_are_named_and_hold_no_secret(host, url, words):
    url = url.format(host=host)
    with pytest.raises(ye.StoreError, match=words) as caught:
        ye.open(url)
    assert host in str(caught.value)
    error = caught.value
    while error:
        assert "hunter2" not in repr(error) + "".join(traceback.format_exception(error))
        error = error.__cause__ or error.__context__


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://KEY:ab/cd+e@bucket/s", "s3://bucket/s"),
        ("zip://in::https://me:a/b@h/x.zip?sig=a/b", "zip://in::https://h/x.zip"),
        ("http://h:80/s?user=a@b&token=x", "http://h:80/s"),
        ("http://[::1]:80/s?user=a@b&token=x", "http://[::1]:80/s"),
        ("http://me:a?b=c#d::e@h/s", "http://h/s"),
        ("http://me:12/p@ss@h/s?token=x", "http://h/s"),
        ("https://to/ken@h/s", "https://...@h/s"),
        ("s3://bucket/v@2/s", "s3://bucket/v@2/s"),
        ("zip://::/data/a@b.zip", "zip://::/data/a@b.zip"),
    ],
)
def test_what_is_shown_of_a_url(url, shown):
    assert without_secrets(url) == shown
