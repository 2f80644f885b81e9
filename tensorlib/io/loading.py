"""load, loads and verify."""

import io
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from .. import _core
from .._core import FormatError
from ..formats import choice, tl
from . import sources
from .files import Path, Readable, as_path, name_of, require_binary
from .sources import Source

_Action = Callable[[_core.Index], Any]


class _EmptyFileError(FormatError, EOFError):
    """A file object with nothing in it: no valid file, and also a stream of no objects."""


def load(file: Path | Readable) -> Any:
    """Load what ``save`` wrote, verifying every byte. Raises FormatError if any is wrong.

    From a file object it consumes exactly one saved object, and raises EOFError after the last.
    """
    return _apply(tl.load, file, "load", every_object=False)


def loads(data: Any) -> Any:
    """Load from bytes or any other contiguous buffer. The result shares no memory with it."""
    with memoryview(data) as view, view.cast("B") if view.nbytes else memoryview(b"") as flat:
        try:
            return _apply_to_whole(tl.load, Source(flat, 0, len(flat)), every_object=False)
        except FormatError as error:
            raise FormatError(f"<bytes>: {error}") from None


def verify(file: Path | Readable) -> None:
    """Check a file as ``load`` would, without keeping its tensors. Raises FormatError on damage.

    Of a path it checks every object in the file; of a file object, the next one.
    """
    _apply(tl.verify, file, "verify", every_object=True)


def _apply(action: _Action, file: Any, operation: str, *, every_object: bool) -> Any:
    if isinstance(file, bytes) and file.startswith(_core.MAGIC):
        raise TypeError(f"{operation} takes a path or a file object. loads() takes the bytes")
    path = as_path(file)
    try:
        if path is None:
            require_binary(file, "read", operation)
            return _apply_to_next(action, file)
        with io.FileIO(path) as opened:
            source = sources.in_place(opened)
            if source:
                return _apply_to_whole(action, source, every_object=every_object)
            result = _apply_to_stream(action, opened, may_end=False)
            with suppress(EOFError):
                while every_object:
                    _apply_to_stream(action, opened, may_end=True)
            return result
    except FormatError as error:
        raise type(error)(f"{name_of(file)}: {error}") from None


def _head(source: Source) -> bytes:
    size = min(choice.HEAD_SIZE, source.end - source.start)
    if hasattr(source.data, "fileno"):
        return os.pread(source.data.fileno(), size, source.start)
    return bytes(source.data[source.start : source.start + size])


def _index(source: Source) -> _core.Index:
    try:
        return _core.Index(*source)
    except FormatError:
        choice.check_is_tl(_head(source))  # which has more to say about a foreign file
        raise


def _apply_to_whole(action: _Action, source: Source, *, every_object: bool) -> Any:
    """The source is a whole file, so nothing but further objects may follow the first."""
    while True:
        index = _index(source)
        source = Source(source.data, source.start + index.length, source.end)
        left = source.end - source.start
        if left and not _head(source).startswith(_core.MAGIC):
            raise FormatError(f"the file is damaged: {left} stray bytes follow its last object")
        result = action(index)
        if not (left and every_object):
            return result


def _apply_to_next(action: _Action, file: Any) -> Any:
    source = sources.in_place(file)
    if source is None:
        return _apply_to_stream(action, file, may_end=True)
    if source.start == source.end:
        raise _end_of(file)
    index = _index(source)
    result = action(index)
    file.seek(source.start + index.length)
    return result


def _apply_to_stream(action: _Action, file: Readable, *, may_end: bool) -> Any:
    head = sources.read_up_to(file, _core.HEADER_SIZE)
    if not head and may_end:
        raise _end_of(file)
    choice.check_is_tl(head)
    with ExitStack() as cleanup:
        return action(_index(sources.collect(file, head, _core.object_length(head), cleanup)))


def _end_of(file: Any) -> EOFError:
    with suppress(AttributeError, OSError):
        if file.tell() == 0:
            return _EmptyFileError("the file is empty")
    return EOFError(f"{name_of(file)}: no more objects")
