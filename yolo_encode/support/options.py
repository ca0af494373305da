"""Options that are declared once, as the fields of a dataclass.

The command line, the Python keywords with their type checks and docstrings, `--like` and a
store's key all follow from that declaration.
"""

import dataclasses
import inspect
import os
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin

import msgspec

from yolo_encode.support.errors import UsageError
from yolo_encode.support.text import join_truncated, quote

Group = TypeVar("Group")
Function = TypeVar("Function", bound=Callable[..., Any])


class Only(NamedTuple):
    """An option applies only while an earlier `setting` has one of `values`, or any if empty."""

    setting: str
    values: tuple[str, ...]
    words: str  # for messages: "--stride applies only to ..."


def only_with(setting: str, *values: str) -> Only:
    *others, last = values
    choices = f"{', '.join(others)} or {last}" if others else last
    return Only(setting, values, f"--{setting} {choices}")


@dataclasses.dataclass(frozen=True)
class Option:
    """One option, and the setting that it fills."""

    help: str
    takes: Any  # the type of what a user may give
    default: Any = None  # as a user would give it
    parse: Callable[[Any], Any] | None = None  # from what is given to the setting's value
    only: Only | None = None
    inherited: bool = False  # `--like` passes it on
    repeatable: bool = False  # on the command line
    metavar: str | None = None
    keyword: str = ""  # where that is not the setting's name

    @property
    def flag(self) -> str:
        negation = "no-" if self.default is True else ""
        return f"--{negation}{self.keyword.replace('_', '-')}"

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.takes) if get_origin(self.takes) is Literal else ()

    @property
    def described(self) -> str:
        if self.default is None or self.takes is bool:
            return self.help
        return f"{self.help} [default: {self.default}]"

    def applies(self, settings: Mapping[str, Any]) -> bool:
        if self.only is None:
            return True
        value = settings.get(self.only.setting)
        return value in self.only.values if self.only.values else in_use(value)

    def value(self, given: Any) -> Any:
        """Check the type of what a user gave, and parse it into the setting's value."""
        if self.takes is bool and _builtin(given) in (0, 1):
            return bool(given)
        try:
            checked = msgspec.convert(_builtin(given), self.takes)
        except msgspec.ValidationError as error:
            cause = f"It is one of {join_truncated(self.choices)}" if self.choices else error
            raise UsageError(f"{self.keyword} cannot be {quote(given)}. {cause}.") from None
        return self.parse(given) if self.parse else checked


def option(help: str, takes: Any, *, unused: Any = None, **details: Any) -> Any:
    """Declare a dataclass field as an `Option`, whose fields `details` may name.

    The setting is `unused` where the option is not given and has no default, where it does not
    apply, and in a store from before it existed.
    """
    return dataclasses.field(default=unused, metadata={"option": Option(help, takes, **details)})


def flag(help: str, *, default: bool = False, **details: Any) -> Any:
    return option(help, bool, unused=False, default=default, **details)


def declared(group: Any) -> dict[str, Option]:
    """Collect a dataclass's options by the names of their settings."""
    return {
        field.name: dataclasses.replace(spec, keyword=spec.keyword or field.name)
        for field in dataclasses.fields(group)
        if (spec := field.metadata.get("option"))
    }


def resolve(
    group: type[Group], given: Mapping[str, Any], like: object = None, **fixed: Any
) -> Group:
    """Make settings from the keywords `given`, and fill the gaps from `like` and the defaults.

    None counts as not given. `fixed` has the group's fields that are not options.
    """
    options = declared(group)
    given = {keyword: value for keyword, value in given.items() if value is not None}
    keywords = [spec.keyword for spec in options.values()]
    if unknown := sorted(given.keys() - keywords):
        raise UsageError(f"There is no option {join_truncated(unknown)} here.")
    settings = dict(fixed)
    for name, spec in options.items():
        if spec.only and not spec.applies(settings):
            if spec.keyword in given and in_use(spec.value(given[spec.keyword])):
                raise UsageError(f"{spec.flag} applies only to {spec.only.words}.")
        elif spec.keyword in given:
            settings[name] = spec.value(given[spec.keyword])
        elif spec.inherited and in_use(getattr(like, name, None)):
            settings[name] = getattr(like, name)
        elif spec.default is not None:
            settings[name] = spec.value(spec.default)
    return group(**settings)


def in_use(setting: object) -> bool:
    """Tell whether a setting is neither absent, off nor empty. The number 0 is in use."""
    return setting is not None and setting is not False and setting != ()


def offered(group: type, **fixed: Any) -> list[Option]:
    """List the group's options, without those that the `fixed` settings rule out."""
    return [
        spec
        for spec in declared(group).values()
        if not spec.only or spec.only.setting not in fixed or spec.applies(fixed)
    ]


def documents(*groups: type, **fixed: Any) -> Callable[[Function], Function]:
    """Add to a function's docstring the options that it takes as keywords."""

    def line(spec: Option) -> str:
        choices = f" One of {join_truncated(spec.choices)}." if spec.choices else ""
        return f"        {spec.keyword}: {spec.described}{choices}"

    def add(function: Function) -> Function:
        lines = [line(spec) for group in groups for spec in offered(group, **fixed)]
        function.__doc__ = "\n".join([inspect.cleandoc(function.__doc__ or ""), *lines])
        return function

    return add


def format_setting(value: Any) -> str:
    """Write a setting's plain value much as it is typed: `640x384`, `old=new` or `on`."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if not isinstance(value, list | tuple):
        return "none" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
    if value and isinstance(value[0], list | tuple):  # sizes or renames
        return " ".join(f"{a}x{b}" if isinstance(a, int) else f"{a}={b}" for a, b in value)
    is_range = value and isinstance(value[0], float)
    return (":" if is_range else " ").join(map(format_setting, value)) or "none"


def _builtin(value: Any) -> Any:
    """Convert paths, NumPy's values and ordered collections to the types that msgspec checks."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, set | frozenset):
        raise UsageError(f"The set {quote(value)} has no order. Give a list.")
    if isinstance(value, Mapping):
        return {_builtin(key): _builtin(item) for key, item in value.items()}
    if isinstance(value, Collection) and not isinstance(value, str | bytes):
        return [_builtin(item) for item in value]
    return value
