"""Reading a request's annotations, and leaving out images that leak or prove to be bad."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yolo_encode.core.summary import Finding, Lookup
from yolo_encode.formats.reading import Format, OpenSources
from yolo_encode.images.folders import given_folders
from yolo_encode.images.locate import Entries, folder_fingerprints
from yolo_encode.images.lookups import SameFiles, look_up
from yolo_encode.store.contents import Contents, read_contents
from yolo_encode.store.locations import locate
from yolo_encode.store.locations.folder import Folder, Location
from yolo_encode.store.manifest import Origin, digest, relative_to
from yolo_encode.store.options import Settings, resolve_settings
from yolo_encode.support.errors import Damaged, NoStore, UsageError
from yolo_encode.support.files import Paths, as_list
from yolo_encode.support.options import declared, flag, option, resolve
from yolo_encode.support.parallel import Progress
from yolo_encode.support.text import count, quote

if TYPE_CHECKING:
    from yolo_encode.core.annotations import Annotations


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


# Findings of these kinds depend on the image files or on the --like store.
_OUTSIDE_THE_SOURCES = ("skipped", "repeated", "copies")


class CleanEntries:
    """The clean annotations in `data`, without any image that the `--like` store has."""

    def __init__(self, request: Request) -> None:
        self._request, opened = request, request.opened
        self._parsed, self.found = opened.parse(request.progress)
        self._copies: list[Finding] = []
        self.data = self._clean()
        same_files = self._keep_apart() if request.training_store else None

        self.left_out = digest([x for x in self.data.findings if x.kind in _OUTSIDE_THE_SOURCES])
        self.origins = [
            Origin.of(source.path, search, found, request.store_path)
            for source, search, found in zip(
                opened.sources, opened.searches, self.found, strict=True
            )
        ]
        self.checked_with = digest_surroundings(request, self.origins, same_files)
        if (same_files and same_files.pairs) or any(x.chosen_by_size for x in self.found):
            self.checked_with = (
                ""  # it rests on files that the store lacks, so each run looks again
            )

    def paths(self) -> list[str | None]:
        """List where the file of each image of `data` is, or would be."""
        paths = []
        for source, found in enumerate(self.found):
            part = slice(*self.data.sources.searchsorted([source, source + 1]))
            paths += found.paths(Entries(self.data.label_files[part], self.data.file_names[part]))
        return paths

    def hash_files(self) -> list[Lookup]:
        data, request = self.data, self._request
        rows = zip(data.sources.tolist(), data.label_files, data.file_names, strict=True)
        asked = [Lookup(i, self.found[i].name(label, name), None, "") for i, label, name in rows]
        folders = [found.folder for found in self.found]
        return look_up(asked, folders, request.settings.exif, request.progress)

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
        like = self._request.like
        like_settings = like.manifest.used_settings if like else None
        data = self._request.opened.clean(self._parsed, self.found, like_settings)
        return replace(data, findings=data.findings + self._copies)

    def _keep_apart(self) -> SameFiles:
        """Refuse or leave out the training store's images. Return what comparing files gave."""
        from yolo_encode.formats.cleaning.clean import refusal
        from yolo_encode.pipeline.leaks import find_leaks

        data, request = self.data, self._request
        assert request.training_store
        leaks = find_leaks(data, self.paths(), request.training_store)

        def findings(kind: str, causes: dict[int, str]) -> list[Finding]:
            return [
                Finding(
                    kind,
                    int(data.sources[image]),
                    data.label_files[image],
                    f"image {quote(data.ids[image])} ({quote(data.file_names[image])}): {cause}",
                )
                for image, cause in causes.items()
            ]

        if leaks.shared and not request.settings.skip_bad:
            raise refusal(
                f"This store would share {count(len(leaks.shared), 'image')} of its {len(data):,} "
                f"with {request.training_store.location}, and scores on images that were trained "
                "on are too high:",
                findings("skipped", leaks.shared),
                [str(source.path) for source in request.opened.sources],
                "Leave them out with --skip-bad, or keep them with --allow-overlap.",
            )
        self._copies = findings("copies", leaks.copies)
        if leaks.shared or leaks.copies:
            self.leave_out(leaks.shared)
        return leaks.same_files


def digest_surroundings(
    request: Request, origins: Sequence[Origin], same_files: SameFiles | None
) -> str:
    """Hash all that decides, besides the key, which file an image has and whether it leaks."""
    opened, store = request.opened, request.store_path
    facts: list[object] = [
        request.training_store and request.training_store.manifest.key,
        same_files,
    ]
    for source, search, origin in zip(opened.sources, opened.searches, origins, strict=True):
        fingerprints = folder_fingerprints(opened.index, search, origin.written_folders)
        paths = [str(source.path), *search.folders, *filter(None, [search.given])]
        facts.append([relative_to(store, path) for path in paths])
        facts.append({relative_to(store, folder): value for folder, value in fingerprints.items()})
    return digest(facts)
