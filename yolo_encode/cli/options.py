"""Turning declared options into click's, and showing them in groups."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from yolo_encode.cli import terminal
from yolo_encode.pipeline.options import RunOptions
from yolo_encode.support.options import Option, declared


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


class GroupedCommand(terminal.Command):
    """A command whose --help shows its options under headings."""

    def __init__(
        self, name: str, groups: Mapping[str, Sequence[click.Parameter]], **details: Any
    ) -> None:
        super().__init__(name, params=[p for group in groups.values() for p in group], **details)
        self._groups = groups

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, group in self._groups.items():
            records = [p.get_help_record(ctx) for p in group if isinstance(p, click.Option)]
            with formatter.section(heading):
                formatter.write_dl([record for record in records if record], col_max=22)
