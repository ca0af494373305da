"""Building an HTML page. Text only ever enters as text nodes, so it cannot become markup."""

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
_ELEMENT = ElementMaker(makeelement=html.html_parser.makeelement)
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def tag(name: str, /, *children: Node, **attributes: str) -> Node:
    """Make an element. Its `name` may end in a CSS class, as in `p.note`."""
    element, _, css_class = name.partition(".")
    attributes |= {"class": css_class} if css_class else {}
    safe = [printable(child) if isinstance(child, str) else child for child in children]
    return _ELEMENT(element, *safe, {key: printable(value) for key, value in attributes.items()})


def note(*children: Node) -> Node:
    return tag("p.note", *children)


def table(head: Sequence[str], rows: Iterable[Sequence[Node]]) -> Node:
    def cell(value: Node) -> Node:
        if isinstance(value, int):
            return tag("td" if value else "td.zero", f"{value:,}")
        return tag("td", value)

    body = tag("tbody", *(tag("tr", *map(cell, row)) for row in rows))
    heading = tag("thead", tag("tr", *(tag("th", title) for title in head)))
    return tag("div.table", tag("table", heading, body))


def percent_bar(part: int, total: int, css_class: str = "plain", full: float = 1) -> Node:
    """Show a percentage beside a bar, which is full at the fraction `full`."""
    value = part / total if total else 0
    text = "<0.1%" if 0 < value < 0.0005 else f"{value:.1%}" if part else "0"
    bar = tag(f"i.{css_class}", style=f"width:{min(value / (full or 1), 1):.1%}")
    return tag("span.percent", tag("span" if part else "span.zero", text), tag("span.track", bar))


def inline_image(data: bytes, subtype: str, description: str) -> Node:
    source = f"data:image/{subtype};base64,{base64.b64encode(data).decode()}"
    return tag("img", src=source, alt=description)


def figure(image: Image.Image, *caption: Node, blank: bool) -> Node:
    image.save(jpeg := io.BytesIO(), "JPEG", quality=85, subsampling=0)
    remark = " (blank canvas: no usable image file)" if blank else ""
    text = tag("figcaption", *caption, remark)
    return tag("figure", inline_image(jpeg.getvalue(), "jpeg", text.text_content()), text)


def collapsible(title: str, content: Node, num_lines: int) -> Node:
    """Make a section that starts open only if it is short."""
    attributes = {"open": ""} if num_lines <= 10 else {}
    return tag("details", tag("summary", title), content, **attributes)


def document(title: str, *body: Node) -> bytes:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", content=_POLICY, **{"http-equiv": "Content-Security-Policy"}),
        tag("title", title),
        _ELEMENT.style(files(__package__).joinpath("report.css").read_text()),
    )
    page = tag("html", head, tag("body", tag("main", *body)), lang="en")
    return html.tostring(page, doctype="<!doctype html>", encoding="utf-8")
