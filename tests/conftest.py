import os

import pytest
from hypothesis import HealthCheck, settings

from tests.helpers import SAMPLE, build

# The tests already run on every core, where torch's own threads would only wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "quick",
    max_examples=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(params=["numpy", "cpu", "cuda"])
def device(request):
    """None for NumPy, and otherwise a torch device."""
    if request.param == "cuda":
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")
    return None if request.param == "numpy" else request.param


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out" / "store.zarr"


@pytest.fixture(scope="session")
def views_store(tmp_path_factory):
    """The sample data in four views. Tests must not change it."""
    store = tmp_path_factory.mktemp("views") / "store.zarr"
    build(SAMPLE / "coco/train.json", store, size=[96, "160x128"], flip=True, resize="letterbox")
    return store
