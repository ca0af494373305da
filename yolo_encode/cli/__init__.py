"""The command line: options and printing only. Heavy imports wait inside the commands."""

import gc
import os

import click

from yolo_encode import __version__
from yolo_encode.cli import build, diff, inspect, store
from yolo_encode.formats.table import FORMATS


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="yolo-encode")
def cli() -> None:
    """Encode detection annotations as YOLO training targets in a Zarr store."""


for command in (
    *map(build.build_command, FORMATS.values()),
    store.info,
    store.verify,
    *inspect.COMMANDS,
    diff.diff,
):
    cli.add_command(command)


def main() -> None:
    # No command multiplies matrices, and OpenBLAS's idle threads would spin on our cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The garbage collector would walk every object again and again, and at the exit, for nothing.
    gc.set_threshold(200_000)
    try:
        cli(prog_name="yolo-encode")
    finally:
        gc.freeze()
