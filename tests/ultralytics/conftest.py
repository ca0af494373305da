"""These tests need the real ultralytics and torchvision: `make test-ultralytics` runs them."""

import shutil
import tempfile
from pathlib import Path

import pytest

from benchmarks import peer

pytest.register_assert_rewrite("tests.ultralytics.scenes")

# ultralytics reads its settings on import, and so before any fixture runs.
SETTINGS = Path(tempfile.mkdtemp(prefix="yolo-encode-tests-"))
peer.enable(SETTINGS)


def pytest_unconfigure():
    shutil.rmtree(SETTINGS, ignore_errors=True)


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    """Keep stores, exports and ultralytics' `runs` in the test's own folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("YOLO_ENCODE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
