"""The command line: options and printing only. Heavy imports wait inside the commands."""

import gc
import os
import sys

import click

from yolo_encode import __version__
from yolo_encode.cli import build, export, inspect
from yolo_encode.formats.reading import FORMATS


@click.group(
    commands=[
        *map(build.build_command, FORMATS.values()),
        *(inspect.info, inspect.verify),
        *(inspect.show, inspect.report, inspect.diff, inspect.anchors),
        export.export,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="yolo-encode")
def cli() -> None:
    """Encode detection labels as YOLO training targets in a Zarr store.

    \b
    Example:
      yolo-encode yolo data.yaml --split train -o train.zarr --size 640
      yolo-encode show train.zarr -o sheet.png
    """


def main() -> None:
    if sys.getfilesystemencoding() == "ascii" and "utf8" not in sys._xoptions:
        # Only a new start in UTF-8 mode makes `é` the same in arguments, paths and labels.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    # No command multiplies matrices, and OpenBLAS's idle threads would spin on our cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The garbage collector would walk every object again and again, and at the exit, for nothing.
    gc.set_threshold(200_000)
    try:
        cli(prog_name="yolo-encode")
    finally:
        gc.freeze()
