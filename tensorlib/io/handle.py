"""An open file, as all of its lazy tensors and containers share it."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from .. import _core
from .._core import FormatError
from . import objects
from .contents import Contents, explain
from .descriptors import LocalFile
from .files import absolute, as_path, blame, name_of
from .remote.urls import Url

_FINGERPRINT_BYTES = 1 << 16

_Result = TypeVar("_Result")


class Handle:
    """Reads are by position, so threads and forked children share a handle freely."""

    def __init__(self, file: Any) -> None:
        path = as_path(file)
        self.name = path or name_of(file)
        self._open: Contents | None = objects.keep_open(file, "open")
        self._place = absolute(path) if path else file if isinstance(file, Url) else None
        if path and len(self._open.sources) > 1:
            # Shards lie beside the name of their index, which may be a link.
            folder, name = os.path.split(path)
            self._place = os.path.join(os.path.realpath(folder), name)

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

    def read(self, reading: Callable[[Contents], _Result]) -> _Result:
        """Does a read, and makes sure that the file is still the one that was opened."""
        contents = self.contents
        try:
            result = reading(contents)
        except FormatError as error:
            self._check_unchanged(contents)
            raise FormatError(f"{self.name}: {explain(error, contents)}") from None
        except OSError as error:
            blame(error, self.name)
            raise
        self._check_unchanged(contents)
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        sources, place = self.contents.sources, self._place
        if isinstance(place, str) and len(sources) == 1:
            # Links are followed only now, since that takes longer than opening does.
            file = sources[0].data
            place = (isinstance(file, LocalFile) and file.real_path()) or os.path.realpath(place)
        if not (isinstance(place, Url) or os.path.isfile(place or "")):
            raise TypeError(f"cannot pickle a reader of {self.name}: it has no path to reopen")
        return _reopen, (place, self._fingerprint())

    def _check_unchanged(self, contents: Contents) -> None:
        for source in contents.sources if self._place else ():
            if hasattr(source.data, "has_changed") and source.data.has_changed():
                raise _changed(self.name)

    def _fingerprint(self) -> tuple[Any, ...]:
        """Clocks are coarse, so the end of a local file counts too: its checksums and its index."""
        sources = self.contents.sources
        versions = [getattr(source.data, "version", None) for source in sources]
        if isinstance(self._place, Url):
            return tuple(versions)
        length = sources[0].end - sources[0].start
        size = min(length, _FINGERPRINT_BYTES)
        tail = sources[0].read(length - size, size)
        return versions, _core.checksums(tail, _FINGERPRINT_BYTES // 4)


def _changed(name: str) -> FormatError:
    return FormatError(f"{name}: the file has changed since it was opened. Open it again")


def _reopen(path: str | Url, fingerprint: tuple[Any, ...]) -> Handle:
    handle = Handle(path)
    if handle._fingerprint() != fingerprint:
        raise _changed(handle.name)
    return handle
