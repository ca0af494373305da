"""A store's summary, in words."""

from collections.abc import Iterator

from yolo_encode.core.summary import FINDING_TITLES, Finding, ViewCounts, in_bytes
from yolo_encode.store.manifest import Manifest
from yolo_encode.support.text import count


def account(manifest: Manifest) -> Iterator[str]:
    """Where every box went."""
    summary, boxes = manifest.summary, manifest.summary.boxes
    yield (
        f"  {count(summary.images, 'image')}, {count(len(manifest.classes), 'class')}, "
        f"{manifest.settings.describe()}, encoded on {summary.device}"
    )
    yield (
        f"  {count(boxes.read, 'box')} read: {boxes.kept:,} kept, {boxes.difficult:,} difficult, "
        f"{boxes.crowd:,} crowd, {boxes.unlisted:,} unlisted, {boxes.invalid:,} invalid"
    )
    for name, view in summary.views.items():
        yield f"  {name}: {view.encoded:,} encoded, {view.tiny:,} tiny, {_lost(view, boxes.kept)}"
    yield from (f"  {line}" for line in manifest.settings.advice(summary.views.values()))
    if manifest.pixel_bytes:
        size = manifest.settings.pixel_view.name
        yield f"  Images stored at {size}: {in_bytes(manifest.pixel_bytes)} of disk"


def _lost(view: ViewCounts, kept: int) -> str:
    if not view.lost:
        return "0 lost"
    causes = [(view.lost - view.unmatched, "shared a cell"), (view.unmatched, "fit no anchor")]
    why = ", ".join(f"{number:,} {cause}" for number, cause in causes if number)
    return f"{view.lost:,} lost ({view.lost / kept:.1%}: {why})"


def findings(totals: dict[str, int], shown: list[Finding], sources: list[str]) -> Iterator[str]:
    for kind, title in FINDING_TITLES.items():
        if total := totals.get(kind):
            own = [finding for finding in shown if finding.kind == kind]
            yield f"  {title} ({total:,}):"
            yield from (f"    {finding.describe(sources)}" for finding in own)
            if total > len(own):
                yield f"    and {total - len(own):,} more: `yolo-encode info` lists them all"
