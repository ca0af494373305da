"""Every command that reads a store works on stores of every option and format."""

import shlex

import pytest
from lxml import html
from PIL import Image

from tests.helpers import DATA, SAMPLE, run, run_json
from yolo_encode.store.options import Settings
from yolo_encode.support.options import declared

SOURCES = {
    "voc": [SAMPLE / "voc", "--split", "val"],
    "coco": [SAMPLE / "coco/val.json"],
    "yolo": [SAMPLE / "yolo", "--split", "val"],
}
# Options share builds, to keep the suite quick. Each build has lines that `info` must print.
BUILDS = {
    "voc --rename ball=toy --rename house=toy --part 0:87.5 --group-by 'scene\\d' --pixels exact "
    "--pair-by name --keep-difficult --strict --encoder v1 --stride 16 --size 96": [
        "rename ball=toy house=toy",
        "part 0:87.5",
        "splits val",
    ],
    "coco --classes ball,house --bbox xywh --exif ignore --sizes-from-images --keep-crowd "
    "--skip-bad --allow-overlap --assign iou --assign-iou 0.3 --ignore-iou 0.2 --size 64": [
        "sizes_from_images on",
        "assign_iou 0.3",
    ],
    "yolo --lines box --anchors auto --assign ratio --collisions last --resize letterbox --flip "
    "--no-dense --store-images --size 96x64 --size 64": ["sizes 96x64 64x64", "lines box"],
    "coco --compress-images --anchors '16: 9,9; 32: 20,20' --size 96": ["compress_images on"],
    "voc --tile 192 --tile-overlap 0.1 --empty-tiles 0.5 --size 64": ["tile 192"],
    "yolo --tile 256 --compress-images --encoder v1 --flip": ["sizes 256x256"],
}


def test_the_builds_use_every_declared_option():
    used = {"--split", *" ".join(BUILDS).split()}
    assert {option.flag for option in declared(Settings).values()} <= used


def read_with_every_command(store, other, folder):
    """Run the commands, and return the lines of `info` with single spaces."""

    def stdout(*command):
        result = run(*command)
        assert result.exit_code == 0, result.output
        return result.stdout

    described = run_json("info", store)
    views = described["views"]
    first_view = next(iter(views.values()))
    kept = first_view["encoded"] + first_view["tiny"] + first_view["lost"]
    assert sum(counts["kept"] for counts in described["class_counts"]) == kept
    assert "is whole" in stdout("verify", store)
    stdout("show", store, "-o", folder / "a.png", "--count", 2, "--view", list(views)[-1])
    with Image.open(folder / "a.png") as sheet:
        assert sheet.width > 600
    stdout("report", store, "-o", folder / "a.html")
    assert (
        f"{first_view['encoded']}encoded" in html.parse(folder / "a.html").getroot().text_content()
    )
    assert "No changes" in stdout("diff", store, store)
    assert "Setting" in stdout("diff", other, store, "-o", folder / "a.png", "--count", 2)
    assert "Setting" in stdout("diff", store, other, "--markdown")
    assert not run_json("diff", store, other)["same"]
    return [" ".join(line.split()) for line in stdout("info", store).splitlines()]


@pytest.mark.parametrize("arguments", BUILDS, ids=range(len(BUILDS)))
def test_stores_of_every_option(arguments, views_store, tmp_path, out):
    source_format, *options = shlex.split(arguments)
    run_json(source_format, *SOURCES[source_format], "-o", out, *options)
    assert set(BUILDS[arguments]) <= set(read_with_every_command(out, views_store, tmp_path))
    assert "blank" not in run("show", out, "-o", tmp_path / "a.png", "--count", 1).stdout
    fitted = run_json("anchors", out)
    assert fitted["after"]["mean_best_iou"] >= fitted["before"]["mean_best_iou"] > 0


@pytest.mark.parametrize("store", sorted(DATA.glob("format*.zarr")), ids=lambda path: path.stem)
def test_stores_of_every_format(store, views_store, tmp_path):
    lines = read_with_every_command(store, views_store, tmp_path)
    assert any(line.startswith(f"Format {store.stem[-1]},") for line in lines)
    fitted = run("anchors", store)
    assert "mean best IoU" in fitted.stdout or "distinct box sizes" in fitted.stderr
