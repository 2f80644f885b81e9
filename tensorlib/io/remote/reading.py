"""Reads a file at a URL: by ranges where that is safe, and otherwise from a local copy."""

import io
import os
import time
import weakref
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from operator import itemgetter
from typing import IO

from ..._core import FormatError
from ..syncing import sync
from ..temporaries import scratch_file
from .client import Client, Span, Version
from .errors import changed_error, is_a, retrying
from .http_client import HttpClient
from .urls import Url

_REQUEST_BYTES = 8 << 20
_WORTH_SKIPPING = 64 << 10  # a shorter gap is cheaper to fetch than another request is
_LEAST_AHEAD = 16 << 10
_KEPT_WINDOWS = 4
_EXPECTED_AT_ONCE = 1024
_SETTLED_SECONDS = 5  # one, and some more because clocks differ

Range = tuple[int, int]  # a position and a size


class RemoteFile:
    """One version of a file. ``version`` is equal in all processes that open that one.

    Each request may reach another version, whose own checksums would even hold. So the server is
    asked for the version after each fetch. If its answer cannot be relied on, or it has no ranges,
    the file is downloaded once and read from that copy.
    """

    def __init__(self, url: Url) -> None:
        is_http = url.request(lambda system, _: is_a(system, "HTTPFileSystem"))
        self._client = HttpClient(url) if is_http else Client(url)
        self._digest: str | None = None  # of a copy whose version the server has not confirmed
        with closing(self._client), ExitStack() as files:
            self._found = self._client.version()
            self._copy = copy = self._copy_if_needed(url, files)
            weakref.finalize(self, files.pop_all().close).atexit = False  # exit handlers may read
        self.size = os.fstat(copy.fileno()).st_size if copy else self._found.size or 0
        self.version = self._digest or (self._found.size, self._found.validators)
        self._fetches = self._checked = 0
        self._is_replaced, self._can_ask = False, bool(self._found.validators)
        self._windows: list[tuple[int, bytes]] = []
        self._expected: list[tuple[int, bytes]] = []  # in order

    def _copy_if_needed(self, url: Url, files: ExitStack) -> IO[bytes] | None:
        """The choice does not depend on the time, so that all processes make the same one."""
        found, cache = self._found, url.cache_folder()
        # With a date alone to go by, one request for everything is both safer and quicker.
        is_small = not found.is_exact and (found.size or 0) <= _REQUEST_BYTES
        wants_version = cache or (found.has_ranges and not is_small)
        if wants_version and (settled := _settled(self._client, found)):
            self._found = settled
            if cache:
                return self._cached_copy(cache, url, files)
            if settled.has_ranges:
                return None
        file = files.enter_context(io.BufferedRandom(scratch_file()))
        self._digest, _ = _download(self._client, self._found, file)
        return file

    def _cached_copy(self, folder: str, url: Url, files: ExitStack) -> IO[bytes]:
        """The copy is named after its version, so an old one is never taken for it."""
        prefix = f"tensorlib-{_short_hash(url.text)}-"
        name = prefix + _short_hash((self._found.size, self._found.validators))
        path = os.path.join(folder, name)
        with suppress(FileNotFoundError):
            return files.enter_context(open(path, "rb"))
        partial = f"{path}.{os.urandom(8).hex()}"
        try:
            file = files.enter_context(open(partial, "x+b", opener=_private))  # noqa: SIM115
            digest, is_confirmed = _download(self._client, self._found, file, is_settled=True)
            if is_confirmed:
                sync(file.fileno())
                with suppress(FileNotFoundError):  # another process finished first, and removed it
                    os.replace(partial, path)
            else:  # it may be of another version, so it is not kept
                self._digest = digest
        finally:
            _remove(partial)
        for other in os.listdir(folder):
            if other.startswith(prefix) and other != name:
                _remove(os.path.join(folder, other))
        return file

    def has_changed(self) -> bool:
        """It asks the server only if something has been fetched since it last did."""
        fetches = self._fetches
        if self._checked < fetches and self._can_ask and not self._is_replaced:
            if self._differs_on_server():
                self._is_replaced = True
            self._checked = fetches
        return self._is_replaced

    def _differs_on_server(self) -> bool:
        try:
            if not self._client.has_changed(self._found):
                return False
            if not self._digest or _digest_of(self._client) != self._digest:
                return True
        except FileNotFoundError:
            return True
        except OSError:
            if not self._copy:
                raise
        # Some servers date every reply anew, and some refuse HEAD. A copy is sound even so.
        self._can_ask = False
        return False

    def require_unchanged(self) -> None:
        """Refuses if what has been read may be of two versions."""
        if not self._copy and self.has_changed():
            raise changed_error() from None

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        try:
            yield
        except FormatError:
            self.require_unchanged()
            raise
        self.require_unchanged()

    @property
    def is_copied(self) -> bool:
        """True if it holds the descriptor of a local copy."""
        return self._copy is not None

    def chunks_of_copy(self) -> Iterator[bytes]:
        for span in _requests([(0, self.size)]):
            yield from self._get([span])

    def forget_fetched(self) -> None:
        """Frees what was kept for the parser."""
        self._windows, self._expected = [], []

    def expect(self, ranges: Iterable[Range]) -> None:
        """Fetches together what many calls of ``read`` will ask for."""
        within = sorted(
            (at, min(size, self.size - at)) for at, size in ranges if 0 <= at < self.size
        )
        self._expected = []
        for first in range(0, len(within), _EXPECTED_AT_ONCE):
            some = within[first : first + _EXPECTED_AT_ONCE]
            for (at, _), data in zip(some, self._fetch(some), strict=True):
                self._expected.append((at, bytes(data)))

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
                part = memoryview(replies[number])[position - starts[number] :][:size]
                parts.append(part)
                position, size, number = position + len(part), size - len(part), number + 1
            return parts[0] if len(parts) == 1 else b"".join(parts)

        return [assemble(*one) for one in ranges]

    def _get(self, requests: list[Span]) -> list[bytes]:
        if not requests:
            return []
        if self._copy:
            self._fetches += 1
            return [_read(self._copy, *request) for request in requests]
        replies: dict[Span, bytes] = {}

        def get_the_rest() -> None:
            rest = [request for request in requests if request not in replies]
            try:
                self._client.fetch(rest, self._found, replies)
            finally:
                self._fetches += 1

        try:
            retrying(get_the_rest, progress=replies.__len__)
        except OSError as error:
            if not hasattr(error, "retry_after") and not isinstance(error, PermissionError):
                self.require_unchanged()
            raise
        return [replies[request] for request in requests]


class RemoteStream:
    """A binary file object over the whole of a URL, for what is read in order."""

    def __init__(self, url: Url) -> None:
        self.name, self._file, self._position = url.name, RemoteFile(url), 0

    def read(self, size: int, /) -> bytes:
        data = self._file.read(self._position, min(size, self._file.size - self._position))
        self._position += len(data)
        self._file.require_unchanged()  # the reader may stop before the end
        return data


def _requests(ranges: Sequence[Range]) -> list[Span]:
    """Few requests that cover the ranges, in order. Each takes long, however short it is."""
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


def _settled(client: Client, version: Version) -> Version | None:
    """The version once any further change is sure to show in it, or None if that never comes.

    A date in whole seconds stays the same through all changes until its second is over.
    """
    for _ in range(2):
        if version.is_exact or (version.age or 0) >= _SETTLED_SECONDS:
            return version
        if version.age is None:
            break
        time.sleep(1.05)
        version, before = client.version(), version
        if version.validators == before.validators:
            return version
    return None


def _download(
    client: Client, version: Version, file: IO[bytes], is_settled: bool = False
) -> tuple[str, bool]:
    """Fills the file. Returns its digest, and whether the server confirms it to be ``version``."""
    digest, is_whole = retrying(lambda: _transfer(client, file))
    differs = None if version.size in (None, file.tell()) else True  # None while unknown
    if not differs and version.validators:
        with suppress(OSError):
            differs = client.has_changed(version)
    if is_settled and differs is False and (is_whole or version.size is not None):
        return digest, True
    if (differs or not is_whole) and _digest_of(client) != digest:  # in doubt, it must come twice
        raise changed_error()
    return digest, False


def _digest_of(client: Client) -> str:
    return retrying(lambda: _transfer(client, None))[0]


def _transfer(client: Client, file: IO[bytes] | None) -> tuple[str, bool]:
    """The digest of what came, and whether that is sure to be all of one version."""
    import hashlib  # slow to import

    def write(chunk: bytes) -> None:
        digest.update(chunk)
        if file:
            file.write(chunk)
            file.flush()

    digest = hashlib.sha256()
    if file:
        file.seek(0)
        file.truncate()
    is_whole = client.download(write)
    return digest.hexdigest(), is_whole


def _read(file: IO[bytes], start: int, end: int) -> bytes:
    data = os.pread(file.fileno(), end - start, start)
    if len(data) != end - start:
        raise FormatError("the file was cut short while being read")
    return data


def _short_hash(value: object) -> str:
    import hashlib

    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)
