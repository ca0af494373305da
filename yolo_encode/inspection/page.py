"""The parts of an HTML page. Text only ever enters as text nodes, so it cannot become markup."""

import base64
import io
from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import Any

from lxml import html
from lxml.builder import ElementMaker
from PIL import Image

from yolo_encode.support.text import printable

Node = Any
_MAKER = ElementMaker(makeelement=html.html_parser.makeelement)
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def tag(name: str, /, *children: Node, **attributes: str) -> Node:
    """`name` may end in a class, as in `p.note`."""
    element, _, kind = name.partition(".")
    attributes |= {"class": kind} if kind else {}
    safe = [printable(child) if isinstance(child, str) else child for child in children]
    return _MAKER(element, *safe, {key: printable(value) for key, value in attributes.items()})


def table(head: Sequence[str], rows: Iterable[Sequence[Node]]) -> Node:
    def cell(value: Node) -> Node:
        if isinstance(value, int):
            return tag("td" if value else "td.zero", f"{value:,}")
        return tag("td", value)

    body = tag("tbody", *(tag("tr", *map(cell, row)) for row in rows))
    heading = tag("thead", tag("tr", *(tag("th", title) for title in head)))
    return tag("div.table", tag("table", heading, body))


def share(part: int, whole: int, kind: str = "plain", full: float = 1) -> Node:
    """A percentage beside a bar, which is full at the share `full`."""
    value = part / whole if whole else 0
    text = "<0.1%" if 0 < value < 0.0005 else f"{value:.1%}" if part else "0"
    bar = tag(f"i.{kind}", style=f"width:{min(value / (full or 1), 1):.1%}")
    return tag("span.share", tag("span" if part else "span.zero", text), tag("span.track", bar))


def picture(data: bytes, kind: str, description: str) -> Node:
    source = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
    return tag("img", src=source, alt=description)


def figure(drawn: Image.Image, *caption: Node, blank: bool) -> Node:
    drawn.save(jpeg := io.BytesIO(), "JPEG", quality=85, subsampling=0)
    note = " (blank canvas: no usable image file)" if blank else ""
    words = tag("figcaption", *caption, note)
    return tag("figure", picture(jpeg.getvalue(), "jpeg", words.text_content()), words)


def folded(title: str, content: Node, lines: int) -> Node:
    """Open at first only if it is short."""
    opened = {"open": ""} if lines <= 10 else {}
    return tag("details", tag("summary", title), content, **opened)


def document(title: str, *body: Node) -> bytes:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", content=_POLICY, **{"http-equiv": "Content-Security-Policy"}),
        tag("title", title),
        _MAKER.style(files(__package__).joinpath("report.css").read_text()),
    )
    page = tag("html", head, tag("body", tag("main", *body)), lang="en")
    return html.tostring(page, doctype="<!doctype html>", encoding="utf-8")
