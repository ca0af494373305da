"""What all commands share: options, safe printing, progress bars, and errors as messages."""

import json
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click

from yolo_encode.pipeline.request import RunOptions
from yolo_encode.support.errors import Error, UsageError
from yolo_encode.support.options import Option, declared
from yolo_encode.support.parallel import Progress, no_progress
from yolo_encode.support.text import printable

Item = TypeVar("Item")


def click_option(option: Option) -> click.Option:
    """Make a click option with no default, since one that is not given may come from --like."""
    names, text = [option.flag, option.keyword], option.help
    if option.takes is bool:
        text = f"Do not {text[0].lower()}{text[1:]}" if option.default else text
        return click.Option(names, flag_value=not option.default, default=None, help=text)
    value_type: Any = option.takes if option.takes in (int, float) else str
    return click.Option(
        names,
        type=click.Choice(option.choices, case_sensitive=False) if option.choices else value_type,
        multiple=option.repeatable,
        callback=(lambda ctx, param, values: list(values) or None) if option.repeatable else None,
        metavar=option.metavar,
        help=f"{option.described} Repeatable." if option.repeatable else option.described,
    )


IMAGES = click_option(declared(RunOptions)["images"])
JSON = click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON object.")


class Attention(str):
    """A line that `echo` shows in colour."""


def echo(lines: Iterable[str], err: bool = False) -> None:
    """Print lines so that users' text in them stays text. click drops colour off a terminal."""

    def styled(line: str) -> str:
        coloured = isinstance(line, Attention) and not os.environ.get("NO_COLOR")
        return click.style(printable(line), fg="yellow") if coloured else printable(line)

    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    text = "\n".join(map(styled, lines))
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=err)


def echo_json(value: object) -> None:
    click.echo(json.dumps(value))


def progress(quiet: bool = False) -> Progress:
    """Show bars on a terminal, for work that takes long enough to want one."""

    def bar(items: Iterable[Item], total: int, label: str) -> Iterable[Item]:
        from tqdm import tqdm

        bar_format = "{desc} {percentage:3.0f}% {bar} {elapsed}<{remaining}"
        return tqdm(items, label, total, leave=False, delay=0.2, bar_format=bar_format)

    return bar if sys.stderr.isatty() and not quiet else no_progress


class Command(click.Command):
    """A command that ends with a message and an exit code, never with a traceback."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        as_json = "--json" in args
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if as_json:
                _echo_failure(error.format_message())
            raise

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except (Error, OSError, MemoryError) as error:
            message = (
                "There is not enough memory." if isinstance(error, MemoryError) else str(error)
            )
            if ctx.params.get("as_json"):
                _echo_failure(message, getattr(error, "problems", []))
            if isinstance(error, UsageError):
                raise click.UsageError(printable(message), ctx) from None
            echo(f"Error: {message}".split("\n"), err=True)
            sys.exit(1)
        except KeyboardInterrupt:
            echo(["Interrupted."], err=True)
            sys.exit(130)


def command(example: str, *params: click.Parameter) -> Callable[[Callable[..., None]], Command]:
    """Make a function a `Command`, whose --help is its docstring and then an example."""

    def decorate(function: Callable[..., None]) -> Command:
        text = f"{function.__doc__}\n\n\b\nExample:\n  yolo-encode {example}"
        return click.command(cls=Command, params=list(params), help=text)(function)

    return decorate


def _echo_failure(message: str, problems: Iterable[str] = ()) -> None:
    echo_json({"status": "failed", "error": message, "problems": list(problems)})
