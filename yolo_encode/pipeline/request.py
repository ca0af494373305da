"""What one run is asked for, with its sources found and hashed but not yet parsed."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yolo_encode.formats.format import Format, Source
from yolo_encode.formats.reading import open_sources
from yolo_encode.images.finding import Search, search_for
from yolo_encode.images.folders import given_folders, has_images
from yolo_encode.pipeline.options import RunOptions
from yolo_encode.store.contents import Contents, read_contents
from yolo_encode.store.locations import locate
from yolo_encode.store.locations.folder import Folder, Location
from yolo_encode.store.manifest import Origin, digest
from yolo_encode.store.options import Settings, resolve_settings
from yolo_encode.support.errors import Damaged, NoStore
from yolo_encode.support.files import Paths, as_list
from yolo_encode.support.options import declared, resolve
from yolo_encode.support.parallel import Progress


@dataclass(frozen=True)
class Request:
    output: Location
    run: RunOptions
    settings: Settings
    like: Contents | None
    sources: Sequence[Source]
    searches: list[Search]
    progress: Progress

    @property
    def digests(self) -> list[str]:
        return [source.digest for source in self.sources]

    @property
    def origins(self) -> list[Origin]:
        store = self.output.path if isinstance(self.output, Folder) else Path.cwd()
        pairs = zip(self.sources, self.searches, strict=True)
        return [Origin.of(source.path, search, store) for source, search in pairs]

    @property
    def apart_from(self) -> Contents | None:
        """The store that this one must share no image with."""
        if self.like is None or self.settings.allow_overlap:
            return None
        places = [getattr(own, "path", str(own)) for own in (self.like.location, self.output)]
        return None if places[0] == places[1] else self.like  # a store may be rebuilt like itself

    @property
    def checked_with(self) -> str:
        """Stands for all that decides, besides the key, whether the images may be used."""
        if like := self.apart_from:
            at_hand = [has_images(folder) for own in self.searches for folder in own.folders]
            return digest([self.origins, at_hand, like.manifest.key, like.manifest.origins])
        return digest(self.origins) if any(own.given for own in self.searches) else ""


def open_request(
    form: Format, paths: Paths, output: Location, options: dict[str, Any], progress: Progress
) -> Request:
    of_the_run = {name: options[name] for name in declared(RunOptions) if name in options}
    run = resolve(RunOptions, of_the_run)
    like = None if run.like is None else read_contents(locate(run.like))
    rest = {name: value for name, value in options.items() if name not in of_the_run}
    settings = resolve_settings(rest, like.manifest.used_settings if like else None, form.name)

    given: list[Path | None] = [*given_folders(run.images, len(as_list(paths)))]
    if not given:
        given = _remembered(output, [Path(path) for path in as_list(paths)])
    at_hand = [folder for folder in given if folder and folder.is_dir()]
    images = at_hand if len(at_hand) == len(given) else None
    sources = open_sources(form, paths, options.get("split"), settings, images)
    searches = [
        search_for(source.path, folder, source.image_folder)
        for source, folder in zip(sources, given, strict=True)
    ]
    return Request(output, run, settings, like, sources, searches, progress)


def _remembered(output: Location, sources: list[Path]) -> list[Path | None]:
    """For each source, the folder that `--images` gave an earlier build of the store."""
    if not isinstance(output, Folder):
        return [None] * len(sources)
    try:
        origins = read_contents(output).manifest.origins
    except (NoStore, Damaged):
        origins = []
    earlier = [(own.source(output.path), own.search(output.path).given) for own in origins]

    def of(source: Path) -> Path | None:
        if source in dict(earlier):
            return dict(earlier)[source]
        # A source that was moved or renamed keeps its folder. Another dataset must not get it.
        for path, folder in earlier:
            moved = path.name == source.name and not path.exists()
            if folder and folder.is_dir() and (moved or path.parent == source.parent):
                return folder
        return None

    return [of(source.resolve()) for source in sources]
