"""Reading a request's annotations, and leaving out images that leak or prove to be bad."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from yolo_encode.core.summary import Finding, Lookup
from yolo_encode.images.locate import Entries, folder_fingerprints
from yolo_encode.images.lookups import SameFiles, look_up
from yolo_encode.pipeline.request import Request
from yolo_encode.store.manifest import Origin, digest, relative_to
from yolo_encode.support.text import count, quote

if TYPE_CHECKING:
    from yolo_encode.core.annotations import Annotations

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
