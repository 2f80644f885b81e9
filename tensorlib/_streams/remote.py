"""Reads a file at a URL by ranges: few requests, since each takes long, and many at a time."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import itemgetter

from .._core import FormatError
from .urls import Url

_REQUEST_BYTES = 8 << 20
_WORTH_SKIPPING = 64 << 10  # a shorter gap is cheaper to fetch than another request is
_LEAST_AHEAD = 16 << 10
_KEPT_WINDOWS = 4
_EXPECTED_AT_ONCE = 1024

Range = tuple[int, int]  # a position and a size


class RemoteFile:
    def __init__(self, url: Url) -> None:
        self.url = url
        self.size, self.version = url.version()
        self._fetches = self._checked = 0
        self._windows: list[tuple[int, bytes]] = []
        self._expected: list[tuple[int, bytes]] = []  # in order

    def has_changed(self) -> bool:
        """It asks the store only if something has been fetched since it last did."""
        fetches = self._fetches
        if self._checked != fetches and not self._differs():
            self._checked = fetches
        return self._checked < fetches

    def _differs(self) -> bool:
        try:
            return self.url.version()[1] != self.version
        except FileNotFoundError:
            return True

    def require_unchanged(self) -> None:
        if self.has_changed():
            raise FormatError("the file has changed while it was being read") from None

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Each request may reach another version, whose own checksums would even hold."""
        try:
            yield
        except FormatError:
            self.require_unchanged()
            raise
        self.require_unchanged()

    def expect(self, ranges: Iterable[Range]) -> None:
        within = sorted(
            (at, min(size, self.size - at)) for at, size in ranges if 0 <= at < self.size
        )
        self._expected = []
        for first in range(0, len(within), _EXPECTED_AT_ONCE):
            some = within[first : first + _EXPECTED_AT_ONCE]
            self._expected += zip((at for at, _ in some), map(bytes, self.fetch(some)), strict=True)

    def read(self, position: int, size: int) -> bytes:
        """For parsers. It fetches ahead, and twice as far each time that they follow."""
        ahead = _LEAST_AHEAD
        after = bisect_right(self._expected, position, key=itemgetter(0))
        for start, data in (*self._expected[max(after - 1, 0) : after], *self._windows):
            if start <= position and position + size <= start + len(data):
                return data[position - start : position - start + size]
            if start <= position <= start + len(data):
                ahead = max(ahead, min(2 * len(data), _REQUEST_BYTES))
        data = bytes(self.fetch([(position, max(size, min(ahead, self.size - position)))])[0])
        if len(data) <= _REQUEST_BYTES:  # a new list, so that other threads never see one change
            self._windows = [*self._windows, (position, data)][-_KEPT_WINDOWS:]
        return data[:size]

    def fetch(self, ranges: Sequence[Range]) -> list[bytes | memoryview]:
        """For the read engine. The ranges may be in any order, and overlap."""
        requests = _requests(ranges)
        starts, replies = [start for start, _ in requests], self._get(requests)

        def assemble(position: int, size: int) -> bytes | memoryview:
            parts, number = [], bisect_right(starts, position) - 1
            while size:
                parts.append(memoryview(replies[number])[position - starts[number] :][:size])
                position, size, number = (
                    position + len(parts[-1]),
                    size - len(parts[-1]),
                    number + 1,
                )
            return parts[0] if len(parts) == 1 else b"".join(parts)

        return [assemble(*one) for one in ranges]

    @contextmanager
    def _counted(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._fetches += 1

    def _get(self, requests: list[tuple[int, int]]) -> list[bytes]:
        if not requests:
            return []
        starts, ends = map(list, zip(*requests, strict=True))
        try:
            with self.url.access() as (system, path), self._counted():
                replies: list[bytes] = system.cat_ranges([path] * len(starts), starts, ends)
                for reply, start, end in zip(replies, starts, ends, strict=True):
                    if isinstance(reply, BaseException):
                        raise reply
                    if len(reply) != end - start:
                        raise OSError(f"asked for bytes {start}-{end - 1}, but got {len(reply)}")
        except OSError:
            self.require_unchanged()
            raise
        return replies


def _requests(ranges: Sequence[Range]) -> list[tuple[int, int]]:
    """The start and end of each, in order."""
    stretches: list[list[int]] = []
    for position, size in sorted(one for one in ranges if one[1]):
        if stretches and position - stretches[-1][1] < _WORTH_SKIPPING:
            stretches[-1][1] = max(stretches[-1][1], position + size)
        else:
            stretches.append([position, position + size])
    return [
        (start, min(start + _REQUEST_BYTES, end))
        for first, end in stretches
        for start in range(first, end, _REQUEST_BYTES)
    ]


class RemoteStream:
    """A binary file object over the whole of a URL, for what is read in order."""

    def __init__(self, url: Url) -> None:
        self.name, self._file, self._position = url.name, RemoteFile(url), 0

    def read(self, size: int, /) -> bytes:
        data = self._file.read(self._position, min(size, self._file.size - self._position))
        self._position += len(data)
        if data and self._position == self._file.size:
            self._file.require_unchanged()
        return data
