"""Opens a list of files as one object. No local file stays open, so there may be any number."""

import os
import pickle
import zlib
from array import array
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

from .._core import FormatError
from .._threads import map_ahead
from . import objects, pending
from .concatenated import REMOTE_FILES_AT_ONCE
from .contents import Contents
from .files import absolute, as_path, name_of
from .joined import Joined
from .lazy import Handle, LazyTensor
from .merging import Merger
from .remote.urls import StorageOptions, Url, located
from .sources import LocalFile, Source, changed_since_opened
from .temporaries import scratch_file

_COPIES_KEPT_OPEN = 32  # of remote files. Any more share one descriptor


class ManyContents(Contents):
    """``places`` and ``stamps`` have, for each file, where it is found and what it was like."""

    def __init__(self, files: Sequence[Any], operation: str, stamps: Sequence[int] = ()) -> None:
        self.name = f"<{len(files)} file{'s' * (len(files) != 1)}>"
        self.places = [absolute(path) if (path := as_path(file)) else file for file in files]
        self.stamps = array("I")
        formats, closer, merger = set(), _Closer(), None
        with closing(_open_each(files, operation)) as opened:
            for at, contents in enumerate(opened):
                name = name_of(files[at])
                self.stamps.append(closer.close(contents, name))
                if stamps and stamps[at] != self.stamps[at]:
                    raise changed_since_opened(name)
                try:
                    contents.refuse_manifest()
                    if merger is None:
                        merger, metadata = Merger(name, contents), contents.metadata
                    merger.add(contents)
                except FormatError as error:
                    raise FormatError(f"{name}: {error}") from None
                except RecursionError:
                    raise FormatError(f"{name}: its tree is too deep, or holds itself") from None
                formats.add(contents.format)
                metadata = _in_common(metadata, contents.metadata)
        assert merger is not None
        format = formats.pop() if len(formats) == 1 else "mixed"
        super().__init__(format, Source(None, 0, 0, self.name), merger.tree(), metadata=metadata)


def _in_common(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in first.items() if second.get(key) == value}


def _located(files: Any, storage_options: StorageOptions, operation: str) -> list[Any]:
    if not isinstance(files, list | tuple):
        raise TypeError(
            f"{operation} takes a path, a binary file object or a list of them, not "
            f"{type(files).__name__}. The order of files is that of their rows, so make it a "
            "list, as sorted() does"
        )
    if not files:
        raise ValueError(f"{operation}: the list of files is empty")
    found = [located(file, None) for file in files]
    if not any(isinstance(file, Url) for file in found):
        located(None, storage_options)  # which refuses any
    elif storage_options:
        found = [located(f.text, storage_options) if isinstance(f, Url) else f for f in found]
    return list(map(pending.after, found))


def _open_each(files: Sequence[Any], operation: str) -> Generator[Contents, None, None]:
    """Remote files are opened ahead, on threads."""

    def open_one(file: Any) -> Contents:
        return objects.keep_open(file, operation)

    urls = [file for file in files if isinstance(file, Url)]
    remote: Any = map_ahead(open_one, urls, REMOTE_FILES_AT_ONCE, 2 * REMOTE_FILES_AT_ONCE)
    with closing(remote):
        for file in files:
            yield next(remote) if isinstance(file, Url) else open_one(file)


class _Closer:
    """Makes files give up their descriptors. What must be kept of them shares one scratch file."""

    def __init__(self) -> None:
        self._scratch: Source | None = None
        self._open_copies = 0

    def close(self, contents: Contents, name: str) -> int:
        """Returns a checksum of what tells this version of the file from others."""
        infos = list(contents.table)
        for source in {info.source for info in infos}:
            source.label = f"{name}: {source.label}"
        infos += [p.info for i in infos if type(i.source) is Joined for p in i.source.parts]
        for info in infos:
            if info.codec == "deflate":
                rooms = info.source.rooms = info.source.rooms or {}
                if info.position not in rooms:
                    rooms[info.position] = self._room(info.base.nbytes)

        replacements: dict[Any, tuple[Any, int]] = {}
        versions = []
        for source in dict.fromkeys([*contents.sources, *(info.source for info in infos)]):
            if source.place is None:
                continue
            if source.data not in replacements:
                replacements[source.data] = self._replacement(source)
                closed = replacements[source.data][0]
                versions.append(source.data.version if source.is_remote else closed[1:])
            source.data, shift = replacements[source.data]
            source.start += shift
        return zlib.crc32(ascii(versions).encode())

    def _replacement(self, source: Source) -> tuple[Any, int]:
        """What to read from instead, and where the file starts in that."""
        file = source.data
        if not source.is_remote:
            return file.closed_file(source.place), 0
        file.forget_fetched()
        self._open_copies += file.is_copied
        if not file.is_copied or self._open_copies <= _COPIES_KEPT_OPEN:
            return file, 0
        room = self._room(file.size)
        room.fill(file.chunks_of_copy())
        return room.data, room.start

    def _room(self, size: int) -> Source:
        """It takes no space until it is filled."""
        if self._scratch is None:
            with scratch_file() as file:
                self._scratch = Source(LocalFile(file.fileno()), 0, 0)
        self._scratch.size += size
        return self._scratch.part(self._scratch.size - size)


class ManyHandle(Handle):
    """It pickles as the list of its files, which the other process then opens."""

    def __init__(self, contents: ManyContents) -> None:
        super().__init__(contents.name, contents)

    @classmethod
    def open_all(cls, files: Any, storage_options: StorageOptions) -> "ManyHandle":
        return cls(ManyContents(_located(files, storage_options, "open"), "open"))

    def __reduce__(self) -> tuple[Any, ...]:
        contents: Any = self.contents
        for place in contents.places:
            if not isinstance(place, Url) and not (isinstance(place, str) and _reopens(place)):
                raise TypeError(
                    f"cannot pickle a reader of {name_of(place)}: it has no path to reopen"
                )
        return _reopen, (zlib.compress(pickle.dumps(contents.places), 1), contents.stamps)

    def reduce_tensor(self, number: int) -> tuple[Any, ...]:
        return LazyTensor, (self, number)


def _reopens(path: str) -> bool:
    """False of a pipe. A file that has gone is for the other process to report."""
    return os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path)


def _reopen(places: bytes, stamps: Sequence[int]) -> ManyHandle:
    return ManyHandle(ManyContents(pickle.loads(zlib.decompress(places)), "open", stamps))


def apply(action: objects.Action, files: Any, storage_options: StorageOptions) -> Any:
    """As ``objects.apply``, for load."""
    contents = ManyContents(_located(files, storage_options, "load"), "load")
    try:
        return action(contents)
    except FormatError as error:
        raise contents.explain(error) from None
