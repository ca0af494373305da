"""A rebuild succeeds and keeps what the user set, or changes nothing."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import zarr

import yolo_encode as ye
from tests.helpers import annotation, coco_file, refusal, run, run_json, tree, write
from tests.processes import in_a_child
from yolo_encode.store.locations.folder import beside, locked

ME, OTHER, TEAM = 61001, 61002, 61003
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


@pytest.fixture
def store():
    """Give a store with the user's own files in it, in a folder where anyone may write."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o777)
        coco_file(Path(name, "a.json"))
        path = Path(name, "store.zarr")
        for size in (64, 32):  # a rebuild, so that a child has nothing left to import
            assert rebuild(path, size)[0] == 0
        write(path / "notes/mine.txt", "mine")
        yield path


def rebuild(store, size=64, source="a.json"):
    options = ["--size", size, "--encoder", "v1", "--device", "cpu"]
    result = run("coco", store.parent / source, "-o", store, *options)
    return result.exit_code, result.output


def everything(folder):
    return [folder, *folder.rglob("*")]


def give(folder, user, group, folders, files):
    for path in everything(folder):
        os.chown(path, user, group)
        path.chmod(folders if path.is_dir() else files)


def access(folder):
    return {(s.st_uid, s.st_gid, oct(s.st_mode)) for s in map(os.stat, everything(folder))}


def names(store):
    return sorted(os.listdir(store.parent))


@needs_root
@pytest.mark.parametrize(
    ("part", "user", "group", "mode", "words"),
    [
        ("", ME, ME, 0o555, "read-only or another user's"),
        ("rows/32x32", ME, ME, 0o555, "read-only or another user's"),
        ("notes", ME, ME, 0o555, "read-only or another user's"),
        ("", OTHER, OTHER, 0o755, "read-only or another user's"),
        ("", OTHER, OTHER, 0o1777, "read-only or another user's"),
        ("", OTHER, OTHER, 0o700, "no permission"),
        ("", ME, TEAM, 0o750, "which you are not in"),
        ("meta", ME, TEAM, 0o750, "which you are not in"),
    ],
)
def test_a_store_that_cannot_be_replaced_is_not_touched(store, part, user, group, mode, words):
    give(store, ME, ME, 0o755, 0o644)
    give(store / part, user, group, mode, mode & 0o666)
    before = tree(store.parent), access(store)
    code, output = in_a_child(lambda: rebuild(store), ME)
    assert (code, words in output) == (1, True), output
    assert (tree(store.parent), access(store)) == before
    assert names(store) == ["a.json", "store.zarr"]
    give(store, ME, ME, 0o755, 0o444)
    assert in_a_child(lambda: rebuild(store), ME)[0] == 0
    assert (store / "notes/mine.txt").read_text() == "mine"


@needs_root
def test_a_read_only_store_is_still_a_hit(store):
    give(store, OTHER, OTHER, 0o555, 0o444)
    shutil.copy(store.parent / "a.json", store.parent / "moved.json")
    assert "up to date" in in_a_child(lambda: rebuild(store, 32, "moved.json"), ME)[1]
    assert names(store) == ["a.json", "moved.json", "store.zarr"]


@needs_root
def test_a_team_shares_a_store(store):
    give(store, OTHER, TEAM, 0o2770, 0o660)

    def killed_while_locked():
        with locked(store):
            os.link(beside(store, "lock"), store.parent / "kept")
        (store.parent / "kept").rename(beside(store, "lock"))

    in_a_child(killed_while_locked, OTHER)
    code, output = in_a_child(lambda: rebuild(store), ME, [TEAM])
    assert code == 0, output
    assert {entry[1:] for entry in access(store)} == {(TEAM, "0o42770"), (TEAM, "0o100660")}
    assert names(store) == ["a.json", "store.zarr"]


@needs_root
@pytest.mark.parametrize("owner", [ME, OTHER])
def test_a_leftover_that_is_read_only_blocks_no_build(store, owner):
    give(store, ME, ME, 0o755, 0o644)
    leftover = shutil.copytree(store, beside(store, "new"), ignore=shutil.ignore_patterns("notes"))
    write(leftover / "stranded.txt", "mine")
    give(leftover, owner, owner, 0o555, 0o444)
    code, output = in_a_child(lambda: rebuild(store), ME)
    assert code == 0, output
    home = store if owner == ME else store.with_name("store.zarr.old")
    assert (home / "stranded.txt").read_text() == "mine"
    assert not leftover.exists()


def test_rebuilds_and_hits_keep_permissions_and_attributes(store):
    owner = (OTHER, TEAM) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    zarr.open_group(store, mode="r+").attrs["licence"] = {"name": "CC BY", "année": 2020}
    give(store, *owner, 0o750, 0o440)
    os.utime(store / "zarr.json", (0, 0))
    before = access(store)
    shutil.copy(store.parent / "a.json", store.parent / "moved.json")
    for size, words in ((32, "up to date"), (64, "Built")):
        assert words in rebuild(store, size, "moved.json")[1]
        attributes = json.loads((store / "zarr.json").read_bytes())["attributes"]
        assert attributes["licence"] == {"name": "CC BY", "année": 2020}
        assert ye.open(store).source_names == ["moved.json"]
        assert access(store) == before
        assert (store / "zarr.json").stat().st_mtime > 0
    assert run_json("verify", store)["ok"]


@pytest.mark.parametrize(("inside", "output"), [("", "."), ("", ""), ("rows", ".."), ("", None)])
def test_the_current_folder_is_refused(store, monkeypatch, inside, output):
    before = tree(store.parent)
    monkeypatch.chdir(store / inside)
    arguments = ["coco", store.parent / "a.json", "-o", store if output is None else output]
    assert "current folder" in refusal(*arguments)
    assert tree(store.parent) == before


@pytest.mark.parametrize("rule", ["* text=auto eol=crlf", "* text eol=lf"])
def test_line_ends_that_git_changed(store, rule):
    def checked_out(rules):
        write(store.parent / ".gitattributes", rules)
        copy = Path(tempfile.mkdtemp(dir=store.parent))
        for words in ("init", "rm -rf --cached --ignore-unmatch .", "add -f store.zarr"):
            subprocess.run(
                ["git", *words.split()], cwd=store.parent, capture_output=True, check=True
            )
        subprocess.run(["git", "checkout-index", "-a", f"--prefix={copy}/"], cwd=store.parent)
        return copy / store.name

    # This corner's eight bytes begin with CR LF.
    box = [float.fromhex("0x1.0000000000a0dp+3"), 20, 40, 40]
    coco_file(store.parent / "a.json", [annotation(bbox=box), annotation()])
    rebuild(store)
    message = refusal("info", checked_out(rule))
    assert "Git changed its line ends" in message
    assert run_json("verify", checked_out(f"{rule}\n{message.split('`')[1]}"))["ok"]
