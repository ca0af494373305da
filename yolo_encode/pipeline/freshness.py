"""Whether a store is what a build would give now. Usually that is decided without parsing.

The key covers the sources and the settings. The images' folders and the `--like` store are outside
it, and have a digest of their own. Only where that has changed are the sources read again.
"""

from dataclasses import fields

from msgspec.structs import replace

from yolo_encode.core.summary import Lookup
from yolo_encode.images.locate import Entries, recorded_paths
from yolo_encode.images.lookups import look_up, same_content
from yolo_encode.pipeline.request import CleanEntries, Request, digest_surroundings
from yolo_encode.store.contents import Contents, with_contents
from yolo_encode.store.image_files import ImageFiles, PlainColumns
from yolo_encode.store.manifest import (
    ENCODER_VERSION,
    Manifest,
    from_lines,
    plain,
    store_key,
)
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
    if old.encoder_version != ENCODER_VERSION or old.format != FORMAT:
        return [*changes, "it was built by another version of yolo-encode"]
    if len(request.digests) != len(old.source_digests):
        return [*changes, f"it was built from {count(len(old.source_digests), 'source')}"]
    pairs = zip(request.opened.sources, old.source_digests, strict=True)
    changes += [f"{source.path} changed" for source, was in pairs if source.digest != was]
    return changes or ["it was built by another version of yolo-encode"]


def _compare_images(
    contents: Contents, request: Request, lookups: list[Lookup]
) -> tuple[Manifest, list[str]]:
    old, columns = contents.manifest, PlainColumns(contents)

    def changed_files(manifest: Manifest) -> list[str]:
        folders = [origin.recorded_folder(request.store_path) for origin in manifest.origins]
        now = look_up(lookups, folders, request.settings.exif, request.progress)
        changed = [was for was, has in zip(lookups, now, strict=True) if was != has]
        how = "changed in size" if all(x.digest is None for x in changed) else "changed"
        first = changed[:1]
        return [f"{count(len(changed), 'image')} {how}, first {quote(x.name)}" for x in first]

    leaks = None
    if training := request.training_store:
        ours = ImageFiles(columns).all_paths()
        leaks = same_content(
            ours, ImageFiles(PlainColumns(training)).all_paths() if any(ours) else []
        )
    if old.checked_with == digest_surroundings(request, old.origins, leaks):
        return old, changed_files(old)

    try:
        entries = CleanEntries(request)
    except InputError:
        if changes := changed_files(old):
            return old, changes
        raise
    new = replace(old, origins=entries.origins, checked_with=entries.checked_with)
    if changes := changed_files(new):
        return old, changes
    if entries.left_out != old.left_out:
        return old, ["other images have to be left out, or are listed twice"]
    names = Entries(columns.strings("images/xml_path"), columns.strings("images/file_name"))
    sources = columns.array("images/source")
    now = recorded_paths(entries.found, sources, names)
    for source, name, was, has in zip(
        sources, names[1], columns.strings("images/path"), now, strict=True
    ):
        if was != has and entries.found[source].folder:  # without its images, a store stays good
            return old, [f"the image {quote(name)} is now found as {quote(has or name)}"]
    return new, []
