"""Requests for a file on any fsspec file system but HTTP."""

import inspect
import threading
from collections.abc import Generator, Iterator
from functools import partial
from typing import Any

from . import versions
from .failures import is_a
from .urls import Url
from .versions import Version

_CHUNK = 8 << 20
_HUB_THREADS = 8

_Span = tuple[int, int]  # a start and an end


def fresh_info(system: Any, path: str) -> dict[str, Any]:
    system.invalidate_cache(path)
    if is_a(system, "FTPFileSystem"):  # which answers from the listing of the folder
        system.invalidate_cache()
    info: dict[str, Any] = system.info(path)
    if info.get("type") == "directory":
        raise IsADirectoryError
    return info


class FsspecFile:
    """It has the methods of HttpFile."""

    def __init__(self, url: Url) -> None:
        self._url = url

    def probe(self) -> Version:
        return self._url.request(
            lambda system, path: versions.of_info(system, fresh_info(system, path))
        )

    def close(self) -> None:
        pass

    def version(self, *, by_range: bool) -> Version:
        return self.probe()

    def fetch(self, spans: list[_Span], version: Version, into: dict[_Span, bytes]) -> None:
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

    def download(self) -> Generator[bytes | None, None, None]:
        """None comes last if it took several requests, which may have reached several versions."""
        with self._url.access() as (system, path):
            size = fresh_info(system, path).get("size")
            if size is not None and size <= _CHUNK:
                yield _whole(system, path)
                return
            if _opens_files(system):
                with system.open(path, "rb") as file:
                    yield from iter(partial(file.read, _CHUNK), b"")
            elif size is None:
                yield _whole(system, path)
            else:
                for at in range(0, size, _CHUNK):
                    yield system.cat_file(path, start=at, end=min(at + _CHUNK, size))
            yield None


def _whole(system: Any, path: str) -> bytes:
    if is_a(system, "WebHDFS"):
        return _from_hadoop(system, path)
    return bytes(system.cat_file(path))


def _opens_files(system: Any) -> bool:
    """Whether to read through ``open``, and not ``cat_file``."""
    from fsspec import AbstractFileSystem

    if system.async_impl:  # sshfs takes no range, and would send the whole file
        has_ranges = "start" in inspect.signature(system._cat_file).parameters
    else:  # the default fetches megabytes ahead. All readers of a file in memory share one position
        has_ranges = is_a(system, "MemoryFileSystem")
    return not has_ranges and type(system)._open is not AbstractFileSystem._open


def _replies(system: Any, path: str, spans: list[_Span], version: Version) -> Iterator[Any]:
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
