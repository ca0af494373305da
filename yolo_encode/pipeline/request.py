"""What one run is asked for, and the clean entries that reading its sources gives."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yolo_encode.core.summary import Finding, Lookup
from yolo_encode.formats.reading import FORMATS, Format, OpenSources
from yolo_encode.images.checksums import SameFiles, hash_files
from yolo_encode.images.folders import given_folders
from yolo_encode.images.locate import folder_fingerprints
from yolo_encode.store.contents import Contents, read_contents, read_manifest
from yolo_encode.store.locations import locate
from yolo_encode.store.locations.folder import Folder, Location
from yolo_encode.store.manifest import Origin, digest, relative_to, seen_from
from yolo_encode.store.options import Settings, resolve_settings
from yolo_encode.support.errors import UsageError
from yolo_encode.support.files import Paths, StrPath, as_list
from yolo_encode.support.options import declared, flag, option, resolve
from yolo_encode.support.parallel import Progress
from yolo_encode.support.text import join_truncated, quote

if TYPE_CHECKING:
    from yolo_encode.core.annotations import Annotations


# Findings of these kinds depend on the image files or on the --like store.
_OUTSIDE_THE_SOURCES = ("skipped", "repeated", "copies")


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
        "Fail if more than this percentage of the boxes read is invalid, unlisted, tiny or lost.",
        float | str,
        parse=_parse_percent,
        metavar="PERCENT",
    )
    check: bool = flag("Write nothing, and only say whether the store is missing or stale.")
    force: bool = flag("Build even if the store is up to date.")

    def __post_init__(self) -> None:
        if self.check and self.force:
            raise UsageError("--check never writes, so it cannot go with --force.")


class Request:
    """A run's options, and its sources, which are found and hashed but not yet parsed."""

    def __init__(
        self,
        source_format: Format,
        paths: Paths,
        output: Location,
        keywords: dict[str, Any],
        progress: Progress,
    ) -> None:
        self.output, self.progress = output, progress
        # The manifest gives the paths of sources and images relative to this.
        self.store_path = output.path if isinstance(output, Folder) else Path.cwd()
        of_the_run = {name: keywords[name] for name in declared(RunOptions) if name in keywords}
        rest = {name: value for name, value in keywords.items() if name not in of_the_run}
        self.run = run = resolve(RunOptions, of_the_run)

        like = None if run.like is None else read_contents(locate(run.like))
        self.like_settings = like.manifest.used_settings if like else None
        self.settings: Settings = resolve_settings(rest, self.like_settings, source_format.name)
        if like and source_format.name == "yolo":
            self.settings = replace(self.settings, like_names=like.manifest.yolo_names)
        # This store must share no image with that one. But it may be rebuilt like itself.
        stores = {getattr(x, "path", str(x)) for x in (output, like.location if like else output)}
        self.training_store = like if len(stores) > 1 and not self.settings.allow_overlap else None

        images = given_folders(run.images, len(as_list(paths)))
        if not run.images and isinstance(output, Folder):
            remembered = _remembered_folders(output)
            images = [remembered.get(Path(path).resolve()) for path in as_list(paths)]
        splits = keywords.get("split")
        self.opened = OpenSources(source_format, paths, splits, self.settings, images)
        self.digests = [source.digest for source in self.opened.sources]

    def digest_surroundings(self, origins: Sequence[Origin], same_files: SameFiles | None) -> str:
        """Hash all that decides, besides the key, which file an image has and whether it leaks."""
        opened, relative = self.opened, partial(relative_to, self.store_path)
        facts: list[object] = [self.training_store and self.training_store.manifest.key, same_files]
        for source, search, origin in zip(opened.sources, opened.searches, origins, strict=True):
            fingerprints = folder_fingerprints(opened.index, search, origin.written_folders)
            facts.append([x and relative(x) for x in (source.path, search.given, *search.folders)])
            facts.append({relative(folder): value for folder, value in fingerprints.items()})
        return digest(facts)


def parse_call(
    first: Any, second: Any, store: StrPath | None, options: dict[str, Any]
) -> tuple[Format, Paths, StrPath, dict[str, Any]]:
    """Return the format, sources, store and options, from either way of calling `build`."""
    if not isinstance(first, str):
        from yolo_encode.core.annotations import Annotations
        from yolo_encode.formats.memory import memory_format

        if isinstance(first, Annotations):
            if (second is None) == (store is None):
                raise UsageError("Annotations are built with build(annotations, store).")
            given = {name: value for name, value in options.items() if value is not None}
            return memory_format(first), first.source_paths, store or second, first.options | given
    if not isinstance(first, str) or first not in FORMATS:
        raise UsageError(f"The format is one of {join_truncated([*FORMATS])}, not {quote(first)}.")
    if store is None:
        raise UsageError("Files are built with build(format, sources, store).")
    return FORMATS[first], second, store, options


def _remembered_folders(store: Folder) -> dict[Path, Path]:
    """Return the folder that `--images` gave each source in an earlier build of the store."""
    manifest = read_manifest(store)
    # Annotations in memory have no path to know them by.
    if not manifest or manifest.settings.source_format == "Annotations":
        return {}
    given = (origin for origin in manifest.origins if origin.given_images)
    path = partial(seen_from, store.path)
    return {Path(path(origin.path)): Path(path(origin.given_images)) for origin in given}


class CleanEntries:
    """The clean annotations in `data`, without any image that the `--like` store has."""

    def __init__(self, request: Request) -> None:
        self._request, opened = request, request.opened
        self._parsed, self.found = opened.parse(request.progress)
        self._copies: list[Finding] = []
        self._shared: dict[int, str] = {}
        self.data = self._clean()
        training = request.training_store
        same_files = self._keep_apart(training) if training else None

        self.left_out = digest([x for x in self.data.findings if x.kind in _OUTSIDE_THE_SOURCES])
        self.origins = [
            Origin.of(request.store_path, source.path, opened.searches[i], self.found[i])
            for i, source in enumerate(opened.sources)
        ]
        self.checked_with = request.digest_surroundings(self.origins, same_files)
        if self._shared or any(found.chosen_by_size for found in self.found):
            self.checked_with = ""  # it rests on files' content, so each run looks again

    def paths(self) -> list[str | None]:
        """List where the file of each image of `data` is, or would be."""
        data = self.data
        rows = zip(data.sources.tolist(), data.label_files, data.file_names, strict=True)
        return [self.found[source].path(label, name) for source, label, name in rows]

    def hash_files(self) -> list[Lookup]:
        data, digests = self.data, hash_files(self.paths(), self._request.progress)
        rows = zip(data.sources.tolist(), data.label_files, data.file_names, digests, strict=True)
        return [Lookup(i, self.found[i].name(label, name), None, x) for i, label, name, x in rows]

    def leave_out(self, causes: dict[int, str]) -> None:
        """Make these images of `data` bad entries, which are refused unless `--skip-bad` is on."""
        index_of = [{key: i for i, key in enumerate(parsed.ids)} for parsed in self._parsed]
        for image, cause in causes.items():
            source = self.data.sources[image]
            self._parsed[source].bad_images[index_of[source][self.data.ids[image]]] = cause
        self.data = self._clean()

    def forget_parsed(self) -> None:
        """Free the boxes as they were parsed, before workers are forked."""
        self._parsed = []

    def _clean(self) -> Annotations:
        data = self._request.opened.clean(self._parsed, self.found, self._request.like_settings)
        return replace(data, findings=data.findings + self._copies)

    def _keep_apart(self, training: Contents) -> SameFiles:
        """Refuse or leave out the training store's images. Return what comparing files gave."""
        from yolo_encode.pipeline import leaks

        shared, same_files = leaks.find_shared(self.data, self.paths(), training)
        self._shared = shared
        if shared and not self._request.settings.skip_bad:
            sources = [str(source.path) for source in self._request.opened.sources]
            raise leaks.refuse_shared(self.data, shared, sources, training)
        self._copies = leaks.find_copies(self.data, shared, training)
        if shared or self._copies:
            self.leave_out(shared)
        return same_files
