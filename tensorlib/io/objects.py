"""Finds the saved objects in a file, a folder or a buffer, and applies an action to them."""

import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

from .. import _core
from .._core import FormatError
from . import folders, formats, sources
from .contents import Contents
from .files import as_path, blame, name_of, require_binary
from .formats import tl
from .formats.base import Format
from .remote.urls import Url
from .sinks import Spool
from .sources import LocalFile, Source

Action = Callable[[Contents], Any]


class _EmptyFileError(FormatError, EOFError):
    """A file object with nothing in it: no valid file, and also a stream of no objects."""


def apply(
    action: Action,
    file: Any,
    operation: str,
    *,
    which: Literal["first", "every", "only"] = "first",
    needs_file: bool = False,
) -> Any:
    """The action's result. An error gets the file's name.

    ``which`` picks the objects of a path: "only" is the first, and refuses a file that has more.
    """
    return _Search(action, which, needs_file).run(file, operation)


def apply_to_buffer(action: Action, data: Any) -> Any:
    with memoryview(data) as view, view.cast("B") if view.nbytes else memoryview(b"") as flat:
        try:
            return _Search(action).in_whole(Source(flat, 0, len(flat)))
        except FormatError as error:
            raise FormatError(f"<bytes>: {error}") from None


def keep_open(file: Any, operation: str) -> Contents:
    """The first object, on a source of its own that outlives ``file``."""
    contents: Contents = _Search(lambda found: found, lasting=True).run(file, operation)
    return contents


class _Search:
    __slots__ = ("action", "lasting", "needs_file", "path", "url", "which")

    def __init__(
        self,
        action: Action,
        which: str = "first",
        needs_file: bool = False,
        lasting: bool = False,
    ) -> None:
        self.action, self.which = action, which
        self.needs_file, self.lasting = needs_file, lasting
        self.path: str | None = None  # of the file, even if it is given as an object
        self.url: Url | None = None

    def run(self, file: Any, operation: str) -> Any:
        if isinstance(file, bytes) and (file.startswith(_core.MAGIC) or b"\0" in file):
            raise TypeError(f"{operation} takes a path or a file object. loads() takes the bytes")
        try:
            if (path := as_path(file)) is not None:
                return self._at_path(path)
            if isinstance(file, Url):
                return self._at_url(file)
            require_binary(file, "read", operation)
            self.path = as_path(getattr(file, "name", None))
            return self._in_file_object(file)
        except FormatError as error:
            raise type(error)(f"{name_of(file)}: {error}") from None
        except OSError as error:
            if self.path:
                blame(error, self.path)
            raise

    def in_whole(self, source: Source) -> Any:
        """The source is a whole file, so nothing but further objects may follow the first."""
        while True:
            contents = self._contents(source)
            if contents.length == source.size:
                return self._act(contents)
            previous, source = source, source.part(contents.length)
            if not formats.starts_another(source.head(), previous.head()):
                raise FormatError(
                    f"the file is damaged: {source.size} stray bytes follow its last object. "
                    "If they belong there, pass an open file"
                )
            if self.which == "only":
                raise FormatError(
                    "it holds several objects. Load them one by one from an open file"
                )
            result = self._act(contents)
            if self.which == "first":
                return result

    def _at_path(self, path: str) -> Any:
        self.path = path
        file = LocalFile(path)
        try:
            if source := sources.whole_file(file, path):
                return self.in_whole(source)
            if os.path.isdir(path):
                return self._in_folder(path)
            with io.FileIO(file.fileno(), closefd=False) as stream:
                stream.name = path
                if self.needs_file:
                    raise _cannot_map(path)
                return self._in_whole_stream(stream)
        finally:
            if not self.lasting:
                file.close()

    def _at_url(self, url: Url) -> Any:
        if self.needs_file:
            raise ValueError(f"cannot map {url.name}: it is not a local file")
        source = folders.unless_folder(url)
        return self._in_remote_file(source) if source else self._in_folder(url)

    def _in_folder(self, folder: str | Url) -> Any:
        name, source = folders.main_file(folder)
        try:
            if source.is_remote:
                return self._in_remote_file(source)
            self.path = source.name
            return self.in_whole(source)
        except FormatError as error:
            if name == folders.DCP_INDEX:  # whose messages say which file they are about
                raise
            raise FormatError(f"{name}: {error}") from None

    def _in_remote_file(self, source: Source) -> Any:
        self.url = source.place
        # Each read of these checks for itself, and a conversion may end by replacing the file.
        if self.lasting or self.which == "only":
            return self.in_whole(source)
        with source.data.unchanged():
            return self.in_whole(source)

    def _in_whole_stream(self, file: Any) -> Any:
        result = self._in_stream(file, may_end=False)
        with suppress(EOFError):
            while self.which == "every":
                self._in_stream(file, may_end=True)
        return result

    def _in_file_object(self, file: Any) -> Any:
        source = sources.in_place(file)
        if self.needs_file and (source is None or source.data is not file):
            raise _cannot_map(file)
        if source is None:
            return self._in_stream(file, may_end=True)
        if not source.size:
            raise _end_of(file)
        contents = self._contents(source)
        result = self._act(contents)
        file.seek(source.start + contents.length)
        return result

    def _in_stream(self, file: Any, *, may_end: bool) -> Any:
        head = sources.read_up_to(file, _core.HEADER_SIZE)
        if not head and may_end:
            raise _end_of(file)
        format = self._format_of(head)
        head, length = format.measure(file, head) if format else (head, sys.maxsize)
        spool = Spool()
        spool.append(head)
        for chunk in sources.stream_chunks(file, length - len(head)):
            spool.append(chunk)
        source = spool.source()
        contents = self._contents(source)
        if stray := source.size - contents.length:
            raise FormatError(
                f"{stray} stray bytes follow its first object. A stream cannot be put back "
                "there, so pass a regular file"
            )
        # Only what follows shows that a .npy header is too short. A .tl object has checksums.
        is_last = self.which == "only" or (
            self.which == "first" and not may_end and contents.format != "tl"
        )
        if is_last and sources.read_up_to(file, 1):
            raise FormatError(
                "it holds several objects, or stray bytes. Pass an open file to take each"
            )
        return self._act(contents)

    def _format_of(self, head: bytes) -> Format | None:
        """None for a shard index."""
        if not head.startswith(_core.MAGIC):
            from .shards import is_index

            if is_index(head):
                return None
        return formats.identify(head, self.path or "")

    def _contents(self, source: Source) -> Contents:
        source = source.lasting() if self.lasting else source
        if folders.is_dcp_index(source):
            from .dcp import reading

            if contents := reading.read(source):
                return contents
        try:  # first, which saves a read
            return tl.FORMAT.read(source)
        except FormatError:
            if (format := self._format_of(source.head())) is tl.FORMAT:
                raise
        if format:
            return format.read(source)
        from .shards import read as read_shards

        return read_shards(source, self.url or self.path)

    def _act(self, contents: Contents) -> Any:
        try:
            result = self.action(contents)
        except FormatError as error:
            raise contents.explain(error) from None
        may_grow = contents.format == "tl"  # as a log does. Its checksums notice all else
        for source in () if self.lasting else contents.sources:
            if isinstance(source.data, LocalFile) and source.data.has_changed(may_grow=may_grow):
                raise FormatError("the file has changed while it was being read")
        return result


def _cannot_map(file: Any) -> ValueError:
    return ValueError(f"cannot map {name_of(file)}: it is not a regular file")


def _end_of(file: Any) -> EOFError:
    with suppress(AttributeError, OSError):
        if file.tell() == 0:
            return _EmptyFileError("the file is empty")
    return EOFError(f"{name_of(file)}: no more objects")
