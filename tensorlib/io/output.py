"""A buffered file written by position. Unlike Python's own, a forked child never flushes it."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from .sinks import Sink, write_all
from .temporaries import scratch_file

_BUFFER = 1 << 20


class Output:
    """Writes to anything with a ``fileno``, from its start; or with None, only to ``buffer``."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._flushed = 0
        self.buffer = bytearray()

    @property
    def size(self) -> int:
        return self._flushed + len(self.buffer)

    def write(self, data: Any) -> None:
        if self._file is None or len(data) < _BUFFER // 4:
            self.buffer += memoryview(data)
            if len(self.buffer) >= _BUFFER:
                self.flush()
        else:
            self.flush()
            self._flushed += self._store(self._file, data)

    def overwrite(self, position: int, data: bytes) -> None:
        """Replaces what one earlier write wrote."""
        if self._file is None or position >= self._flushed:
            self.buffer[position - self._flushed : position - self._flushed + len(data)] = data
        else:
            _write_at(self._file, data, position)

    def copy_to(self, write: Callable[[bytes], object], position: int, size: int) -> None:
        """Reads back what was written to the file."""
        self.flush()
        end = position + size
        while self._file is not None and position < end:
            data = os.pread(self._file.fileno(), min(end - position, _BUFFER), position)
            if not data:
                raise OSError(errno.EIO, "a temporary file was cut short")
            write(data)
            position += len(data)

    def flush(self) -> None:
        if self._file is not None and self.buffer:
            self._flushed += self._store(self._file, self.buffer)
            self.buffer = bytearray()

    def _store(self, file: Any, data: Any) -> int:
        return _write_at(file, data, self._flushed)


class StreamOutput(Output):
    """Writes to any binary file object, in order. It cannot overwrite or read back."""

    def _store(self, file: Any, data: Any) -> int:
        write_all(file, bytes(memoryview(data)))
        return len(data)


@contextmanager
def output_to(
    sink: Sink | bytearray, size: int, *, goes_back: bool
) -> Iterator[tuple[Output, Callable[[], Output] | None]]:
    """Where to write at least ``size`` bytes, and for a sink a maker of spools beside it."""
    if isinstance(sink, bytearray):
        output = Output(None)
        output.buffer = sink
        yield output, None
        return
    with sink, ExitStack() as cleanup:
        opens_last = goes_back and sink.is_remote  # an upload's parts depend on its size
        if opens_last:
            sink.check()
        opened: Any = None if opens_last else sink.open(size)
        folder = sink.folder

        def new_spool() -> Output:
            return Output(cleanup.enter_context(scratch_file(folder)))

        # If what comes first is known last, a stream gets a copy of a finished spool.
        is_spooled = goes_back and not folder
        output = new_spool() if is_spooled else Output(opened) if folder else StreamOutput(opened)
        yield output, new_spool
        output.flush()
        if is_spooled:
            opened = sink.open(output.size) if opens_last else opened
            output.copy_to(partial(write_all, opened), 0, output.size)


def _write_at(file: Any, data: Any, position: int) -> int:
    view, done = memoryview(data), 0
    while done < len(view):
        done += os.pwrite(file.fileno(), view[done:], position + done)
    return done
