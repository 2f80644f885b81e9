"""An open file, as all of its lazy tensors and containers share it."""

import os
from typing import Any

import numpy as np

from .. import _core
from .._core import FormatError, Tensor
from ..formats import tl
from . import engine, objects
from .files import as_path, name_of
from .sources import Source

_FINGERPRINT_BYTES = 1 << 16


class Handle:
    """Reads are by position, so threads and forked children share a handle freely."""

    def __init__(self, file: Any) -> None:
        path = as_path(file)
        self.name = name_of(file)
        self._path = None if path is None else os.path.realpath(path)
        self._open: tuple[_core.Index, Source] | None = objects.keep_open(file, "open")
        # A stream of objects may grow behind this one. A whole file is expected to stay as it is.
        self._stamp = None if path is None else _stamp(self._open[1])

    def close(self) -> None:
        self._open = None

    @property
    def closed(self) -> bool:
        return self._open is None

    @property
    def index(self) -> _core.Index:
        return self._state()[0]

    def read_runs(self, entry: engine.Entry, starts: np.ndarray[Any, Any], target: Tensor) -> None:
        index, source = self._state()
        try:
            engine.read_runs(index.entries, entry, starts, target)
        except FormatError as error:
            self._check_unchanged(source)
            raise FormatError(f"{self.name}: {tl.explain(error, index)}") from None
        self._check_unchanged(source)

    def __reduce__(self) -> tuple[Any, ...]:
        source = self._state()[1]
        if self._path is None or not os.path.isfile(self._path):
            raise TypeError(f"cannot pickle a reader of {self.name}: it has no path to reopen")
        return _reopen, (self._path, self._fingerprint(source))

    def _state(self) -> tuple[_core.Index, Source]:
        state = self._open
        if state is None:
            raise ValueError(f"{self.name} is closed")
        return state

    def _check_unchanged(self, source: Source) -> None:
        if self._stamp is not None and _stamp(source) != self._stamp:
            raise _changed(self.name)

    def _fingerprint(self, source: Source) -> tuple[Any, ...]:
        """Clocks are coarse, so the end of the file counts too: its checksums and its index."""
        size = min(source.end, _FINGERPRINT_BYTES)
        tail = os.pread(source.data.fileno(), size, source.end - size)
        return self._stamp, _core.checksums(tail, _FINGERPRINT_BYTES // 4)


def _stamp(source: Source) -> tuple[int, int] | None:
    if not hasattr(source.data, "fileno"):
        return None
    status = os.fstat(source.data.fileno())
    return status.st_size, status.st_mtime_ns


def _changed(name: str) -> FormatError:
    return FormatError(f"{name}: the file has changed since it was opened. Open it again")


def _reopen(path: str, fingerprint: tuple[Any, ...]) -> Handle:
    handle = Handle(path)
    if handle._fingerprint(handle._state()[1]) != fingerprint:
        raise _changed(path)
    return handle
