"""The docs' examples run, and their links lead somewhere."""

import os
import re
import shlex
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.helpers import REPO, run, run_json
from tests.test_ci import BIN
from yolo_encode.cli import cli

PAGES = [REPO / "README.md", *sorted(REPO.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.M | re.S)


def run_examples(page):
    """In the current folder, in order, with one namespace."""
    for name in ("sample_data", "examples"):
        Path(name).symlink_to(REPO / name)
    names = {}
    for language, code in blocks(page):
        if "from ultralytics" in code and not find_spec("ultralytics"):
            continue  # tests/ultralytics runs these
        if language == "sh":
            run_shell(code)
        else:
            exec(compile(code, page.name, "exec"), names)


def run_shell(code):
    """A block of our own commands that needs nothing of a shell is spared their start-up."""
    commands = [shlex.split(line, comments=True) for line in code.replace("\\\n", " ").splitlines()]
    commands = [words for words in commands if words]
    if re.search(r"[|&;<>$`*?{~]", code) or any(words[0] != "yolo-encode" for words in commands):
        path = f"{BIN}{os.pathsep}{os.environ['PATH']}"
        subprocess.run(["bash", "-ec", code], check=True, env=os.environ | {"PATH": path})
        return
    for _, *arguments in commands:
        result = run(*arguments)
        assert result.exit_code == 0, result.output


# The page on object storage runs beside the S3 server, and that on ultralytics in its environment.
RUN_HERE = [p for p in PAGES if blocks(p) and p.stem not in ("object-storage", "ultralytics")]


@pytest.mark.parametrize("page", RUN_HERE, ids=lambda p: p.name)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page)
    assert run_json("verify", "train.zarr")["ok"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, fragment in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path
        assert target.exists()
        if fragment:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert fragment in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles]


def test_every_option_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    options = [
        parameter.opts[0] for command in cli.commands.values() for parameter in command.params
    ]
    assert [name for name in options if name.startswith("-") and name not in text] == []
