"""The facts that `info` prints: a store's manifest, class counts, arrays and findings."""

import json
from collections import Counter
from typing import Any

import numpy as np

from yolo_encode.store.cache import Cache
from yolo_encode.store.contents import Contents
from yolo_encode.store.manifest import plain


def describe(store: Cache) -> dict[str, Any]:
    """Gather all that `info --json` prints."""
    manifest = plain(store.manifest)
    summary = manifest.pop("summary")
    del summary["examples"]
    details = {"class_counts": count_classes(store), "arrays": list_arrays(store.contents)}
    return {**manifest, **summary, **details, "findings": plain(store.findings())}


def count_classes(store: Cache) -> list[dict[str, Any]]:
    """Count each class's kept boxes, and those left out as difficult or crowd."""
    boxes, classes = store.boxes, store.manifest.classes
    is_kept = boxes.kept(store.manifest.settings.kept_kinds)
    kept = np.bincount(boxes.labels[is_kept], minlength=len(classes))
    left_out = np.bincount(boxes.labels[~is_kept], minlength=len(classes))
    return [
        {"name": name, "kept": kept.item(label), "left_out": left_out.item(label)}
        for label, name in enumerate(classes)
    ]


def list_arrays(contents: Contents) -> list[dict[str, Any]]:
    sizes: Counter[str] = Counter()
    for name, entry in contents.files.items():
        sizes[name.partition("/c/")[0]] += entry.size
    nodes = {
        name.removesuffix("/zarr.json"): json.loads(contents.read(name))
        for name in contents.files
        if name.endswith("/zarr.json")
    }
    return [
        {"path": path, "shape": node["shape"], "dtype": node["data_type"], "bytes": sizes[path]}
        for path, node in nodes.items()
        if node["node_type"] == "array"
    ]


def format_setting(value: Any) -> str:
    """Write a setting's plain value much as it is typed: `640x384`, `old=new` or `on`."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if not isinstance(value, list | tuple):
        return "none" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
    if value and isinstance(value[0], list | tuple):  # sizes or renames
        return " ".join(f"{a}x{b}" if isinstance(a, int) else f"{a}={b}" for a, b in value)
    is_range = value and isinstance(value[0], float)
    return (":" if is_range else " ").join(map(format_setting, value)) or "none"
