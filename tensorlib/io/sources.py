"""Where loaded bytes come from. Whatever is given becomes memory or a file, read by position."""

import errno
import io
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from typing import Any

from .._core import FormatError
from .descriptors import LocalFile
from .files import Readable, name_of, regular_file_size
from .remote.urls import Url
from .temporaries import scratch_file

_HEAD_SIZE = 64
_STREAM_CHUNK = 1 << 20
_SPOOL_ABOVE = 16 << 20


class Source:
    """Bytes ``start`` to ``end`` of a buffer, a file with a descriptor, or a remote file."""

    __slots__ = ("data", "end", "name", "start")

    def __init__(self, data: Any, start: int, end: int, name: str = "the source") -> None:
        self.data, self.start, self.end, self.name = data, start, end, name

    def after(self, size: int) -> "Source":
        return Source(self.data, self.start + size, self.end, self.name)

    def read(self, position: int, size: int) -> bytes:
        """Bytes that lie within it, counted from ``start``."""
        position += self.start
        if hasattr(self.data, "fetch"):
            return bytes(self.data.read(position, size))
        if not hasattr(self.data, "fileno"):
            return bytes(self.data[position : position + size])
        data = os.pread(self.data.fileno(), size, position)
        while len(data) < size:  # one call reads at most 2 GiB
            more = os.pread(self.data.fileno(), size - len(data), position + len(data))
            if not more:
                raise FormatError("the file was cut short while being read")
            data += more
        return data

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Names many small reads that will follow, so that a remote file can fetch them at once."""
        if hasattr(self.data, "fetch"):
            self.data.expect((self.start + position, size) for position, size in ranges)

    def head(self) -> bytes:
        """Enough to tell the format by."""
        return self.read(0, min(_HEAD_SIZE, self.end - self.start))


def whole_file(file: LocalFile, name: str) -> Source | None:
    """None unless it is a regular file."""
    size = file.regular_size()
    return None if size is None else Source(file, 0, size, name)


def lasting(source: Source) -> Source:
    """The same bytes, for after the file that they are in has been closed."""
    if isinstance(source.data, LocalFile) or not hasattr(source.data, "fileno"):
        return source
    return Source(LocalFile(source.data.fileno()), source.start, source.end)


def at_url(url: Url) -> Source:
    from .remote.reading import RemoteFile

    file = RemoteFile(url)
    return Source(file, 0, file.size)


def in_place(file: Any) -> Source | None:
    """The rest of a file object, if it can be read without consuming it."""
    if type(file) is io.BytesIO:
        data = file.getvalue()
        return Source(data, min(file.tell(), len(data)), len(data))
    size = regular_file_size(file)
    if size is None or not file.readable():
        return None
    return Source(file, min(file.tell(), size), size, name_of(file))


def read_up_to(file: Readable, size: int) -> bytes:
    """``size`` bytes; fewer only at the end of the stream."""
    return b"".join(_parts(file, size))


def collect(file: Readable, head: bytes, length: int, cleanup: ExitStack) -> Source:
    """``head`` and what follows it in a stream, up to ``length`` bytes in all."""
    return gather(chain([head], _parts(file, length - len(head))), cleanup)


def gather(parts: Iterator[bytes], cleanup: ExitStack) -> Source:
    """Room is taken only as bytes arrive, so a false length costs nothing."""
    data = bytearray()
    for part in parts:
        data += part
        if len(data) > _SPOOL_ABOVE:
            spool = cleanup.enter_context(io.BufferedRandom(scratch_file()))
            spool.write(data)
            spool.writelines(parts)
            spool.flush()
            return Source(spool, 0, spool.tell())
    return Source(data, 0, len(data))


def _parts(file: Readable, size: int) -> Iterator[bytes]:
    while size > 0:
        try:
            part = file.read(min(size, _STREAM_CHUNK))
        except EOFError as error:  # from gzip and its kin; it must not pass for a clean end
            raise FormatError(f"the file is cut short: {error}") from None
        if part is None:
            raise BlockingIOError(errno.EAGAIN, "the stream has no data yet: it must be blocking")
        if isinstance(part, str):
            raise TypeError("the file is open as text. Open it in binary mode")
        if not part:
            return
        yield part
        size -= len(part)
