"""Files at fsspec URLs. Whatever is said about one leaves out its credentials."""

import errno
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

StorageOptions = Mapping[str, Any] | None

_URL = r"(?:\w+::)*[A-Za-z][A-Za-z0-9+.-]+://"
# A password may hold slashes and spaces. A port is no password.
_USER = r"(?<=://)(?:[^/\s:@]*:(?!\d+/)[^\n'\"]*|[^/\s]*)@"
_QUERY = r"(://[^\s?'\"]*)\?[^\s'\"]*"
_PUBLIC_OPTION = "endpoint|region|host|protocol"
_SHORTEST_SECRET = 4
_VERSION_FIELDS = (
    "size",
    "etag",
    "generation",
    "lastmodified",
    "last_modified",
    "mtime",
    "created",
)
_ERRNOS = {
    FileNotFoundError: errno.ENOENT,
    PermissionError: errno.EACCES,
    IsADirectoryError: errno.EISDIR,
    TimeoutError: errno.ETIMEDOUT,
}


def located(file: Any, storage_options: StorageOptions) -> Any:
    """A Url for a URL, a path for a ``file://`` one, and anything else as it is."""
    if isinstance(file, str) and "://" in file:
        if file.startswith(("file://", "local://")):
            return file.partition("://")[2]
        if re.match(_URL, file):
            return Url(file, dict(storage_options or {}))
    if storage_options and not isinstance(file, Url):
        raise ValueError("storage_options is for URLs, such as s3://bucket/key")
    return file


def _strings_in(options: Any) -> Iterator[str]:
    if isinstance(options, Mapping):
        for key, value in options.items():
            if not re.search(_PUBLIC_OPTION, str(key)):
                yield from _strings_in(value)
    elif isinstance(options, list | tuple):
        for value in options:
            yield from _strings_in(value)
    elif isinstance(options, str):
        yield options


def _without_credentials(text: str) -> str:
    return re.sub(_QUERY, r"\1", re.sub(_USER, "", text))


class Url:
    """It pickles with its options, so that another process can reach the file."""

    __module__ = "tensorlib.io.urls"  # as pickles name it

    def __init__(self, text: str, options: dict[str, Any]) -> None:
        self._text, self._options = text, options
        self.name = _without_credentials(text)
        self._connection: tuple[int, Any, str] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Url, (self._text, self._options)

    def __repr__(self) -> str:
        return self.name

    @property
    def base_name(self) -> str:
        return self.name.rpartition("/")[2]

    def beside(self, name: str) -> "Url":
        """Another file, named from this one's folder."""
        has_query = self._text.startswith(("http://", "https://"))
        address, mark, query = self._text.partition("?") if has_query else (self._text, "", "")
        return Url(f"{address.rpartition('/')[0]}/{name}{mark}{query}", self._options)

    @contextmanager
    def access(self) -> Iterator[tuple[Any, str]]:
        """The file system and the path on it. Errors become OSErrors that are safe to show."""
        try:
            yield self._connect()
            return
        except MemoryError:
            raise
        except Exception as error:
            safe = self._safe(error)
        try:
            raise safe
        finally:
            safe.__context__ = None  # a traceback would show the original

    def version(self) -> tuple[int, tuple[str, ...]]:
        """The size, and whatever else the store has that changes when the file does."""
        with self.access() as (system, path):
            system.invalidate_cache(path)
            info = {key.lower(): value for key, value in system.info(path).items()}
            if info.get("type") == "directory":
                raise IsADirectoryError
            if info.get("size") is None:
                raise OSError("the server does not tell its size, so it cannot be read in ranges")
        return int(info["size"]), tuple(str(info.get(field)) for field in _VERSION_FIELDS)

    def _connect(self) -> tuple[Any, str]:
        if self._connection is None or self._connection[0] != os.getpid():  # none survives a fork
            try:
                from fsspec.core import url_to_fs
            except ImportError:
                raise ImportError("URLs need fsspec: pip install fsspec") from None
            system, path = url_to_fs(self._text, **self._options)
            self._connection = os.getpid(), system, path
        return self._connection[1:]

    def _safe(self, error: Exception) -> Exception:
        text = _without_credentials(getattr(error, "strerror", None) or str(error))
        secrets = {*_strings_in(self._options)}
        for user in re.findall(_USER, self._text):
            secrets.update(user[:-1].split(":", 1))
        for query in re.findall(r"\?(.*)", self._text):
            secrets.update(pair.partition("=")[2] for pair in query.split("&"))
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "***")
        if isinstance(error, ImportError):  # which names the package that the protocol needs
            return ImportError(f"{self.name}: {text}")
        number = next((n for kind, n in _ERRNOS.items() if isinstance(error, kind)), None)
        if number in (errno.ENOENT, errno.EISDIR):
            return OSError(number, os.strerror(number), self.name)
        if not isinstance(error, OSError):
            text = f"{type(error).__name__}: {text}"
        return OSError(number or getattr(error, "errno", None) or errno.EIO, text, self.name)
