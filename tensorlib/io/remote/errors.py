"""Turns the errors of remote storage into OSErrors without credentials, and retries requests."""

import errno
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from ..._core import FormatError

_Result = TypeVar("_Result")

# urllib.parse does not find a password that holds a slash, nor a URL within a message.
_USER = r"(?<=://)(?:[^/\s:@]*:(?!\d+/)[^\n'\"]*|[^/\s]*)@"
_QUERY = r"(/[^\s?'\"]*)\?[^\s'\"]*"
_PUBLIC_OPTION = "endpoint|region|host|protocol"
_SHORTEST_SECRET = 4

_ERRNO_OF_CLASS = {
    FileNotFoundError: errno.ENOENT,
    PermissionError: errno.EACCES,
    IsADirectoryError: errno.EISDIR,
    TimeoutError: errno.ETIMEDOUT,
}
_ERRNO_OF_STATUS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
_TRANSIENT_CLASSES = (
    *("ConnectionError", "TimeoutError"),  # Python's; requests and botocore use the first name too
    *("ClientConnectionError", "ClientPayloadError"),  # aiohttp
    *("Timeout", "ChunkedEncodingError"),  # requests
    "TransportError",  # httpx
    *("ConnectionLost", "ChannelOpenError", "SFTPConnectionLost", "SFTPNoConnection"),  # asyncssh
)
_PERMANENT_CLASSES = ("SSLError", "ClientSSLError", "ClientConnectorDNSError")

_RETRIES = 4
_FIRST_PAUSE = 0.25
_PATIENCE_SECONDS = 60  # some libraries retry too, and the two counts would multiply


class HttpError(OSError):
    def __init__(self, status: int, headers: Mapping[str, str]) -> None:
        super().__init__()
        self.status, self.headers = status, headers


def changed_error() -> FormatError:
    return FormatError("the file has changed while it was being read")


def is_a(thing: object, *names: str) -> bool:
    """``isinstance`` by the names of classes, whose libraries need not be installed."""
    return any(kind.__name__ in names for kind in type(thing).__mro__)


def public_name(url: str) -> str:
    """The URL without its user, password and query."""
    return re.sub(_USER, "", url).partition("?")[0]


def safe_error(error: Exception, url: str, options: Mapping[str, Any]) -> Exception:
    """An error that names the URL and the cause, and is safe to show.

    A transient one has ``retry_after``: the least number of seconds to wait.
    """
    text = _redact(getattr(error, "strerror", None) or str(error), url, options)
    if isinstance(error, ImportError):  # which names the package that the protocol needs
        return ImportError(f"{public_name(url)}: {text}")
    if not isinstance(error, OSError):
        text = f"{type(error).__name__}: {text}"
    number = next((n for kind, n in _ERRNO_OF_CLASS.items() if isinstance(error, kind)), None)
    status, headers = _http_status(error)
    if status:
        from http.client import responses

        number = _ERRNO_OF_STATUS.get(status, errno.EIO)
        text = f"HTTP {status} {responses.get(status, '')}".strip() + (text and f": {text}")
    if number in (errno.ENOENT, errno.EISDIR):
        text = os.strerror(number)
    safe = OSError(number or getattr(error, "errno", None) or errno.EIO, text, public_name(url))
    if status in _TRANSIENT_STATUSES or is_disconnection(error):
        asked = str(headers.get("Retry-After", ""))
        vars(safe)["retry_after"] = int(asked) if asked.isdecimal() else 0
    return safe


def is_disconnection(error: Exception) -> bool:
    return is_a(error, *_TRANSIENT_CLASSES) and not is_a(error, *_PERMANENT_CLASSES)


def retrying(request: Callable[[], _Result], progress: Callable[[], int] = int) -> _Result:
    """Repeats a request after a transient error, pausing twice as long each time.

    The count starts again whenever ``progress`` has grown.
    """
    failures, done, since = 0, progress(), time.monotonic()
    while True:
        try:
            return request()
        except OSError as error:
            if not hasattr(error, "retry_after"):
                raise
            if progress() > done:
                failures, done, since = 0, progress(), time.monotonic()
            jitter = 1 + os.urandom(1)[0] / 1024  # or the ranks of a job would return all at once
            pause = max(_FIRST_PAUSE * 2**failures * jitter, error.retry_after)
            if failures == _RETRIES or pause > since + _PATIENCE_SECONDS - time.monotonic():
                raise
        failures += 1
        time.sleep(pause)


def _http_status(error: BaseException) -> tuple[int | None, Mapping[str, str]]:
    """The status and headers of the HTTP reply. File systems often raise another error from it."""
    for cause in (error, error.__cause__):
        reply: Any = getattr(cause, "response", cause)
        if isinstance(reply, dict):  # botocore
            status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:
            status = getattr(reply, "status_code", None) or getattr(reply, "status", None)
        if isinstance(status, int) and status >= 400:
            return status, getattr(reply, "headers", None) or {}
    return None, {}


def _redact(text: str, url: str, options: Mapping[str, Any]) -> str:
    from urllib.parse import quote, unquote

    secrets = {*_strings_in(options)}
    for user in re.findall(_USER, url):
        secrets.update(user[:-1].split(":", 1))
    secrets.update(pair.split("=", 1)[-1] for pair in url.partition("?")[2].split("&"))
    secrets |= {word for secret in secrets for word in secret.split()[-1:]}  # as after "Bearer"
    secrets |= {
        form
        for secret in secrets
        for form in (unquote(secret), quote(secret, safe="", errors="replace"))
    }
    text = re.sub(_QUERY, r"\1", re.sub(_USER, "", text.replace(url, public_name(url))))
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return text


def _strings_in(options: Any) -> Iterator[str]:
    values: Iterable[Any] = options if isinstance(options, list | tuple) else ()
    if isinstance(options, Mapping):
        values = (v for key, v in options.items() if not re.search(_PUBLIC_OPTION, str(key)))
    elif isinstance(options, str | bytes):
        yield os.fsdecode(options)
    for value in values:
        yield from _strings_in(value)
