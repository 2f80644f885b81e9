"""Files at fsspec URLs. Whatever is said about one leaves out its credentials."""

import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

from ..._core import FormatError
from .errors import is_a, is_disconnection, public_name, retrying, safe_error

StorageOptions = Mapping[str, Any] | None

_Result = TypeVar("_Result")

# urllib.parse does not know chains such as simplecache::s3://. fsspec takes any path that holds ://
# for a URL, and a save to a path must work without it.
_URL = r"(?:\w+::)*[A-Za-z][A-Za-z0-9+.-]+://"
_CACHES = ("simplecache", "filecache", "blockcache", "cached")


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


class Url:
    """It pickles with its options, so that another process can reach the file."""

    def __init__(self, text: str, options: dict[str, Any]) -> None:
        self.text, self._options = text, options  # never for messages
        self.name = public_name(text)
        self._connection = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return Url, (self.text, self._options)

    def __repr__(self) -> str:
        return self.name

    @property
    def base_name(self) -> str:
        return self._split_at_base_name()[1]

    def beside(self, name: str) -> "Url":
        """Another file, named from this one's folder."""
        from urllib.parse import quote

        if "::" in name:
            raise FormatError("fsspec would take the :: in its name for a chain of URLs")
        before, _, after = self._split_at_base_name()
        return Url(before + (quote(name) if _is_http(before) else name) + after, self._options)

    def _split_at_base_name(self) -> tuple[str, str, str]:
        """In a chain such as ``zip://a/b.tl::s3://bucket/c.zip``, the first path is the file's."""
        start = self.text.index("://")
        address = self.text[:start] + self.text[start:].partition("::")[0]
        address = address.partition("?")[0] if _is_http(address) else address
        folder, slash, base_name = address.rpartition("/")
        return folder + slash, base_name, self.text[len(address) :]

    @contextmanager
    def access(self) -> Iterator[tuple[Any, str]]:
        """The file system that holds the file, for this thread alone, and the path on it.

        Errors become OSErrors that are safe to show.
        """
        system: Any = None
        try:
            system, path = self._connect().unwrapped
            with _lock_of(system):
                yield system, path
            return
        except (MemoryError, FormatError):
            raise
        except Exception as error:
            safe = safe_error(error, self.text, self._options)
            if is_a(system, "SSHFileSystem") and is_disconnection(error):
                system.clear_instance_cache()  # it never connects again by itself
                self._connection = threading.local()
        try:
            raise safe
        finally:
            safe.__context__ = None  # a traceback would show the original
            del safe

    def request(self, function: Callable[[Any, str], _Result]) -> _Result:
        """Calls it with what ``access`` gives, and again after a transient error."""

        def attempt() -> _Result:
            with self.access() as (system, path):
                return function(system, path)

        return retrying(attempt)

    def cache_folder(self) -> str | None:
        """Where the URL asks for a copy of the file to be kept, as ``simplecache::`` does."""
        outermost = self.request(lambda *_: self._connect().outermost)
        return str(outermost.storage[-1]) if is_a(outermost, "WholeFileCacheFileSystem") else None

    def _connect(self) -> threading.local:
        """fsspec gives each thread its own synchronous file system, and none survives a fork."""
        connection = self._connection
        if getattr(connection, "process", None) != os.getpid():
            try:
                from fsspec.core import url_to_fs
            except ImportError:
                raise ImportError("URLs need fsspec: pip install fsspec") from None
            # A cache below an archive cannot be bypassed, so it starts empty.
            empty = {"skip_instance_cache": True, "cache_storage": "TMP"}
            caches = {link: {**empty} for link in self.text.split("::")[1:] if link in _CACHES}
            system, path = url_to_fs(self.text, **self._options | caches)
            connection.outermost = system  # a cache's temporary folder lasts as long as this
            connection.unwrapped = _unwrapped(system, path)
            connection.process = os.getpid()
        return connection


def _is_http(address: str) -> bool:
    return address.partition("://")[0].rpartition("::")[2] in ("http", "https")


def _unwrapped(system: Any, path: str) -> tuple[Any, str]:
    """Wrappers hide how a file system saves, and fsspec's caches answer with old contents."""
    if is_a(system, "CachingFileSystem"):
        return _unwrapped(system.fs, system._strip_protocol(path))
    if is_a(system, "DirFileSystem"):
        return _unwrapped(system.fs, system._join(path))
    if is_a(system, "AsyncFileSystemWrapper"):
        return _unwrapped(system.sync_fs, system.sync_fs._strip_protocol(path))
    return system, path


def _lock_of(system: Any) -> AbstractContextManager[Any]:
    """Threads still share a synchronous file system that is within a wrapper or an option."""
    if system.async_impl:
        return nullcontext()
    name = f"_tensorlib_lock_{os.getpid()}"  # a fork may copy a lock that is held
    lock: threading.RLock = vars(system).setdefault(name, threading.RLock())
    return lock
