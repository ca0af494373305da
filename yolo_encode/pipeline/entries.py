"""Reading a request's annotations, and leaving out the entries that later stages find bad."""

from yolo_encode.core.annotations import Annotations
from yolo_encode.core.summary import Finding
from yolo_encode.formats.cleaning.clean import refusal
from yolo_encode.formats.format import Source
from yolo_encode.formats.options import ReadOptions
from yolo_encode.formats.parsed import Parsed
from yolo_encode.formats.reading import read
from yolo_encode.images.finding import Entries, ImageFinder
from yolo_encode.pipeline.request import Request
from yolo_encode.store.manifest import digest
from yolo_encode.support.parallel import Progress
from yolo_encode.support.text import count, quote


class _ParsedOnce:
    def __init__(self, source: Source, reading: ReadOptions, progress: Progress) -> None:
        self.path, self.digest, self.image_folder = source.path, source.digest, source.image_folder
        self.parsed = source.parse(reading, progress)

    def parse(self, reading: ReadOptions, progress: Progress) -> Parsed:
        return self.parsed


class CleanEntries:
    """The clean annotations, with none that the `--like` store has."""

    def __init__(self, request: Request) -> None:
        self._request, self.finder = request, ImageFinder(request.searches)
        self._sources = [
            _ParsedOnce(s, request.settings, request.progress) for s in request.sources
        ]
        self.data = self._cleaned()
        if request.apart_from:
            self._keep_apart()
        self.left_out = digest([own for own in self.data.findings if own.kind == "skipped"])
        """Stands for the entries that are left out so far."""

    def surveyed(self) -> list[Entries]:
        """Each source's entries, which the finder is then ready for."""
        every = Entries(self.data.label_files, self.data.file_names)
        sources = []
        for number, source in enumerate(self._sources):
            self.finder.survey(number, Entries(source.parsed.label_files, source.parsed.file_names))
            sources.append(every.take((self.data.sources == number).nonzero()[0].tolist()))
        return sources

    def leave_out(self, causes: dict[int, str]) -> None:
        """Make these images of `data` bad entries, which are refused unless `--skip-bad` is on."""
        places = [{key: at for at, key in enumerate(own.parsed.ids)} for own in self._sources]
        for image, cause in causes.items():
            number = self.data.sources[image]
            self._sources[number].parsed.bad_images[places[number][self.data.ids[image]]] = cause
        self.data = self._cleaned()

    def _cleaned(self) -> Annotations:
        request, like = self._request, self._request.like
        like_settings = like.manifest.used_settings if like else None
        return read(self._sources, request.settings, self.finder, like=like_settings)

    def _keep_apart(self) -> None:
        from yolo_encode.pipeline.overlap import shared_images
        from yolo_encode.store.reading import open_store

        data, request = self.data, self._request
        assert request.like
        self.surveyed()
        shared = shared_images(data, self.finder, open_store(request.like.location, views=[]))
        if shared and request.settings.skip_bad:
            self.leave_out(shared)
        elif shared:
            findings = [
                Finding(
                    "skipped",
                    int(data.sources[image]),
                    data.label_files[image],
                    f"image {quote(data.ids[image])} ({quote(data.file_names[image])}): {cause}",
                )
                for image, cause in shared.items()
            ]
            raise refusal(
                f"This store would share {count(len(shared), 'image')} of its {len(data):,} with "
                f"{request.like.location}, and scores on images that were trained on are too high:",
                findings,
                [str(source.path) for source in request.sources],
                "Leave them out with --skip-bad, or keep them with --allow-overlap.",
            )
