"""The work of a build: read, encode each view, write, and put in place."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from yolo_encode.encoders.fitting import box_shapes, fit_anchors
from yolo_encode.formats.format import Source
from yolo_encode.formats.reading import read
from yolo_encode.images.finding import ImageFinder
from yolo_encode.model.anchors import DEFAULT_ANCHORS, parse_anchors
from yolo_encode.model.summary import Summary, first_few
from yolo_encode.pipeline.devices import Device
from yolo_encode.pipeline.targets import write_targets
from yolo_encode.store.key import ENCODER_VERSION, store_key
from yolo_encode.store.manifest import Manifest, Origin
from yolo_encode.store.publishing import staged
from yolo_encode.store.settings import Settings
from yolo_encode.store.writing import Writer
from yolo_encode.support.progress import Progress


def make_store(
    store: Path,
    sources: Sequence[Source],
    settings: Settings,
    finder: ImageFinder,
    origins: list[Origin],
    device: Device,
    progress: Progress,
) -> Manifest:
    device.start()
    data = read(sources, settings, finder, progress)
    used = settings
    if settings.anchors == "auto":
        shapes = box_shapes(data, settings.kept_kinds, settings.sizes, settings.resize)
        used = replace(settings, anchors=fit_anchors(shapes, parse_anchors(DEFAULT_ANCHORS)))
    digests = [source.digest for source in sources]

    with staged(store) as folder, Writer(folder) as writer:
        writer.annotations(data)
        views = write_targets(writer, data, used, device, progress)
        findings = Counter(finding.kind for finding in data.findings)
        manifest = Manifest(
            key=store_key(settings, digests, data.lookups),
            classes=data.classes,
            category_ids=data.category_ids,
            settings=settings,
            anchors=used.anchors if isinstance(used.anchors, dict) else {},
            summary=Summary(
                device.name, len(data), data.counts, views, dict(findings), first_few(data.findings)
            ),
            encoder_version=ENCODER_VERSION,
            source_digests=digests,
            lookups=len(data.lookups),
            origins=origins,
        )
        return writer.finish(manifest)
