"""Requests for a file on an HTTP server.

They go through fsspec's session and options, but not its methods. Those report every failure as a
missing file, and hide the headers that tell which version and which range a reply holds.
"""

import errno
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .client import Client, Span, Version, timestamp
from .errors import HttpError, changed_error

_REQUESTS_AT_ONCE = 16
_CHUNK = 1 << 20
_SILENCE_SECONDS = 30


class HttpClient(Client):
    _unread: tuple[Any, Any] | None = None  # an event loop, and a reply that holds the whole file

    def version(self) -> Version:
        """A server that ignores Range sends the whole file, which is kept for ``download``."""
        self.close()
        return self._ask("get", (0, 1), keeps_file=True)

    def has_changed(self, since: Version) -> bool:
        """A signed URL may allow only GET, but only HEAD is cheap where there are no ranges."""
        now = self._ask("get", (0, 1)) if since.has_ranges else self._ask("head", None)
        return since.differs_from(now)

    def _ask(self, method: str, span: Span | None, keeps_file: bool = False) -> Version:
        async def ask(system: Any, path: str) -> Version:
            reply = await _send(system, path, method, span)
            if keeps_file and reply.status == 200:
                self._unread = system.loop, reply
            else:
                async with reply:
                    if reply.status == 206 and reply.content_length == 1:
                        await reply.read()  # or the connection could not be used again
            return _version_of(reply)

        found: Version = self._url.request(lambda system, path: _wait(system, ask, system, path))
        return found

    def fetch(self, spans: list[Span], version: Version, into: dict[Span, bytes]) -> None:
        import asyncio  # slow to import

        async def get_all(system: Any, path: str) -> None:
            waiting = iter(spans)

            async def work() -> None:
                for span in waiting:
                    into[span] = await _get_range(system, path, *span, version)

            workers = [work() for _ in spans[:_REQUESTS_AT_ONCE]]
            for error in filter(None, await asyncio.gather(*workers, return_exceptions=True)):
                raise error

        with self._url.access() as (system, path):
            _wait(system, get_all, system, path)

    def download(self, write: Callable[[bytes], None]) -> bool:
        unread, self._unread = self._unread, None
        with self._url.access() as (system, path):
            reply = unread[1] if unread else _wait(system, _send, system, path, "get", None)
            try:
                while chunk := _wait(system, reply.content.read, _CHUNK):
                    write(chunk)
            finally:
                system.loop.call_soon_threadsafe(reply.close)
            # Without these, a reply that is cut short looks like a whole one.
            return "Content-Length" in reply.headers or "Transfer-Encoding" in reply.headers

    def close(self) -> None:
        unread, self._unread = self._unread, None
        if unread:
            unread[0].call_soon_threadsafe(unread[1].close)


def _wait(system: Any, function: Any, *arguments: Any) -> Any:
    from fsspec.asyn import sync

    return sync(system.loop, function, *arguments)


async def _send(system: Any, path: str, method: str, span: Span | None) -> Any:
    from aiohttp import ClientTimeout

    options = {"allow_redirects": True, **system.kwargs}
    options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity"}
    if span:
        options["headers"]["Range"] = f"bytes={span[0]}-{span[1] - 1}"
    if "timeout" not in system.client_kwargs:  # by default a download may take only five minutes
        timeout = ClientTimeout(sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS)
        options.setdefault("timeout", timeout)
    session = await system.set_session()
    reply = await getattr(session, method)(system.encode_url(path), **options)
    if reply.status == 200 or (span and reply.status in (206, 416)):  # 416: the file is too short
        return reply
    reply.close()
    if reply.status < 400:
        raise OSError(errno.EIO, f"the server answered HTTP {reply.status}, and not with the file")
    raise HttpError(reply.status, reply.headers)


async def _get_range(system: Any, path: str, start: int, end: int, version: Version) -> bytes:
    parts = []
    while start < end:  # a server may send less than it is asked for
        async with await _send(system, path, "get", (start, end)) as reply:
            if reply.status == 416 or version.differs_from(_version_of(reply)):
                raise changed_error()
            if reply.status == 200:  # as from a proxy that has yet to cache the file
                for at in range(0, start, _CHUNK):
                    await reply.content.readexactly(min(_CHUNK, start - at))
                data = await reply.content.readexactly(end - start)
            else:
                data, held = await reply.read(), reply.headers.get("Content-Range", "")
                if not data or held.partition("/")[0] != f"bytes {start}-{start + len(data) - 1}":
                    raise ConnectionError(
                        f"asked for bytes {start}-{end - 1}, but got {len(data)} as {held!r}"
                    )
        parts.append(data[: end - start])
        start += len(data)
    return b"".join(parts)


def _version_of(reply: Any) -> Version:
    headers = reply.headers
    length = headers.get("Content-Length", "")
    if reply.status == 206:
        length = headers.get("Content-Range", "").rpartition("/")[2]
    is_plain = headers.get("Content-Encoding", "") in ("", "identity")
    size = int(length) if is_plain and length.isdecimal() else None
    tag, date = headers.get("ETag", ""), headers.get("Last-Modified", "")
    modified, now = _parse_date(date), _parse_date(headers.get("Date", "")) or time.time()
    # nginx makes its ETag of the size and the second, so that says no more than they do.
    is_exact = tag[:2] not in ("", "W/") and not (modified and tag.startswith(f'"{modified:x}-'))
    return Version(
        size,
        (tag,) if is_exact else tuple(filter(None, (tag, date))),
        is_exact,
        age=now - modified if modified else None,
        has_ranges=reply.status == 206 and size is not None,
    )


def _parse_date(date: str) -> int | None:
    from email.utils import parsedate_to_datetime

    with suppress(ValueError, OverflowError):
        return int(timestamp(parsedate_to_datetime(date)) or 0)
    return None
