"""The docs' examples run, and their links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import REPO, SAMPLE, run_json, tree
from yolo_encode.cli import cli

PAGES = [REPO / "README.md", *sorted(REPO.glob("docs/*.md"))]
BIN = Path(sys.executable).parent


def blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.M | re.S)


def run_examples(page):
    """In the current folder, in order, with one namespace."""
    for name in ("sample_data", "examples"):
        Path(name).symlink_to(REPO / name)
    environment, names = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}, {}
    for language, code in blocks(page):
        if language == "sh":
            subprocess.run(["bash", "-ec", code], check=True, env=environment)
        else:
            exec(compile(code, page.name, "exec"), names)


def make_cache(folder, *variables):
    """`make cache`, with the environment that runs the tests in place of .venv."""
    command = ["make", "-C", REPO, "cache", "-o", ".venv/installed", f"BIN={BIN}"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    return subprocess.run([*command, f"CACHE_DIR={folder}", *variables], env=environment).returncode


# The page on object storage runs beside the S3 server.
@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p) and p.stem != "object-storage"], ids=lambda p: p.name
)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page.name == "README.md":
        assert make_cache(tmp_path / "cache", "ENCODERS=anchor") == 0
    run_examples(page)
    assert run_json("verify", "train.zarr")["ok"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, fragment in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path
        assert target.exists()
        if fragment:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert fragment in [title.lower().replace(" ", "-") for title in titles]


def test_every_option_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    options = [
        parameter.opts[0] for command in cli.commands.values() for parameter in command.params
    ]
    assert [name for name in options if name.startswith("-") and name not in text] == []


def test_make_cache_on_the_users_own_data(tmp_path):
    source = shutil.copy(SAMPLE / "coco/val.json", tmp_path)
    variables = [f"COCO_TRAIN={source}", f"COCO_VAL={source}", "ENCODERS=v1"]
    assert make_cache(tmp_path / "out", *variables, "V1_OPTIONS=--stride 16") == 0
    assert sorted(os.listdir(tmp_path / "out")) == ["coco-v1-train.zarr", "coco-v1-val.zarr"]
    assert run_json("info", tmp_path / "out/coco-v1-val.zarr")["settings"]["stride"] == 16
    before = tree(tmp_path / "out")
    assert make_cache(tmp_path / "out", *variables, "CHECK=1") != 0
    assert tree(tmp_path / "out") == before
