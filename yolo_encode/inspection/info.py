"""What `info` prints: a store's manifest, class counts, arrays and findings."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from yolo_encode.core.grid import format_anchors
from yolo_encode.store.cache import Cache
from yolo_encode.store.contents import Contents
from yolo_encode.store.manifest import plain
from yolo_encode.support.arrays import crosstab
from yolo_encode.support.options import declared, format_setting, in_use


def describe(cache: Cache) -> dict[str, Any]:
    """Gather all that `info --json` prints."""
    manifest = plain(cache.manifest)
    summary = manifest.pop("summary")
    del summary["examples"]
    details = {"class_counts": _count_classes(cache), "arrays": _list_arrays(cache.contents)}
    return {**manifest, **summary, **details, "findings": plain(cache.findings())}


def detail_lines(cache: Cache) -> Iterator[str]:
    """List the settings that are in use, the classes and the arrays."""
    settings = cache.manifest.settings
    yield f"  Format {cache.manifest.format}, key {cache.key}, encoded on {cache.summary.device}"
    yield "Settings"
    values = {name: getattr(settings, name) for name in ("source_format", *declared(settings))}
    values["anchors"] = format_anchors(cache.anchors) or None
    values["classes"] = "given" if settings.classes else "from the annotations"
    yield from (f"  {name:<18} {format_setting(x)}" for name, x in values.items() if in_use(x))

    yield "Classes"
    yield f"  {'label':>5} {'kept':>10} {'left out':>9}  name"
    for label, counts in enumerate(_count_classes(cache)):
        yield "  {:>5} {kept:>10,} {left_out:>9,}  {name}".format(label, **counts)

    yield "Arrays"
    arrays = _list_arrays(cache.contents)
    width = max(len(array["path"]) for array in arrays)
    for array in arrays:
        yield "  {path:<{}} {shape!s:<26} {dtype!s:<8} {bytes:>15,} bytes".format(width, **array)


def _count_classes(cache: Cache) -> list[dict[str, Any]]:
    """Count each class's kept boxes, and those left out as difficult or crowd."""
    is_kept = cache.boxes.kept(cache.settings.kept_kinds)
    counts = crosstab(cache.boxes.labels, is_kept, len(cache.classes), 2).tolist()
    return [
        {"name": name, "kept": kept, "left_out": left_out}
        for name, (left_out, kept) in zip(cache.classes, counts, strict=True)
    ]


def _list_arrays(contents: Contents) -> list[dict[str, Any]]:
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
