"""An open file, as all of its lazy tensors and containers share it."""

import os
from typing import Any

from .. import _core
from .._core import FormatError, Tensor
from .._engine.contents import Contents, explain
from .._engine.entries import Entry
from .._engine.runs import Picks
from .._streams.files import as_path, name_of
from .._streams.urls import Url
from . import objects

_FINGERPRINT_BYTES = 1 << 16


class Handle:
    """Reads are by position, so threads and forked children share a handle freely."""

    def __init__(self, file: Any) -> None:
        path = as_path(file)
        self.name = name_of(file)
        contents = objects.keep_open(file, "open")
        self._open: Contents | None = contents
        self._place = file if isinstance(file, Url) else path and _lasting_path(path, contents)
        # A stream of objects may grow behind this one. A whole file is expected to stay as it is.
        self._stamps = _stamps(contents) if self._place else None

    def close(self) -> None:
        self._open = None

    @property
    def closed(self) -> bool:
        return self._open is None

    @property
    def contents(self) -> Contents:
        contents = self._open
        if contents is None:
            raise ValueError(f"{self.name} is closed")
        return contents

    def fill(self, entry: Entry, picks: list[Picks], target: Tensor) -> None:
        contents = self.contents
        try:
            contents.fill(entry, picks, target)
        except FormatError as error:
            self._check_unchanged(contents)
            raise FormatError(f"{self.name}: {explain(error, contents)}") from None
        self._check_unchanged(contents)

    def __reduce__(self) -> tuple[Any, ...]:
        fingerprint = self._fingerprint()
        if not (isinstance(self._place, Url) or os.path.isfile(self._place or "")):
            raise TypeError(f"cannot pickle a reader of {self.name}: it has no path to reopen")
        return _reopen, (self._place, fingerprint)

    def _check_unchanged(self, contents: Contents) -> None:
        if self._stamps is not None and _stamps(contents) != self._stamps:
            raise _changed(self.name)
        if isinstance(self._place, Url) and any(s.data.has_changed() for s in contents.sources):
            raise _changed(self.name)

    def _fingerprint(self) -> tuple[Any, ...]:
        """Clocks are coarse, so the end of the file counts too: its checksums and its index."""
        source = self.contents.sources[0]
        if isinstance(self._place, Url):
            return tuple(source.data.version for source in self.contents.sources)
        size = min(source.end - source.start, _FINGERPRINT_BYTES)
        tail = source.read(source.end - source.start - size, size)
        return self._stamps, _core.checksums(tail, _FINGERPRINT_BYTES // 4)


def _lasting_path(path: str, contents: Contents) -> str:
    if len(contents.sources) == 1:
        return os.path.realpath(path)
    # Shards lie beside the name of their index, which may be a link.
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def _stamps(contents: Contents) -> list[tuple[int, int]]:
    files = [source.data for source in contents.sources if hasattr(source.data, "fileno")]
    statuses = [os.fstat(file.fileno()) for file in files]
    return [(status.st_size, status.st_mtime_ns) for status in statuses]


def _changed(name: str) -> FormatError:
    return FormatError(f"{name}: the file has changed since it was opened. Open it again")


def _reopen(path: str | Url, fingerprint: tuple[Any, ...]) -> Handle:
    handle = Handle(path)
    if handle._fingerprint() != fingerprint:
        raise _changed(handle.name)
    return handle
