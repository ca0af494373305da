"""The facts that `info` shows."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from yolo_encode.core.summary import Finding
from yolo_encode.store.contents import Contents
from yolo_encode.store.locations.folder import Location
from yolo_encode.store.manifest import Manifest, plain
from yolo_encode.store.reading import open_store


class ClassCount(NamedTuple):
    name: str
    kept: int
    left_out: int  # difficult or crowd


class StoredArray(NamedTuple):
    path: str
    shape: list[int]
    dtype: str
    bytes: int


@dataclass(frozen=True)
class Description:
    name: str
    contents: Contents
    manifest: Manifest
    sources: list[str]
    classes: list[ClassCount]
    arrays: list[StoredArray]
    findings: list[Finding]

    def as_json(self) -> dict[str, Any]:
        manifest: dict[str, Any] = plain(self.manifest)
        summary = manifest.pop("summary")
        del summary["examples"]
        return {
            **manifest,
            **summary,
            "class_counts": [own._asdict() for own in self.classes],
            "arrays": [array._asdict() for array in self.arrays],
            "findings": plain(self.findings),
        }


def describe(location: Location) -> Description:
    store = open_store(location, views=[])
    manifest, labels = store.manifest, store.array("boxes/label")
    kept = store.boxes().kept(manifest.settings.kept_kinds)
    counts = [
        np.bincount(labels[x], minlength=len(manifest.classes)).tolist() for x in (kept, ~kept)
    ]
    classes = [ClassCount(*own) for own in zip(manifest.classes, *counts, strict=True)]
    arrays = _arrays(store.contents)
    return Description(
        str(location),
        store.contents,
        manifest,
        store.source_names,
        classes,
        arrays,
        store.findings(),
    )


def _arrays(contents: Contents) -> list[StoredArray]:
    sizes: Counter[str] = Counter()
    for name, entry in contents.files.items():
        sizes[name.partition("/c/")[0]] += entry.size
    nodes = {
        name.removesuffix("/zarr.json"): json.loads(contents.read(name))
        for name in contents.files
        if name.endswith("/zarr.json")
    }
    return [
        StoredArray(path, node["shape"], node["data_type"], sizes[path])
        for path, node in nodes.items()
        if node["node_type"] == "array"
    ]
