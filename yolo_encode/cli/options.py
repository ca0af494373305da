"""Declared options as the command line takes and shows them."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from yolo_encode.cli import terminal
from yolo_encode.pipeline.options import RunOptions
from yolo_encode.support.options import Option, declared


def click_option(own: Option) -> click.Option:
    """It has no default of click's, as an option that is not given may come from --like."""
    names = [own.flag, own.keyword]
    if own.takes is bool:
        text = f"Do not {own.help[0].lower()}{own.help[1:]}" if own.default else own.help
        return click.Option(names, flag_value=not own.default, default=None, help=text)
    kind: Any = str
    if own.choices:
        kind = click.Choice(own.choices, case_sensitive=False)
    elif own.takes in (int, float):
        kind = own.takes
    return click.Option(
        names,
        type=kind,
        multiple=own.repeatable,
        callback=_list_or_none if own.repeatable else None,
        metavar=own.metavar,
        help=f"{own.described} Repeatable." if own.repeatable else own.described,
    )


def _list_or_none(context: click.Context, parameter: click.Parameter, values: Any) -> Any:
    return list(values) or None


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
            with formatter.section(heading):
                options = [own for own in group if isinstance(own, click.Option)]
                records = [parameter.get_help_record(ctx) for parameter in options]
                formatter.write_dl([record for record in records if record])
