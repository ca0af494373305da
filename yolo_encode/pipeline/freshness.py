"""Whether a store is what a build would give now, decided without parsing."""

from collections.abc import Sequence
from dataclasses import fields

from yolo_encode.core.lookups import Lookup
from yolo_encode.images.finding import Entries, ImageFinder
from yolo_encode.images.looking import look_again
from yolo_encode.pipeline.request import Request
from yolo_encode.store import schema
from yolo_encode.store.contents import Contents, with_contents
from yolo_encode.store.manifest import (
    ENCODER_VERSION,
    Manifest,
    from_lines,
    plain,
    store_key,
    strings_in,
)
from yolo_encode.store.options import Settings
from yolo_encode.support.errors import Damaged, NoStore
from yolo_encode.support.text import count, quote


def compare(request: Request) -> tuple[Manifest | None, list[str]]:
    """The store's manifest, if it has one, and why it is stale. No reasons means a hit."""

    def compared(contents: Contents) -> tuple[Manifest, list[str]]:
        contents.check_sizes()
        return contents.manifest, _changes(contents, request)

    try:
        return with_contents(request.output, compared)
    except NoStore:
        return None, ["the store is missing"]
    except Damaged as damage:
        return None, [f"the store is damaged: {damage.what}"]


def _changes(contents: Contents, request: Request) -> list[str]:
    old, settings, digests = contents.manifest, request.settings, request.digests
    lookups = []
    if old.lookups:
        lookups = from_lines(strings_in(contents.read(schema.chunk_of("meta/lookups"))), Lookup)
    if store_key(settings, digests, lookups, old.left_out) == old.key:
        # The same annotations ask the same of the same images, so the old list says where to look.
        return _changed_images(contents, request, lookups)

    changes = []
    for name in (field.name for field in fields(Settings)):
        was, has = (plain(getattr(side, name)) for side in (old.settings, settings))
        if was != has:
            changes.append(f"the setting {name} changed from {quote(was)} to {quote(has)}")
    if len(digests) != len(old.source_digests):
        changes.append(f"it was built from {count(len(old.source_digests), 'source')}")
    else:
        pairs = zip(request.sources, old.source_digests, strict=True)
        changes += [f"{source.path} changed" for source, was in pairs if source.digest != was]
    if old.encoder_version != ENCODER_VERSION or not changes:
        changes.append("it was built by another version of yolo-encode")
    return changes


def _changed_images(contents: Contents, request: Request, lookups: list[Lookup]) -> list[str]:
    def changed(among: Sequence[Lookup]) -> list[Lookup]:
        finder = ImageFinder(request.searches)
        for source in range(len(request.searches)):
            names = dict.fromkeys((o.label_file, o.file_name) for o in among if o.source == source)
            finder.survey(source, Entries([own[0] for own in names], [own[1] for own in names]))
        now = look_again(finder, lookups, request.settings.exif, request.progress)
        return [was for was, has in zip(lookups, now, strict=True) if was != has]

    found = changed(lookups) if lookups else []
    if found and not (request.settings.store_images or request.settings.sizes_from_images):
        # These few names may have led to another folder than all of the source's did.
        found = changed([*_every_entry(contents), *lookups])
    if not found:
        return []
    how = "changed in size" if all(own.digest is None for own in found) else "changed"
    first = quote(found[0].file_name or found[0].label_file)
    return [f"{count(len(found), 'image')} {how}, first {first}"]


def _every_entry(contents: Contents) -> list[Lookup]:
    from yolo_encode.store.reading import Store  # which imports NumPy

    store = Store(contents, views=[])
    names = (store.strings(f"images/{name}")[:] for name in ("xml_path", "file_name"))
    entries = zip(store.array("images/source").tolist(), *names, strict=True)
    return [Lookup(source, label_file, name, None) for source, label_file, name in entries]
