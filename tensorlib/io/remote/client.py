"""The requests that reading needs from an fsspec file system: a version, ranges, or the file."""

import inspect
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from .errors import is_a
from .urls import Url

_CHUNK = 8 << 20
_HUB_THREADS = 8

# Keys of fsspec's ``info``, in lower case and without - and _.
_IDENTIFIERS = ("etag", "generation", "versionid", "blobid", "xethash", "sha", "hex", "md5")
_TIMES = ("mtime", "lastmodified", "modificationtime", "modified", "modify", "updated")
_HINTS = ("created", "fileid", "ino")  # these stay the same when a file is overwritten in place

Span = tuple[int, int]  # a start and an end


class Version(NamedTuple):
    """What a server says about a file, by which one version of it can be told from another."""

    size: int | None
    validators: tuple[str, ...]
    is_exact: bool  # every change shows, even two within one second
    age: float | None  # seconds since the last change
    has_ranges: bool

    def differs_from(self, other: "Version") -> bool:
        sizes = {self.size, other.size} - {None}
        return self.validators != other.validators or len(sizes) > 1


def version_of(system: Any, info: Mapping[str, Any]) -> Version:
    fields = {
        key.lower().replace("-", "").replace("_", ""): value for key, value in info.items() if value
    }
    if is_a(system, "AbstractArchiveFileSystem"):  # its listing is never read again
        fields = {}
    if is_a(system, "MemoryFileSystem"):  # where each write creates a file
        fields.setdefault("mtime", fields.get("created"))
    modified = next((timestamp(fields[key]) for key in _TIMES if key in fields), None)
    return Version(
        None if info.get("size") is None else int(info["size"]),
        tuple(str(fields[key]) for key in (*_IDENTIFIERS, *_TIMES, *_HINTS) if key in fields),
        is_exact=any(key in fields for key in _IDENTIFIERS) or bool(modified and modified % 1),
        age=None if modified is None else time.time() - modified,
        has_ranges=info.get("size") is not None,
    )


def timestamp(value: Any) -> float | None:
    """Seconds since 1970, from a time as any file system gives it."""
    if isinstance(value, int | float):
        return value / 1000 if value > 1e11 else value  # Hadoop counts milliseconds
    if isinstance(value, str):
        with suppress(ValueError):  # FTP leaves out the T
            value = datetime.fromisoformat(
                f"{value[:8]}T{value[8:]}" if value[:14].isdecimal() else value
            )
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or UTC).timestamp()
    return None


def fresh_info(system: Any, path: str) -> dict[str, Any]:
    system.invalidate_cache(path)
    if is_a(system, "FTPFileSystem"):  # which answers from the listing of the folder
        system.invalidate_cache()
    info: dict[str, Any] = system.info(path)
    if info.get("type") == "directory":
        raise IsADirectoryError
    return info


class Client:
    """Makes the requests for one file."""

    def __init__(self, url: Url) -> None:
        self._url = url

    def version(self) -> Version:
        return self._url.request(lambda system, path: version_of(system, fresh_info(system, path)))

    def has_changed(self, since: Version) -> bool:
        return since.differs_from(self.version())

    def fetch(self, spans: list[Span], version: Version, into: dict[Span, bytes]) -> None:
        """Gets what it can, and then raises the first error."""
        with self._url.access() as (system, path):
            errors = []
            for span, reply in zip(spans, _replies(system, path, spans, version), strict=True):
                if isinstance(reply, BaseException):
                    errors.append(reply)
                elif len(reply) != span[1] - span[0]:
                    wrong = f"asked for bytes {span[0]}-{span[1] - 1}, but got {len(reply)}"
                    errors.append(OSError(wrong))
                else:
                    into[span] = reply
            if errors:
                raise errors[0]

    def download(self, write: Callable[[bytes], None]) -> bool:
        """Writes the file. Returns whether that is sure to have been all of one version."""
        with self._url.access() as (system, path):
            size = fresh_info(system, path).get("size")
            is_small = size is not None and size <= _CHUNK
            if not is_small and _opens_files(system):
                with system.open(path, "rb") as file:
                    while chunk := file.read(_CHUNK):
                        write(chunk)
            elif not is_small and size is not None:
                for at in range(0, size, _CHUNK):
                    write(system.cat_file(path, start=at, end=min(at + _CHUNK, size)))
            elif is_a(system, "WebHDFS"):
                write(_from_hadoop(system, path))
            else:
                write(system.cat_file(path))
            return is_small

    def close(self) -> None:
        """Drops any reply that is still open."""


def _opens_files(system: Any) -> bool:
    """Whether to read through ``open``, and not ``cat_file``."""
    from fsspec import AbstractFileSystem

    if system.async_impl:  # sshfs takes no range, and would send the whole file
        has_ranges = "start" in inspect.signature(system._cat_file).parameters
    else:  # the default fetches megabytes ahead. All readers of a file in memory share one position
        has_ranges = is_a(system, "MemoryFileSystem")
    return not has_ranges and type(system)._open is not AbstractFileSystem._open


def _replies(system: Any, path: str, spans: list[Span], version: Version) -> Iterator[Any]:
    """The bytes of each span, or an exception."""
    from fsspec.caching import BaseCache
    from fsspec.spec import AbstractBufferedFile

    if is_a(system, "WebHDFS"):
        for start, end in spans:
            yield _from_hadoop(system, path, offset=start, length=end - start)
        return
    if not _opens_files(system):
        yield from system.cat_ranges([path] * len(spans), *map(list, zip(*spans, strict=True)))
        return
    with _opened(system, path) as file:
        if isinstance(file, AbstractBufferedFile):
            file.cache = BaseCache(0, file._fetch_range, version.size)  # which keeps nothing
        # The hub's client is made for threads. None can start once the interpreter is exiting.
        if is_a(system, "HfFileSystem") and len(spans) > 1 and threading.main_thread().is_alive():
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(_HUB_THREADS) as pool:
                replies = list(pool.map(lambda span: file._fetch_range(*span), spans))
        else:
            replies = [_read(file, *span) for span in spans]
    yield from replies


def _opened(system: Any, path: str) -> Any:
    # A block size of 0 in the hub's options would give a stream, which cannot seek.
    options = {"block_size": _CHUNK} if is_a(system, "HfFileSystem") else {}
    try:
        return system.open(path, "rb", **options)
    except FileNotFoundError:  # this thread's listing may be older than the file
        fresh_info(system, path)
        return system.open(path, "rb", **options)


def _read(file: Any, start: int, end: int) -> bytes:
    file.seek(start)
    parts = []
    while start < end and (part := file.read(end - start)):
        parts.append(part)
        start += len(part)
    return b"".join(parts)


def _from_hadoop(system: Any, path: str, **span: int) -> bytes:
    """fsspec would return a data node's error page as the file's bytes."""
    reply = system._call("OPEN", path=path, redirect=False, **span)
    if "Location" in reply.headers:
        reply = system.session.get(system._apply_proxy(reply.headers["Location"]))
        reply.raise_for_status()
    return bytes(reply.content)
