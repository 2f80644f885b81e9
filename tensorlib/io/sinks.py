"""Where saved bytes go: a file that replaces another atomically, or a stream."""

import errno
import io
import os
import stat
from contextlib import suppress
from typing import Self

from .. import _core
from .files import Writable

_WORTH_PREALLOCATING = 1 << 20
_MAX_LINKS = 40


class Replacement:
    """A temporary file that takes the place of ``path`` on commit(), or leaves no trace.

    Leaving a ``with`` block commits, or after an exception discards. Nothing happens before open(),
    so no interruption can come between creating the file and being ready to remove it. A path that
    cannot be replaced, such as a FIFO or a device, is written directly.
    """

    def __init__(self, path: str, durable: bool = False) -> None:
        self._durable = durable
        self._path = path
        self._target = path if path.startswith("/") else os.path.join(os.getcwd(), path)
        self._temporary: str | None = None
        self._file: io.FileIO | None = None
        self._owner = os.getpid()
        self.is_direct = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is None:
                self.commit()
        except BaseException as failure:
            error = failure
            raise
        finally:
            if error is not None:
                self.discard()
            if isinstance(error, OSError) and error.errno:
                error.filename = self._path  # not the temporary's name
                del error.filename2

    @property
    def folder(self) -> str:
        return self._target[: self._target.rindex("/") + 1]

    def open(self, size: int) -> io.FileIO:
        old = self._resolve_target()
        self.is_direct = not stat.S_ISREG(old.st_mode) if old else self._target.endswith("/")
        if self.is_direct:
            self._file = io.FileIO(self._target, "w")
            return self._file
        if old and not os.access(self._target, os.W_OK, effective_ids=True):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

        self._temporary = f"{self.folder}.tl-{os.urandom(8).hex()}.tmp"
        # A private file's new contents are never readable by others, not even for a moment.
        self._file = io.FileIO(self._temporary, "x", opener=_open_privately if old else None)
        if old:
            _copy_permissions(old, self._file.fileno())
        elif size >= _WORTH_PREALLOCATING:
            # Not when replacing: it turns off the flush by which ext4 protects a renamed file.
            _core.preallocate(self._file.fileno(), size)
        return self._file

    def commit(self) -> None:
        if os.getpid() != self._owner:
            raise RuntimeError("a forked child cannot finish its parent's save")
        if self._file:
            if self._durable:
                sync(self._file.fileno())
            self._file.close()  # network file systems report a failed write only now
        if self._temporary:
            os.replace(self._temporary, self._target)
            self._temporary = None
            if self._durable:
                sync_folder(self.folder)

    def discard(self) -> None:
        if self._temporary and os.getpid() == self._owner:
            with suppress(OSError):
                os.unlink(self._temporary)
        if self._file:
            with suppress(OSError):
                self._file.close()

    def _resolve_target(self) -> os.stat_result | None:
        """Follows links, and returns what is at their end."""
        for _ in range(_MAX_LINKS):
            try:
                found = os.lstat(self._target)
            except FileNotFoundError:
                return None
            # A link such as /dev/stdout stands for an open file, which a rename would not reach.
            if not stat.S_ISLNK(found.st_mode) or _is_in_proc(self._target):
                return found
            self._target = os.path.join(os.path.dirname(self._target), os.readlink(self._target))
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def sync(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # a pipe or a terminal has nothing to sync
            raise


def sync_folder(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def _is_in_proc(link: str) -> bool:
    return os.path.realpath(os.path.dirname(link)).startswith("/proc/")


def _copy_permissions(old: os.stat_result, descriptor: int) -> None:
    """As far as this user may and this file system can."""
    with suppress(OSError):
        os.fchown(descriptor, -1, old.st_gid)
    with suppress(OSError):
        os.fchown(descriptor, old.st_uid, -1)
    with suppress(OSError):
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))


def write_all(file: Writable, data: bytes) -> None:
    """Unbuffered files may take only a part. Other objects may not say how much they took."""
    while data:
        written = file.write(data)
        if written == 0 or (written is None and isinstance(file, io.RawIOBase)):
            raise BlockingIOError(errno.EAGAIN, "the stream takes no more: it must be blocking")
        data = data[written:] if type(written) is int else b""
