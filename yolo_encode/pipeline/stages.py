"""The work of a build: read, store the images, encode each view, and put in place."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from yolo_encode.core.anchors import DEFAULT_ANCHORS, parse_anchors
from yolo_encode.core.annotations import Annotations
from yolo_encode.core.summary import Summary, first_few
from yolo_encode.pipeline.devices import Device
from yolo_encode.pipeline.entries import CleanEntries
from yolo_encode.pipeline.gate import check_dropped
from yolo_encode.pipeline.request import Request
from yolo_encode.pipeline.targets import write_targets
from yolo_encode.pipeline.tiles import write_tiles
from yolo_encode.store.manifest import ENCODER_VERSION, Manifest, store_key
from yolo_encode.store.options import Settings
from yolo_encode.store.publishing import staged
from yolo_encode.store.writing import Writer


def make_store(store: Path, request: Request, device: Device) -> Manifest:
    settings = request.settings
    clean = CleanEntries(request)

    with staged(store) as folder, Writer(folder) as writer:
        lookups = []
        if settings.store_images:
            from yolo_encode.pipeline.pixels import write_pixels  # other builds need none of it

            lookups = write_pixels(writer, clean, request)
        data = replace(clean.data, lookups=clean.data.lookups + lookups)
        left_out = clean.left_out
        del clean  # it holds the boxes as they were parsed, which take more memory than `data`
        data, tiles = write_tiles(writer, data, settings)
        used = _with_anchors(settings, data)
        views = write_targets(writer, data, used, device, request.progress)
        findings = dict(Counter(finding.kind for finding in data.findings))
        summary = Summary(
            device.name, len(data), data.counts, views, findings, first_few(data.findings)
        )
        summary.tiles = tiles
        check_dropped(summary, request.run.max_dropped)
        manifest = Manifest(
            key=store_key(settings, request.digests, data.lookups, left_out),
            classes=data.classes,
            category_ids=data.category_ids,
            settings=settings,
            anchors=used.anchors if isinstance(used.anchors, dict) else {},
            summary=summary,
            encoder_version=ENCODER_VERSION,
            source_digests=request.digests,
            lookups=len(data.lookups),
            left_out=left_out,
            origins=request.origins,
            checked_with=request.checked_with,
        )
        return writer.finish(manifest)


def _with_anchors(settings: Settings, data: Annotations) -> Settings:
    if settings.anchors != "auto":
        return settings
    from yolo_encode.encoders.fitting import box_shapes, fit_anchors  # numpy.random loads slowly

    shapes = box_shapes(data, settings.kept_kinds, settings.sizes, settings.resize)
    return replace(settings, anchors=fit_anchors(shapes, parse_anchors(DEFAULT_ANCHORS)))
