"""What `verify` checks: every file's checksum, the rows against their boxes, and every image."""

from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from yolo_encode.core.views import View
from yolo_encode.images.decoding import DecodedImage
from yolo_encode.images.headers import UPRIGHT
from yolo_encode.pipeline.targets import EncodeJob
from yolo_encode.store.cache import Cache
from yolo_encode.store.contents import Contents, with_contents
from yolo_encode.store.images import ImageReader
from yolo_encode.store.locations.folder import Location
from yolo_encode.store.manifest import ENCODER_VERSION, SAME_ROWS_SINCE
from yolo_encode.support.arrays import Array
from yolo_encode.support.errors import Damaged, InputError
from yolo_encode.support.files import Paths, stream_digest
from yolo_encode.support.parallel import Progress, in_threads, no_progress


@dataclass
class Verdict:
    damage: list[str] = field(default_factory=list)
    wrong_images: list[str] = field(default_factory=list)
    files: int = 0
    views_encoded: int = 0
    images_checked: int = 0
    images_not_found: int = 0
    images_turned: int = 0  # those whose EXIF orientation is not upright
    missing_images: list[str] = field(default_factory=list)  # empty if none is expected
    cut_short: list[str] = field(default_factory=list)  # JPEGs that load all the same
    images_stored: int = 0

    @property
    def ok(self) -> bool:
        return not (self.damage or self.wrong_images or self.missing_images)


def verify(
    location: Location, image_dirs: Paths | None = None, progress: Progress = no_progress
) -> Verdict:
    def check(contents: Contents) -> Verdict:
        verdict = Verdict(_damaged_files(contents, progress), files=len(contents.files) + 2)
        if verdict.damage:
            return verdict
        cache = Cache(contents)
        if SAME_ROWS_SINCE <= cache.manifest.encoder_version <= ENCODER_VERSION:
            for view in progress(map(cache.view, cache.views), len(cache.views), "Encoding"):
                verdict.damage += _wrong_rows(cache, view)
                verdict.views_encoded += 1
        _check_images(cache, image_dirs, verdict, progress)
        return verdict

    try:
        return with_contents(location, check)
    except Damaged as damage:
        return Verdict([damage.what])


def _damaged_files(contents: Contents, progress: Progress) -> list[str]:
    def problem(name: str) -> str | None:
        try:
            with contents.location.open(name) as file:
                same = stream_digest(file) == contents.files[name].digest
        except FileNotFoundError:
            return f"{name} is missing"
        return None if same else f"{name} was altered"

    wrong_sizes = contents.wrong_sizes()
    rest = [name for name in contents.files if name not in wrong_sizes]
    problems = progress(in_threads(problem, rest), len(rest), "Hashing")
    return [*wrong_sizes.values(), *filter(None, problems)]


def _wrong_rows(cache: Cache, view: View) -> list[str]:
    job = EncodeJob(cache.boxes, cache.encoder, cache.settings)
    rows, fates = cache.all_rows(view.name), cache.fates(view.name)
    table, offsets = rows.table, rows.offsets
    spans, box_offsets = job.spans(view), job.data.offsets
    with closing(job.batches(view, spans)) as batches:
        for (start, stop), (fresh, fresh_fate, _) in zip(spans, batches, strict=True):
            stored = table[offsets[start] : offsets[stop]]
            same = (
                np.array_equal(offsets[start : stop + 1] - offsets[start], fresh.offsets)
                and np.array_equal(fates[box_offsets[start] : box_offsets[stop]], fresh_fate)
                and _same_rows(stored, fresh.table)
            )
            if not same:
                return [f"rows/{view.name} differs from its boxes, in images {start} to {stop - 1}"]
    return []


def _same_rows(stored: Array, fresh: Array) -> bool:
    """Compare slots and labels exactly. Another device's values may differ by one float32 step."""
    return np.array_equal(stored, fresh) or (
        np.array_equal(stored[:, :2], fresh[:, :2])
        and bool((np.abs(stored - fresh) <= np.spacing(np.abs(fresh))).all())
    )


def _check_images(
    cache: Cache, image_dirs: Paths | None, verdict: Verdict, progress: Progress
) -> None:
    total = len(cache)
    # Stored images are hashed already, and a tile has no file of its own to compare with.
    if cache.image_shards and (not image_dirs or cache.tiles is not None):
        verdict.images_stored = verdict.images_checked = total
        return
    images = ImageReader(cache, image_dirs)
    if not image_dirs and not images.files.any_at_hand:
        verdict.images_not_found = total
        return

    def decode(index: int) -> DecodedImage | InputError:
        try:
            return images.decoded(index, (1, 1))  # a reduced JPEG is still read to its end
        except InputError as error:
            return error

    with closing(in_threads(decode, range(total))) as results:
        for index, result in enumerate(progress(results, total, "Decoding")):
            if isinstance(result, DecodedImage):
                verdict.images_turned += result.header.orientation != UPRIGHT
                if result.cut_short:
                    verdict.cut_short.append(images.files.path(index))
            elif images.files.find(index):
                verdict.wrong_images.append(str(result))
            else:
                verdict.missing_images.append(str(result))
    verdict.images_not_found = len(verdict.missing_images)
    verdict.images_checked = total - verdict.images_not_found
