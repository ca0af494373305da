"""Our own Makefile, and the example project against an installed wheel."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.helpers import REPO, SAMPLE, run_json, tree, write

BIN = Path(sys.executable).parent
PROJECT = REPO / "examples/project"
WORKFLOW = ".github/workflows/labels.yml"


def run_clean(command, cwd, **variables):
    """Run without the variables of a `make test` around this, or any that a Makefile reads."""
    kept = {name: os.environ[name] for name in ("PATH", "HOME", "PYTHONPATH") if name in os.environ}
    return subprocess.run(command, cwd=cwd, env=kept | variables, capture_output=True, text=True)


def make_cache(folder, *arguments, **variables):
    """Run `make cache`, with the environment that runs the tests in place of .venv."""
    command = ["make", "cache", "-o", ".venv/installed", f"BIN={BIN}", *arguments]
    return run_clean(command, REPO, **{"CACHE_DIR": str(folder)} | variables)


def test_make_cache_on_the_users_own_data(tmp_path):
    train, val = (shutil.copy(SAMPLE / f"coco/{x}.json", tmp_path) for x in ("train", "val"))
    variables = [f"COCO_TRAIN={train}", f"COCO_VAL={val}", "ENCODERS=v1"]
    assert make_cache(tmp_path / "out", *variables, "V1_OPTIONS=--stride 16").returncode == 0
    assert sorted(os.listdir(tmp_path / "out")) == ["coco-v1-train.zarr", "coco-v1-val.zarr"]
    assert run_json("info", tmp_path / "out/coco-v1-val.zarr")["settings"]["stride"] == 16
    before = tree(tmp_path / "out")
    assert "is stale" in (checked := make_cache(tmp_path / "out", *variables, "CHECK=1")).stdout
    assert checked.returncode != 0
    assert tree(tmp_path / "out") == before
    # Without COCO_VAL, a check would pass over the validation store that is there.
    assert "coco-v1-val.zarr" in make_cache(tmp_path / "out", *variables[::2], "CHECK=1").stderr


@pytest.mark.parametrize(
    ("arguments", "environment", "cause"),
    [
        *(
            ([], {name: " "}, f"{name} is empty")
            for name in "VOC VOC_TRAIN VOC_VAL COCO_TRAIN COCO_VAL YOLO YOLO_TRAIN YOLO_VAL".split()  # noqa: SIM905
        ),
        (["COCO_TRAIN=a.json", "VOC="], {}, "VOC is empty"),
        (["ENCODERS="], {}, "ENCODERS is empty"),
        ([], {"CACHE_DIR": ""}, "CACHE_DIR is empty"),
        (["ENCODERS=v2"], {}, "ENCODERS takes anchor and v1"),
        (["COCO_VAL=a.json"], {}, "COCO_VAL needs COCO_TRAIN"),
        (["COCO_TRAIN=a.json", "YOLO_VAL=test"], {}, "YOLO_VAL needs YOLO"),
    ],
)
def test_variables_that_would_check_the_wrong_thing(tmp_path, arguments, environment, cause):
    result = make_cache(tmp_path, "-n", "CHECK=1", *arguments, **environment)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("arguments", "commands"),
    [
        ([], ["voc"] * 4 + ["coco"] * 4 + ["yolo"] * 4),
        (["YOLO=data.yaml", "ENCODERS=v1", "CHECK=0"], ["yolo"] * 2),
        (["VOC=folder", "VOC_TRAIN=", "VOC_VAL=", "CHECK="], ["voc"] * 2),
    ],
)
def test_what_make_cache_runs(tmp_path, arguments, commands):
    lines = make_cache(tmp_path, "-n", *arguments).stdout.splitlines()
    assert [line.split()[1] for line in lines] == commands
    assert not any("--check" in line for line in lines)


def test_the_example_project_from_an_empty_folder(tmp_path):
    site, project = tmp_path / "site", shutil.copytree(PROJECT, tmp_path / "project")
    python = [sys.executable, "-m"]
    subprocess.run(
        [*python, "hatchling", "build", "-twheel", f"-d{tmp_path}"], cwd=REPO, check=True
    )
    offline = ["--no-index", "--no-deps", "--no-compile", "--disable-pip-version-check"]
    wheel = next(tmp_path.glob("*.whl"))
    subprocess.run([*python, "pip", "install", *offline, f"--target={site}", wheel], check=True)
    assert (site / "yolo_encode/inspection/report.css").exists()
    workflow = (project / WORKFLOW).read_text()
    assert not re.search(r"\b(vars|secrets)\.", workflow)  # a fork's pull request has neither
    steps = yaml.safe_load(workflow)["jobs"]["stores"]["steps"]
    install, build_base, build, summarise = (step["run"] for step in steps if "run" in step)

    def step(script):
        path, summary = f"{site}/bin:{os.environ['PATH']}", str(tmp_path / "summary.md")
        variables = {"PATH": path, "PYTHONPATH": str(site), "GITHUB_STEP_SUMMARY": summary}
        return run_clean(["bash", "-ec", script], project, **variables)

    def edit(old, new, split="train"):
        labels = project / f"data/{split}.json"
        labels.write_text(labels.read_text().replace(old, new))

    def git(*arguments):
        author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        done = run_clean(["git", *author, *arguments], project, HOME=str(tmp_path))
        assert done.returncode == 0, done.stderr

    assert "YOLO_ENCODE_REQUIREMENT" in step(install.splitlines()[0]).stderr
    found = step(f"{sys.executable} -c 'import yolo_encode; print(yolo_encode.__file__)'")
    assert found.stdout.startswith(str(site))

    # The pull request moves a training box, and main has since moved the validation box.
    git("init", "-b", "main")
    git("add", ".")
    git("commit", "-m", "Start")
    git("switch", "-c", "proposal")
    edit("[40, 220,", "[50, 220,")
    git("commit", "-am", "Propose")
    git("switch", "main")
    edit("[200, 180,", "[210, 180,", "val")
    git("commit", "-am", "Move on")
    git("merge", "--no-edit", "proposal")
    depth = steps[0]["with"]["fetch-depth"]
    git("clone", f"--depth={depth}", project.as_uri(), tmp_path / "checkout")
    project = tmp_path / "checkout"
    for script in (build_base, build, summarise):
        assert (result := step(script)).returncode == 0, result.stderr
    summary = (tmp_path / "summary.md").read_text()
    assert summary.startswith("### From `base/cache/train.zarr` to `cache/train.zarr`\n")
    assert "| `garden.jpg` | moved | `cat` | 40 220 190 340 -> 50 220 200 340 |" in summary
    assert "- No changes: 1 image, 1 box." in summary
    assert sorted(os.listdir(project / "changes")) == ["train.png", "val.png"]

    photo = project / "data/images/park.jpg"
    write(photo, photo.read_bytes()[:1000])
    assert "park.jpg cannot be read" in (result := step(build)).stdout
    assert result.returncode != 0

    edit("240, 190]", "0.2, 0.2]")  # valid, but too small to encode
    assert "--max-dropped" in (result := step(build)).stderr
    assert result.returncode != 0


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflow_passes_actionlint():
    subprocess.run(["actionlint", PROJECT / WORKFLOW], check=True)
