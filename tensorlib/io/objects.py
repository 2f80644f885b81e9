"""Finds the saved objects in a path, a file object or a buffer, and applies an action to them."""

import io
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from .. import _core
from .._core import FormatError
from ..formats import choice
from . import sources
from .files import as_path, name_of, require_binary
from .sources import Source

Action = Callable[[_core.Index], Any]
_SourceAction = Callable[[_core.Index, Source], Any]


class _EmptyFileError(FormatError, EOFError):
    """A file object with nothing in it: no valid file, and also a stream of no objects."""


def apply(
    action: Action,
    file: Any,
    operation: str,
    *,
    every_object: bool = False,
    needs_file: bool = False,
) -> Any:
    """The action's result for the first object. A FormatError gets the file's name."""
    return _Search(lambda index, _: action(index), every_object, needs_file).run(file, operation)


def apply_to_buffer(action: Action, data: Any) -> Any:
    with memoryview(data) as view, view.cast("B") if view.nbytes else memoryview(b"") as flat:
        try:
            return _Search(lambda index, _: action(index)).in_whole(Source(flat, 0, len(flat)))
        except FormatError as error:
            raise FormatError(f"<bytes>: {error}") from None


def keep_open(file: Any, operation: str) -> tuple[_core.Index, Source]:
    """The first object, on a source of its own that outlives ``file``."""
    index, source = _Search(lambda *both: both, lasting=True).run(file, operation)
    return index, source


class _Search:
    def __init__(
        self,
        action: _SourceAction,
        every_object: bool = False,
        needs_file: bool = False,
        lasting: bool = False,
    ) -> None:
        self.action, self.every_object = action, every_object
        self.needs_file, self.lasting = needs_file, lasting

    def run(self, file: Any, operation: str) -> Any:
        if isinstance(file, bytes) and file.startswith(_core.MAGIC):
            raise TypeError(f"{operation} takes a path or a file object. loads() takes the bytes")
        path = as_path(file)
        try:
            if path is None:
                require_binary(file, "read", operation)
                return self._in_file_object(file)
            with io.FileIO(path) as opened:
                source = self._in_place(opened)
                return self.in_whole(source) if source else self._in_whole_stream(opened)
        except FormatError as error:
            raise type(error)(f"{name_of(file)}: {error}") from None

    def in_whole(self, source: Source) -> Any:
        """The source is a whole file, so nothing but further objects may follow the first."""
        while True:
            index, here = self._index(source)
            source = Source(source.data, source.start + index.length, source.end)
            left = source.end - source.start
            if left and not _head(source).startswith(_core.MAGIC):
                raise FormatError(f"the file is damaged: {left} stray bytes follow its last object")
            result = self.action(index, here)
            if not (left and self.every_object):
                return result

    def _in_whole_stream(self, file: Any) -> Any:
        result = self._in_stream(file, may_end=False)
        with suppress(EOFError):
            while self.every_object:
                self._in_stream(file, may_end=True)
        return result

    def _in_file_object(self, file: Any) -> Any:
        source = self._in_place(file)
        if source is None:
            return self._in_stream(file, may_end=True)
        if source.start == source.end:
            raise _end_of(file)
        index, source = self._index(source)
        result = self.action(index, source)
        file.seek(source.start + index.length)
        return result

    def _in_stream(self, file: Any, *, may_end: bool) -> Any:
        head = sources.read_up_to(file, _core.HEADER_SIZE)
        if not head and may_end:
            raise _end_of(file)
        choice.check_is_tl(head)
        with ExitStack() as cleanup:
            source = sources.collect(file, head, _core.object_length(head), cleanup)
            return self.action(*self._index(source))

    def _in_place(self, file: Any) -> Source | None:
        source = sources.in_place(file)
        if self.needs_file and (source is None or source.data is not file):
            raise ValueError(f"cannot map {name_of(file)}: it is not a regular file")
        return source

    def _index(self, source: Source) -> tuple[_core.Index, Source]:
        if self.lasting:
            source = sources.lasting(source)
        try:
            return _core.Index(*source), source
        except FormatError:
            choice.check_is_tl(_head(source))  # which has more to say about a foreign file
            raise


def _head(source: Source) -> bytes:
    size = min(choice.HEAD_SIZE, source.end - source.start)
    if hasattr(source.data, "fileno"):
        return os.pread(source.data.fileno(), size, source.start)
    return bytes(source.data[source.start : source.start + size])


def _end_of(file: Any) -> EOFError:
    with suppress(AttributeError, OSError):
        if file.tell() == 0:
            return _EmptyFileError("the file is empty")
    return EOFError(f"{name_of(file)}: no more objects")
