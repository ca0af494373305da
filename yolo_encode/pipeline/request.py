"""What one run is asked for: its options, and its sources found and hashed but not yet parsed."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from yolo_encode.formats.reading import Format, OpenSources
from yolo_encode.images.layouts import given_folders
from yolo_encode.store.contents import Contents, read_contents
from yolo_encode.store.locations import locate
from yolo_encode.store.locations.folder import Folder, Location
from yolo_encode.store.options import Settings, resolve_settings
from yolo_encode.support.errors import Damaged, NoStore, UsageError
from yolo_encode.support.files import Paths, as_list
from yolo_encode.support.options import declared, flag, option, resolve
from yolo_encode.support.parallel import Progress
from yolo_encode.support.text import quote


def _parse_device(given: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,3})?", given):
        raise UsageError(f"--device is auto, cpu, cuda or cuda:N, not {quote(given)}.")
    return given


def _parse_percent(given: float | str) -> float:
    text = str(given).strip().removesuffix("%").strip()
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+)(e-\d+)?", text) or float(text) > 100:
        raise UsageError(f"--max-dropped is a percentage from 0 to 100, not {quote(given)}.")
    return float(text)


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The options of a build that are not part of the store that it makes."""

    like: str | None = option(
        "Take the classes and encoding settings of this store.", str, metavar="STORE"
    )
    images: str | list[str] | None = option(
        "The images' folder: once, or once for each source. By default they are found nearby.",
        str | list[str],
        repeatable=True,
        metavar="DIR",
    )
    device: str = option(
        "auto, cpu, cuda or cuda:N.", str, default="auto", parse=_parse_device, metavar="DEVICE"
    )
    max_dropped: float | None = option(
        "Fail if more than this share of the boxes read is invalid, unlisted, tiny or lost.",
        float | str,
        parse=_parse_percent,
        metavar="PERCENT",
    )
    check: bool = flag("Write nothing, and only say whether the store is missing or stale.")
    force: bool = flag("Build even if the store is up to date.")

    def __post_init__(self) -> None:
        if self.check and self.force:
            raise UsageError("--check never writes, so it cannot go with --force.")


@dataclass(frozen=True)
class Request:
    output: Location
    run: RunOptions
    settings: Settings
    like: Contents | None
    opened: OpenSources
    progress: Progress

    @property
    def digests(self) -> list[str]:
        return [source.digest for source in self.opened.sources]

    @property
    def store_path(self) -> Path:
        """The folder from which the store's manifest gives the paths of sources and images."""
        return self.output.path if isinstance(self.output, Folder) else Path.cwd()

    @property
    def training_store(self) -> Contents | None:
        """The `--like` store, if this one must share no image with it."""
        if self.like is None or self.settings.allow_overlap:
            return None
        paths = [getattr(x, "path", str(x)) for x in (self.like.location, self.output)]
        return None if paths[0] == paths[1] else self.like  # a store may be rebuilt like itself


def open_request(
    source_format: Format,
    paths: Paths,
    output: Location,
    keywords: dict[str, Any],
    progress: Progress,
) -> Request:
    of_the_run = {name: keywords[name] for name in declared(RunOptions) if name in keywords}
    run = resolve(RunOptions, of_the_run)
    like = None if run.like is None else read_contents(locate(run.like))
    rest = {name: value for name, value in keywords.items() if name not in of_the_run}
    like_settings = like.manifest.used_settings if like else None
    settings = resolve_settings(rest, like_settings, source_format.name)
    if like and source_format.name == "yolo":
        settings = replace(settings, like_names=like.manifest.yolo_names)

    images = given_folders(run.images, len(as_list(paths)))
    if not run.images and isinstance(output, Folder):
        remembered = _remembered_folders(output)
        images = [remembered.get(Path(path).resolve()) for path in as_list(paths)]
    opened = OpenSources(source_format, paths, keywords.get("split"), settings, images)
    return Request(output, run, settings, like, opened, progress)


def _remembered_folders(store: Folder) -> dict[Path, Path]:
    """Return the folder that `--images` gave each source in an earlier build of the store."""
    try:
        manifest = read_contents(store).manifest
    except (NoStore, Damaged):
        return {}
    if manifest.settings.source_format == "Annotations":  # they have no path to know them by
        return {}
    given = {x.source(store.path): x.search(store.path).given for x in manifest.origins}
    return {source: Path(folder) for source, folder in given.items() if folder}
