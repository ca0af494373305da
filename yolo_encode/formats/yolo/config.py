"""What a `data.yaml` or Darknet's `.data` file says about a dataset, and where its paths lead."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from yolo_encode.formats.files import suggest_command
from yolo_encode.formats.splits import distinctive_words, split_role
from yolo_encode.images.folders import FolderIndex, Parts, is_absolute, is_image, path_parts
from yolo_encode.support import limits
from yolo_encode.support.errors import InputError
from yolo_encode.support.text import join_truncated, quote, read_text, to_text

if TYPE_CHECKING:
    from yaml import Node

_YAML = (".yaml", ".yml")
_USUAL_NAMES = ("data.yaml", "data.yml", "obj.data")
_SETTINGS = ("path", "names", "nc", "kpt_shape", "channels")
# What a dataset's file has, and those of models and training runs have not.
_DATASET_KEYS = re.compile(r"^(\s*names\s*[:=]|train[ \t]*[:=][ \t]*[^\s#])", re.M)
_MAX_DEPTH = 64  # of the folders that are kept when a path is shortened

Value = str | list[str] | dict[str, str]


@dataclass
class Config:
    """A dataset's description. The defaults describe a folder that has no such file."""

    index: FolderIndex
    path: Path  # the file, or else that folder
    home: str  # the folder, as an absolute path
    root: str = ""  # what the splits' paths start from
    splits: dict[str, list[str]] = field(default_factory=dict)
    names: Value | None = None  # a string is the path of a file
    class_count: int | None = None
    keypoint_numbers: int | None = None  # how many follow a box

    def full_path(self, written: str) -> Parts:
        parts = path_parts(written)
        return parts if is_absolute(parts) else (*path_parts(self.root), *parts)

    def find(self, parts: Parts, split: str = "") -> str | None:
        """Find a path as it is written, or else shortened, as it may be from another machine."""
        # Roboflow writes ../train/images, and means the folder beside its data.yaml.
        is_roboflow = parts[:1] == ("..",) and not self.root
        if is_roboflow and (beside := self.index.find(self.home, parts[1:], or_file=True)):
            return beside
        if (found := self._find_whole(parts)) or (split and self._root_has_data):
            return found
        tails = (self.index.find(self.home, x, or_file=True) for x in self.tails(parts, split))
        return next(filter(None, tails), None)

    def tails(self, parts: Parts, split: str) -> Iterator[Parts]:
        """Drop leading folders one by one, but none that names the split or tells it apart."""
        role, root = split_role(split), path_parts(self.root)
        named = [i for i, part in enumerate(parts) if role and split_role(part) == role]
        if parts[: len(root)] == root:  # `path` is for all splits, whatever it is called
            named = [i for i in named if i >= len(root)]
        last = min([len(parts) - (parts != root), *named[-1:]])
        starts = range(max(1, len(parts) - _MAX_DEPTH), last + 1)
        return (parts[start:] for start in starts if self._endings[parts[start:]] < 2)

    def _find_whole(self, parts: Parts) -> str | None:
        """Look from the dataset's folder, and then from where trainers are run."""
        above = os.path.dirname(self.home)
        bases = self.home, f"{self.home}/datasets", above, f"{above}/datasets"
        return next(filter(None, (self.index.find(x, parts, or_file=True) for x in bases)), None)

    @cached_property
    def _split_paths(self) -> set[Parts]:
        return {self.full_path(written) for paths in self.splits.values() for written in paths}

    @cached_property
    def _endings(self) -> Counter[Parts]:
        paths = self._split_paths
        return Counter(x[start:] for x in paths for start in range(len(x))[-_MAX_DEPTH:])

    @cached_property
    def _root_has_data(self) -> bool:
        """Tell whether `path` is right, so that a split which it lacks is simply missing."""
        return bool(path_parts(self.root)) and any(map(self._find_whole, self._split_paths))


def open_config(index: FolderIndex, source: Path) -> Config:
    if not source.exists():
        raise InputError(f"{source}: there is no such file or folder.")
    if source.is_dir():
        return _config_in_folder(index, source)
    if source.suffix.lower() not in (*_YAML, ".data") or not source.is_file():
        advice = suggest_command([source.name], "yolo")
        advice = advice or " A list of images goes with its dataset's folder, as --split."
        raise InputError(f"{source} is not a data.yaml, a .data file or a folder.{advice}")
    return _read_config(index, source)


def _config_in_folder(index: FolderIndex, source: Path) -> Config:
    """Read the folder's own file, or one that lies deeper, as after unpacking an archive."""
    home, found, image_folders = os.path.realpath(source), [], []
    for prefix, _, files in index.walk(home):
        names = [name for name in sorted(files) if name.lower().endswith((*_YAML, ".data"))]
        paths = [source / prefix / name for name in names]
        usual = [path for name in _USUAL_NAMES for path in paths if path.name.lower() == name]
        found += usual[:1] or [path for path in paths if _describes_dataset(path)]
        if found and not prefix:
            break
        if any(map(is_image, files)):
            image_folders.append(source / prefix)
    if not found:
        # A link `v2/images` to `v1/images` goes with `v2/labels`.
        written = os.path.abspath(source)
        is_half = ".." not in source.parts and {"images", "labels"} & {*written.split("/")[-2:]}
        return Config(index, source, written if is_half else home)
    if len(found) == 1 and all(folder.is_relative_to(found[0].parent) for folder in image_folders):
        return _read_config(index, found[0])
    names = [str(path.relative_to(source)) for path in found]
    raise InputError(f"{source} holds {join_truncated(names)}. Give one of them as the source.")


def _describes_dataset(path: Path) -> bool:
    if not path.is_file() or path.stat().st_size > limits.YAML_BYTES:
        return False
    return bool(_DATASET_KEYS.search(to_text(path.read_bytes(), "replace").replace("\r", "\n")))


def _read_config(index: FolderIndex, path: Path) -> Config:
    limits.check_file_size(path, path.stat().st_size, limits.YAML_BYTES)
    text = read_text(path)
    values = _yaml_values(path, text) if path.suffix.lower() in _YAML else _darknet_values(text)
    values = {key: value for key, value in values.items() if not _is_empty(value)}

    def texts(key: str) -> list[str]:
        value = values.get(key, [])
        if isinstance(value, dict):
            raise InputError(f"{path}: `{key}` is a map, where a value or a list is expected.")
        return [value] if isinstance(value, str) else value

    def integers(key: str, amount: int) -> list[int]:
        words = texts(key)
        if words and (len(words) != amount or not all(re.fullmatch(r"\d{1,9}", x) for x in words)):
            wanted = "a whole number" if amount == 1 else f"{amount} whole numbers"
            raise InputError(f"{path}: `{key}` is {quote(values[key])}, and not {wanted}.")
        return [int(word) for word in words]

    if integers("channels", 1) not in ([], [1], [3]):
        raise InputError(
            f"{path}: `channels` is {values['channels']}, but images are read as RGB, so the other "
            "bands would be lost. Convert the images to three channels, and remove that line."
        )
    class_count, shape = integers("nc", 1), integers("kpt_shape", 2)
    config = Config(
        index,
        path,
        home=str(path.parent.resolve()),
        root="".join(texts("path")[:1]),
        names=values.get("names"),
        class_count=class_count[0] if class_count else None,
        keypoint_numbers=shape[0] * shape[1] if shape else None,
    )
    for key in (key for key in values if key not in _SETTINGS):
        if _is_split(key) or _names_images(config, key, texts(key)[0]):
            config.splits[key] = texts(key)
    if not config.splits and values.keys().isdisjoint(_SETTINGS):
        raise InputError(f"{path} names no splits and no classes. Is it the dataset's own file?")
    return config


def _is_split(key: str) -> bool:
    """Accept `val`, `test2017` or `minival`, but not another setting such as `train_size`."""
    return key == "minival" or (key.isalnum() and split_role(key) is not None)


def _names_images(config: Config, key: str, written: str) -> bool:
    """Recognise a split by any name, such as CVAT's `day2: day2.txt` or `day2: images/day2`."""
    path = config.index.find(config.home, config.full_path(written), or_file=True) or ""
    if os.path.isdir(path):
        parts = path_parts(written.lower())
        of_key, of_path = (" ".join(distinctive_words(x)).split() for x in ([key], parts))
        return "images" in parts and not set(of_key).isdisjoint(of_path)
    is_text = path.lower().endswith(".txt") and os.path.isfile(path)
    return is_text and is_image(read_text(Path(path)).strip().partition("\n")[0].strip())


def _is_empty(value: Value) -> bool:
    return value.lower() in ("", "~", "null", "none") if isinstance(value, str) else not value


def _darknet_values(text: str) -> dict[str, Value]:
    values: dict[str, Value] = {}
    for line in text.splitlines():
        key, _, value = (part.strip() for part in line.partition("="))
        if (key := key.lower()) in ("classes", "names") or _is_split(key):
            values["nc" if key == "classes" else key] = re.sub(r"\s+#.*", "", value).strip('"')
    return values


def _yaml_values(path: Path, text: str) -> dict[str, Value]:
    """Read the keys that may matter as plain text, so that a class `no` or `007` stays as it is.

    Only the YAML's tree of nodes is made, and no object from it, so no tag can run anything.
    """
    import yaml

    characters = 0

    def pairs(node: Node) -> dict[str, Node]:
        found: dict[str, Node] = {}
        for key, item in node.value:
            if (name := scalar(key)) in found:
                raise refusal(key, f"{quote(name)} comes twice")
            found[name] = item
        return found

    def scalar(node: Node) -> str:
        nonlocal characters
        if not isinstance(node, yaml.ScalarNode):
            raise refusal(node, "a name or a path is expected, not a list or a map")
        if (characters := characters + len(node.value) + 1) > limits.YAML_BYTES:
            raise refusal(node, f"its aliases expand past the limit of {limits.YAML_BYTES:,} bytes")
        # JSON is YAML too, and escapes an emoji as two halves, which PyYAML leaves apart.
        return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace").strip()

    def value(node: Node) -> Value:
        if isinstance(node, yaml.MappingNode):
            return {key: scalar(item) for key, item in pairs(node).items()}
        return [*map(scalar, node.value)] if isinstance(node, yaml.SequenceNode) else scalar(node)

    def may_matter(key: str, node: Node) -> bool:
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        is_flat = all(isinstance(item, yaml.ScalarNode) for item in items)
        return key in _SETTINGS or _is_split(key) or is_flat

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
    return {key: value(node) for key, node in nodes.items() if may_matter(key, node)}
