"""The file that a save writes, until it takes its place. It must not outlive a save that dies.

Where the file system allows, it has no name, and goes with its descriptor. Elsewhere it has a
hidden name and is locked, so that a later save in that folder can tell when it is dead.
"""

import errno
import fcntl
import io
import os
import re
import sys
import threading
import time
from contextlib import suppress
from itertools import islice
from weakref import ref

from .._core import Descriptor, boot_id

_CAN_LINK_UNNAMED = hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd")
_NO_UNNAMED_FILES = (errno.EOPNOTSUPP, errno.EISDIR, errno.EINVAL, errno.ENOSYS)

# Some network file systems keep each machine's locks to itself. So a file from another machine
# must also have lain untouched for this long.
_FOREIGN_SECONDS = 24 * 3600

# Looking through a folder takes about 0.5 µs an entry, and may have a hundredth of the time.
_PAUSE_SECONDS, _PAUSE_SECONDS_PER_ENTRY = 1e-3, 5e-5
# An unnamed file leaves a name only if killed between two calls, which is not worth a long search.
_SHORT_SEARCH = 10_000
_REMEMBERED_FOLDERS = 256

_next_search: dict[str, float] = {}


class Temporary(Descriptor):
    """A new file in a folder. Closing or dropping it removes it, unless it has been published."""

    folder: str
    is_named: bool

    @classmethod
    def create(cls, folder: str, mode: int) -> "Temporary":
        """``folder`` ends with a slash."""
        file = cls._unnamed(folder, mode)
        if time.monotonic() >= _next_search.get(folder, 0):
            _remove_dead(folder, _SHORT_SEARCH if file else None)
        file = file or cls._named(folder, mode)
        file.folder = folder
        return file

    def replace(self, target: str) -> None:
        self._lock()
        self.publish(target, _new_name(self.folder))

    @classmethod
    def _unnamed(cls, folder: str, mode: int) -> "Temporary | None":
        if not _CAN_LINK_UNNAMED:
            return None
        try:
            file = cls(folder, os.O_RDWR | os.O_TMPFILE, mode)
        except OSError as error:
            if error.errno in _NO_UNNAMED_FILES:
                return None
            raise
        file.is_named = False
        return file

    @classmethod
    def _named(cls, folder: str, mode: int) -> "Temporary":
        while True:
            name = _new_name(folder)
            file = cls(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
            file.is_named = True
            file._lock()
            with suppress(FileNotFoundError):  # before it was locked, it looked dead
                os.lstat(name)
                _close_when_worker_ends(file)
                return file

    def _lock(self) -> None:
        with suppress(OSError):  # where there are no locks, nothing is taken for dead either
            fcntl.flock(self.fileno(), fcntl.LOCK_EX)


def scratch_file(folder: str | None = None) -> io.FileIO:
    """As tempfile.TemporaryFile, which leaks its descriptor if Ctrl-C comes while it opens."""
    import tempfile  # slow to import, and seldom needed

    folder = os.path.join(folder or tempfile.gettempdir(), "")
    return (Temporary._unnamed(folder, 0o600) or Temporary._named(folder, 0o600)).detach()


# Shared by all processes that are sure to see each other's locks.
_MACHINE = boot_id()[:8].lower() or os.urandom(4).hex()


def _new_name(folder: str) -> str:
    return f"{folder}.tl-{_MACHINE}{os.urandom(4).hex()}.tmp"


def _remove_dead(folder: str, most_entries: int | None) -> None:
    names: list[str] = []
    with suppress(OSError), os.scandir(folder) as entries:
        names = [entry.name for entry in islice(entries, most_entries)]
    if len(_next_search) >= _REMEMBERED_FOLDERS:
        _next_search.clear()
    _next_search[folder] = time.monotonic() + _PAUSE_SECONDS + _PAUSE_SECONDS_PER_ENTRY * len(names)
    for name in names:
        if name.startswith(".tl-") and re.fullmatch(r"\.tl-[0-9a-f]{16}\.tmp", name):
            with suppress(OSError):
                _remove_if_dead(folder + name, is_local=name.startswith(f".tl-{_MACHINE}"))


def _remove_if_dead(path: str, *, is_local: bool) -> None:
    file = Descriptor(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    fcntl.flock(file.fileno(), fcntl.LOCK_SH | fcntl.LOCK_NB)
    if is_local or time.time() - os.fstat(file.fileno()).st_mtime > _FOREIGN_SECONDS:
        os.unlink(path)


def _close_when_worker_ends(file: Temporary) -> None:
    """A multiprocessing child ends with os._exit, which drops no object."""
    util = sys.modules.get("multiprocessing.util")
    if util and util.process.parent_process():
        util.Finalize(None, _close_unless_in_use, (ref(file),), exitpriority=-100)


def _close_unless_in_use(reference: ref[Temporary]) -> None:
    is_last_thread = sum(not thread.daemon for thread in threading.enumerate()) == 1
    if is_last_thread and (file := reference()):
        file.close()
