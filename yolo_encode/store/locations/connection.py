"""Requests to an fsspec URL, with retries, and with errors that name the cause and no secret."""

import os
import re
import shutil
import time
from collections.abc import Callable
from http.client import responses
from typing import Any, BinaryIO
from urllib.parse import unquote

from yolo_encode.support.errors import StoreError

RETRY_WAITS = (0.25, 0.5, 1, 2, 4, 8, 16)  # seconds
_TIMEOUT_SECONDS = 60  # of silence from a web server

# A password may hold any character, so where a URL can be read in two ways, more is hidden.
_QUERY = re.compile(r"[?#].*", re.DOTALL)
_HOST = r"(?:\[[\w:]+\]|[^/:?#@]*)(?::\d+)?"
_BEFORE_QUERY = re.compile(rf"(?:[^?#]*@)?{_HOST}(?:/[^?#]*)?(?=\?[^@]*=)")
_PLAIN_START = re.compile(r"::|[^:@]*/")  # a path, with no user or password before it


class NoRanges(Exception):
    """The server answered a request for a part of a file with all of it."""


class _HttpError(Exception):
    """A web server's error, of a type that fsspec's caches do not take for a missing file."""

    def __init__(self, status: int) -> None:
        advice = "Try again later." if status >= 429 else "Check the URL and the credentials."
        super().__init__(f"the server answered {status} {responses.get(status, 'Error')}. {advice}")
        self.status = status


class Connection:
    """Connects on first use, and again in each process. A missing file is a FileNotFoundError."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self._url, self._options = url, options
        self.name = without_secrets(url).rstrip("/")
        self._is_web = url.startswith(("http://", "https://"))
        # To seek in an archive's file is to read all that comes before.
        self.has_ranges = not re.search(r"::|\A(zip|tar):", self.name.partition("[")[0])
        self._has_answered = False
        self._by_process: dict[int, tuple[Any, str]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (self._url, self._options)

    def copy(self, name: str, target: BinaryIO) -> None:
        """Write a whole file to `target`."""
        # One plain GET: any stated size spares a HEAD, and without blocks no range is asked for.
        options = {"block_size": 0, "size": -1} if self._is_web else {}

        def download(filesystem: Any, path: str) -> None:
            target.seek(0)
            with filesystem.open(path, **options) as source:
                shutil.copyfileobj(source, target, 8 << 20)
            target.truncate()

        self._request(name, download)

    def read_range(self, name: str, start: int, stop: int) -> bytes:
        """Return a part of a file, which is shorter if the file is. It may raise NoRanges."""
        options: dict[str, Any] = {"start": start, "end": stop}
        if self._is_web:
            options["raise_for_status"] = _check_range_status
        return bytes(self._request(name, lambda fs, path: fs.cat_file(path, **options)))

    def size(self, name: str) -> int | None:
        """Return a file's size, or None if the server does not tell it."""
        size: int | None = self._request(name, lambda filesystem, path: filesystem.size(path))
        return size

    def listed_sizes(self) -> dict[str, int | None]:
        """Return the sizes in one listing. A web server has none, and a bucket may forbid it."""

        def list_files(filesystem: Any, folder: str) -> dict[str, int | None]:
            if re.match("https?://", folder):
                return {}
            try:
                found = filesystem.find(folder, detail=True)
            except (FileNotFoundError, PermissionError, NotImplementedError):
                return {}
            filesystem.invalidate_cache()  # the listing would be stale once the store is replaced
            return {path.removeprefix(folder): info["size"] for path, info in found.items()}

        return dict(self._request("", list_files))

    def _request(self, name: str, send: Callable[[Any, str], Any]) -> Any:
        """Call `send` with the file system and a file's path in it, again after a passing error."""
        for wait in (*RETRY_WAITS, None):
            try:
                result = send(*self._locate(name))
                self._has_answered = True
                return result
            except NoRanges:
                raise
            except Exception as error:  # each back end has its own family of errors
                cause = _first_cause(error)
            if wait is None or not self._is_passing(cause):
                break
            self._by_process.clear()  # a cache in the chain may have kept half a file
            time.sleep(wait)
        # Raised out here, it has no context: the back end's error holds the whole URL.
        raise self._explain(cause, name)

    def _locate(self, name: str) -> tuple[Any, str]:
        if not (connected := self._by_process.get(os.getpid())):
            from fsspec import url_to_fs

            connected = url_to_fs(self._url, **_with_defaults(self._url, self._options))
            connected[0].invalidate_cache()
            self._by_process[os.getpid()] = connected
        filesystem, root = connected
        root, *query = root.partition("?") if re.match("https?://", root) else [root]
        # The root of an archive is the empty path.
        return filesystem, f"{root.rstrip('/')}/{name}{''.join(query)}" if root else name

    def _is_passing(self, error: BaseException) -> bool:
        """Tell whether to ask a web server again. The clients of buckets retry by themselves."""
        if isinstance(error, _HttpError):
            return error.status in (408, 429, 500, 502, 503, 504)
        if "aiohttp" not in type(error).__module__:
            return False
        import aiohttp

        # A server that was never reached is more likely misspelled than restarting.
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            return self._has_answered
        return isinstance(error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError)

    def _explain(self, error: BaseException, name: str) -> Exception:
        if isinstance(error, ImportError):
            return StoreError(f"{self.name}: {error}. Install yolo-encode's `remote` extra.")
        status = getattr(error, "status", None)
        is_shorter = status == 416 or "InvalidRange" in str(error.__cause__)  # so it was replaced
        if is_shorter or status in (404, 410) or isinstance(error, FileNotFoundError):
            return FileNotFoundError(name)
        cause = str(error)
        if not isinstance(error, _HttpError):
            cause = f"{type(error).__name__}: {_mask_secrets(cause, self._url)}"
            if re.search(r"://[^/:@]*:(?!\d+/|:)[^@]*[/?#].*@", self._url):
                cause += ". In a password, write / as %2F, ? as %3F and # as %23."
        return StoreError(f"{self.name} cannot be read: {cause}")


def _first_cause(error: BaseException) -> BaseException:
    """Unwrap a failed request to a web server, which fsspec reports as a missing file."""
    cause: BaseException | None = error
    while isinstance(cause, FileNotFoundError):
        cause = cause.__cause__
    is_web = isinstance(cause, _HttpError) or "aiohttp" in type(cause).__module__
    return cause if cause and is_web else error


async def _check_status(response: Any) -> None:
    if response.status >= 400 and response.status not in (404, 410, 416):  # fsspec knows those
        response.release()
        raise _HttpError(response.status)


async def _check_range_status(response: Any) -> None:
    if response.status == 200:
        response.close()  # fsspec would read the whole file into memory
        raise NoRanges
    await _check_status(response)


def _with_defaults(url: str, options: dict[str, Any]) -> dict[str, Any]:
    """Add our options to the user's. In a chain, each link's options are under its scheme."""
    for scheme in re.findall(r"\b((?:simple|file|block)cache)::", url):
        # A shared instance would go on serving a file that has since been replaced.
        options = options | {scheme: {"skip_instance_cache": True} | options.get(scheme, {})}
    if not (link := re.search("(^|::)(https?)://", url)):
        return options
    from aiohttp import ClientTimeout

    # By default, aiohttp gives up on any download after five minutes, and uses no proxy.
    timeout = ClientTimeout(sock_connect=_TIMEOUT_SECONDS, sock_read=_TIMEOUT_SECONDS)
    client = {"timeout": timeout, "raise_for_status": _check_status, "trust_env": True}
    is_chained, scheme = link.groups()
    web = options.get(scheme, {}) if is_chained else options
    web = web | {"client_kwargs": client | web.get("client_kwargs", {})}
    return options | {scheme: web} if is_chained else web


def without_secrets(url: str) -> str:
    """Remove the user, password and query from each link of a chain like `zip://::https://...`."""
    return "::".join(map(_link_without_secrets, re.split(r"::(?=[\w+]+://)", url)))


def _link_without_secrets(link: str) -> str:
    scheme, separator, rest = link.partition("://")
    if before_query := _BEFORE_QUERY.match(rest):  # an @ in a query ends no password
        rest = before_query[0]
    _, at_sign, after = rest.rpartition("@")
    if at_sign and not _PLAIN_START.match(rest):
        rest = after
    elif at_sign and scheme.lower().endswith(("http", "https")):  # a path, or a token with a slash
        rest = f"...@{after}"
    return scheme + separator + _QUERY.sub("", rest)


def _mask_secrets(message: str, url: str) -> str:
    """Hide the URL's secrets in a library's message, which may quote them in any spelling."""

    def words(text: str) -> set[str]:
        return set(re.findall(r"\w+", unquote(text).lower()))

    secrets = words(url) - words(without_secrets(url))
    return re.sub(r"\w+", lambda w: "***" if w[0].lower() in secrets else w[0], unquote(message))
