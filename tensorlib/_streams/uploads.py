"""Writes a file at a URL, so that it holds the old contents or the new ones, whole."""

import os
from contextlib import suppress
from typing import Any

from .urls import Url


class Upload:
    """An object store shows nothing before the commit. Other file systems get a temporary name."""

    def __init__(self, url: Url) -> None:
        self._url, self._owner = url, os.getpid()
        with url.access() as (system, path):
            self._is_store = system.async_impl and not hasattr(system, "fs")  # nor wraps another
            if not self._is_store and system.isdir(path):
                raise IsADirectoryError
            self._temporary = f"{path}.{os.urandom(8).hex()}.tmp"
            self._file: Any = (
                system.open(path, "wb", autocommit=False)
                if self._is_store
                else system.open(self._temporary, "wb")
            )

    def write(self, data: bytes, /) -> None:
        with self._url.access():
            self._file.write(data)

    def commit(self) -> None:
        if os.getpid() != self._owner:
            raise RuntimeError("a forked child cannot finish its parent's save")
        with self._url.access() as (system, path):
            self._file.close()
            if self._is_store:
                self._file.commit()
            else:
                _rename(system, self._temporary, path)
            if hasattr(system, "pop_from_cache"):
                system.pop_from_cache(path)
            system.invalidate_cache(path)

    def discard(self) -> None:
        is_ours = os.getpid() == self._owner
        if self._is_store:
            self._file.closed = True  # or its finaliser would upload the rest
        if is_ours and self._is_store:
            with suppress(OSError), self._url.access():
                self._file.discard()
        elif is_ours:
            with suppress(OSError), self._url.access():
                self._file.close()
            with suppress(OSError), self._url.access() as (system, _):
                system.rm_file(self._temporary)


def _rename(system: Any, old: str, new: str) -> None:
    """fsspec's own ``mv`` copies too, but takes a name with * or [ for a pattern."""
    if getattr(system.mv, "__module__", None) != "fsspec.spec":
        system.mv(old, new)
        return
    system.cp_file(old, new)
    system.rm_file(old)
