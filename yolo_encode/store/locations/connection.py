"""The files behind an fsspec URL, with errors that say what went wrong and hold no secret."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import responses
from typing import Any, BinaryIO
from urllib.parse import unquote

from yolo_encode.support.errors import Error, StoreError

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


_SILENT_SECONDS = 60  # a web server that sends nothing for so long has failed


class _Refusal(Exception):
    """A web server's error, of a type that fsspec's caches do not take for a missing file."""


async def _check_status(response: Any) -> None:
    status = response.status
    if status >= 400 and status not in (404, 410, 416):  # fsspec handles those well
        response.release()
        advice = "Try again later." if status >= 429 else "Check the URL and the credentials."
        raise _Refusal(f"the server answered {status} {responses.get(status, 'Error')}. {advice}")


def _with_web_defaults(url: str, options: dict[str, Any]) -> dict[str, Any]:
    if not (link := re.search("(^|::)(https?)://", url)):
        return options
    from aiohttp import ClientTimeout

    # By default, aiohttp gives up on any download after five minutes.
    patience = ClientTimeout(sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS)
    is_chained, scheme = link.groups()
    # In a chain, each link's options are under its scheme.
    own = options.get(scheme, {}) if is_chained else options
    client = {"timeout": patience, "raise_for_status": _check_status}
    own = own | {"client_kwargs": client | own.get("client_kwargs", {})}
    return options | {scheme: own} if is_chained else own


class Connection:
    """It connects on first use, and again in each process."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self._url, self._options = url, options
        self.name = without_secrets(url).rstrip("/")
        self._is_web = url.startswith(("http://", "https://"))
        self._by_process: dict[int, tuple[Any, str]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (self._url, self._options)

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        # One plain GET: any stated size spares a HEAD, and without blocks no range is asked for.
        how = {"block_size": 0, "size": -1} if self._is_web else {}
        with self._at(name) as (filesystem, path), filesystem.open(path, **how) as file:
            yield file

    def size(self, name: str) -> int | None:
        """None where the server does not say. Raises FileNotFoundError."""
        with self._at(name) as (filesystem, path):
            size: int | None = filesystem.size(path)
        return size

    def listed_sizes(self) -> dict[str, int]:
        """What one listing tells. A web server has none, and a bucket may forbid it."""
        with self._at("") as (filesystem, folder):
            if re.match("https?://", folder):
                return {}
            filesystem.invalidate_cache()  # a listing kept from before a new copy would be stale
            try:
                found = filesystem.find(folder, detail=True)
            except (FileNotFoundError, PermissionError, NotImplementedError):
                return {}
        return {path.removeprefix(folder): about["size"] for path, about in found.items()}

    @contextmanager
    def _at(self, name: str) -> Iterator[tuple[Any, str]]:
        """The file system, and the path in it of one of the store's files."""
        try:
            filesystem, root = self._connected()
            query = ""
            if re.match("https?://", root):
                root, mark, query = root.partition("?")
                query = mark + query
            # The root of an archive is the empty path.
            yield filesystem, f"{root.rstrip('/')}/{name}{query}" if root else name
        except Error:
            raise
        except Exception as error:  # each back end has its own family of errors
            failure = self._failure(error, name)
            try:
                raise failure from None
            finally:
                failure.__context__ = None  # the back end's error holds the whole URL

    def _connected(self) -> tuple[Any, str]:
        if os.getpid() not in self._by_process:
            from fsspec import url_to_fs

            filesystem, root = url_to_fs(self._url, **_with_web_defaults(self._url, self._options))
            filesystem.invalidate_cache()
            self._by_process[os.getpid()] = filesystem, root
        return self._by_process[os.getpid()]

    def _failure(self, error: BaseException, name: str) -> Exception:
        if isinstance(error, ImportError):
            return StoreError(f"{self.name}: {error}. Install yolo-encode's `remote` extra.")
        # fsspec reports any failed request to a web server as a missing file, caused by it.
        first: BaseException | None = error
        while isinstance(first, FileNotFoundError):
            first = first.__cause__
        if isinstance(first, _Refusal) or (first and "aiohttp" in type(first).__module__):
            error = first
        if isinstance(error, FileNotFoundError) or getattr(error, "status", None) in (404, 410):
            return FileNotFoundError(name)
        if isinstance(error, _Refusal):
            cause = str(error)
        else:
            cause = f"{type(error).__name__}: {masked(str(error), self._url)}"
            if re.search(r"://[^/:@]*:(?!\d+/|:)[^@]*[/?#].*@", self._url):
                cause += ". In a password, write / as %2F, ? as %3F and # as %23."
        return StoreError(f"{self.name} cannot be read: {cause}")
