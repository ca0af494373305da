"""Keeping the passwords and tokens in a URL out of messages."""

import re
from urllib.parse import unquote

# A password may hold any character, so where a URL can be read in two ways, more is hidden.
_QUERY = re.compile(r"[?#].*", re.DOTALL)
_HOST = r"(?:\[[\w:]+\]|[^/:?#@]*)(?::\d+)?"
_BEFORE_QUERY = re.compile(rf"(?:[^?#]*@)?{_HOST}(?:/[^?#]*)?(?=\?[^@]*=)")
_PLAIN_START = re.compile(r"::|[^:@]*/")  # a path, with no user or password before it


def without_secrets(url: str) -> str:
    """Every link of a chain such as `zip://::https://...`, without user, password and query."""
    return "::".join(map(_link_without_secrets, re.split(r"::(?=[\w+]+://)", url)))


def _link_without_secrets(link: str) -> str:
    scheme, separator, rest = link.partition("://")
    if before_query := _BEFORE_QUERY.match(rest):  # an @ in a query ends no password
        rest = before_query[0]
    _, at, after = rest.rpartition("@")
    if at and not _PLAIN_START.match(rest):
        rest = after
    elif at and scheme.lower().endswith(("http", "https")):  # a path, or a token with a slash
        rest = f"...@{after}"
    return scheme + separator + _QUERY.sub("", rest)


def masked(text: str, url: str) -> str:
    """A library's message about the URL, which may quote any piece of it in any spelling."""

    def words(of: str) -> set[str]:
        return set(re.findall(r"\w+", unquote(of).lower()))

    secret = words(url) - words(without_secrets(url))
    return re.sub(
        r"\w+", lambda word: "***" if word[0].lower() in secret else word[0], unquote(text)
    )
