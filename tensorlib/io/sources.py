"""Where loaded bytes come from: a buffer, a local file or a remote one, read by position."""

import errno
import fcntl
import io
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from .. import _core
from .._core import FormatError
from .files import Readable, absolute, name_of
from .remote.urls import Url

_HEAD_SIZE = 64
_STREAM_CHUNK = 1 << 20
_CURSOR_WINDOW = 8192
_MOST_READ = (1 << 31) - 1  # macOS refuses more in one call
_FINGERPRINT_BYTES = 1 << 16


class LocalFile(_core.Descriptor):
    """Closed with its last reference. Each read holds one, so it cannot be closed under a read."""

    # Set for a whole file, which should stay as it is. A stream of objects may grow.
    version: tuple[int, int] | None = None

    def has_changed(self, *, may_grow: bool = False) -> bool:
        if self.version is None:
            return False
        status = os.fstat(self.fileno())
        if may_grow and status.st_size > self.version[0]:
            return False
        return self.version != (status.st_size, status.st_mtime_ns)

    def closed_file(self, path: str) -> "ClosedFile":
        """The same file, to be read by its absolute path once this has been dropped."""
        file = ClosedFile(os.fsencode(path), *_stamp(self))
        if self.version != (file.size, file.modified_ns):
            raise changed_since_opened(path)
        return file


class ClosedFile(NamedTuple):
    """A file that is opened for each read, which fails unless it is still as described here."""

    path: bytes
    inode: int
    size: int
    modified_ns: int
    changed_ns: int  # inodes are reused, and archivers set the other time

    def has_changed(self) -> bool:
        return False  # as far as any read has seen

    def read(self, position: int, size: int) -> bytes:
        try:
            file = LocalFile(os.fsdecode(self.path), os.O_RDONLY | os.O_NONBLOCK)
        except (FileNotFoundError, NotADirectoryError):
            raise _no_longer_there("been moved or removed") from None
        try:
            return Source(file, 0, self.size).read(position, size)
        finally:
            stamp = _stamp(file)
            file.close()
            if stamp != self[1:]:
                raise _no_longer_there("changed") from None


def _stamp(file: LocalFile) -> tuple[int, int, int, int]:
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _no_longer_there(how: str) -> FormatError:
    return FormatError(f"the file has {how} since it was opened. Open it again")


class Source:
    """``size`` bytes from ``start`` on, of a buffer, an open file, a ClosedFile or a RemoteFile.

    ``place`` is the path or URL that it was opened by. ``label`` starts messages about it.
    """

    __slots__ = ("data", "inflated", "label", "name", "place", "rooms", "size", "start")

    def __init__(
        self, data: Any, start: int, size: int, name: str = "the source", place: Any = None
    ) -> None:
        self.data, self.start, self.size = data, start, size
        self.name, self.place, self.label = name, place, ""
        self.inflated: dict[int, Source] = {}  # copies of deflated payloads, by position
        self.rooms: dict[int, Source] | None = None  # places set aside for those, if there are any

    @property
    def is_remote(self) -> bool:
        return isinstance(self.place, Url)

    def part(self, start: int, size: int | None = None) -> "Source":
        size = self.size - start if size is None else size
        return Source(self.data, self.start + start, size, self.name, self.place)

    def require(self, end: int) -> None:
        if end > self.size:
            raise FormatError(f"the file is cut short: it has {self.size} of {end} or more bytes")

    def read(self, position: int, size: int) -> bytes:
        """For parsers. Tensors are read through a Table."""
        if position + size > self.size:
            self.require(position + size)
        position += self.start
        if not hasattr(self.data, "fileno"):
            if self.is_remote or type(self.data) is ClosedFile:
                return bytes(self.data.read(position, size))
            return bytes(self.data[position : position + size])
        data = os.pread(self.data.fileno(), min(size, _MOST_READ), position)
        while len(data) < size:
            rest = min(size - len(data), _MOST_READ)
            more = os.pread(self.data.fileno(), rest, position + len(data))
            if not more:
                raise FormatError("the file was cut short while being read")
            data += more
        return data

    def fill(self, chunks: Iterable[bytes]) -> None:
        """Writes a part of a scratch file. Threads and processes may all write the same bytes."""
        position = self.start
        for chunk in chunks:
            rest = memoryview(chunk)
            while rest:
                written = os.pwrite(self.data.fileno(), rest, position)
                rest, position = rest[written:], position + written

    def head(self) -> bytes:
        """Enough to tell the format by."""
        return self.read(0, min(_HEAD_SIZE, self.size))

    def chunks(self, position: int, size: int, step: int = _STREAM_CHUNK) -> Iterator[bytes]:
        for at in range(position, position + size, step):
            yield self.read(at, min(step, position + size - at))

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Names many small reads that will follow, so that a remote file can fetch them at once."""
        if self.is_remote:
            self.data.expect((self.start + position, size) for position, size in ranges)

    def has_changed(self) -> bool:
        return self.place is not None and bool(self.data.has_changed())

    def lasting(self) -> "Source":
        """The same bytes, for after the file object that they are in has been closed."""
        if isinstance(self.data, LocalFile) or not hasattr(self.data, "fileno"):
            return self
        return Source(LocalFile(self.data.fileno()), self.start, self.size, self.name)

    def address(self) -> str | Url:
        """Where another process finds the file. Links are followed only now, as that is slow."""
        if isinstance(self.place, Url):
            return self.place
        if self.place:
            with suppress(OSError):
                path = _present_path(self.data.fileno())
                if os.path.samestat(os.stat(path), os.fstat(self.data.fileno())):
                    return path
            if os.path.isfile(self.place):
                return str(os.path.realpath(self.place))
        raise TypeError(f"cannot pickle a reader of {self.name}: it has no path to reopen")

    def fingerprint(self) -> Any:
        """Clocks are coarse, so the end of a local file counts too: its checksums and its index."""
        if self.is_remote:
            return self.data.version
        size = min(self.size, _FINGERPRINT_BYTES)
        tail = self.read(self.size - size, size)
        return self.data.version, _core.crc32c_of_blocks(tail, _FINGERPRINT_BYTES // 4)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.address(), self.fingerprint())


class Parsed(Source):
    """Bytes that a parser has had to read itself. They pickle by value."""

    __slots__ = ()

    def __init__(self, data: bytes) -> None:
        super().__init__(data, 0, len(data))

    def __reduce__(self) -> tuple[Any, ...]:
        return Parsed, (self.data,)


def changed_since_opened(name: str) -> FormatError:
    return FormatError(f"{name}: {_no_longer_there('changed')}")


def _present_path(descriptor: int) -> str:
    if hasattr(fcntl, "F_GETPATH"):  # macOS, which has no /proc
        path = fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024))
        return os.fsdecode(path.partition(b"\0")[0])
    return os.readlink(f"/proc/self/fd/{descriptor}")


def _reopen(place: str | Url, fingerprint: Any) -> Source:
    source = open_source(place)
    if source is None or source.fingerprint() != fingerprint:
        raise changed_since_opened(name_of(place))
    return source


def at_url(url: Url) -> Source:
    from .remote.reading import RemoteFile

    file = RemoteFile(url)
    return Source(file, 0, file.size, url.name, url)


def open_source(place: str | Url) -> Source | None:
    """None unless it is a regular file."""
    if isinstance(place, Url):
        return at_url(place)
    # Opening a FIFO would wait for a writer.
    return whole_file(LocalFile(place, os.O_RDONLY | os.O_NONBLOCK), place)


def whole_file(file: LocalFile, path: str) -> Source | None:
    """None unless it is a regular file. Changes count from this call on."""
    status = os.fstat(file.fileno())
    if not stat.S_ISREG(status.st_mode):
        return None
    file.version = status.st_size, status.st_mtime_ns
    return Source(file, 0, status.st_size, path, absolute(path))


def in_place(file: Any) -> Source | None:
    """The rest of a file object, if it can be read without consuming it.

    Wrappers such as GzipFile have a descriptor too, so only the built-in classes qualify.
    """
    is_buffered = type(file) in (io.BufferedReader, io.BufferedRandom)
    if type(file) is io.BytesIO:
        data = file.getvalue()
        size = len(data)
    elif type(file.raw if is_buffered else file) is io.FileIO and file.readable():
        file.flush()
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            return None
        data, size = file, status.st_size
    else:
        return None
    return Source(data, 0, size, name_of(file)).part(min(file.tell(), size))


def read_up_to(file: Readable, size: int) -> bytes:
    """``size`` bytes; fewer only at the end of the stream."""
    return b"".join(stream_chunks(file, size))


def stream_chunks(file: Readable, size: int) -> Iterator[bytes]:
    """Room is taken only as bytes arrive, so a false size costs nothing."""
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


class Cursor:
    """Reads a source in order. io.BufferedReader would swallow a Ctrl-C in its raw stream."""

    def __init__(self, source: Source) -> None:
        self.source, self._start = source, 0
        self.window, self.at = b"", 0  # what has been read ahead, and the position in that

    def tell(self) -> int:
        return self._start + self.at

    def take(self, size: int) -> bytes:
        if not 0 <= size <= _CURSOR_WINDOW:
            return self.source.read(self.skip(size), size)
        if self.at + size > len(self.window):
            self.fill(size)
        self.at += size
        return self.window[self.at - size : self.at]

    def skip(self, size: int) -> int:
        """Returns where it was."""
        if size < 0:
            raise FormatError(
                f"the file is damaged: a length before byte {self.tell()} is negative"
            )
        self.source.require(self.tell() + size)
        self.at += size
        return self.tell() - size

    def line(self) -> bytes:
        parts = []
        while (end := self.window.find(b"\n", self.at)) < 0:
            parts.append(self.window[self.at :])
            self.at += len(parts[-1])
            self.fill(1)
        parts.append(self.window[self.at : end])
        self.at = end + 1
        return b"".join(parts)

    def fill(self, least: int) -> None:
        """Starts a new window here, of at least so many bytes."""
        start = self.tell()
        size = max(min(_CURSOR_WINDOW, self.source.size - start), least)
        self.window, self._start, self.at = self.source.read(start, size), start, 0
