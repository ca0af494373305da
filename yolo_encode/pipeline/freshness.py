"""Whether a store is what a build would give now, decided without parsing."""

from collections.abc import Sequence
from dataclasses import fields

from yolo_encode.formats.format import Source
from yolo_encode.images.finding import ImageFinder
from yolo_encode.store.contents import Contents, with_contents
from yolo_encode.store.damage import Damaged, NoStore
from yolo_encode.store.key import ENCODER_VERSION, plain, store_key
from yolo_encode.store.locations.folder import Folder
from yolo_encode.store.manifest import Manifest
from yolo_encode.store.settings import Settings
from yolo_encode.support.text import count, quote


def compare(
    store: Folder, settings: Settings, sources: Sequence[Source], finder: ImageFinder
) -> tuple[Manifest | None, list[str]]:
    """The store's manifest, if it has one, and why it is stale. No reasons means a hit."""

    def compared(contents: Contents) -> tuple[Manifest, list[str]]:
        contents.check_sizes()
        return contents.manifest, _changes(contents, settings, sources, finder)

    try:
        return with_contents(store, compared)
    except NoStore:
        return None, ["the store is missing"]
    except Damaged as damage:
        return None, [f"the store is damaged: {damage.what}"]


def _changes(
    contents: Contents, settings: Settings, sources: Sequence[Source], finder: ImageFinder
) -> list[str]:
    old, digests = contents.manifest, [source.digest for source in sources]
    lookups = []
    if old.lookups and digests == old.source_digests:
        from yolo_encode.store.reading import Store

        # The same annotations lack the same sizes, so the old list says what to look at.
        lookups = Store(contents, views=[]).lookups()
    now = [finder.look_up(*lookup[:3]) for lookup in lookups]
    if store_key(settings, digests, now) == old.key:
        return []

    changes = []
    for name in (field.name for field in fields(Settings)):
        was, has = (plain(getattr(side, name)) for side in (old.settings, settings))
        if was != has:
            changes.append(f"the setting {name} changed from {quote(was)} to {quote(has)}")
    if len(digests) != len(old.source_digests):
        changes.append(f"it was built from {count(len(old.source_digests), 'source')}")
    else:
        pairs = zip(sources, old.source_digests, strict=True)
        changes += [f"{source.path} changed" for source, was in pairs if source.digest != was]
    if resized := [
        a.file_name or a.label_file for a, b in zip(lookups, now, strict=True) if a != b
    ]:
        changes.append(f"{count(len(resized), 'image')} changed in size, first {quote(resized[0])}")
    if old.encoder_version != ENCODER_VERSION or not changes:
        changes.append("it was built by another version of yolo-encode")
    return changes
