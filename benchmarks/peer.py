"""Where `make bench` installs ultralytics, which is only measured beside us.

It has a folder of its own, as its torchvision would break other packages beside a CPU torch.
"""

import os
import sys
from pathlib import Path

FOLDER = Path(sys.prefix, "peer")


def _variables(scratch: Path) -> dict[str, str]:
    """They keep it off the network and out of the home folder."""
    settings = scratch.absolute() / "ultralytics"
    settings.mkdir(parents=True, exist_ok=True)
    return {"YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": str(settings), "YOLO_VERBOSE": "false"}


def environment(scratch: Path) -> dict[str, str]:
    """For a child process that imports ultralytics."""
    paths = filter(None, [os.environ.get("PYTHONPATH"), str(FOLDER)])
    return {**os.environ, **_variables(scratch), "PYTHONPATH": os.pathsep.join(paths)}


def enable(scratch: Path) -> None:
    """Let this process import ultralytics."""
    os.environ.update(_variables(scratch))
    sys.path.append(str(FOLDER))
