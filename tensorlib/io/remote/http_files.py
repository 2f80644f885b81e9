"""Requests for a file on an HTTP server.

They go through fsspec's session and options, but not its methods. Those report every failure as a
missing file, and hide the headers that tell which version and which range a reply holds.
"""

import asyncio
import errno
from collections.abc import Generator
from typing import Any

from ..._core import FormatError
from . import versions
from .failures import HttpError
from .urls import Url
from .versions import Version

_REQUESTS_AT_ONCE = 16
_CHUNK = 1 << 20
_SILENCE_SECONDS = 30


class HttpFile:
    def __init__(self, url: Url) -> None:
        self._url = url
        self._unread: tuple[Any, Any] | None = None  # an event loop, and a reply of the whole file

    def probe(self) -> Version:
        """A server that ignores Range sends the whole file, which is left for ``download``."""
        self.close()

        async def ask(system: Any, path: str) -> Version:
            reply = await _send(system, path, "get", (0, 1))
            if reply.status == 200:
                self._unread = system.loop, reply
            else:
                await _finish(reply)
            return versions.of_reply(reply.status, reply.headers)

        return self._request(ask)

    def close(self) -> None:
        unread, self._unread = self._unread, None
        if unread:
            unread[0].call_soon_threadsafe(unread[1].close)

    def version(self, *, by_range: bool) -> Version:
        """A signed URL may allow only GET, but only HEAD is cheap where there are no ranges."""

        async def ask(system: Any, path: str) -> Version:
            reply = await _send(system, path, *(("get", (0, 1)) if by_range else ("head", None)))
            await _finish(reply)
            return versions.of_reply(reply.status, reply.headers)

        return self._request(ask)

    def fetch(
        self, spans: list[tuple[int, int]], version: Version, into: dict[tuple[int, int], bytes]
    ) -> None:
        """Gets what it can, and then raises the first error."""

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

    def download(self) -> Generator[bytes | None, None, None]:
        """The whole file. None comes last if it may be cut short without any sign of that."""
        with self._url.access() as (system, path):
            if not self._unread:
                self._unread = system.loop, _wait(system, _send, system, path, "get", None)
            reply = self._unread[1]
            try:
                while chunk := _wait(system, reply.content.read, _CHUNK):
                    yield chunk
            finally:
                self.close()
            if "Content-Length" not in reply.headers and "Transfer-Encoding" not in reply.headers:
                yield None

    def _request(self, ask: Any) -> Version:
        found: Version = self._url.request(lambda system, path: _wait(system, ask, system, path))
        return found


def _wait(system: Any, function: Any, *arguments: Any) -> Any:
    from fsspec.asyn import sync

    return sync(system.loop, function, *arguments)


async def _send(system: Any, path: str, method: str, span: tuple[int, int] | None) -> Any:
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


async def _finish(reply: Any) -> None:
    """A connection can be used again only once its reply has been read."""
    async with reply:
        if reply.status == 206 and reply.content_length == 1:
            await reply.read()


async def _get_range(system: Any, path: str, start: int, end: int, version: Version) -> bytes:
    parts = []
    while start < end:  # a server may send less than it is asked for
        async with await _send(system, path, "get", (start, end)) as reply:
            if reply.status == 416 or version.differs_from(
                versions.of_reply(reply.status, reply.headers)
            ):
                raise FormatError("the file has changed while it was being read")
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
