"""Whether a store is what a build would give now. Usually that is decided without parsing.

The key covers the sources and the settings. The images' folders and the `--like` store are outside
it, and have a digest of their own. Only where that has changed are the sources read again.
"""

import os
from dataclasses import fields

from msgspec.structs import replace

from yolo_encode.core.summary import Lookup
from yolo_encode.images.checksums import hash_files, same_content
from yolo_encode.images.headers import read_headers
from yolo_encode.images.locate import Entries, recorded_paths
from yolo_encode.pipeline.request import CleanEntries, Request
from yolo_encode.store.contents import Contents, with_contents
from yolo_encode.store.image_files import ImageFiles, PlainColumns
from yolo_encode.store.manifest import ENCODER_VERSION, Manifest, from_lines, plain, store_key
from yolo_encode.store.options import Settings
from yolo_encode.store.schema import FORMAT
from yolo_encode.support.errors import Damaged, InputError, NoStore
from yolo_encode.support.text import count, quote


def compare(request: Request) -> tuple[Manifest | None, list[str]]:
    """Return the store's manifest, if it has one, and why it is stale. No reasons means a hit.

    On a hit, the manifest says where the sources and images are now.
    """

    def compare_version(contents: Contents) -> tuple[Manifest, list[str]]:
        contents.check_sizes()
        old, lookups = contents.manifest, []
        if old.format == FORMAT:
            lookups = from_lines(PlainColumns(contents).strings("meta/lookups"), Lookup)
        if store_key(request.settings, request.digests, lookups, old.left_out) != old.key:
            return old, _changed_inputs(old, request)
        return _compare_images(contents, request, lookups)

    try:
        return with_contents(request.output, compare_version)
    except NoStore:
        return None, ["the store is missing"]
    except Damaged as damage:
        return None, [f"the store is damaged: {damage.what}"]


def _changed_inputs(old: Manifest, request: Request) -> list[str]:
    changes = []
    for name in (field.name for field in fields(Settings)):
        was, has = (plain(getattr(side, name)) for side in (old.settings, request.settings))
        if was != has:
            changes.append(f"the setting {name} changed from {quote(was)} to {quote(has)}")
    if (old.encoder_version, old.format) == (ENCODER_VERSION, FORMAT):
        if len(request.digests) != len(old.source_digests):
            return [*changes, f"it was built from {count(len(old.source_digests), 'source')}"]
        pairs = zip(request.opened.sources, old.source_digests, strict=True)
        changes += [f"{source.path} changed" for source, was in pairs if source.digest != was]
        if changes:
            return changes
    return [*changes, "it was built by another version of yolo-encode"]


def _compare_images(
    contents: Contents, request: Request, lookups: list[Lookup]
) -> tuple[Manifest, list[str]]:
    old, columns, same_files = contents.manifest, PlainColumns(contents), None
    if training := request.training_store:
        ours = ImageFiles(columns).all_paths()
        theirs = ImageFiles(PlainColumns(training)).all_paths() if any(ours) else []
        same_files = same_content(ours, theirs)
    if old.checked_with == request.digest_surroundings(old.origins, same_files):
        return old, _changed_files(lookups, _look_up_again(lookups, old, request))

    try:
        entries = CleanEntries(request)
    except InputError:
        if changes := _changed_files(lookups, _look_up_again(lookups, old, request)):
            return old, changes
        raise
    hashed = entries.hash_files() if request.settings.store_images else []
    if changes := _changed_files(lookups, entries.data.lookups + hashed):
        return old, changes
    if entries.left_out != old.left_out:
        return old, ["other images have to be left out, or are listed twice"]
    names = Entries(columns.strings("images/xml_path"), columns.strings("images/file_name"))
    sources = columns.array("images/source")
    now = recorded_paths(entries.found, sources, names)
    rows = zip(sources, names.file_names, columns.strings("images/path"), now, strict=True)
    for source, name, was, has in rows:
        if was != has and entries.found[source].folder:  # without its images, a store stays good
            return old, [f"the image {quote(name)} is now found as {quote(has or name)}"]
    return replace(old, origins=entries.origins, checked_with=entries.checked_with), []


def _look_up_again(lookups: list[Lookup], old: Manifest, request: Request) -> list[Lookup]:
    """Ask the image files for the sizes and checksums that the build took from them."""
    folders = [origin.recorded_folder(request.store_path) for origin in old.origins]
    paths = {x: (folder := folders[x.source]) and os.path.join(folder, x.name) for x in lookups}
    measured = [lookup for lookup in lookups if lookup.digest is None]
    hashed = [lookup for lookup in lookups if lookup.digest is not None]
    sizes = (x and x.size(request.settings.exif) for x in read_headers([*map(paths.get, measured)]))
    digests = hash_files([*map(paths.get, hashed)], request.progress)
    return [
        *(lookup._replace(size=size) for lookup, size in zip(measured, sizes, strict=True)),
        *(lookup._replace(digest=digest) for lookup, digest in zip(hashed, digests, strict=True)),
    ]


def _changed_files(was: list[Lookup], now: list[Lookup]) -> list[str]:
    changed = set(was) ^ set(now)
    names = sorted({lookup.name for lookup in changed})
    how = "changed in size" if all(lookup.digest is None for lookup in changed) else "changed"
    return [f"{count(len(names), 'image')} {how}, first {quote(names[0])}"] if names else []
