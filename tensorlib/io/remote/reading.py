"""Reads a file at a URL by ranges: few requests, since each takes long, and many at a time."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import itemgetter
from typing import TYPE_CHECKING

from ..._core import FormatError
from .failures import retrying
from .urls import Url

if TYPE_CHECKING:
    from .downloads import Download

_REQUEST_BYTES = 8 << 20
_WORTH_SKIPPING = 64 << 10  # a shorter gap is cheaper to fetch than another request is
_LEAST_AHEAD = 16 << 10
_KEPT_WINDOWS = 4
_EXPECTED_AT_ONCE = 1024

Range = tuple[int, int]  # a position and a size


class RemoteFile:
    """Each request may reach another version, whose own checksums would even hold.

    So the server is asked for the version after each fetch. If its answer cannot be relied on, or
    it has no ranges, the file is downloaded once and read from that copy.
    """

    def __init__(self, url: Url) -> None:
        from .origins import connect  # slow to import, and a local CSV file does not need it

        self._origin, self._version, self._download = connect(url)
        copy, found = self._download, self._version
        self.size = copy.size if copy else found.size or 0
        self.version = copy.identity if copy else (found.size, found.validators)
        self._fetches = self._checked = 0
        self._is_replaced, self._can_ask = False, bool(found.validators)
        self._windows: list[tuple[int, bytes]] = []
        self._expected: list[tuple[int, bytes]] = []  # in order

    def has_changed(self) -> bool:
        """It asks the server only if something has been fetched since it last did."""
        fetches = self._fetches
        if self._checked < fetches and self._can_ask and not self._is_replaced:
            if self._copy_differs(self._download) if self._download else self._differs():
                self._is_replaced = True
            self._checked = fetches
        return self._is_replaced

    def _differs(self) -> bool:
        try:
            now = self._origin.version(by_range=self._version.has_ranges)
        except FileNotFoundError:
            return True
        return self._version.differs_from(now)

    def _copy_differs(self, copy: "Download") -> bool:
        """Some servers date every reply anew, and some refuse HEAD. The copy is sound even so."""
        try:
            if not self._differs():
                return False
            if not copy.is_same_as(self._origin):
                return True
        except OSError as error:
            if isinstance(error, FileNotFoundError):
                return True
        self._can_ask = False
        return False

    def require_unchanged(self) -> None:
        """Refuses if what has been read may be of two versions."""
        if not self._download and self.has_changed():
            raise FormatError("the file has changed while it was being read") from None

    @contextmanager
    def unchanged(self) -> Iterator[None]:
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
            self._expected += zip(
                (at for at, _ in some), map(bytes, self._fetch(some)), strict=True
            )

    def read(self, position: int, size: int) -> bytes:
        """For parsers. It fetches ahead, and twice as far each time that they follow."""
        ahead = _LEAST_AHEAD
        after = bisect_right(self._expected, position, key=itemgetter(0))
        for start, data in (*self._expected[max(after - 1, 0) : after], *self._windows):
            if start <= position and position + size <= start + len(data):
                return data[position - start : position - start + size]
            if start <= position <= start + len(data):
                ahead = max(ahead, min(2 * len(data), _REQUEST_BYTES))
        data = bytes(self._fetch([(position, max(size, min(ahead, self.size - position)))])[0])
        if len(data) <= _REQUEST_BYTES:  # a new list, so that other threads never see one change
            self._windows = [*self._windows, (position, data)][-_KEPT_WINDOWS:]
        return data[:size]

    def fetch(self, ranges: Sequence[Range]) -> list[bytes | memoryview]:
        """For the read engine, whose caller may pass the values on before the file ends."""
        replies = self._fetch(ranges)
        if self._fetches > 1:  # the first holds only a header
            self.require_unchanged()
        return replies

    def _fetch(self, ranges: Sequence[Range]) -> list[bytes | memoryview]:
        """The ranges may be in any order, and overlap."""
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

    def _get(self, requests: list[tuple[int, int]]) -> list[bytes]:
        if not requests:
            return []
        if self._download:
            self._fetches += 1
            return [self._download.read(*request) for request in requests]
        replies: dict[tuple[int, int], bytes] = {}

        def get_the_rest() -> None:
            try:
                self._origin.fetch(
                    [r for r in requests if r not in replies], self._version, replies
                )
            finally:
                self._fetches += 1

        try:
            retrying(get_the_rest, progress=replies.__len__)
        except OSError as error:
            if not hasattr(error, "retry_after") and not isinstance(error, PermissionError):
                self.require_unchanged()
            raise
        return [replies[request] for request in requests]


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
        self._file.require_unchanged()  # the reader may stop before the end
        return data
