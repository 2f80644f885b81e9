"""A buffered file written by position. Unlike Python's own, a forked child never flushes it."""

import errno
import os
from collections.abc import Callable
from typing import Any

_BUFFER = 1 << 20


class Output:
    """Writes to a descriptor from its start; or with None, only to ``buffer``."""

    def __init__(self, descriptor: int | None) -> None:
        self._descriptor = descriptor
        self._flushed = 0
        self.buffer = bytearray()

    @property
    def size(self) -> int:
        return self._flushed + len(self.buffer)

    def write(self, data: Any) -> None:
        if self._descriptor is None or len(data) < _BUFFER // 4:
            self.buffer += memoryview(data)
            if len(self.buffer) >= _BUFFER:
                self._flush()
        else:
            self._flush()
            self._flushed += _write_at(self._descriptor, data, self._flushed)

    def finish(self, header: bytes) -> None:
        """Overwrites the start."""
        self._flush()
        if self._descriptor is None:
            self.buffer[: len(header)] = header
        else:
            _write_at(self._descriptor, header, 0)

    def copy_to(self, write: Callable[[bytes], object], position: int, size: int) -> None:
        """Reads back what was written to the descriptor."""
        self._flush()
        end = position + size
        while self._descriptor is not None and position < end:
            data = os.pread(self._descriptor, min(end - position, _BUFFER), position)
            if not data:
                raise OSError(errno.EIO, "a temporary file was cut short")
            write(data)
            position += len(data)

    def _flush(self) -> None:
        if self._descriptor is not None and self.buffer:
            self._flushed += _write_at(self._descriptor, self.buffer, self._flushed)
            self.buffer = bytearray()


def _write_at(descriptor: int, data: Any, position: int) -> int:
    view, done = memoryview(data), 0
    while done < len(view):
        done += os.pwrite(descriptor, view[done:], position + done)
    return done
