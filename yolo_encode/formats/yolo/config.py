"""What a `data.yaml` or Darknet's `.data` file says about a dataset."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from yolo_encode.formats.files import listing
from yolo_encode.formats.splits import role
from yolo_encode.support import limits
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import join_truncated, quote, read_text, to_text

if TYPE_CHECKING:
    from yaml import Node

_YAML = (".yaml", ".yml")
_NOTHING = ("", "~", "null", "none")
_USUAL = ("data.yaml", "data.yml", "obj.data")
# What a dataset's file has, and those of models and training runs have not.
_SIGNS = re.compile(r"^(\s*names\s*[:=]|train[ \t]*[:=][ \t]*[^\s#])", re.M)

Value = str | list[str] | dict[str, str]


@dataclass
class Config:
    """The defaults are a folder that has no such file."""

    path: Path  # the file, or else that folder
    home: Path  # the folder, as an absolute path without links
    root: str = ""  # what the splits' paths start from
    splits: dict[str, list[str]] = field(default_factory=dict)
    names: Value | None = None  # a string is the path of a file
    class_count: int | None = None
    keypoint_numbers: int | None = None  # how many follow a box


def open_config(source: Path) -> Config:
    if not source.exists():
        raise InputError(f"{source}: there is no such file or folder.")
    if source.is_dir():
        files = config_files(source, listing(source)[1])
        if len(files) > 1:
            raise InputError(
                f"{source} holds {join_truncated([f.name for f in files])}. Give one of them."
            )
        return read_config(files[0]) if files else Config(source, source.resolve())
    if source.suffix.lower() not in (*_YAML, ".data") or not source.is_file():
        hint = " For COCO JSON use `yolo-encode coco`." if source.suffix.lower() == ".json" else ""
        raise InputError(
            f"{source} is not a data.yaml, a .data file or a folder. A list of images goes with "
            f"its dataset's folder, as --split.{hint}"
        )
    return read_config(source)


def config_files(folder: Path, names: list[str]) -> list[Path]:
    """Those of a folder's files that describe a dataset. A usual name goes before all others."""
    paths = [folder / name for name in sorted(names) if name.lower().endswith((*_YAML, ".data"))]
    usual = [path for name in _USUAL for path in paths if path.name.lower() == name]
    return usual[:1] or [path for path in paths if _describes_dataset(path)]


def _describes_dataset(path: Path) -> bool:
    if not path.is_file() or path.stat().st_size > limits.YAML_BYTES:
        return False
    return bool(_SIGNS.search(to_text(path.read_bytes(), "replace").replace("\r", "\n")))


def read_config(path: Path) -> Config:
    limits.check_file_size(path, path.stat().st_size, limits.YAML_BYTES)
    text = read_text(path)
    values = _yaml_values(path, text) if path.suffix.lower() in _YAML else _darknet_values(text)
    values = {key: value for key, value in values.items() if not _is_nothing(value)}
    if not values:
        raise InputError(f"{path} names no splits and no classes. Is it the dataset's own file?")

    def texts(key: str) -> list[str]:
        value = values.get(key, [])
        if isinstance(value, dict):
            raise InputError(f"{path}: `{key}` is a map, where a value or a list is expected.")
        return [value] if isinstance(value, str) else value

    def whole_numbers(key: str, amount: int) -> list[int]:
        own = texts(key)
        if own and (len(own) != amount or not all(re.fullmatch(r"\d{1,9}", x) for x in own)):
            wanted = "a whole number" if amount == 1 else f"{amount} whole numbers"
            raise InputError(f"{path}: `{key}` is {quote(values[key])}, and not {wanted}.")
        return [int(number) for number in own]

    class_count, shape = whole_numbers("nc", 1), whole_numbers("kpt_shape", 2)
    return Config(
        path,
        home=path.parent.resolve(),
        root="".join(texts("path")[:1]),
        splits={key: texts(key) for key in values if _is_split(key)},
        names=values.get("names"),
        class_count=class_count[0] if class_count else None,
        keypoint_numbers=shape[0] * shape[1] if shape else None,
    )


def _is_split(key: str) -> bool:
    """As `val`, `test2017` or `minival`, but not another setting such as `train_size`."""
    return key == "minival" or (key.isalnum() and role(key) is not None)


def _is_nothing(value: Value) -> bool:
    return value.lower() in _NOTHING if isinstance(value, str) else not value


def _darknet_values(text: str) -> dict[str, Value]:
    values: dict[str, Value] = {}
    for line in text.splitlines():
        key, _, value = (part.strip() for part in line.partition("="))
        if (key := key.lower()) in ("classes", "names") or _is_split(key):
            values["nc" if key == "classes" else key] = re.sub(r"\s+#.*", "", value).strip('"')
    return values


def _yaml_values(path: Path, text: str) -> dict[str, Value]:
    """The keys that matter, as plain text: a class `no` or `007` keeps its spelling.

    Only the YAML's tree of nodes is made, and no object from it, so no tag can run anything.
    """
    import yaml

    def pairs(node: Node) -> dict[str, Node]:
        found: dict[str, Node] = {}
        for key, value in node.value:
            if scalar(key) in found:
                raise refusal(key, f"{quote(key.value)} comes twice")
            found[scalar(key)] = value
        return found

    def scalar(node: Node) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise refusal(node, "a name or a path is expected, not a list or a map")
        # JSON is YAML too, and escapes an emoji as two halves, which PyYAML leaves apart.
        return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace").strip()

    def value(node: Node) -> Value:
        if isinstance(node, yaml.MappingNode):
            return {key: scalar(item) for key, item in pairs(node).items()}
        return [*map(scalar, node.value)] if isinstance(node, yaml.SequenceNode) else scalar(node)

    def refusal(node: Node, cause: str) -> InputError:
        return InputError(f"{path}, line {node.start_mark.line + 1}: {cause}.")

    try:
        top = yaml.compose(text.expandtabs(), yaml.BaseLoader)
    except RecursionError:
        raise InputError(f"{path}: its YAML is nested too deeply.") from None
    except yaml.YAMLError as error:
        cause = " ".join(re.sub(r'in "<.*?>", (line \d+).*\n.*\n *\^', r"(\1)", str(error)).split())
        hint = " Put a path with backslashes in single quotes." if "escape" in cause else ""
        raise InputError(f"{path}: malformed YAML: {quote(cause, 300)}.{hint}") from None
    if not isinstance(top, yaml.MappingNode):
        return {}
    nodes = {key.lower(): node for key, node in pairs(top).items()}
    wanted = ("path", "names", "nc", "kpt_shape")
    return {key: value(node) for key, node in nodes.items() if key in wanted or _is_split(key)}
