"""The command `diff`."""

from pathlib import Path

import click
from click import option

from yolo_encode.cli import terminal
from yolo_encode.cli.inspect import output_path
from yolo_encode.cli.options import IMAGES
from yolo_encode.store.locations import locate
from yolo_encode.support.errors import UsageError
from yolo_encode.support.text import count


@click.command(cls=terminal.Command, params=[terminal.JSON, IMAGES])
@click.argument("old")
@click.argument("new")
@option("--markdown", is_flag=True, help="Print Markdown, for a pull request.")
@option("-o", "--output", type=Path, metavar="FILE.png", help="Draw the most changed images.")
@option("--count", "most", default=6, type=click.IntRange(1, 50), help="How many. [default: 6]")
@option("--font", type=click.Path(exists=True), help="A font file, for names in other scripts.")
def diff(
    old: str,
    new: str,
    as_json: bool,
    markdown: bool,
    output: Path | None,
    most: int,
    images: list[str] | None,
    font: str | None,
) -> None:
    """Say which images, boxes, classes and settings differ between two stores."""
    from yolo_encode.inspection.diff import words
    from yolo_encode.inspection.diff.difference import Difference
    from yolo_encode.store.reading import open_store

    if as_json and markdown:
        raise UsageError("Give --json or --markdown, not both.")
    difference = Difference(*(open_store(locate(store), views=[]) for store in (old, new)))
    notes = []
    if output:
        from yolo_encode.inspection.diff.drawing import draw_changes

        picture, panels = draw_changes(difference, most, images, font)
        picture.save(output_path(output, ".png"), compress_level=3)
        notes += ["", f"Wrote {output}: {count(len(panels), 'image')}, before and after."]
        if blank := sum(own.problem is not None for own in panels):
            notes.append(f"{blank} on a blank canvas. Give the images' folder with --images.")
    if as_json:
        terminal.echo_json(difference.as_json())
    elif markdown:
        terminal.echo(words.as_markdown(difference))
    else:
        terminal.echo([*words.as_text(difference), *notes])
