"""The docs' examples that call ultralytics run, for one epoch on small images."""

from pathlib import Path

import pytest
from ultralytics import YOLO

from tests.helpers import REPO
from tests.test_docs import blocks, run_examples
from tests.ultralytics.scenes import QUICK, check_boxes, painted_dataset, recording


@pytest.fixture(autouse=True)
def small_runs(monkeypatch):
    """Provide the `data.yaml` and `yolo11n.pt` that the examples name."""
    painted_dataset(Path.cwd())
    YOLO("yolo11n.yaml").save("yolo11n.pt")
    train, quick = YOLO.train, QUICK | {"project": Path("runs").absolute()}
    monkeypatch.setattr(YOLO, "train", lambda model, **given: train(model, **given | quick))


def test_the_trainers_page():
    with recording(batches := []):
        run_examples(REPO / "docs/ultralytics.md")
    check_boxes(batches[:3])


@pytest.mark.parametrize(
    "code", [code for _, code in blocks(REPO / "README.md") if "from ultralytics" in code]
)
def test_the_readme(code):
    with recording(batches := []):
        exec(code, {})
    check_boxes(batches)
