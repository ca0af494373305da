"""The settings under which benchmarks run ultralytics, which is only measured beside us."""

import os
import shutil
from pathlib import Path


def _variables(scratch: Path) -> dict[str, str]:
    """Keep ultralytics off the network and out of the home folder."""
    import matplotlib  # comes with ultralytics

    settings = scratch.absolute() / "ultralytics"
    (settings / "Ultralytics").mkdir(parents=True, exist_ok=True)
    # It would download this font even when told that it is offline.
    font = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    shutil.copyfile(font, settings / "Ultralytics/Arial.ttf")
    quiet = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
    return {**quiet, "YOLO_CONFIG_DIR": str(settings)}


def environment(scratch: Path) -> dict[str, str]:
    """Return the environment for a child process that imports ultralytics."""
    return {**os.environ, **_variables(scratch)}


def enable(scratch: Path) -> None:
    """Prepare this process to import ultralytics."""
    os.environ.update(_variables(scratch))
