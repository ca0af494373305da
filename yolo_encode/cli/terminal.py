"""What all commands share: safe printing, progress, and errors as messages."""

import json
import sys
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

import click

from yolo_encode.errors import Error, UsageError
from yolo_encode.parallel import Item, Progress, no_progress
from yolo_encode.text import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
images_option = click.option(
    "--images",
    multiple=True,
    metavar="DIR",
    help="Where the image files are: once, or once for each source. [default: found nearby]",
)


def echo(lines: Iterable[str], err: bool = False) -> None:
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    text = "\n".join(map(printable, lines))
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=err)


def echo_json(value: object) -> None:
    click.echo(json.dumps(value))


def progress(quiet: bool = False) -> Progress:
    """Bars on a terminal, for work that takes long enough to want one."""

    def bar(items: Iterable[Item], total: int, label: str) -> Iterable[Item]:
        from tqdm import tqdm

        form = "{desc} {percentage:3.0f}% {bar} {elapsed}<{remaining}"
        return tqdm(items, label, total, leave=False, delay=0.2, bar_format=form)

    return bar if sys.stderr.isatty() and not quiet else no_progress


def explained(command: Callable[..., None]) -> Callable[..., None]:
    """End with a message and an exit code, never with a traceback."""

    @wraps(command)
    def run(**options: Any) -> None:
        try:
            command(**options)
        except UsageError as error:
            raise click.UsageError(printable(str(error)), click.get_current_context()) from None
        except BrokenPipeError:
            raise  # click ends quietly
        except (Error, OSError, MemoryError) as error:
            message = (
                "There is not enough memory." if isinstance(error, MemoryError) else str(error)
            )
            if options.get("as_json"):
                problems = list(getattr(error, "problems", []))
                echo_json({"status": "failed", "error": message, "problems": problems})
            echo(f"Error: {message}".split("\n"), err=True)
            sys.exit(1)
        except KeyboardInterrupt:
            echo(["Interrupted."], err=True)
            sys.exit(130)

    return run
