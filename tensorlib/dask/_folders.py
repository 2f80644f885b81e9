"""Makes and removes the folders that hold a dataset's shards.

A folder is marked while a save fills or empties it. Only a marked one is ever taken for the remains
of a dead save: any other may belong to a manifest that was renamed.
"""

import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from .._core import FormatError
from ..io import files
from ..io.dataset import Folder, Place
from ..io.reader import open as open_file
from ..io.remote import uploads
from ..io.remote.client import version_of
from ..io.remote.urls import Url

_MARK = ".unfinished"


def named_by(manifest: Place) -> Folder | None:
    with (
        suppress(FileNotFoundError, FormatError, LookupError, TypeError),
        open_file(manifest) as reader,
    ):
        return Folder.named_in(manifest, reader)
    return None


@contextmanager
def marked(folder: Folder) -> Iterator[None]:
    """The mark stays until ``unmark``. A local one is locked meanwhile, to show that we live."""
    mark = _mark_of(folder)
    if isinstance(mark, Url):
        mark.request(lambda system, path: uploads.make_folder(system, system._parent(path)))
        mark.request(lambda system, path: system.pipe_file(path, b"\n"))
        yield
        return
    with suppress(FileExistsError):
        os.mkdir(os.path.dirname(mark))
    with open(mark, "ab", buffering=0) as file:
        if _lock(file):
            file.write(b"\n")  # an empty mark proves nothing by being unlocked
        yield


def unmark(folder: Folder) -> None:
    mark = _mark_of(folder)
    with suppress(OSError):
        files.remove(mark)


def create(folder: Folder) -> None:
    place = folder.beside(folder.name)
    if isinstance(place, Url):
        place.request(uploads.make_folder)
    else:
        os.mkdir(place)


def shards_in(folder: Folder) -> set[str]:
    return {f"{folder.name}/{name}" for name in _listing(folder.beside(folder.name))}


def remove(folder: Folder) -> None:
    """As far as it can. If shards are left, so is the mark, and a later save tries again."""
    place = folder.beside(folder.name)
    with suppress(OSError):
        with suppress(FileNotFoundError):
            if isinstance(place, Url):
                place.request(_remove_folder)
            else:
                shutil.rmtree(place)
        unmark(folder)


def remove_abandoned(new: Folder) -> None:
    """The folders that dead saves left beside ``new``."""
    parent = new.name.partition("/")[0]
    with suppress(OSError):
        for name, age in _listing(new.beside(parent)).items():
            if not re.fullmatch(r"[0-9a-f]{16}" + re.escape(_MARK), name):
                continue
            folder = Folder(new.manifest, f"{parent}/{name.removesuffix(_MARK)}")
            with suppress(OSError):
                # In this order, since only a live save could still make the manifest name it.
                if _is_dead(folder, age):
                    (unmark if named_by(folder.manifest) == folder else remove)(folder)


def _is_dead(folder: Folder, age_of_mark: float) -> bool:
    mark = _mark_of(folder)
    if isinstance(mark, Url):
        ages = [age_of_mark, *_listing(folder.beside(folder.name)).values()]
        return min(ages) > uploads.ABANDONED_SECONDS
    with open(mark, "r+b", buffering=0) as file:
        return bool(file.read(1)) and _lock(file)


def _lock(file: Any) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:  # it is held, or this file system has no locks
        return False
    return True


def _mark_of(folder: Folder) -> Place:
    return folder.beside(folder.name + _MARK)


def _listing(place: Place) -> dict[str, float]:
    """Each name in a folder, with its age in seconds where a server gives that, or else 0."""

    def listed(system: Any, path: str) -> dict[str, float]:
        system.invalidate_cache(path)
        return {
            info["name"].rstrip("/").rpartition("/")[2]: version_of(system, info).age or 0
            for info in system.ls(path, detail=True)
        }

    try:
        if isinstance(place, Url):
            return place.request(listed)
        return dict.fromkeys(os.listdir(place), 0)
    except FileNotFoundError:
        return {}


def _remove_folder(system: Any, path: str) -> None:
    system.invalidate_cache(path)
    found, is_store = system.find(path), uploads.is_object_store(system)
    if found and is_store and system.async_impl and not re.search(r"[*?[]", path):
        system.rm(found)  # all at once, but it takes patterns
        return
    for shard in found:
        system.rm_file(shard)
    if not is_store:
        system.rmdir(path)
        if system.exists(path):  # WebHDFS inherits an rmdir that does nothing
            system.rm_file(path)
